// The place of the batch's `image` in a buffer laid out as [models][capacity].
fn slot(image: u32) -> u32 {
    return model * args.capacity + args.first + image;
}
