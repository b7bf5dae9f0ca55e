//! The steps that nvcc takes for one module or library.

use std::collections::HashMap;
use std::ffi::OsString;
use std::path::{Path, PathBuf};
use std::process::Command;
use std::{env, fs};

use super::cache::{Cache, Key};
use super::{Kernels, arch, depfile, emulated, signature};
use crate::error::At;
use crate::{Error, Result, Sdk, cargo, process};

/// Small enough to embed: NVSHMEM's device code shrinks more than tenfold.
const COMPRESS: &str = "-Xfatbin=-compress-all";

pub(super) struct Nvcc<'a> {
    options: &'a Kernels,
    pub sdk: Sdk,
    pub cache: Cache,
    pub archs: Vec<String>,
    pub host_compiler: PathBuf,
    /// The tools' versions and the architectures, on which every step depends.
    pub key: Key,
    /// The files that each source reads with NVSHMEM's functions left as calls. Asking takes a second.
    emulated_inputs: HashMap<PathBuf, Vec<PathBuf>>,
}

impl<'a> Nvcc<'a> {
    pub fn new(options: &'a Kernels, output: &Path) -> Result<Self> {
        let sdk = Sdk::find()?;
        let archs = arch::resolve(&options.archs, sdk.toolkit())?;

        let host_compiler = host_compiler()?;
        let host_version = process::run(
            Command::new(&host_compiler).arg("--version"),
            "run the C++ compiler, which nvcc needs (install g++, or set CXX)",
        )?;
        let key = Key::default()
            .with((env!("CARGO_PKG_VERSION"), sdk.toolkit().version(), host_version.stdout))
            .with((cargo::target_arch(), &archs))
            .with(["NVCC_PREPEND_FLAGS", "NVCC_APPEND_FLAGS"].map(cargo::var));
        let cache = Cache::open(output.with_extension("steps"))?;
        Ok(Self { options, sdk, cache, archs, host_compiler, key, emulated_inputs: HashMap::new() })
    }

    /// nvcc, set up for every architecture.
    pub fn command(&self) -> Command {
        self.command_for(&self.archs)
    }

    fn command_for(&self, archs: &[String]) -> Command {
        let mut nvcc = Command::new(self.sdk.toolkit().nvcc());
        nvcc.arg("-ccbin").arg(&self.host_compiler);
        nvcc.args(archs.iter().map(|arch| arch::flag(arch)));
        nvcc
    }

    fn compile_flags(&self) -> Vec<OsString> {
        let Kernels { flags, debug_checks, .. } = self.options;
        let mut all = vec!["-rdc=true", "-Xcompiler=-fPIC"];
        // nvcc warns about an option that is given twice.
        let given = |names: &[&str]| {
            flags
                .iter()
                .any(|flag| names.iter().any(|name| flag.to_string_lossy().starts_with(name)))
        };
        all.extend((!given(&["-std", "--std"])).then_some("-std=c++17"));
        all.extend((!given(&["-O", "--optimize"])).then_some("-O3"));
        let debug = debug_checks.unwrap_or_else(cargo::debug_assertions);
        all.extend(debug.then_some("-DNVSHMEM_RS_DEBUG"));
        all.into_iter().map(OsString::from).chain(flags.iter().cloned()).collect()
    }

    fn compiler(&self, archs: &[String]) -> Command {
        let mut nvcc = self.command_for(archs);
        nvcc.args(self.compile_flags());
        for dir in self.options.includes.iter().chain(&super::header_dir()) {
            nvcc.arg("-I").arg(dir);
        }
        nvcc.arg("-isystem").arg(self.sdk.nvshmem().include_dir());
        nvcc
    }

    /// Watches `source` and its headers, and returns them all.
    fn read_inputs(
        &self,
        mut compiler: Command,
        source: &Path,
        task: &str,
    ) -> Result<Vec<PathBuf>> {
        cargo::watch(source);
        fs::metadata(source).at(source)?;
        let rule = process::run(compiler.arg("-M").arg(source), task)?;
        let inputs = depfile::prerequisites(&rule.stdout);
        inputs.iter().filter(|file| !self.is_installed(file)).for_each(|file| cargo::watch(file));
        Ok(inputs)
    }

    fn key_of(&self, source: &Path, inputs: &[PathBuf]) -> Result<Key> {
        self.key.clone().with((source.file_name(), self.compile_flags())).with_files(inputs)
    }

    /// Compiles `source` to an object with relocatable device code.
    pub fn compile(&mut self, source: &Path) -> Result<PathBuf> {
        let task = format!("compile {}", source.display());
        let key =
            self.key_of(source, &self.read_inputs(self.compiler(&self.archs), source, &task)?)?;
        let mut nvcc = self.compiler(&self.archs);
        nvcc.arg("--threads").arg(env::var_os("NUM_JOBS").unwrap_or_else(|| "1".into()));
        self.cache
            .get(key, "o", |object| run(nvcc.arg("-c").arg(source).arg("-o").arg(object), &task))
    }

    /// Compiles `source` to PTX, for the oldest architecture, which has the fewest instructions that
    /// are not emulated.
    fn ptx(&mut self, source: &Path, flags: &[&str], prelude: &str, task: &str) -> Result<PathBuf> {
        let oldest = self.archs.iter().min_by_key(|arch| arch::number(arch)).cloned();
        let leaves_calls = flags.ends_with(&emulated::FLAGS[1..]);
        let compiler = || {
            let mut nvcc = self.compiler(oldest.as_slice());
            nvcc.args(flags);
            // Only `nvshmem`'s own kernels have no such folder, and they do without.
            if leaves_calls && super::header_dir().is_some() {
                nvcc.arg("--pre-include=nvshmem_rs/emulated.cuh");
            }
            nvcc
        };
        // Line information holds the paths of the sources.
        let path = flags.contains(&"-lineinfo").then(|| source.canonicalize().ok());
        let known = self.emulated_inputs.get(source).filter(|_| leaves_calls).cloned();
        let inputs = known.map_or_else(|| self.read_inputs(compiler(), source, task), Ok)?;
        let (key, mut nvcc) = (self.key_of(source, &inputs)?.with(path), compiler());
        if leaves_calls {
            self.emulated_inputs.insert(source.into(), inputs);
        }
        // Its warnings have been shown once.
        self.cache.get(key.with((flags, prelude)), "ptx", |ptx| {
            let header = ptx.with_extension("h");
            fs::write(&header, prelude).at(&header)?;
            nvcc.arg("-include").arg(header).arg("-ptx").arg(source).arg("-o").arg(ptx);
            process::run(&mut nvcc, task).map(drop)
        })
    }

    /// Compiles `source` to the emulator's PTX.
    pub fn emulate(&mut self, source: &Path) -> Result<PathBuf> {
        let task = format!("compile {} with NVSHMEM's functions left as calls", source.display());
        self.ptx(source, &emulated::FLAGS, "", &task)
    }

    /// Compiles `source` to PTX with debug information.
    fn describe(&mut self, source: &Path) -> Result<PathBuf> {
        let task = format!("compile {} with debug information", source.display());
        // That is several times as fast without the bodies of NVSHMEM's functions, if the source
        // can do without them.
        self.ptx(source, &[&["-G"], &emulated::FLAGS[1..]].concat(), signature::PRELUDE, &task)
            .or_else(|_| self.ptx(source, &["-G"], signature::PRELUDE, &task))
    }

    fn sources(&self) -> impl Iterator<Item = &'a PathBuf> + use<'a> {
        self.options.files.iter().chain(&self.options.emulated_sources)
    }

    pub fn emulate_all(&mut self) -> Result<Vec<PathBuf>> {
        self.sources().map(|file| self.emulate(file)).collect()
    }

    pub fn describe_all(&mut self) -> Result<Vec<PathBuf>> {
        self.sources().map(|file| self.describe(file)).collect()
    }

    /// Assembles `ptx` to relocatable device code.
    pub fn assemble(&mut self, ptx: &Path, max_registers: Option<u8>) -> Result<PathBuf> {
        let key = self.key.clone().with(("ptx", max_registers)).with_files(&[ptx])?;
        let mut nvcc = self.command();
        nvcc.args(max_registers.map(|count| format!("-maxrregcount={count}")));
        nvcc.args(["-rdc=true", "-fatbin"]).arg(ptx).arg("-o");
        self.cache.get(key, "fatbin", |output| run(nvcc.arg(output), "assemble the kernels' PTX"))
    }

    /// Whether `file` belongs to the SDK or the system, which are not watched header by header.
    fn is_installed(&self, file: &Path) -> bool {
        let sdk = [self.sdk.nvshmem().include_dir(), &self.sdk.toolkit().include_dirs()[0]];
        let system = ["/usr/include", "/usr/lib"].map(Path::new);
        let file = file.canonicalize().unwrap_or_else(|_| file.into());
        sdk.iter().chain(&system).any(|dir| file.starts_with(dir))
    }

    /// Compiles every source, and returns all that the device link takes of the user's.
    pub fn compile_all(&mut self) -> Result<Vec<PathBuf>> {
        let Kernels { files, objects, .. } = self.options;
        let mut all = files.iter().map(|file| self.compile(file)).collect::<Result<Vec<_>>>()?;
        if !objects.is_empty() {
            // One that this script has just built would make cargo run it a second time.
            let out_dir = cargo::out_dir()?;
            objects.iter().filter(|it| !it.starts_with(&out_dir)).for_each(|it| cargo::watch(it));
            // nvlink would silently pass over an archive that lacks one of the architectures.
            let key = self.key.clone().with("merged").with_files(objects)?;
            let compiler = &self.host_compiler;
            all.push(self.cache.get(key, "o", |output| merge(compiler, objects, output))?);
        }
        Ok(all)
    }

    /// Device-links `inputs` with NVSHMEM, into a `fatbin` or an `o`.
    pub fn device_link(&mut self, inputs: &[PathBuf], extension: &str) -> Result<PathBuf> {
        let library = self.sdk.nvshmem().device_library();
        let flags = &self.options.link_flags;
        let key = self.key.clone().with(flags).with_files(inputs)?.with_files(&[&library])?;

        let mut nvcc = self.command();
        // Without -Werror, an input that lacks one of the architectures only draws a warning.
        nvcc.args(["-dlink", COMPRESS, "-Xnvlink=-Werror"]);
        nvcc.arg(if extension == "fatbin" { "-fatbin" } else { "-Xcompiler=-fPIC" });
        nvcc.arg("-L").arg(self.sdk.toolkit().lib_dir()).args(inputs).arg(library).args(flags);
        let task = format!("link the kernels for sm_{}", self.archs.join(", sm_"));
        self.cache.get(key, extension, |output| run(nvcc.arg("-o").arg(output), &task))
    }
}

/// Runs a step, and shows its warnings as cargo's.
pub(super) fn run(command: &mut Command, task: &str) -> Result<()> {
    let printed = process::run(command, task)?;
    cargo::warn(&(printed.stdout + &printed.stderr));
    Ok(())
}

/// Joins objects, and every member of archives, into one object.
pub(super) fn merge(compiler: &Path, inputs: &[PathBuf], output: &Path) -> Result<()> {
    let mut link = Command::new(compiler);
    link.args(["-r", "-nostdlib", "-o"]).arg(output).arg("-Wl,--whole-archive").args(inputs);
    run(link.arg("-Wl,--no-whole-archive"), "join the kernels' objects")
}

fn host_compiler() -> Result<PathBuf> {
    if let Some(path) = cargo::var("NVCC_CCBIN") {
        return Ok(path.into());
    }
    let _ = cargo::var("CXX");
    match cc::Build::new().cpp(true).cargo_metadata(false).try_get_compiler() {
        Ok(compiler) => Ok(compiler.path().into()),
        Err(error) => Err(Error::Tool {
            task: "find a C++ compiler, which nvcc needs (install g++, or set CXX)".into(),
            command: "c++".into(),
            output: error.to_string(),
        }),
    }
}
