//! Turns kernels and their host code into a library for the executable.

use std::fs;
use std::path::Path;

use super::nvcc::{self, Nvcc};
use super::{emulated, runtime_calls};
use crate::error::At;
use crate::{Result, cargo};

/// Writes `archive`, whose one member holds the user's code, the device link, NVSHMEM's device
/// library and the constructor that announces them. So a linker takes all of that or none, and an
/// executable that calls none of it sets up no device state.
pub(super) fn build(nvcc: &mut Nvcc<'_>, archive: &Path, is_emulated: bool) -> Result<()> {
    let mut inputs = nvcc.compile_all()?;
    let device_link = nvcc.device_link(&inputs, "o")?;

    let dir = archive.parent().expect("the archive is in OUT_DIR");
    let scratch = tempfile::tempdir_in(dir).at(dir)?;
    let [source, constructor, member] =
        ["static_state.cpp", "static_state.o", "kernels.o"].map(|name| scratch.path().join(name));
    fs::write(&source, include_str!("static_state.cpp")).at(&source)?;
    let mut compile = nvcc.command();
    compile
        .args(["-std=c++17", "-Xcompiler=-fPIC", "-isystem"])
        .arg(nvcc.sdk.nvshmem().include_dir());
    nvcc::run(
        compile.arg("-c").arg(&source).arg("-o").arg(&constructor),
        "compile the start-up code",
    )?;

    inputs.extend([constructor, device_link, nvcc.sdk.nvshmem().device_library()]);
    nvcc::merge(&nvcc.host_compiler, &inputs, &member)?;
    let texts = if is_emulated { emulated::read(nvcc.emulate_all()) } else { Vec::new() };
    runtime_calls::divert(&nvcc.host_compiler, &member, &emulated::pack(None, &texts))?;

    let packed = scratch.path().join("kernels.a");
    let mut ar = cc::Build::new().cargo_metadata(false).get_archiver();
    nvcc::run(ar.arg("crs").args([&packed, &member]), "archive the kernels")?;
    fs::rename(&packed, archive).at(archive)?;

    // Copied, because the toolkit's folder can be all of /usr/lib or of a conda environment.
    for library in ["libcudadevrt.a", "libcudart_static.a"] {
        let (from, to) = (nvcc.sdk.toolkit().lib_dir().join(library), dir.join(library));
        // `fs::copy` would leave it read-only, and the next build could not replace it.
        fs::write(&to, fs::read(&from).at(&from)?).at(&to)?;
    }
    Ok(())
}

/// Has cargo link `lib<name>.a` from `dir`, and what that needs.
pub(super) fn announce(dir: &Path, name: &str) {
    cargo::emit("rustc-link-search", format_args!("native={}", dir.display()));
    cargo::emit("rustc-link-lib", format_args!("static={name}"));
    for library in ["static:-bundle=cudadevrt", "static:-bundle=cudart_static", "stdc++"] {
        cargo::emit("rustc-link-lib", library);
    }
}
