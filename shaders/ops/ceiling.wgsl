// Nothing but multiply-adds on registers, in enough independent chains to hide their latency.
{% include "schedules/each.wgsl" %}

{{ bind.output }} output: array<f32>;

fn work(image: u32, element: u32) {
{% for chain in range(CHAINS) %}
    var x{{ chain }} = vec4(f32(image + {{ chain }}u)) + vec4(0.0, 0.25, 0.5, 0.75);
{% endfor %}
    for (var turn = 0u; turn < args.turns; turn++) {
{% for step in range(UNROLLED) %}
{% for chain in range(CHAINS) %}
        x{{ chain }} = fma(x{{ chain }}, vec4(args.factor), vec4(args.addend));
{% endfor %}
{% endfor %}
    }
    output[own_index(image, element)] = dot(vec4(1.0), {% for chain in range(CHAINS) %}x{{ chain }} + {% endfor %}0.0);
}
