// Ends a submission by counting it, and the uploads that came before it.

struct Ledger {
    count: u32,
    // The last upload before a submission sets this to one.
    uploaded: u32,
}

{{ bind.ledger }} ledger: Ledger;

@compute @workgroup_size(1)
fn main() {
    ledger.count += 1u + ledger.uploaded;
    ledger.uploaded = 0u;
}
