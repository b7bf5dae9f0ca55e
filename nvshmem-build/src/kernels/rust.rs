//! Compiles kernels written in Rust.

use std::fmt::Display;
use std::path::{Path, PathBuf};
use std::process::Command;
use std::{env, fs};

use super::cache::{self, Key};
use super::{Kernels, arch, depfile};
use crate::error::At;
use crate::{Error, Result, cargo, process};

const TARGET: &str = "nvptx64-nvidia-cuda";

/// The PTX must be one unit that holds `core` and every dependency.
const PROFILE: [&str; 4] = ["lto='fat'", "codegen-units=1", "panic='abort'", "debug=false"];

/// The emulator shows source lines. rustc's PTX does not say into which line a function was inlined,
/// so with debug assertions `nvshmem-device` keeps its operations out of line.
const EMULATED: [&str; 4] = [
    "--config=profile.release.package.nvshmem-device.debug-assertions=true",
    "--config=profile.release.package.nvshmem-device.debug='line-directives-only'",
    "--",
    "-Cdebuginfo=line-directives-only",
];

/// The signatures are read from debug information.
const DESCRIBED: [&str; 2] = ["--", "-Cdebuginfo=2"];

/// What the outer build set for the host's code.
const INHERITED: [&str; 4] =
    ["RUSTC_WORKSPACE_WRAPPER", "RUSTFLAGS", "CARGO_BUILD_TARGET", "CARGO_BUILD_BUILD_DIR"];

/// A crate of kernels written in Rust over `nvshmem-device`, and how to build it. For build scripts.
///
/// The crate is a `no_std` library of `extern "ptx-kernel"` functions. It is always optimised, by
/// the toolchain that runs the build script, with unstable features turned on for that crate and its
/// dependencies. That toolchain needs its `rust-src` component, and the package that is being built
/// must depend on `nvshmem`.
///
/// ```no_run
/// nvshmem_build::RustKernels::new("kernels").module("stencil");
/// ```
#[derive(Clone, Debug)]
pub struct RustKernels {
    crate_dir: PathBuf,
    features: Vec<String>,
    max_registers: Option<u8>,
    shims: Kernels,
}

impl RustKernels {
    /// Starts from the folder of the crate's `Cargo.toml`.
    pub fn new(crate_dir: impl AsRef<Path>) -> Self {
        let mut shims = Kernels::new();
        // Rust has checked the arguments. And a kernel needs as many registers as the hungriest
        // function that it can call, so without a limit the shims would halve its occupancy.
        shims.debug_checks(false).flag("-maxrregcount=32");
        Self {
            crate_dir: crate_dir.as_ref().into(),
            features: Vec::new(),
            max_registers: None,
            shims,
        }
    }

    /// Turns on one of the crate's features.
    pub fn feature(&mut self, name: &str) -> &mut Self {
        self.features.push(name.into());
        self
    }

    /// Adds an architecture, as [`Kernels::arch`] does.
    pub fn arch(&mut self, arch: impl Display) -> &mut Self {
        self.shims.arch(arch);
        self
    }

    /// Limits each thread's registers, as nvcc's `-maxrregcount` does, so that more blocks are resident.
    pub fn max_registers(&mut self, count: u8) -> &mut Self {
        self.max_registers = Some(count);
        self
    }

    /// Builds `$OUT_DIR/<name>.fatbin`, as [`Kernels::module`] does.
    pub fn module(&self, name: &str) -> PathBuf {
        self.try_module(name).unwrap_or_else(|error| error.exit())
    }

    /// Like [`module`](Self::module), but returns the error.
    ///
    /// # Errors
    /// Those of [`Kernels::try_module`], with rustc's messages too; [`Error::NotFound`] if
    /// `rust-src` or the dependency on `nvshmem` is missing.
    pub fn try_module(&self, name: &str) -> Result<PathBuf> {
        let shims = || Ok(super::header_dir().ok_or_else(no_shims)?.join("rust_shims.cu"));
        self.shims.build_module(
            name,
            |nvcc| {
                let (shims, ptx) = (shims()?, self.compile(&nvcc.archs, &[])?);
                Ok(vec![nvcc.assemble(&ptx, self.max_registers)?, nvcc.compile(&shims)?])
            },
            |nvcc| Ok(vec![self.compile(&nvcc.archs, &EMULATED)?, nvcc.emulate(&shims()?)?]),
            |nvcc| Ok(vec![self.compile(&nvcc.archs, &DESCRIBED)?]),
        )
    }

    /// Compiles the crate to PTX that can be assembled for each of `archs`.
    fn compile(&self, archs: &[String], options: &[&str]) -> Result<PathBuf> {
        let manifest = self.crate_dir.join("Cargo.toml");
        let manifest = manifest.canonicalize().at(&manifest)?;
        let sysroot = require_rust_src()?;
        // Every supported rustc knows 90, and PTX for it assembles for all that came later.
        let oldest = archs.iter().map(|arch| arch::number(arch)).fold(90, u32::min);

        // One folder for all of a package's kernel crates, so that `core` is compiled once. Two
        // checkouts cannot share it: cargo would take one's sources for the other's.
        let owner = Key::default().with((env::var_os("CARGO_MANIFEST_DIR"), sysroot, oldest));
        let parent = cache::shared_dir()?.map_or_else(cargo::out_dir, Ok)?;
        let target_dir = parent.join(owner.file_name("cargo"));
        let variant = Key::default().with((&manifest, &self.features, options));
        let ptx = target_dir.join(variant.file_name("ptx"));

        let mut build = Command::new(env::var_os("CARGO").unwrap_or_else(|| "cargo".into()));
        for name in INHERITED {
            build.env_remove(name);
        }
        build.env("RUSTC_BOOTSTRAP", "1");
        build
            .env("NVSHMEM_RS_SDK_MINOR", crate::Sdk::find()?.nvshmem().version().minor.to_string());
        build.env("CARGO_ENCODED_RUSTFLAGS", format!("-Ctarget-cpu=sm_{oldest}"));
        build.args(["rustc", "--lib", "--release", "--crate-type=staticlib", "-Zbuild-std=core"]);
        build.args(["--target", TARGET, "--manifest-path"]).arg(&manifest);
        build.args(PROFILE.map(|setting| format!("--config=profile.release.{setting}")));
        build.args(self.features.iter().map(|feature| format!("--features={feature}")));
        build.arg("--quiet").arg("--target-dir").arg(&target_dir);
        build.args(options).args(options.is_empty().then_some("--"));
        build.arg(format!("--emit=asm={}", ptx.display()));
        let task = format!("compile the kernels in {}", self.crate_dir.display());
        cargo::warn(&process::run(&mut build, &task)?.stderr);

        cargo::watch(&manifest);
        watch_sources(&target_dir.join(TARGET).join("release"))?;
        Ok(ptx)
    }
}

/// Watches the sources that cargo lists beside its artifacts, those of path dependencies included.
fn watch_sources(artifacts: &Path) -> Result<()> {
    for entry in fs::read_dir(artifacts).at(artifacts)? {
        let path = entry.at(artifacts)?.path();
        if path.extension().is_some_and(|extension| extension == "d") {
            let sources = depfile::prerequisites(&fs::read_to_string(&path).at(&path)?);
            sources.iter().filter(|file| file.exists()).for_each(|file| cargo::watch(file));
        }
    }
    Ok(())
}

/// Returns the toolchain's folder.
fn require_rust_src() -> Result<PathBuf> {
    let mut rustc = Command::new(env::var_os("RUSTC").unwrap_or_else(|| "rustc".into()));
    let printed = process::run(rustc.arg("--print=sysroot"), "ask rustc for its folder")?;
    let sysroot = PathBuf::from(printed.stdout.trim_end());
    rust_src_in(&sysroot).map(|()| sysroot)
}

fn rust_src_in(sysroot: &Path) -> Result<()> {
    let library = sysroot.join("lib/rustlib/src/rust/library");
    if library.join("core").is_dir() {
        return Ok(());
    }
    let toolchain =
        sysroot.parent().filter(|dir| dir.ends_with("toolchains")).and(sysroot.file_name());
    let remedy = match toolchain {
        Some(name) => format!(
            "Install it with\n    rustup component add rust-src --toolchain {}",
            name.display()
        ),
        None => {
            "Install the `rust-src` package from where this rustc came. With rustup that is\n    \
                 rustup component add rust-src"
                .into()
        }
    };
    Err(Error::NotFound {
        what: "source of Rust's `core`, which kernels written in Rust need".into(),
        tried: format!("    {}\n", library.display()),
        remedy,
    })
}

fn no_shims() -> Error {
    Error::NotFound {
        what: "device shims, which kernels written in Rust call".into(),
        tried: "    DEP_NVSHMEM_RS_INCLUDE, which cargo sets in packages that use `nvshmem`\n"
            .into(),
        remedy: "Add the dependency with\n    cargo add nvshmem".into(),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn missing_rust_src_is_an_error_with_the_command_for_that_toolchain() {
        let home = tempfile::tempdir().unwrap();
        let sysroot = home.path().join("toolchains/1.90.0");
        let error = rust_src_in(&sysroot).unwrap_err().to_string();
        assert!(error.ends_with("rustup component add rust-src --toolchain 1.90.0"), "{error}");

        fs::create_dir_all(sysroot.join("lib/rustlib/src/rust/library/core")).unwrap();
        rust_src_in(&sysroot).unwrap();
    }
}
