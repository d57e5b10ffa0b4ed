// WIDTH neighbouring values move together: four where the sizes allow 16-byte accesses, else one.
// Write `vec4(0.0)`, never `vec4f()`: beside `Values()`, naga's HLSL would define that zero twice.
{% if WIDTH == 4 %}
alias Values = vec4f;
alias Words = vec4u;
alias Signed = vec4i;
const OFFSETS = Words(0u, 1u, 2u, 3u);
{% else %}
alias Values = f32;
alias Words = u32;
alias Signed = i32;
const OFFSETS = 0u;
{% endif %}
// The same columns of four rows.
alias Strip = array<Values, 4>;

// Between floats and small whole numbers. A CPU converts signed ones in one instruction.
fn to_values(words: Words) -> Values {
    return Values(Signed(words));
}

fn to_words(values: Values) -> Words {
    return Words(Signed(values));
}
