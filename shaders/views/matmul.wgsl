// result[row][column] = Σ a[row][k] · b[k][column], for each of the BATCHES pairs of each image.
// Each pair is a group, since no tile can span two of them.

var<private> group: u32;

fn group_count(images: u32) -> u32 {
    return images * BATCHES;
}

fn depth(images: u32) -> u32 {
    return DEPTH;
}

{% for operand in operands %}
fn {{ operand.name }}_index(outer: u32, k: u32) -> u32 {
    let batch = group % BATCHES;
    return slot(group / BATCHES) * {{ operand.image_stride }}u + {{ operand.index }};
}

{% endfor %}
{% if stores %}
{% include "common/epilogue.wgsl" %}

fn store_strip(row: u32, column: u32, sums: Strip) {
{% for i in range(4) %}
    if row + {{ i }}u < ROWS {
        emit(group / BATCHES, (group % BATCHES * ROWS + row + {{ i }}u) * COLUMNS + column, sums[{{ i }}]);
    }
{% endfor %}
}
{% endif %}
