// Copies the next images of each model's order, and their labels, out of one shard of the data.
// A batch longer than `args.period` holds the same images again.
{% include "schedules/each.wgsl" %}
{% include "common/random.wgsl" if augments else "common/clock.wgsl" %}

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

{% if augments %}
// Where an element of the augmented image comes from, or ABSENT if it is black.
fn source_of(image: u32, element: u32) -> u32 {
    const CHANNELS = SIZE / (ROWS * COLUMNS);
    let sides = vec2(ROWS, COLUMNS);
    let padding = vec2(PAD_DOWN, PAD_ACROSS);
    let cutout = vec2(PATCH_ROWS, PATCH_COLUMNS);
    let key = random_key(args.purpose, image);
    let shift = vec2(absorb(key, 0u), absorb(key, 1u)) % (2u * padding + 1u);
    let is_flipped = absorb(key, 2u) % MIRRORINGS == 1u;
    let centre = vec2(absorb(key, 3u), absorb(key, 4u)) % sides;

    // A point above or left of a box wraps round, so one comparison covers both sides.
    let point = vec2(element / CHANNELS / COLUMNS, element / CHANNELS % COLUMNS);
    let is_cut = all(point + cutout / 2u - centre < cutout);
    let source = vec2(point.x, select(point.y, COLUMNS - 1u - point.y, is_flipped)) + shift - padding;
    let index = (source.x * COLUMNS + source.y) * CHANNELS + element % CHANNELS;
    return select(ABSENT, index, all(source < sides) & !is_cut);
}

{% endif %}
fn work(image: u32, element: u32) {
    let position = (clocks[model].position + image % args.period) % args.total;
    let source = order[model * args.total + position] - args.shard_first;
    if source < args.shard_images {
{% if augments %}
        let own = source_of(image % args.period, element);
        let values = select(pixels_at(source * SIZE + min(own, SIZE - 1u)), 0.0, own == ABSENT);
{% else %}
        let values = pixels_at(source * SIZE + element);
{% endif %}
        originals[own_index(image, element)] = values;
        images[own_index(image, element)] = values;
        if element == 0u {
            labels[slot(image)] = shard_labels[source];
        }
    }
}
