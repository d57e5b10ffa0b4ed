{# Every shader starts here. The dispatch supplies the constants, the arguments, and `bind`, which
   holds the declaration of each buffer by name. #}
{% if SIDE is defined %}
enable f16;
enable wgpu_cooperative_matrix;
// naga takes whatever passes through a private variable to differ between invocations.
diagnostic(off, derivative_uniformity);
{% endif %}
{% for name, value in constants | items %}
const {{ name }} = {{ value }}u;
{% endfor %}

struct Arguments {
{% for name, type in arguments %}
    {{ name }}: {{ type }},
{% endfor %}
}

@group(0) @binding(0) var<uniform> uploaded_arguments: Arguments;

// A private copy, because lavapipe reloads a uniform lane by lane inside every loop.
var<private> args: Arguments;
var<private> model: u32;

struct Place {
    @builtin(workgroup_id) workgroup: vec3u,
    @builtin(num_workgroups) workgroups: vec3u,
    @builtin(local_invocation_index) invocation: u32,
}

// Every entry point calls this first. It returns the workgroup's number within its model, which
// can lie past the work: long grids are folded into rows.
fn enter(place: Place) -> u32 {
    args = uploaded_arguments;
    model = place.workgroup.z;
    return place.workgroup.y * place.workgroups.x + place.workgroup.x;
}

{# The loop over an invocation's share of an image, under schedules/together.wgsl. #}
{% set each_item = "for (var item = invocation; item < ITEMS; item += INVOCATIONS)" %}
{% include template %}
