// An epilogue by itself.
{% include "schedules/each.wgsl" %}
{% include "common/epilogue.wgsl" %}

{{ bind.input }} input: array<Values>;

fn work(image: u32, element: u32) {
    emit(image, element, input[own_index(image, element)]);
}
