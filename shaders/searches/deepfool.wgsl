// DeepFool (Moosavi-Dezfooli, Fawzi and Frossard, 2016): takes each rival class's boundary to be
// flat, and steps across the nearest. Each phase of a turn brings one rival's gradient.
{% include "common/search.wgsl" %}

struct Own {
    nearest: f32,
}

const STEP = 1u;
const_assert VECTORS == 2u;

const OVERSHOOT = 1.02;
// A boundary isn't flat, so a step longer than this share of the change so far goes only halfway.
const TRUSTED = 0.1;

fn usable_slope(item: u32) -> Values {
    let slope = gradient[start + item];
    return slope * freedom(item, images[start + item], slope);
}

fn advance(row: u32) {
    var own = 0.0;
    {{ each_item }} {
        let slope = usable_slope(item);
        own += inner(slope, {{ "slope" if euclidean else "sign(slope)" }});
    }
    let steepness = max(total(vec4(own)).x, 1e-20);
    let gap = max(2.0 * args.enough - scores[row].x, 0.0);
    let distance = gap / {{ "sqrt(steepness)" if euclidean else "steepness" }};
    if (args.phase == 0u) | (distance < record.own.nearest) {
        record.own.nearest = distance;
        {{ each_item }} {
            vectors[at(STEP, item)] = gap / steepness * {{ "" if euclidean else "sign" }}(usable_slope(item));
        }
    }
    if uniforms.phase + 1u == uniforms.phases {
        let fooled = scores[row].y > args.enough;
        judge(fooled, scores[row].y);
        finish_if(fooled);
        var step = 0.0;
        {{ each_item }} {
            step += inner(vectors[at(STEP, item)], vectors[at(STEP, item)]);
        }
        let share = select(OVERSHOOT, 0.5, total(vec4(step)).x > TRUSTED * TRUSTED * squared_change());
        {{ each_item }} {
            images[start + item] = boxed(item, images[start + item] + share * vectors[at(STEP, item)]);
        }
    }
}
