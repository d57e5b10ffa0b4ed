// For software adapters, where a subgroup is one SIMD register and a load costs as much as dozens
// of multiplications. Each lane owns BLOCKS_DOWN blocks of rows across the whole tile. The lanes
// share out the loading of B and pass it round by shuffles, so a tile loads every value once.
// Without the subgroup feature, each lane loads all of B itself.
//
// With `winners`, each value of A names one of four candidates for B in its two lowest bits. Four
// lanes load the four, and the shuffle that passes them round makes the choice for nothing. That
// skips the three quarters of a pooled gradient that are zero.
{% set lanes = INVOCATIONS %}
{% set sharers = lanes // 4 if winners else lanes %}

@compute @workgroup_size({{ lanes }})
fn main({{ builtins }}) {
    let lane = local_index;
    let tile = tile_for(enter(workgroup));
    if tile.split >= uniforms.splits {
        return;
    }
    candidate = lane % 4u;
{% for r in range(BLOCKS_DOWN) %}
{% for c in range(BLOCKS_ACROSS) %}
    var sums_{{ r }}_{{ c }} = mat4x4f();
{% endfor %}
{% endfor %}

    for (var k = tile.k_start; k < tile.k_end; k = {{ "step_after(k, tile.column)" if view == "views/strided_input_gradient.wgsl" else "k + 4u" }}) {
{% for r in range(BLOCKS_DOWN) %}
        let a{{ r }} = block_of_a(tile.row + 4u * (lane + {{ r * lanes }}u), k);
{% endfor %}
{% for round in range((TILE_COLUMNS + sharers - 1) // sharers) if shuffles %}
        let n{{ round }} = lane / {{ lanes // sharers }}u + {{ round * sharers }}u;
{% if b_along_k %}
        let share{{ round }} = load_b(tile.column + n{{ round }}, k);
{% else %}
        let share{{ round }} = load_b(tile.column + n{{ round }} / 4u * 4u, k + n{{ round }} % 4u);
{% endif %}
{% endfor %}
{% if winners %}
{% for r in range(BLOCKS_DOWN) %}
{% for i in range(4) %}
        {
            let tagged = bitcast<vec4u>({{ "" if a_along_k else "transpose" }}(a{{ r }})[{{ i }}]);
            let winner = tagged & vec4(3u);
            let value = bitcast<vec4f>(tagged ^ winner);
{% for c in range(BLOCKS_ACROSS) %}
{% for k in range(4) %}
            sums_{{ r }}_{{ c }}[{{ i }}] += value[{{ k }}] * vec4(
{% for j in range(4) %}
{% set n, component = (4 * c + j, k) if b_along_k else (4 * c + k, j) %}
                subgroupShuffle(share{{ n // sharers }}[{{ component }}], winner[{{ k }}] + {{ n % sharers * 4 }}u),
{% endfor %}
            );
{% endfor %}
{% endfor %}
        }
{% endfor %}
{% endfor %}
{% else %}
{% for c in range(BLOCKS_ACROSS) %}
{% if shuffles %}
        let b{{ c }} = mat4x4f(
{% for n in range(4 * c, 4 * c + 4) %}
            subgroupShuffle(share{{ n // lanes }}, {{ n % lanes }}u),
{% endfor %}
        );
{% else %}
        let b{{ c }} = block_of_b(tile.column + {{ 4 * c }}u, k);
{% endif %}
{% for r in range(BLOCKS_DOWN) %}
        sums_{{ r }}_{{ c }} = multiply_add(a{{ r }}, b{{ c }}, sums_{{ r }}_{{ c }});
{% endfor %}
{% endfor %}
{% endif %}
    }

    // A loop, because a copy of the epilogue for every block takes seconds to compile.
    var blocks = array(
{% for r in range(BLOCKS_DOWN) %}
        {% for c in range(BLOCKS_ACROSS) %}sums_{{ r }}_{{ c }}, {% endfor %}

{% endfor %}
    );
    // If lavapipe unrolls it for a large tile, a convolution's loop above can take half as long again. So
    // after a long sum over a window, its bound takes a zero that the compiler can't work out. A uniform
    // would not do: lavapipe would then compile the shader anew for each dispatch, with that uniform's value.
{% set stays_rolled = WINDOW_HEIGHT is defined and WINDOW_HEIGHT > 1 and BLOCKS_DOWN * BLOCKS_ACROSS > 8 %}
    let count = BLOCKS_DOWN * BLOCKS_ACROSS{{ " + select(0u, workgroup.z >> 30u, depth(1u) > 256u)" if stays_rolled else "" }};
    for (var block = 0u; block < count; block++) {
        store(tile, 4u * (lane + block / BLOCKS_ACROSS * {{ lanes }}u), block % BLOCKS_ACROSS * 4u, blocks[block]);
    }
}
