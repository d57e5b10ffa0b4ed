{# For any GPU. Each invocation keeps BLOCKS_DOWN × BLOCKS_ACROSS blocks of the result in registers,
   spread over the tile so that neighbouring invocations read neighbouring entries of the stage. #}
{% extends "schedules/staged.wgsl" %}
{% set down = TILE_ROWS // 4 // BLOCKS_DOWN %}
{% set across = TILE_COLUMNS // 4 // BLOCKS_ACROSS %}

{% block staging %}
{% set pitch = operand.side // 4 + (1 if operand.along_k else 0) %}
// Laid out as [load within its block][quad of k][block]. Where neighbouring invocations write
// along k, a spare entry on each line keeps them in different banks.
var<workgroup> staged_{{ operand.name }}: array<vec4f, {{ TILE_DEPTH * pitch }}>;

fn stage_{{ operand.name }}(at: vec2u, loaded: vec4f) {
    staged_{{ operand.name }}[((at.x + at.y) % 4u * QUADS + at.y / 4u) * {{ pitch }}u + at.x / 4u] = loaded;
}

fn block_{{ operand.name }}(block: u32, quad: u32) -> mat4x4f {
    return mat4x4f(
{% for i in range(4) %}
        staged_{{ operand.name }}[({{ i }}u * QUADS + quad) * {{ pitch }}u + block],
{% endfor %}
    );
}
{% endblock %}

{% block start %}
    let block_row = invocation / {{ across }}u;
    let block_column = invocation % {{ across }}u;
{% for r in range(BLOCKS_DOWN) %}
{% for c in range(BLOCKS_ACROSS) %}
    var sums_{{ r }}_{{ c }} = mat4x4f();
{% endfor %}
{% endfor %}
{% endblock %}

{% block multiply %}
{% for quad in range(TILE_DEPTH // 4) %}
        {
{% for c in range(BLOCKS_ACROSS) %}
            let b{{ c }} = block_b(block_column + {{ c * across }}u, {{ quad }}u);
{% endfor %}
{% for r in range(BLOCKS_DOWN) %}
            let a{{ r }} = block_a(block_row + {{ r * down }}u, {{ quad }}u);
{% for c in range(BLOCKS_ACROSS) %}
            sums_{{ r }}_{{ c }} = multiply_add(a{{ r }}, b{{ c }}, sums_{{ r }}_{{ c }});
{% endfor %}
{% endfor %}
        }
{% endfor %}
{% endblock %}

{% block finish %}
{% for r in range(BLOCKS_DOWN) %}
{% for c in range(BLOCKS_ACROSS) %}
    store(tile, 4u * (block_row + {{ r * down }}u), 4u * (block_column + {{ c * across }}u), sums_{{ r }}_{{ c }});
{% endfor %}
{% endfor %}
{% endblock %}
