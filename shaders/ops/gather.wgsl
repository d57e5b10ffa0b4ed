// Moves elements by a table for each axis. Backward, `input` is the output's gradient.
{% include "schedules/each.wgsl" %}
{% include "common/epilogue.wgsl" %}

{{ bind.tables }} tables: array<u32>;
{{ bind.input }} input: array<Values>;

fn work(image: u32, element: u32) {
    var rest = element;
{% for axis in axes | reverse %}
{% set length = axis.inputs if backward else axis.outputs %}
    let place{{ loop.revindex0 }} = rest % {{ length }}u;
    rest /= {{ length }}u;
{% endfor %}
    let index0 = slot(image);

{% if backward %}
    // An axis's table holds where each place's list of copies starts, and then those lists.
    var sum = Values();
{% for axis in axes %}
{% set n = loop.index0 %}
{% if axis.moves %}
    for (var entry{{ n }} = tables[{{ axis.table }}u + place{{ n }}]; entry{{ n }} < tables[{{ axis.table + 1 }}u + place{{ n }}]; entry{{ n }}++) {
    let index{{ n + 1 }} = index{{ n }} * {{ axis.outputs }}u + tables[{{ axis.table }}u + entry{{ n }}];
{% else %}
    let index{{ n + 1 }} = index{{ n }} * {{ axis.outputs }}u + place{{ n }};
{% endif %}
{% endfor %}
    sum += input[index{{ axes | length }} / WIDTH];
{% for axis in axes if axis.moves %}
    }
{% endfor %}
    emit(image, element, sum);
{% else %}
    // An axis's table holds each place's source. One outside the input stands for the fill.
    var inside = true;
{% for axis in axes %}
{% set n = loop.index0 %}
    let source{{ n }} = {{ "tables[" ~ axis.table ~ "u + place" ~ n ~ "]" if axis.moves else "place" ~ n }};
    let index{{ n + 1 }} = index{{ n }} * {{ axis.inputs }}u + source{{ n }};
    inside &= source{{ n }} < {{ axis.inputs }}u;
{% endfor %}
    var value = Values(args.fill);
    if inside {
        value = input[index{{ axes | length }} / WIDTH];
    }
    emit(image, element, value);
{% endif %}
}
