// Adds the splits of a product's sum, in a fixed order, and stores the result. HELPERS invocations
// share each block, since a small result with hundreds of splits would leave a GPU idle.

const BLOCKS = INVOCATIONS / HELPERS;

{% if HELPERS > 1 %}
var<workgroup> subtotals: array<vec4f, 4u * INVOCATIONS>;
{% endif %}

@compute @workgroup_size(INVOCATIONS)
fn main({{ builtins }}) {
    let invocation = local_index;
    let item = enter(workgroup) * BLOCKS + invocation % BLOCKS;
    let helper = invocation / BLOCKS;
    let block = item % block_count();
    group = item / block_count();

    var sums = mat4x4f();
    if group < group_count(args.images) {
        for (var split = helper; split < args.splits; split += HELPERS) {
{% for i in range(4) %}
            sums[{{ i }}] += partial_sums[partial_index(split, block, {{ i }}u)];
{% endfor %}
        }
    }
{% for half in [64, 32, 16, 8, 4, 2, 1] if half < HELPERS %}
    // Each round's writers use entries that no earlier round is still reading.
    if helper / {{ half }}u == 1u {
{% for i in range(4) %}
        subtotals[{{ i }}u * INVOCATIONS + invocation] = sums[{{ i }}];
{% endfor %}
    }
    workgroupBarrier();
    if helper < {{ half }}u {
{% for i in range(4) %}
        sums[{{ i }}] += subtotals[{{ i }}u * INVOCATIONS + invocation + {{ half }}u * BLOCKS];
{% endfor %}
    }
{% endfor %}
    if (helper == 0u) & (group < group_count(args.images)) {
        store_result(block / BLOCK_COLUMNS * 4u, block % BLOCK_COLUMNS * 4u, sums);
    }
}
