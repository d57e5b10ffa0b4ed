{# For matrix units. Operands are rounded to f16 as they are staged, and sums stay f32. Each subgroup
   keeps BLOCKS_DOWN × BLOCKS_ACROSS cooperative matrices of SIDE × SIDE. #}
{% extends "schedules/staged.wgsl" %}
{% set across = TILE_COLUMNS // SIDE // BLOCKS_ACROSS %}
{% set matrix = "coop_mat" ~ SIDE ~ "x" ~ SIDE %}

{% block staging %}
{% set name, line, place = (operand.name, "x", "y") if operand.along_k else (operand.name, "y", "x") %}
{% set lines, length = (operand.side, TILE_DEPTH) if operand.along_k else (TILE_DEPTH, operand.side) %}
{% set type = matrix ~ "<f16, " ~ name | upper ~ ">" %}
// Laid out as in memory. Sixteen spare bytes on each line keep a matrix's lines in different banks.
const PITCH_{{ name }} = {{ length // 4 + 2 }}u;
var<workgroup> staged_{{ name }}: array<vec4<f16>, {{ lines }}u * PITCH_{{ name }}>;

// Gradients are scaled up into f16's range, and nothing may round to infinity.
fn stage_{{ name }}(at: vec2u, loaded: vec4f) {
    let scaled = clamp(loaded{{ " * args.gradient_scale" if gradient_operand == name else "" }}, vec4(-65504.0), vec4(65504.0));
    staged_{{ name }}[at.{{ line }} * PITCH_{{ name }} + at.{{ place }} / 4u] = vec4<f16>(scaled);
}

fn matrix_{{ name }}(at: vec2u) -> {{ type }} {
    let start = &staged_{{ name }}[at.{{ line }} * PITCH_{{ name }} + at.{{ place }} / 4u];
    return coopLoad{{ "T" if operand.along_k == (name == "a") else "" }}<{{ type }}>(start, PITCH_{{ name }});
}
{% if name == "b" %}

// Each subgroup's results pass through here, one row of matrices at a time, to become 4×4 blocks.
const STRIP_BLOCKS = BLOCKS_ACROSS * SIDE / 4u;
const STRIP_PITCH = STRIP_BLOCKS + 1u;
var<workgroup> results: array<vec4f, INVOCATIONS / LANES * SIDE * STRIP_PITCH>;
{% endif %}
{% endblock %}

{% block start %}
    let subgroup = invocation / LANES;
    let corner = vec2(subgroup / {{ across }}u * BLOCKS_DOWN, subgroup % {{ across }}u * BLOCKS_ACROSS) * SIDE;
{% for r in range(BLOCKS_DOWN) %}
{% for c in range(BLOCKS_ACROSS) %}
    var sums_{{ r }}_{{ c }} = {{ matrix }}<f32, C>();
{% endfor %}
{% endfor %}
{% endblock %}

{% block multiply %}
{% for step in range(0, TILE_DEPTH, SIDE) %}
        {
{% for c in range(BLOCKS_ACROSS) %}
            let b{{ c }} = matrix_b(vec2(corner.y + {{ c * SIDE }}u, {{ step }}u));
{% endfor %}
{% for r in range(BLOCKS_DOWN) %}
            let a{{ r }} = matrix_a(vec2(corner.x + {{ r * SIDE }}u, {{ step }}u));
{% for c in range(BLOCKS_ACROSS) %}
            sums_{{ r }}_{{ c }} = coopMultiplyAdd(a{{ r }}, b{{ c }}, sums_{{ r }}_{{ c }});
{% endfor %}
{% endfor %}
        }
{% endfor %}
{% endblock %}

{% block finish %}
    let strip = subgroup * SIDE * STRIP_PITCH;
{% for r in range(BLOCKS_DOWN) %}
{% for c in range(BLOCKS_ACROSS) %}
    coopStoreT(sums_{{ r }}_{{ c }}, &results[strip + {{ c * SIDE // 4 }}u], STRIP_PITCH);
{% endfor %}
    workgroupBarrier();
    for (var block = invocation % LANES; block < SIDE / 4u * STRIP_BLOCKS; block += LANES) {
        let at = vec2(block / STRIP_BLOCKS * 4u, block % STRIP_BLOCKS);
        let first = strip + at.x * STRIP_PITCH + at.y;
        let sums = mat4x4f({% for i in range(4) %}results[first + {{ i }}u * STRIP_PITCH], {% endfor %});
        store(tile, corner.x + {{ r * SIDE }}u + at.x, corner.y + 4u * at.y, sums{{ " * (1.0 / args.gradient_scale)" if gradient_operand else "" }});
    }
{% if not loop.last %}
    workgroupBarrier();
{% endif %}
{% endfor %}
{% endblock %}
