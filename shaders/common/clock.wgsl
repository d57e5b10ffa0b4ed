// Where each model's run stands.
struct Clock {
    seed: vec2u,
    step: u32,
    // The place of the batch's first image in the data.
    position: u32,
}

{{ bind.clocks }} clocks: array<Clock>;
