{# Buffers with `size` numbers for each image, as WGSL gives it: floats where `bits` is 0, and otherwise
   whole numbers of that many bits. Each image's are packed into words of their own, from the lowest bit up. #}

{% from "common/readable.wgsl" import readable %}

{% macro words(size, bits) %}(({{ size }} + {{ 32 // bits - 1 }}u) / {{ 32 // bits }}u){% endmacro %}

{# Declares `name`, and `load_name(image, element)`. #}
{% macro loadable(name, size, bits) %}
{% if bits == 0 %}
{{ readable(name, WIDTH) }}
fn load_{{ name }}(image: u32, element: u32) -> Values {
    return read_{{ name }}(slot(image) * {{ size }} + element);
}
{% elif bits == 32 %}
{{ bind[name] }} {{ name }}: array<Words>;

fn load_{{ name }}(image: u32, element: u32) -> Values {
    return Values({{ name }}[slot(image) * ({{ size }} / WIDTH) + element / WIDTH]);
}
{% else %}
{{ bind[name] }} {{ name }}: array<u32>;

fn load_{{ name }}(image: u32, element: u32) -> Values {
    let word = {{ name }}[slot(image) * {{ words(size, bits) }} + element / {{ 32 // bits }}u];
    let shifts = (element % {{ 32 // bits }}u + OFFSETS) * {{ bits }}u;
    return to_values((Words(word) >> shifts) & Words({{ 2 ** bits - 1 }}u));
}
{% endif %}
{% endmacro %}

{# Declares `name`, and `store_name(image, element, values)`. #}
{% macro storable(name, size, bits) %}
{% if bits in [0, 32] %}
{% set type = "Words" if bits else "Values" %}
{{ bind[name] }} {{ name }}: array<{{ type }}>;

fn store_{{ name }}(image: u32, element: u32, values: Values) {
    {{ name }}[slot(image) * ({{ size }} / WIDTH) + element / WIDTH] = {{ type }}(values);
}
{% else %}
{% set fills_a_word = WIDTH * bits == 32 %}
{{ bind[name] }} {{ name }}: array<{{ "u32" if fills_a_word else "atomic<u32>" }}>;

fn store_{{ name }}(image: u32, element: u32, values: Values) {
    let index = slot(image) * {{ words(size, bits) }} + element / {{ 32 // bits }}u;
    let shift = element % {{ 32 // bits }}u * {{ bits }}u;
    let fields = to_words(values) << (OFFSETS * {{ bits }}u);
    let packed = ({{ "fields.x | fields.y | fields.z | fields.w" if WIDTH == 4 else "fields" }}) << shift;
{% if fills_a_word %}
    {{ name }}[index] = packed;
{% else %}
    // Other invocations own the rest of the word. These change only this one's bits, in any order.
    atomicAnd(&{{ name }}[index], packed | ~({{ 2 ** (WIDTH * bits) - 1 }}u << shift));
    atomicOr(&{{ name }}[index], packed);
{% endif %}
}
{% endif %}
{% endmacro %}
