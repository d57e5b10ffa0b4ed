// Moves values by a table, for padding and transposing. Backward, `input` is the output's gradient.
{% include "schedules/each.wgsl" %}
{% include "common/rule.wgsl" %}

{{ bind.table }} table: array<u32>;
{{ bind.input }} input: array<f32>;

{% if "output" in bind %}
// The table holds each value's source. One past the input stands for the fill.
fn work(image: u32, element: u32) {
    let source = table[element];
    var value = args.fill;
    if source < IN_SIZE {
        value = input[slot(image) * IN_SIZE + source];
    }
    emit(image, element, value, Words());
}
{% else %}
// The table holds where in itself each value's list of copies starts, and then those lists.
fn work(image: u32, element: u32) {
    var sum = 0.0;
    for (var entry = table[element]; entry < table[element + 1u]; entry++) {
        sum += input[slot(image) * IN_SIZE + table[entry]];
    }
    send_back(image, element, sum);
}
{% endif %}
