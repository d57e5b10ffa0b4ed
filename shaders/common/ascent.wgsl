// Where a step of FGSM or PGD finds its gradient, and how far it goes.

{{ bind.gradient }} gradient: array<Values>;
{{ bind.step_sizes }} step_sizes: array<f32>;
{% if stops %}
{{ bind.margins }} margins: array<f32>;
{% endif %}

fn probe_for(image: u32) -> u32 {
    return image + args.gradient_first - args.first;
}

fn step_size(image: u32) -> f32 {
{% if stops %}
    // An image that already fools the model stays, so a later step can't undo the success.
    return select(step_sizes[model], 0.0, args.sense * margins[slot(probe_for(image))] > args.enough);
{% else %}
    return step_sizes[model];
{% endif %}
}
