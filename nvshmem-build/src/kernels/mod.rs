//! Compiles kernels and links them with NVSHMEM's device library.

mod arch;
mod cache;
mod depfile;
pub mod emulated;
mod nvcc;
mod runtime_calls;
mod rust;
pub mod signature;
mod static_link;

use std::ffi::{OsStr, OsString};
use std::fmt::Display;
use std::path::{Path, PathBuf};
use std::{env, fs};

use crate::error::At;
use crate::{Error, Result, Sdk, cargo};
use nvcc::Nvcc;
pub use rust::RustKernels;

/// CUDA sources, and how to build them. For build scripts.
///
/// `<nvshmem.h>` is on the include path, and so is the `nvshmem` crate's header in a package that
/// depends on that crate. cargo runs the script again when a source or a header changes. If that
/// crate has its `emulator` feature, the kernels are also compiled for the emulator.
///
/// ```no_run
/// nvshmem_build::Kernels::new()
///     .file("cuda/stencil.cu")
///     .include("cuda/include")
///     .define("TILE", "32")
///     .arch(90)
///     .module("stencil");
/// ```
#[derive(Clone, Debug, Default)]
pub struct Kernels {
    files: Vec<PathBuf>,
    objects: Vec<PathBuf>,
    emulated_sources: Vec<PathBuf>,
    includes: Vec<PathBuf>,
    archs: Vec<String>,
    flags: Vec<OsString>,
    link_flags: Vec<OsString>,
    debug_checks: Option<bool>,
    always_emulated: bool,
}

impl Kernels {
    /// Starts with no sources.
    pub fn new() -> Self {
        Self::default()
    }

    /// Adds a source. Each one pays for NVSHMEM's headers anew, so few large ones build fastest.
    pub fn file(&mut self, path: impl AsRef<Path>) -> &mut Self {
        self.files.push(path.as_ref().into());
        self
    }

    /// Adds several sources.
    pub fn files(&mut self, paths: impl IntoIterator<Item = impl AsRef<Path>>) -> &mut Self {
        self.files.extend(paths.into_iter().map(|path| path.as_ref().into()));
        self
    }

    /// Adds an archive or an object that another tool built.
    ///
    /// It must hold relocatable device code for each architecture, and no device link. In CMake
    /// that is a static library with `CUDA_SEPARABLE_COMPILATION` and `POSITION_INDEPENDENT_CODE`
    /// on, and `CUDA_RESOLVE_DEVICE_SYMBOLS` off.
    pub fn archive(&mut self, path: impl AsRef<Path>) -> &mut Self {
        self.objects.push(path.as_ref().into());
        self
    }

    /// Names a source of an [`archive`](Self::archive), to be compiled for its kernels' signatures
    /// and for the emulator, which cannot run machine code. It gets the includes, definitions and flags given here.
    pub fn archive_source(&mut self, path: impl AsRef<Path>) -> &mut Self {
        self.emulated_sources.push(path.as_ref().into());
        self
    }

    /// Compiles for the emulator whatever the features, as `nvshmem`'s own kernels need.
    #[doc(hidden)]
    pub fn always_emulated(&mut self) -> &mut Self {
        self.always_emulated = true;
        self
    }

    /// Adds a folder to the include path.
    pub fn include(&mut self, dir: impl AsRef<Path>) -> &mut Self {
        self.includes.push(dir.as_ref().into());
        self
    }

    /// Defines a macro, as a value or as `None`.
    pub fn define<'a>(&mut self, name: &str, value: impl Into<Option<&'a str>>) -> &mut Self {
        match value.into() {
            // nvcc would take a bare comma to start another definition.
            Some(value) => self.flag(format!("-D{name}={}", value.replace(',', "\\,"))),
            None => self.flag(format!("-D{name}")),
        }
    }

    /// Adds an architecture, such as `90` or `"90a"`.
    ///
    /// With none, those in `NVSHMEM_RS_CUDA_ARCHS` are built, or else those of 80, 90, 100 and 120
    /// that nvcc knows.
    pub fn arch(&mut self, arch: impl Display) -> &mut Self {
        self.archs.push(arch.to_string());
        self
    }

    /// The architectures that will be built, such as `"90"`, for the tool that makes an
    /// [`archive`](Self::archive).
    ///
    /// # Errors
    /// Those of [`Sdk::find`]; [`Error::Setting`] for one that nvcc does not know.
    pub fn resolved_archs(&self) -> Result<Vec<String>> {
        arch::resolve(&self.archs, Sdk::find()?.toolkit())
    }

    /// Adds one argument to nvcc's compile step. The defaults `-std=c++17` and `-O3` give way.
    pub fn flag(&mut self, flag: impl AsRef<OsStr>) -> &mut Self {
        self.flags.push(flag.as_ref().into());
        self
    }

    /// Adds one argument to nvcc's device link.
    pub fn link_flag(&mut self, flag: impl AsRef<OsStr>) -> &mut Self {
        self.link_flags.push(flag.as_ref().into());
        self
    }

    /// Whether to define `NVSHMEM_RS_DEBUG`, with which the header checks bounds and PE numbers on
    /// the device. By default it is defined when cargo's profile has debug assertions.
    pub fn debug_checks(&mut self, on: bool) -> &mut Self {
        self.debug_checks = Some(on);
        self
    }

    /// Builds `$OUT_DIR/<name>.fatbin`, for the program to embed and load, and returns its path.
    /// Beside it go the kernels' signatures, for `nvshmem::kernels!`.
    ///
    /// On failure, prints the error and ends the build script. Under `DOCS_RS` the file is empty.
    pub fn module(&self, name: &str) -> PathBuf {
        self.try_module(name).unwrap_or_else(|error| error.exit())
    }

    /// Like [`module`](Self::module), but returns the error.
    ///
    /// # Errors
    /// Those of [`Sdk::find`]; [`Error::Setting`] for a bad name or architecture;
    /// [`Error::Tool`], with nvcc's messages.
    pub fn try_module(&self, name: &str) -> Result<PathBuf> {
        self.require_input(name)?;
        self.build_module(
            name,
            |nvcc| nvcc.compile_all(),
            |nvcc| nvcc.emulate_all(),
            |nvcc| nvcc.describe_all(),
        )
    }

    /// Links the kernels and their host code, such as `<<<>>>` launchers, into the executable.
    ///
    /// `nvshmem` sets up their device state when a PE starts and tears it down at the end. An
    /// executable can hold one such library; other crates contribute to it through
    /// [`archive`](Self::archive). If the package has a library target, cargo links it into that
    /// target, so the package's binaries and examples must use that library.
    ///
    /// On failure, prints the error and ends the build script. Under `DOCS_RS` it does nothing.
    pub fn link_static(&self, name: &str) {
        self.try_link_static(name).unwrap_or_else(|error| error.exit())
    }

    /// Like [`link_static`](Self::link_static), but returns the error.
    ///
    /// # Errors
    /// Those of [`Sdk::find`]; [`Error::Setting`] for a bad name or architecture;
    /// [`Error::Tool`], with the messages of nvcc or the linker.
    pub fn try_link_static(&self, name: &str) -> Result<()> {
        self.require_input(name)?;
        let dir = cargo::out_dir()?;
        let archive = dir.join(format!("lib{}.a", file_stem(name)?));
        if cargo::docs_only() {
            return Ok(());
        }
        let mut nvcc = Nvcc::new(self, &archive)?;
        static_link::build(&mut nvcc, &archive, self.is_emulated())?;
        static_link::announce(&dir, name);
        nvcc.cache.prune()
    }

    fn require_input(&self, name: &str) -> Result<()> {
        if self.files.is_empty() && self.objects.is_empty() {
            return Err(Error::setting(
                "the name",
                name,
                "it has no sources. Add one with `file`.",
            ));
        }
        Ok(())
    }

    fn is_emulated(&self) -> bool {
        self.always_emulated || emulated::is_wanted()
    }

    /// Links the objects that `compile` makes into the module `name`, with the PTX that `emulate`
    /// makes, and the signatures in the PTX that `describe` makes.
    fn build_module(
        &self,
        name: &str,
        compile: impl FnOnce(&mut Nvcc<'_>) -> Result<Vec<PathBuf>>,
        emulate: impl FnOnce(&mut Nvcc<'_>) -> Result<Vec<PathBuf>>,
        describe: impl FnOnce(&mut Nvcc<'_>) -> Result<Vec<PathBuf>>,
    ) -> Result<PathBuf> {
        let module = cargo::out_dir()?.join(format!("{}.fatbin", file_stem(name)?));
        let listing = module.with_extension("signatures");
        if cargo::docs_only() {
            fs::write(&listing, []).at(&listing)?;
            fs::write(&module, []).at(&module)?;
            return Ok(module);
        }
        let mut nvcc = Nvcc::new(self, &module)?;
        let objects = compile(&mut nvcc)?;
        let linked = nvcc.device_link(&objects, "fatbin")?;
        let texts =
            if self.is_emulated() { emulated::read(emulate(&mut nvcc)) } else { Vec::new() };
        let mut image = emulated::pack(Some(fs::read(&linked).at(&linked)?), &texts);
        if header_dir().is_none() {
            let reason = "they are read only in a package with `nvshmem` under [dependencies]";
            fs::write(&listing, signature::failure(reason)).at(&listing)?;
        } else {
            // Only a program that uses the signatures hears why there are none.
            let signatures = describe(&mut nvcc)
                .and_then(|files| emulated::read_all(&files))
                .map_or_else(signature::failure, |texts| signature::describe(&texts));
            fs::write(&listing, &signatures).at(&listing)?;
            image = emulated::pack_as(signature::ARCH, Some(image), &[signatures.into()]);
        }
        fs::write(&module, image).at(&module)?;
        nvcc.cache.prune()?;
        Ok(module)
    }
}

/// The folder of the `nvshmem` crate's header, which cargo tells the packages that depend on it.
fn header_dir() -> Option<PathBuf> {
    env::var_os("DEP_NVSHMEM_RS_INCLUDE").map(PathBuf::from)
}

fn file_stem(name: &str) -> Result<&str> {
    if name.is_empty() || !name.chars().all(|c| c.is_ascii_alphanumeric() || c == '_' || c == '-') {
        return Err(Error::setting("the name", name, "it must be letters, digits, `_` and `-`."));
    }
    Ok(name)
}
