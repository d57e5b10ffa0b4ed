// For software adapters, when the result has at most four rows, as a dense layer's has on one image.
// The lanes lie along the columns, so none is idle, and each loads its own share of B.

@compute @workgroup_size(INVOCATIONS)
fn main({{ builtins }}) {
    let tile = tile_for(enter(workgroup));
    if tile.split >= uniforms.splits {
        return;
    }
{% for c in range(BLOCKS_ACROSS) %}
    let column{{ c }} = 4u * (local_index + {{ c }}u * INVOCATIONS);
    var sums{{ c }} = mat4x4f();
{% endfor %}

    for (var k = tile.k_start; k < tile.k_end; k += 4u) {
        let a = block_of_a(tile.row, k);
{% for c in range(BLOCKS_ACROSS) %}
        sums{{ c }} = multiply_add(a, block_of_b(tile.column + column{{ c }}, k), sums{{ c }});
{% endfor %}
    }
{% for c in range(BLOCKS_ACROSS) %}
    store(tile, 0u, column{{ c }}, sums{{ c }});
{% endfor %}
}
