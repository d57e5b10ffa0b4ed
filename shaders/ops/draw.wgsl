// Copies the next images of each model's order, and their labels, out of one shard of the data.
// A batch longer than `args.period` holds the same images again.
{% include "schedules/each.wgsl" %}
{% include "common/clock.wgsl" %}

{{ bind.order }} order: array<u32>;
{{ bind.shard_pixels }} shard_pixels: array<{{ "u32" if bytes else "Values" }}>;
{{ bind.shard_labels }} shard_labels: array<u32>;
{{ bind.originals }} originals: array<Values>;
{{ bind.images }} images: array<Values>;
{{ bind.labels }} labels: array<u32>;

fn pixels_at(index: u32) -> Values {
{% if bytes %}
    let word = Words(shard_pixels[index / 4u]);
    return Values((word >> (8u * (index % 4u + OFFSETS))) & Words(255u)) / 255.0;
{% else %}
    return shard_pixels[index / WIDTH];
{% endif %}
}

fn work(image: u32, element: u32) {
    let position = (clocks[model].position + image % args.period) % args.total;
    let source = order[model * args.total + position] - args.shard_first;
    if source < args.shard_images {
        let values = pixels_at(source * SIZE + element);
        originals[own_index(image, element)] = values;
        images[own_index(image, element)] = values;
        if element == 0u {
            labels[slot(image)] = shard_labels[source];
        }
    }
}
