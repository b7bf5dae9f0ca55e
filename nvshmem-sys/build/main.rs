//! Finds the SDK, links its host library and tells dependants where it is.

#[cfg(feature = "bindgen")]
mod generate;
mod link;

use std::env;
use std::error::Error;
use std::path::PathBuf;
use std::process::ExitCode;

use nvshmem_build::{Sdk, Version};

type Result<T> = std::result::Result<T, Box<dyn Error>>;

/// The release that the committed declarations come from.
const COMMITTED: Version = Version { major: 3, minor: 4, patch: 5 };

fn main() -> ExitCode {
    build().map_or_else(
        |error| {
            eprintln!("error: {error}");
            ExitCode::FAILURE
        },
        |()| ExitCode::SUCCESS,
    )
}

fn build() -> Result<()> {
    let out_dir = PathBuf::from(env::var("OUT_DIR")?);
    println!("cargo::rustc-check-cfg=cfg(generated, committed_release, has_all_newer)");
    println!("cargo::rerun-if-env-changed=DOCS_RS");
    if env::var_os("DOCS_RS").is_some_and(|value| !value.is_empty()) {
        announce_version(COMMITTED);
        return Ok(());
    }
    let os = env::var("CARGO_CFG_TARGET_OS")?;
    if os != "linux" {
        return Err(format!("NVSHMEM exists only for Linux, and the target is {os}").into());
    }

    let sdk = Sdk::find()?;
    let (nvshmem, toolkit) = (sdk.nvshmem(), sdk.toolkit());
    let exports = link::Exports::of(&nvshmem.host_library())?;
    link::host_library(nvshmem, &exports, &out_dir)?;
    #[cfg(feature = "bindgen")]
    {
        generate::bindings(&sdk, &exports.functions)?.write_to_file(out_dir.join("bindings.rs"))?;
        println!("cargo::rustc-cfg=generated");
    }

    announce_version(nvshmem.version());
    let cuda_include = env::join_paths(toolkit.include_dirs())?;
    for (key, path) in [
        ("include", nvshmem.include_dir()),
        ("lib", nvshmem.lib_dir()),
        ("nvcc", toolkit.nvcc()),
        ("cuda_include", cuda_include.as_ref()),
        ("cuda_lib", toolkit.lib_dir()),
    ] {
        println!("cargo::metadata={key}={}", path.display());
        // For this package's tests.
        println!("cargo::rustc-env=SDK_{}={}", key.to_uppercase(), path.display());
    }
    println!("cargo::metadata=cuda_version={}", toolkit.version());
    Ok(())
}

fn announce_version(version: Version) {
    if version == COMMITTED {
        println!("cargo::rustc-cfg=committed_release");
    }
    if version.minor >= 9 {
        println!("cargo::rustc-cfg=has_all_newer");
    }
    println!("cargo::metadata=version={version}");
    println!("cargo::rustc-env=SDK_MAJOR={}", version.major);
    println!("cargo::rustc-env=SDK_MINOR={}", version.minor);
    println!("cargo::rustc-env=SDK_PATCH={}", version.patch);
}
