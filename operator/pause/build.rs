//! Links the pause process without a C runtime or a loader, so that it runs in any image and loads nothing from it.

fn main() {
    let script = std::path::Path::new(&std::env::var("OUT_DIR").unwrap()).join("pause.ld");
    std::fs::write(&script, include_str!("pause.ld")).unwrap();
    let script = format!("-Wl,--script={}", script.display());
    for flag in ["-nostartfiles", "-Wl,--no-dynamic-linker", "-Wl,--strip-all", "-Wl,--build-id=none", &script] {
        println!("cargo::rustc-link-arg-bins={flag}");
    }
    println!("cargo::rerun-if-changed=pause.ld");
}
