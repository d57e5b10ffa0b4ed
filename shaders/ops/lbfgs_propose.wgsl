// Fills each row of the pass with its search's next trial point, or at the end with its best point.
{% include "schedules/each.wgsl" %}
{% include "common/lbfgs.wgsl" %}

{{ bind.images }} images: array<Values>;

{% if "originals" in bind %}
{{ bind.originals }} originals: array<Values>;

fn work(row: u32, element: u32) {
    adopt(row);
    let item = element / WIDTH;
    var trial = originals[owner * ITEMS + item];
    if searches[owner].evaluations == 0u {
        vectors[at(ORIGINAL, item)] = trial;
    } else {
        let box = bounds(item, trial);
        let wanted = vectors[at(POINT, item)] + searches[owner].step * vectors[at(DIRECTION, item)];
        trial = clamp(wanted, box.low, box.high);
    }
    images[own_index(row, element)] = trial;
}
{% else %}
fn work(row: u32, element: u32) {
    owner = slot(row);
    images[own_index(row, element)] = vectors[at(BEST, element / WIDTH)];
}
{% endif %}
