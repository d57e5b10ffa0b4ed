// The epilogue: what is done with each of a kernel's results on its way to memory. `epilogue` lists
// the steps, which name their values r2, r3 and so on. `element` counts within one image's
// results, of which there are `args.result_size`.
{% from "common/bits.wgsl" import loadable, storable %}
{% from "common/moved.wgsl" import moved %}
{% from "common/readable.wgsl" import readable %}
{% include "common/functions.wgsl" %}
{% if drops %}
{% include "common/random.wgsl" %}
{% endif %}

{% for step in epilogue if step.kind != "apply" %}
{% if step.kind == "load" %}
{{ loadable(step.buffer, "args.result_size", step.bits) }}
{% elif step.kind == "move" %}
{{ moved(step) }}
{% elif step.kind == "store" %}
{{ storable(step.buffer, "args.result_size", step.bits) }}
{% elif step.kind in ["load repeating", "broadcast"] %}
{{ readable(step.buffer, WIDTH) }}
{% else %}
{{ bind[step.buffer] }} {{ step.buffer }}: array<Values>;
{% endif %}
{% endfor %}

// r0 is the result, and r1 its argmax if it is a max-pool's.
fn run_epilogue(image: u32, element: u32, r0: Values, r1: Values) {
    let index = slot(image) * (args.result_size / WIDTH) + element / WIDTH;
{% for step in epilogue %}
{% if step.kind == "apply" %}
    let r{{ step.register }} = {{ step.text }};
{% elif step.kind in ["load", "move"] %}
    let r{{ step.register }} = load_{{ step.buffer }}(image, element);
{% elif step.kind == "load repeating" %}
    let r{{ step.register }} = read_{{ step.buffer }}(element % {{ step.period }}u);
{% elif step.kind == "broadcast" %}
    let r{{ step.register }} = read_{{ step.buffer }}(model * {{ step.period }}u + element % {{ step.period }}u);
{% elif step.kind == "store" %}
    store_{{ step.buffer }}(image, element, r{{ step.source }});
{% elif step.kind == "accumulate" %}
    {{ step.buffer }}[index] += r{{ step.source }};
{% elif step.kind == "tag" %}
    {{ step.buffer }}[index] = bitcast<Values>((bitcast<Words>(r{{ step.source }}) & Words(~3u)) | to_words(r{{ step.argmax }}));
{% elif step.kind == "unpool" %}
    {
        let pixel_step = {{ step.channels }}u / WIDTH;
        let row_step = {{ 2 * step.columns }}u * pixel_step;
        let window = index / pixel_step;
        let corner = window / {{ step.columns }}u * 2u * row_step + window % {{ step.columns }}u * 2u * pixel_step + index % pixel_step;
{% for tap in range(4) %}
        {{ step.buffer }}[corner + {{ tap // 2 }}u * row_step + {{ tap % 2 }}u * pixel_step] = select(Values(), r{{ step.source }}, r{{ step.argmax }} == Values({{ tap }}.0));
{% endfor %}
    }
{% endif %}
{% endfor %}
}

fn emit(image: u32, element: u32, result: Values) {
    run_epilogue(image, element, result, Values());
}
