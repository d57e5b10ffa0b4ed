// An epilogue by itself.
{% include "schedules/each.wgsl" %}
{% include "common/epilogue.wgsl" %}

{% if has_input %}
{{ bind.input }} input: array<Values>;
{% endif %}

fn work(image: u32, element: u32) {
    emit(image, element, {{ "input[own_index(image, element)]" if has_input else "Values()" }});
}
