fn main() {
    // These are embedded as folders, which Cargo doesn't watch by itself.
    println!("cargo::rerun-if-changed=shaders");
    println!("cargo::rerun-if-changed=src/report/pages");
}
