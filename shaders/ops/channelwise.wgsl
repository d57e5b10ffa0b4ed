// Work on each channel of a whole batch, whose pixels are the rows of one matrix. The expressions call
// their inputs r0 and so on.
//
// An invocation keeps the factors of WIDTH channels in registers, and takes a share of TURNS rows.
// ABREAST shares interleave, so that neighbouring invocations load neighbours in memory. Where there
// are terms, it sums them, and a second dispatch, which `finishes`, adds the shares in a fixed order.
{% include "common/batch.wgsl" %}
{% include "common/values.wgsl" %}
{% include "common/functions.wgsl" if terms else "common/epilogue.wgsl" %}
{% from "common/readable.wgsl" import readable %}

const COLUMNS = CHANNELS / WIDTH;

{% for input in range(INPUTS) %}
{{ readable("input" ~ input, WIDTH) }}
{% endfor %}
{% for pair in range(PAIRS) %}
{{ bind["pair" ~ pair] }} pair{{ pair }}: array<Values>;
{% endfor %}
{% if terms %}
{{ bind.partial_sums }} partial_sums: array<Values>;

fn partial_index(share: u32, term: u32, column: u32) -> u32 {
    return ((model * args.shares + share) * {{ terms | length }}u + term) * COLUMNS + column;
}
{% endif %}

{% macro for_the_channel() %}
    let rows = args.images * PIXELS;
    let start = slot(0u) * PIXELS * CHANNELS + column * WIDTH;
{% for list in range(2 * PAIRS) %}
    let r{{ IMAGES + list }} = pair{{ list // 2 }}[(model * 2u + {{ list % 2 }}u) * COLUMNS + column];
{% endfor %}
    let r{{ IMAGES + 2 * PAIRS }} = Values(f32(rows));
{% if reads_first %}
    let r{{ IMAGES + 2 * PAIRS + 1 }} = read_input0(start);
{% endif %}
{% for factor in factors %}
    let {{ factor.name }} = {{ factor.text }};
{% endfor %}
{% for term in terms %}
    var {{ term.name }} = Values();
{% endfor %}
{% endmacro %}

{% if not finishes %}
@compute @workgroup_size(INVOCATIONS)
fn main({{ builtins }}) {
    let item = enter(workgroup) * INVOCATIONS + local_index;
    let column = item % COLUMNS;
    let share = item / COLUMNS;
    if share >= args.shares {
        return;
    }
{{ for_the_channel() }}
    let first = share / ABREAST * ABREAST * TURNS + share % ABREAST;
    let end = min(rows, first + ABREAST * TURNS);
    for (var row = first; row < end; row += ABREAST) {
{% for input in range(IMAGES) %}
        let r{{ input }} = read_input{{ input }}(start + row * CHANNELS);
{% endfor %}
{% for term in terms %}
        {{ term.name }} += {{ term.text }};
{% else %}
        emit(row / PIXELS, row % PIXELS * CHANNELS + column * WIDTH, {{ results[0].text }});
{% endfor %}
    }
{% for term in terms %}
    partial_sums[partial_index(share, {{ loop.index0 }}u, column)] = {{ term.name }};
{% endfor %}
}
{% else %}
// LANES invocations share a column.
const COLUMNS_AT_ONCE = INVOCATIONS / LANES;

{{ bind.lists }} lists: array<Values>;
{% for term in terms if LANES > 1 %}
var<workgroup> subtotals_{{ term.name }}: array<Values, INVOCATIONS>;
{% endfor %}

@compute @workgroup_size(INVOCATIONS)
fn main({{ builtins }}) {
    let lane = local_index / COLUMNS_AT_ONCE;
    let wanted = enter(workgroup) * COLUMNS_AT_ONCE + local_index % COLUMNS_AT_ONCE;
    // An invocation past the work repeats the last column, since it must still reach the barriers.
    let column = min(wanted, COLUMNS - 1u);
{{ for_the_channel() }}
    for (var share = lane; share < args.shares; share += LANES) {
{% for term in terms %}
        {{ term.name }} += partial_sums[partial_index(share, {{ loop.index0 }}u, column)];
{% endfor %}
    }
{% for half in [64, 32, 16, 8, 4, 2, 1] if half < LANES %}
    // Each round's writers use entries that no earlier round is still reading.
    if lane / {{ half }}u == 1u {
{% for term in terms %}
        subtotals_{{ term.name }}[local_index] = {{ term.name }};
{% endfor %}
    }
    workgroupBarrier();
    if lane < {{ half }}u {
{% for term in terms %}
        {{ term.name }} += subtotals_{{ term.name }}[local_index + {{ half }}u * COLUMNS_AT_ONCE];
{% endfor %}
    }
{% endfor %}
    if (lane == 0u) & (wanted == column) {
{% for result in results %}
        lists[(model * {{ results | length }}u + {{ loop.index0 }}u) * COLUMNS + column] = {{ result.text }};
{% endfor %}
    }
}
{% endif %}
