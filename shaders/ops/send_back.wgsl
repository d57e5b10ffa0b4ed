// The output rule's derivative by itself.
{% include "schedules/each.wgsl" %}
{% include "common/rule.wgsl" %}

{{ bind.output_gradient }} output_gradient: array<Values>;

fn work(image: u32, element: u32) {
    send_back(image, element, output_gradient[own_index(image, element)]);
}
