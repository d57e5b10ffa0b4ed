// A load in two halves, with a stage's arithmetic between them: `request` issues it, and `receive`
// gives its four values.
{% for operand in operands %}
{% set name = operand.name %}

{% if deferred %}
{% set is_masked = operand.has_gaps or not whole_stages %}
{% set Indices = "u32" if operand.run == 4 else "vec4u" %}
{% set along = [0, 1] if operand.along_k else [1, 0] %}
struct Pending_{{ name }} {
    values: vec4f,
    indices: {{ Indices }},
}

// Results past an edge are never stored, so there the last row or column can stand in.
fn index_for_{{ name }}(outer: u32, k: u32) -> u32 {
    let last = ({{ operand.count }} - 1u){{ " / 4u * 4u" if operand.run == 4 and not operand.along_k else "" }};
    let index = {{ name }}_index(min(outer, last), k);
    return {{ "index" if whole_stages else "select(ABSENT, index, k < depth(args.images))" }};
}

// AMD's compiler waits for a load at once if it lies in a branch, or if its value is touched. So a
// gap loads the buffer's first value, which `receive` replaces.
fn request_{{ name }}(outer: u32, k: u32) -> Pending_{{ name }} {
    let indices = {{ Indices }}(
{% for i in range(4 // operand.run) %}
        index_for_{{ name }}(outer + {{ i * along[0] }}u, k + {{ i * along[1] }}u),
{% endfor %}
    );
    let all_four = vec4u(indices);
    let valid = {{ "select(vec4(0u), all_four, all_four < vec4(ONE))" if is_masked else "all_four" }};
    return Pending_{{ name }}(vec4f({% for i in range(4 // operand.run) %}read_{{ name }}(valid[{{ i }}]), {% endfor %}), indices);
}

fn receive_{{ name }}(pending: Pending_{{ name }}) -> vec4f {
{% if is_masked %}
    let indices = vec4u(pending.indices);
    return select({{ "vec4f(indices == vec4(ONE))" if operand.has_ones else "vec4(0.0)" }}, pending.values, indices < vec4(ONE));
{% else %}
    return pending.values;
{% endif %}
}
{% else %}
alias Pending_{{ name }} = vec4f;

fn request_{{ name }}(outer: u32, k: u32) -> vec4f {
    return load_{{ name }}(outer, k);
}

fn receive_{{ name }}(pending: vec4f) -> vec4f {
    return pending;
}
{% endif %}
{% endfor %}
