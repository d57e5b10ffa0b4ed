fn main() {
    // The shaders are embedded as a folder, which Cargo doesn't watch by itself.
    println!("cargo::rerun-if-changed=shaders");
}
