// The output rule by itself, on one input or on the sum of two.
{% include "schedules/each.wgsl" %}
{% include "common/rule.wgsl" %}

{{ bind.input }} input: array<Values>;
{% if "addend" in bind %}
{{ bind.addend }} addend: array<Values>;
{% endif %}

fn work(image: u32, element: u32) {
    let index = own_index(image, element);
    emit(image, element, input[index]{{ " + addend[index]" if "addend" in bind else "" }}, Words());
}
