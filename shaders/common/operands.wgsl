// Loading a product's operands from where the view says, and multiplying them in blocks of 4×4.
{% from "common/readable.wgsl" import readable %}

{% for name, along_k, run, count in [("a", a_along_k, A_RUN, "args.rows"), ("b", b_along_k, B_RUN, "COLUMNS")] %}
{% set type = "vec4f" if run == 4 else "f32" %}
{{ readable(name, run) }}
fn fetch_{{ name }}(outer: u32, k: u32) -> {{ type }} {
    let index = select(ABSENT, {{ name }}_index(outer, k), (outer < {{ count }}) & (k < depth(args.images)));
    let constant = {{ type }}(f32(index == ONE));
{% if name in mirrored %}
    // On a CPU, a branch costs more than a load that is thrown away.
    return select(constant, read_{{ name }}(select(0u, index, index < ONE)), index < ONE);
{% else %}
    if index < ONE {
        return read_{{ name }}(index);
    }
    return constant;
{% endif %}
}

// Four values that are neighbours in memory: along {{ "k" if along_k else "the outer index" }}. Past an edge they are zero.
fn load_{{ name }}(outer: u32, k: u32) -> vec4f {
{% if run == 4 %}
    return fetch_{{ name }}(outer, k);
{% else %}
    return vec4(
{% for i in range(4) %}
        fetch_{{ name }}(outer + {{ 0 if along_k else i }}u, k + {{ i if along_k else 0 }}u),
{% endfor %}
    );
{% endif %}
}

fn block_of_{{ name }}(outer: u32, k: u32) -> mat4x4f {
    return mat4x4f(
{% for i in range(4) %}
        load_{{ name }}(outer + {{ i if along_k else 0 }}u, k + {{ 0 if along_k else i }}u),
{% endfor %}
    );
}
{% endfor %}
// Each operand's block is four of its loads. `sums[i]` is row i of the result's block.
fn multiply_add(a_loads: mat4x4f, b_loads: mat4x4f, sums: mat4x4f) -> mat4x4f {
    let rows = {{ "a_loads" if a_along_k else "transpose(a_loads)" }};
    let steps = {{ "transpose(b_loads)" if b_along_k else "b_loads" }};
    var result = sums;
{% for k in range(4) %}
{% for i in range(4) %}
    result[{{ i }}] = fma(vec4(rows[{{ i }}][{{ k }}]), steps[{{ k }}], result[{{ i }}]);
{% endfor %}
{% endfor %}
    return result;
}
