{# Declares `name`, which may be mirrored, and `read_name`, which loads `run` values from an index. #}
{% macro readable(name, run) %}
{% set type = "vec4f" if run == 4 else "f32" %}
{% if name in mirrored %}
{{ bind[name] }} {{ name }}: texture_storage_2d<{{ "rgba32float" if run == 4 else "r32float" }}, read>;
{% else %}
{{ bind[name] }} {{ name }}: array<{{ type }}>;
{% endif %}

fn read_{{ name }}(index: u32) -> {{ type }} {
{% if name in mirrored %}
    let texel = index / {{ run }}u;
    return textureLoad({{ name }}, vec2(texel % MIRROR_ROW, texel / MIRROR_ROW)){{ "" if run == 4 else ".x" }};
{% else %}
    return {{ name }}[index / {{ run }}u];
{% endif %}
}
{% endmacro %}

{# Declares the buffer `name`, and `read_old_name`, which loads what it held before the dispatch. #}
{% macro updatable(name) %}
{{ bind[name] }} {{ name }}: array<Values>;
{% if "old_" ~ name in mirrored %}
{{ readable("old_" ~ name, WIDTH) }}
{% else %}

fn read_old_{{ name }}(index: u32) -> Values {
    return {{ name }}[index / WIDTH];
}
{% endif %}
{% endmacro %}
