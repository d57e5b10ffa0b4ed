// DeepFool (Moosavi-Dezfooli, Fawzi and Frossard, 2016): takes each rival class's boundary to be
// flat, and steps just across the nearest. Each phase of a turn brings one rival's gradient.
{% set steps_up = false %}
{% include "common/search.wgsl" %}

struct Own {
    nearest: f32,
}

const STEP = 1u;
const_assert VECTORS == 2u;

const OVERSHOOT = 1.02;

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
    if args.phase + 1u == args.phases {
        let fooled = scores[row].y > args.enough;
        judge(fooled, scores[row].y);
        finish_if(fooled);
        {{ each_item }} {
            images[start + item] = boxed(item, images[start + item] + OVERSHOOT * vectors[at(STEP, item)]);
        }
    }
}
