// For work that needs sums over an image: calls `work` on each image with a whole workgroup. Each
// invocation touches only its own items, so only the sums need barriers.
{% include "common/batch.wgsl" %}
{% include "common/values.wgsl" %}

const ITEMS = SIZE / WIDTH;

var<private> invocation: u32;
// The image's first item in a buffer of `Values`.
var<private> start: u32;
var<workgroup> subtotals: array<vec4f, INVOCATIONS>;
var<workgroup> decision: u32;

@compute @workgroup_size(INVOCATIONS)
fn main({{ builtins }}) {
    let image = enter(workgroup);
    if image < uniforms.images {
        invocation = local_index;
        start = slot(image) * ITEMS;
        work(image);
    }
}

// A value that all invocations have worked out alike, in a form that the compiler knows to be so.
// Only such a value may decide whether a barrier is reached.
fn agreed(value: u32) -> u32 {
    if invocation == 0u {
        decision = value;
    }
    return workgroupUniformLoad(&decision);
}

fn all_agree(condition: bool) -> bool {
    return agreed(u32(condition)) != 0u;
}

fn inner(a: Values, b: Values) -> f32 {
    return {{ "dot(a, b)" if WIDTH == 4 else "a * b" }};
}

// Over the workgroup, in a fixed order: the sums, and the entry with the highest x.
{% for name, combined in [("total", "a + b"), ("highest", "select(a, b, b.x > a.x)")] %}
fn {{ name }}(own: vec4f) -> vec4f {
    // The last call's result must have been read by all.
    workgroupBarrier();
    subtotals[invocation] = own;
{% for half in [512, 256, 128, 64, 32, 16, 8, 4, 2, 1] if half < INVOCATIONS %}
    workgroupBarrier();
    if invocation < {{ half }}u {
        let a = subtotals[invocation];
        let b = subtotals[invocation + {{ half }}u];
        subtotals[invocation] = {{ combined }};
    }
{% endfor %}
    return workgroupUniformLoad(&subtotals[0]);
}
{% endfor %}
