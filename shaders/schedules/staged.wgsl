// The loop that both GPU schedules share. A workgroup stages TILE_DEPTH steps of both operands in
// workgroup memory. The next stage's loads are issued before this stage's arithmetic, which hides
// their latency.
{% set operands = [
    {"name": "a", "along_k": a_along_k, "has_gaps": a_has_gaps, "has_ones": a_has_ones, "run": A_RUN,
     "count": "args.rows", "side": TILE_ROWS, "origin": "tile.row"},
    {"name": "b", "along_k": b_along_k, "has_gaps": b_has_gaps, "has_ones": b_has_ones, "run": B_RUN,
     "count": "COLUMNS", "side": TILE_COLUMNS, "origin": "tile.column"},
] %}
{% include "common/prefetch.wgsl" %}

const QUADS = TILE_DEPTH / 4u;

{% for operand in operands %}
// The (outer, k) of the stage's n-th load. Neighbouring n are neighbours in memory.
fn source_{{ operand.name }}(n: u32) -> vec2u {
{% if operand.along_k %}
    return vec2(n / QUADS, n % QUADS * 4u);
{% else %}
    return vec2(n % {{ operand.side // 4 }}u * 4u, n / {{ operand.side // 4 }}u);
{% endif %}
}

{% block staging scoped %}{% endblock %}

{% endfor %}
{% macro each_load() %}
{% for operand in operands %}
{% set loads = operand.side * TILE_DEPTH // 4 %}
{% for first in range(0, loads, INVOCATIONS) %}
{% set source = "source_" ~ operand.name ~ "(invocation + " ~ first ~ "u)" %}
{% set due = "true" if first + INVOCATIONS <= loads else "invocation < " ~ (loads - first) ~ "u" %}
{{ caller(operand, "next_" ~ operand.name ~ first, source, due) }}
{% endfor %}
{% endfor %}
{% endmacro %}
{% macro load_stage(k) %}
{% call(operand, next, source, due) each_load() %}
    if {{ due }} { {{ next }} = request_{{ operand.name }}({{ operand.origin }} + {{ source }}.x, {{ k }} + {{ source }}.y); }
{%- endcall %}
{% endmacro %}
@compute @workgroup_size(INVOCATIONS)
fn main({{ builtins }}) {
    let invocation = local_index;
    let tile = tile_for(enter(workgroup));
    if tile.split >= uniforms.splits {
        return;
    }
{% block start %}{% endblock %}
{% call(operand, next, source, due) each_load() %}
    var {{ next }}: Pending_{{ operand.name }};
{%- endcall %}

{{ load_stage("tile.k_start") }}
    for (var k = tile.k_start; k < tile.k_end; k += TILE_DEPTH) {
{% call(operand, next, source, due) each_load() %}
        if {{ due }} { stage_{{ operand.name }}({{ source }}, receive_{{ operand.name }}({{ next }})); }
{%- endcall %}
        workgroupBarrier();
        if k + TILE_DEPTH < tile.k_end {
{{ load_stage("k + TILE_DEPTH") }}
        }
{% block multiply %}{% endblock %}
        // Nobody may overwrite the stage while another still reads it.
        workgroupBarrier();
    }

{% block finish %}{% endblock %}
}
