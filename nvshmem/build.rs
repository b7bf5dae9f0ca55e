//! Compiles the shims, and tells dependants' build scripts where the device header is, and
//! whether to compile for the emulator.

use std::env;
use std::path::Path;

fn main() {
    let package = env::var_os("CARGO_MANIFEST_DIR").expect("cargo sets CARGO_MANIFEST_DIR");
    let cuda = Path::new(&package).join("cuda");
    println!("cargo::metadata=include={}", cuda.display());
    if cfg!(feature = "emulator") {
        println!("cargo::metadata=emulator=1");
    }

    // The host has already checked every argument of the shims. Any program can be given the
    // emulator from outside.
    nvshmem_build::Kernels::new()
        .file(cuda.join("shims/shims.cu"))
        .debug_checks(false)
        .always_emulated()
        .module("shims");
}
