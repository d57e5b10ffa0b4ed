// Sets each model's ε, step size and learning rate from its row of a table, for the step at hand.
{% include "schedules/each.wgsl" %}
{% include "common/clock.wgsl" %}

{{ bind.table }} table: array<f32>;
{% set columns = ["radii", "step_sizes", "learning_rates"] %}
{% for name in columns %}
{{ bind[name] }} {{ name }}: array<f32>;
{% endfor %}

fn work(image: u32, element: u32) {
    let row = model * args.period + clocks[model].step % args.period;
{% for name in columns %}
    {{ name }}[model] = table[{{ columns | length }}u * row + {{ loop.index0 }}u];
{% endfor %}
}
