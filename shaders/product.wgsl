// A matrix product: C[row][column] = Σ A[row][k] · B[k][column].
//
// The view says where the operands lie and what becomes of the result. The schedule says who
// computes what. This file joins them, in blocks of 4×4.
{% include "common/batch.wgsl" %}
{% include "common/values.wgsl" %}
{% include "common/convolution.wgsl" %}
{% include view %}

fn store_result(row: u32, column: u32, sums: mat4x4f) {
{% for j in range(0, 4, WIDTH) %}
{% set pick = "" if WIDTH == 4 else "[" ~ j ~ "]" %}
    if column + {{ j }}u < COLUMNS {
        store_strip(row, column + {{ j }}u, Strip({% for i in range(4) %}sums[{{ i }}]{{ pick }}, {% endfor %}));
    }
{% endfor %}
}

// A long sum is split into parts, which fills a large GPU and keeps loops under lavapipe's limit.
const BLOCK_COLUMNS = (COLUMNS + 3u) / 4u;

fn block_count() -> u32 {
    return (args.rows + 3u) / 4u * BLOCK_COLUMNS;
}

{% if "partial_sums" in bind %}
{{ bind.partial_sums }} partial_sums: array<vec4f>;

// Blocks are interleaved row by row, so that neighbouring invocations touch neighbouring memory.
fn partial_index(part: u32, block: u32, i: u32) -> u32 {
    return (((model * GROUPS + group) * args.parts + part) * 4u + i) * block_count() + block;
}
{% endif %}

{% if "a" in bind %}
{% include "common/operands.wgsl" %}

// One workgroup's share: a tile of the result, summed over one part of the depth.
struct Tile {
    row: u32,
    column: u32,
    part: u32,
    k_start: u32,
    k_end: u32,
}

// A workgroup past the work gets a part past the last. The tile decides loops that hold barriers, so
// it comes from `uniforms` alone.
fn tile_for(workgroup: u32) -> Tile {
    let across = (COLUMNS + TILE_COLUMNS - 1u) / TILE_COLUMNS;
    let down = (uniforms.rows + TILE_ROWS - 1u) / TILE_ROWS;
    group = workgroup / (across * down) % GROUPS;
    let part = workgroup / (across * down * GROUPS);
    let k_start = part * uniforms.part_depth;
    let k_end = min(k_start + uniforms.part_depth, depth(uniforms.images));
    return Tile(workgroup / across % down * TILE_ROWS, workgroup % across * TILE_COLUMNS, part, k_start, k_end);
}

fn store(tile: Tile, row_offset: u32, column_offset: u32, sums: mat4x4f) {
    let row = tile.row + row_offset;
    let column = tile.column + column_offset;
    if (row < args.rows) & (column < COLUMNS) {
{% if "partial_sums" in bind %}
{% for i in range(4) %}
        partial_sums[partial_index(tile.part, row / 4u * BLOCK_COLUMNS + column / 4u, {{ i }}u)] = sums[{{ i }}];
{% endfor %}
{% else %}
        store_result(row, column, sums);
{% endif %}
    }
}
{% endif %}

{% include schedule %}
