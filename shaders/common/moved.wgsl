{# Declares a step's buffer, which has `size` floats for each image, and `load_<buffer>(image, element)`,
   which follows a move. `inside` and `index` are expressions of `element`. Outside, the value is zero.
   Unless neighbours move `together`, each is loaded by itself. #}
{% from "common/readable.wgsl" import readable %}
{% macro moved(step) %}
{% set name = step.buffer %}
{% set is_whole = step.together or WIDTH == 1 %}
{% set type = "Values" if is_whole else "f32" %}
{{ readable(name, WIDTH if is_whole else 1) }}
fn {{ "load" if is_whole else "one_of" }}_{{ name }}(image: u32, element: u32) -> {{ type }} {
    if {{ step.inside }} {
        return read_{{ name }}(slot(image) * {{ step.size }}u + {{ step.index }});
    }
    return {{ type }}();
}
{% if not is_whole %}

fn load_{{ name }}(image: u32, element: u32) -> Values {
    return Values({% for i in range(4) %}one_of_{{ name }}(image, element + {{ i }}u), {% endfor %});
}
{% endif %}
{% endmacro %}
