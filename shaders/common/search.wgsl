// What the searches share. The network has just evaluated each row's image. The search's `advance`
// judges it, and puts the next trial in its place. A search that finishes leaves its best there.
{% include "common/budget.wgsl" %}

struct Record {
    // The host reads these two.
    finished: u32,
    // For L-BFGS, at the best point.
    lambda: f32,
    // The row that it started in, which keys its random numbers.
    image: u32,
    turns: u32,
    // The best point has the highest merit, among those that meet the goal if any does.
    meets_goal: u32,
    merit: f32,
    @size({{ 4 * (RECORD_WORDS - 6) }}) own: Own,
}

{{ bind.records }} records: array<Record>;
// For each image: its best point, and then the search's own vectors.
{{ bind.vectors }} vectors: array<Values>;
{% if uses_gradient %}
{{ bind.gradient }} gradient: array<Values>;
{% endif %}
{% if uses_scores %}
// The objective, and the margin by which the model is fooled.
{{ bind.scores }} scores: array<vec2f>;
{% endif %}

const BEST = 0u;

var<workgroup> shared_record: Record;
var<private> record: Record;

fn at(vector: u32, item: u32) -> u32 {
    return start * VECTORS + vector * ITEMS + item;
}

// Counts a turn, and keeps the image if it is the best so far.
fn judge(meets_goal: bool, merit: f32) -> bool {
    let rank = u32(meets_goal);
    let better = (record.turns == 0u) | (rank > record.meets_goal) | ((rank == record.meets_goal) & (merit > record.merit));
    if better {
        record.meets_goal = rank;
        record.merit = merit;
        {{ each_item }} {
            vectors[at(BEST, item)] = images[start + item];
        }
    }
    record.turns++;
    finish_if(record.turns >= args.turns);
    return better;
}

fn finish_if(done: bool) {
    record.finished |= u32(done);
}

fn work(image: u32) {
    if invocation == 0u {
        shared_record = records[slot(image)];
    }
    let loaded = workgroupUniformLoad(&shared_record);
    if loaded.finished != 0u {
        return;
    }
    record = loaded;
    radius = args.radius;
    record.image = select(record.image, image, record.turns == 0u);
    advance(slot(image));
    if all_agree(record.finished != 0u) {
        {{ each_item }} {
            images[start + item] = vectors[at(BEST, item)];
        }
        draw_in();
    }
    if invocation == 0u {
        records[slot(image)] = record;
    }
}
