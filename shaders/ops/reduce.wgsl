// Totals over each row, in one pass or several, and the results that are made of them. The expressions
// call the inputs r0 and so on, and the totals follow.
//
// LANES invocations share a row. An invocation's WIDTH values lie `along` one row, or else in
// neighbouring rows.
{% include "common/batch.wgsl" %}
{% include "common/values.wgsl" %}
{% include "common/epilogue.wgsl" %}
{% from "common/readable.wgsl" import readable %}

const STEP = {{ "WIDTH" if along else "1u" }};
const ITEMS = ROWS / (WIDTH / STEP);
const ITEMS_AT_ONCE = INVOCATIONS / LANES;

{% for input in range(INPUTS) %}
{{ readable("input" ~ input, WIDTH) }}
{% endfor %}
{% if LANES > 1 %}
var<workgroup> subtotals: array<Values, INVOCATIONS>;
{% endif %}

{% macro each_element() %}
    for (var step = lane * STEP; step < LENGTH; step += LANES * STEP) {
        let element = start + {{ place_of_step }};
{% for input in range(INPUTS) %}
        let r{{ input }} = read_input{{ input }}(slot(image) * (ROWS * LENGTH) + element);
{% endfor %}
{{ caller() }}
    }
{% endmacro %}
@compute @workgroup_size(INVOCATIONS)
fn main({{ builtins }}) {
    // Neighbouring invocations take neighbours in memory.
    let lane_stride = {{ "1u" if along else "ITEMS_AT_ONCE" }};
    let lane = local_index / lane_stride % LANES;
    let wanted = enter(workgroup) * ITEMS_AT_ONCE + local_index {{ "/ LANES" if along else "% ITEMS_AT_ONCE" }};
    // An invocation past the work repeats the last item, since it must still reach the barriers.
    let item = min(wanted, args.images * ITEMS - 1u);
    let image = item / ITEMS;
    let row = item % ITEMS * (WIDTH / STEP);
    let start = {{ start_of_row }};

{% for pass in passes %}
{% for total in pass.totals %}
    var {{ total.name }} = Values({{ "-3.4028234e38" if total.join == "Max" else "0.0" }});
{% endfor %}
{% call each_element() %}
{% for total in pass.totals %}
        {{ total.name }} = {{ total.join }}({{ total.name }}, {{ total.term }});
{% endfor %}
{% endcall %}
{% for total in pass.totals %}
{% set name = total.name %}
{% if along and WIDTH == 4 %}
    {{ name }} = {{ total.join }}({{ name }}.xxxx, {{ total.join }}({{ name }}.yyyy, {{ total.join }}({{ name }}.zzzz, {{ name }}.wwww)));
{% endif %}
{% if LANES > 1 %}
    // The last total must have been read by all.
    workgroupBarrier();
    subtotals[local_index] = {{ name }};
{% for half in [128, 64, 32, 16, 8, 4, 2, 1] if half < LANES %}
    workgroupBarrier();
    if lane < {{ half }}u {
        subtotals[local_index] = {{ total.join }}(subtotals[local_index], subtotals[local_index + {{ half }}u * lane_stride]);
    }
{% endfor %}
    workgroupBarrier();
    {{ name }} = subtotals[local_index - lane * lane_stride];
{% endif %}
    {{ name }} = {{ total.finish }};
{% endfor %}

{% endfor %}
    if wanted != item {
        return;
    }
{% if keeps_size %}
{% call each_element() %}
        emit(image, element, {{ result }});
{% endcall %}
{% else %}
    if lane == 0u {
        emit(image, row, {{ result }});
    }
{% endif %}
}
