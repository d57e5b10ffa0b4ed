// Moves the image by `length`, in the budget's norm, the steepest way up the slope that `slope_at`
// gives. In L2, values that a bound stops get no share of the length.
fn step_up(length: f32) {
{% if euclidean %}
    var own = 0.0;
    {{ each_item }} {
        let slope = slope_at(item);
        own += inner(slope * freedom(item, images[start + item], slope), slope);
    }
    let scale = length * inverseSqrt(max(total(vec4(own)).x, 1e-36));
{% endif %}
    {{ each_item }} {
        let step = {{ "scale * slope_at(item)" if euclidean else "length * sign(slope_at(item))" }};
        images[start + item] = boxed(item, images[start + item] + step);
    }
    draw_in();
}
