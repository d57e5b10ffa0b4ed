// x · scale + shift with constants. Backward, `input` is the output's gradient.
{% include "schedules/each.wgsl" %}
{% include "common/rule.wgsl" %}

// PERIOD factors, and then as many terms.
{{ bind.scales }} scales: array<Values>;
{{ bind.input }} input: array<Values>;

fn work(image: u32, element: u32) {
    let scaled = input[own_index(image, element)] * scales[element % PERIOD / WIDTH];
{% if "output" in bind %}
    emit(image, element, scaled + scales[(PERIOD + element % PERIOD) / WIDTH], Words());
{% else %}
    send_back(image, element, scaled);
{% endif %}
}
