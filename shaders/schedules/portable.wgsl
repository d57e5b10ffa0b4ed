// For GPUs. A workgroup stages TILE_DEPTH steps of both operands in workgroup memory, and each
// invocation keeps BLOCKS_DOWN × BLOCKS_ACROSS blocks of the result in registers. The next stage's
// loads are issued before this stage's arithmetic, which hides their latency.
{% set down = TILE_ROWS // 4 // BLOCKS_DOWN %}
{% set across = TILE_COLUMNS // 4 // BLOCKS_ACROSS %}
{% set invocations = down * across %}
{% set quads = TILE_DEPTH // 4 %}
{% set operands = [
    {"name": "a", "along_k": a_along_k, "blocks": TILE_ROWS // 4, "origin": "tile.row"},
    {"name": "b", "along_k": b_along_k, "blocks": TILE_COLUMNS // 4, "origin": "tile.column"},
] %}
{% macro rounds(operand) %}{{ (operand.blocks * TILE_DEPTH + invocations - 1) // invocations }}{% endmacro %}

const QUADS = TILE_DEPTH / 4u;

{% for operand in operands %}
{% set name = operand.name %}
{% set pitch = operand.blocks + 1 if operand.along_k else operand.blocks %}
// Laid out as [load within its block][quad of k][block]. Where neighbouring invocations write
// along k, a spare entry on each line keeps them in different banks.
var<workgroup> staged_{{ name }}: array<vec4f, {{ TILE_DEPTH * pitch }}>;

// The (outer, k) of the stage's n-th load. Neighbouring n are neighbours in memory.
fn source_{{ name }}(n: u32) -> vec2u {
{% if operand.along_k %}
    return vec2(n / QUADS, n % QUADS * 4u);
{% else %}
    return vec2(n % {{ operand.blocks }}u * 4u, n / {{ operand.blocks }}u);
{% endif %}
}

fn stage_{{ name }}(n: u32, loaded: vec4f) {
    let at = source_{{ name }}(n);
    if n < {{ operand.blocks * TILE_DEPTH }}u {
        staged_{{ name }}[((at.x + at.y) % 4u * QUADS + at.y / 4u) * {{ pitch }}u + at.x / 4u] = loaded;
    }
}

fn block_{{ name }}(block: u32, quad: u32) -> mat4x4f {
    return mat4x4f(
{% for i in range(4) %}
        staged_{{ name }}[({{ i }}u * QUADS + quad) * {{ pitch }}u + block],
{% endfor %}
    );
}

{% endfor %}
{% macro load_stage(declare, k) %}
{% for operand in operands %}
{% for round in range(rounds(operand) | int) %}
{% set at = "source_" ~ operand.name ~ "(invocation + " ~ round * invocations ~ "u)" %}
    {{ declare }}next_{{ operand.name }}{{ round }} = load_{{ operand.name }}({{ operand.origin }} + {{ at }}.x, {{ k }} + {{ at }}.y);
{% endfor %}
{% endfor %}
{% endmacro %}
@compute @workgroup_size({{ invocations }})
fn main(
    @builtin(workgroup_id) workgroup: vec3u,
    @builtin(num_workgroups) workgroups: vec3u,
    @builtin(local_invocation_index) invocation: u32,
) {
    let tile = tile_for(enter(workgroup, workgroups));
    if tile.part >= args.parts {
        return;
    }
    let block_row = invocation / {{ across }}u;
    let block_column = invocation % {{ across }}u;
{% for r in range(BLOCKS_DOWN) %}
{% for c in range(BLOCKS_ACROSS) %}
    var sums_{{ r }}_{{ c }} = mat4x4f();
{% endfor %}
{% endfor %}

{{ load_stage("var ", "tile.k_start") }}
    for (var k = tile.k_start; k < tile.k_end; k += TILE_DEPTH) {
{% for operand in operands %}
{% for round in range(rounds(operand) | int) %}
        stage_{{ operand.name }}(invocation + {{ round * invocations }}u, next_{{ operand.name }}{{ round }});
{% endfor %}
{% endfor %}
        workgroupBarrier();
        if k + TILE_DEPTH < tile.k_end {
{{ load_stage("", "k + TILE_DEPTH") }}
        }
{% for quad in range(quads) %}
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
        // Nobody may overwrite the stage while another still reads it.
        workgroupBarrier();
    }

{% for r in range(BLOCKS_DOWN) %}
{% for c in range(BLOCKS_ACROSS) %}
    store(tile, 4u * (block_row + {{ r * down }}u), 4u * (block_column + {{ c * across }}u), sums_{{ r }}_{{ c }});
{% endfor %}
{% endfor %}
}
