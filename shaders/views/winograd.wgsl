// One product for each of Winograd's 36 planes, which are laid out as [models][36][rows][columns].
// Each plane is a group.

var<private> group: u32;

fn group_count(images: u32) -> u32 {
    return 36u;
}

fn depth(images: u32) -> u32 {
    return DEPTH{{ " * images" if sums_tiles else "" }};
}

fn place(row: u32, column: u32, rows: u32, columns: u32) -> u32 {
    return ((model * 36u + group) * rows + row) * columns + column;
}

{% if multiplies %}
{% for name, along_k, count in [("a", a_along_k, "args.rows"), ("b", b_along_k, "COLUMNS")] %}
fn {{ name }}_index(outer: u32, k: u32) -> u32 {
{% if along_k %}
    return place(outer, k, {{ count }}, depth(args.images));
{% else %}
    return place(k, outer, depth(args.images), {{ count }});
{% endif %}
}

{% endfor %}
{% endif %}
{% if stores %}
{{ bind.result }} result: array<Values>;

fn store_strip(row: u32, column: u32, sums: Strip) {
{% for i in range(4) %}
    if row + {{ i }}u < args.rows {
        result[place(row + {{ i }}u, column, args.rows, COLUMNS) / WIDTH] = sums[{{ i }}];
    }
{% endfor %}
}
{% endif %}
