// A matrix product: C[row][column] = Σ A[row][k] · B[k][column].
//
// The view says where the operands lie and where the result goes. The schedule says who computes
// what. This file joins them, in blocks of 4×4. With `split`, one dispatch `multiplies` and a second
// `stores`. Otherwise one does both.
{% include "common/batch.wgsl" %}
{% include "common/values.wgsl" %}

// Not a place in memory: the input that a bias multiplies.
const ONE = 0xfffffffeu;
// For a product over a pool's winners: the position in the window that this invocation loads for.
var<private> candidate: u32;

{% include view %}

{% if stores %}
fn store_result(row: u32, column: u32, sums: mat4x4f) {
{% for j in range(0, 4, WIDTH) %}
{% set pick = "" if WIDTH == 4 else "[" ~ j ~ "]" %}
    if column + {{ j }}u < COLUMNS {
        store_strip(row, column + {{ j }}u, Strip({% for i in range(4) %}sums[{{ i }}]{{ pick }}, {% endfor %}));
    }
{% endfor %}
}
{% endif %}

const BLOCK_COLUMNS = (COLUMNS + 3u) / 4u;

fn block_count() -> u32 {
    return (args.rows + 3u) / 4u * BLOCK_COLUMNS;
}

{% if split %}
// Split-K takes a long sum in pieces, which fills a large GPU and keeps each loop short.
{{ bind.partial_sums }} partial_sums: array<vec4f>;

// Blocks are interleaved row by row, so that neighbouring invocations touch neighbouring memory.
fn partial_index(split: u32, block: u32, i: u32) -> u32 {
    return (((model * group_count(args.images) + group) * args.splits + split) * 4u + i) * block_count() + block;
}
{% endif %}

{% if multiplies %}
{% include "common/operands.wgsl" %}

// One workgroup's share: a tile of the result, summed over one split of the depth.
struct Tile {
    row: u32,
    column: u32,
    split: u32,
    k_start: u32,
    k_end: u32,
}

// A workgroup past the work gets a split past the last. The tile decides loops that hold barriers, so
// it comes from `uniforms` alone.
fn tile_for(workgroup: u32) -> Tile {
    let across = (COLUMNS + TILE_COLUMNS - 1u) / TILE_COLUMNS;
    let down = (uniforms.rows + TILE_ROWS - 1u) / TILE_ROWS;
    let groups = group_count(uniforms.images);
    group = workgroup / (across * down) % groups;
    let split = workgroup / (across * down * groups);
    let k_start = split * uniforms.split_depth;
    let k_end = min(k_start + uniforms.split_depth, depth(uniforms.images));
    return Tile(workgroup / across % down * TILE_ROWS, workgroup % across * TILE_COLUMNS, split, k_start, k_end);
}

fn store(tile: Tile, row_offset: u32, column_offset: u32, sums: mat4x4f) {
    let row = tile.row + row_offset;
    let column = tile.column + column_offset;
    if (row < args.rows) & (column < COLUMNS) {
{% if split %}
{% for i in range(4) %}
        partial_sums[partial_index(tile.split, row / 4u * BLOCK_COLUMNS + column / 4u, {{ i }}u)] = sums[{{ i }}];
{% endfor %}
{% else %}
        store_result(row, column, sums);
{% endif %}
    }
}
{% endif %}

{% include schedule %}
