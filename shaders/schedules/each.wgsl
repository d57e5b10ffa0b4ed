// For work with no sharing: calls `work` on every WIDTH of the SIZE elements of each image.
{% include "common/batch.wgsl" %}
{% include "common/values.wgsl" %}

@compute @workgroup_size(INVOCATIONS)
fn main({{ builtins }}) {
    let invocation = local_index;
    let item = (enter(workgroup) * INVOCATIONS + invocation) * WIDTH;
    if item < args.images * SIZE {
        work(item / SIZE, item % SIZE);
    }
}

// The place of an element in a buffer of `Values` with SIZE elements for each image.
fn own_index(image: u32, element: u32) -> u32 {
    return (slot(image) * SIZE + element) / WIDTH;
}
