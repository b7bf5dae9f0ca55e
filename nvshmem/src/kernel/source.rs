//! Compiles CUDA source at run time, and links it with NVSHMEM's device library.

use std::ffi::{CString, OsStr, OsString, c_char, c_int, c_void};
use std::fmt::Display;
use std::os::unix::ffi::OsStrExt;
use std::path::Path;
use std::ptr::{null, null_mut};

use libloading::Library;
use nvshmem_build::{Sdk, Toolkit, Version, emulated, signature};
use nvshmem_launch::{Context, Limit};

use super::cache::Cache;
use super::includes::{self, Stamp, digest};
use crate::error::{Error, Result, refusal};

macro_rules! headers {
    ($($name:literal),*) => { [$(($name, include_str!(concat!("../../cuda/", $name)))),*] };
}

/// The device header, since the crate's source is gone by run time.
const HEADERS: &[(&str, &str)] = &headers![
    "nvshmem_rs.cuh",
    "nvshmem_rs/atomic.cuh",
    "nvshmem_rs/base.cuh",
    "nvshmem_rs/channel.cuh",
    "nvshmem_rs/collective.cuh",
    "nvshmem_rs/combine.cuh",
    "nvshmem_rs/emulated.cuh",
    "nvshmem_rs/exchange.cuh",
    "nvshmem_rs/multicast.cuh",
    "nvshmem_rs/nvrtc.cuh",
    "nvshmem_rs/nvrtc_emulated.cuh",
    "nvshmem_rs/scope.cuh",
    "nvshmem_rs/signal.cuh",
    "nvshmem_rs/span.cuh",
    "nvshmem_rs/transfer.cuh",
    "nvshmem_rs/wait.cuh"
];

/// CUDA source for NVRTC, which may include `<nvshmem_rs.cuh>` and `<nvshmem.h>`.
///
/// The machine that runs the program needs the SDK, with NVRTC and nvJitLink. It is looked for where
/// builds look, and never downloaded.
///
/// ```
/// # nvshmem::Job::new().pes(2).emulate_without_gpu(true).run(|pe| {
/// use nvshmem::{Blocks, CudaSource, Module};
///
/// let source = CudaSource::new(
///     r#"#include <nvshmem_rs.cuh>
///     using namespace nvshmem_rs;
///     __global__ void greet(Span<int> inbox, int word) { put_value(inbox.at(next_pe()), 0, word + MORE); }"#,
/// );
/// let greet = Module::compile(pe, &source.define("MORE", "2"))?.kernel("greet")?;
/// let (q, inbox) = (pe.on(pe.stream())?, pe.zeros::<i32>(1)?);
/// // SAFETY: the kernel takes a span of at least one `int`, and an `int`.
/// unsafe { q.launch(&greet).arg(&inbox).arg(&40).enqueue(Blocks::new(1, 1)) }?;
/// q.barrier_all()?;
/// assert_eq!(q.to_vec(&inbox)?, [42]);
/// # Ok(()) }).unwrap();
/// ```
#[derive(Clone, Debug)]
#[must_use]
pub struct CudaSource {
    text: String,
    flags: Vec<OsString>,
    instances: Vec<String>,
}

impl CudaSource {
    /// One translation unit of C++17.
    pub fn new(text: impl Into<String>) -> Self {
        Self { text: text.into(), flags: Vec::new(), instances: Vec::new() }
    }

    /// Adds a folder to the include path.
    pub fn include(self, dir: impl AsRef<Path>) -> Self {
        self.flag(include_flag(dir.as_ref()))
    }

    /// Defines a macro, as a value or as `None`. `NVSHMEM_RS_DEBUG` turns on the header's checks.
    pub fn define<'a>(self, name: &str, value: impl Into<Option<&'a str>>) -> Self {
        self.flag(
            value.into().map_or_else(|| format!("-D{name}"), |value| format!("-D{name}={value}")),
        )
    }

    /// Adds one of NVRTC's options.
    pub fn flag(mut self, flag: impl AsRef<OsStr>) -> Self {
        self.flags.push(flag.as_ref().into());
        self
    }

    /// Instantiates a kernel's template, such as `step<float, 4>`.
    pub fn instantiate(mut self, name: &str) -> Self {
        self.instances.push(name.into());
        self
    }

    /// Makes a cubin for an architecture such as `90` or `"90a"`, to keep or to give to
    /// [`Module::load`](crate::Module::load). It needs no GPU, and uses no cache.
    ///
    /// # Errors
    /// [`Error::Compile`], with the compiler's messages or the places in which the SDK was sought;
    /// [`Error::SystemLimit`] if the temporary folder cannot take the device header.
    pub fn compile(&self, arch: impl Display) -> Result<Vec<u8>> {
        self.build(&find_sdk()?, &arch.to_string(), Output::Cubin)
    }

    /// A module for this GPU or for the emulator, compiled only if the cache lacks it.
    pub(super) fn module(&self, arch: u32, emulated: bool) -> Result<Vec<u8>> {
        self.cached(arch, if emulated { Output::Emulated } else { Output::Cubin })
    }

    /// The kernels' signatures, as `nvshmem-build` lists them.
    pub(super) fn signatures(&self, arch: u32) -> Result<String> {
        Ok(String::from_utf8_lossy(&self.cached(arch, Output::Signatures)?).into())
    }

    fn cached(&self, arch: u32, output: Output) -> Result<Vec<u8>> {
        let (sdk, arch) = (find_sdk()?, arch.to_string());
        let (toolkit, flags) = (sdk.toolkit(), output.flags(&arch));
        let folders: Vec<_> = sdk_folders(&sdk).collect();
        let own = (env!("CARGO_PKG_VERSION"), digest(HEADERS), output, &flags);
        let key = format!("{:?}", (own, toolkit.version(), toolkit.lib_dir(), &folders, self));
        let inputs = || {
            let texts: Vec<_> =
                HEADERS.iter().map(|(_, text)| *text).chain([&*self.text]).collect();
            let tools = libraries(toolkit).map(|name| toolkit.lib_dir().join(name));
            let tools = tools.into_iter().chain([sdk.nvshmem().device_library()]);
            let mut stamps = includes::find(&texts, &[&flags[..], &self.flags].concat(), &folders)?;
            stamps.extend(tools.map(|path| Stamp::of(path, true)));
            Some(stamps)
        };
        Cache::of_this_user().get(key.as_bytes(), inputs, || self.build(&sdk, &arch, output))
    }

    fn build(&self, sdk: &Sdk, arch: &str, output: Output) -> Result<Vec<u8>> {
        let action = format!("write to the temporary folder, {:?} (TMPDIR)", std::env::temp_dir());
        let headers = write_headers(output).cannot(action).map_err(|error| {
            refusal(error, |log| Error::Compile { step: "writing the device header", log })
        })?;
        let mut flags = output.flags(arch);
        flags.extend(self.flags.iter().cloned());
        flags.extend([headers.path()].into_iter().chain(sdk_folders(sdk)).map(include_flag));
        let mut code = nvrtc(sdk.toolkit(), self, &flags, output).map_err(failed("NVRTC"))?;
        match output {
            Output::Cubin => {
                match_library_symbols(&mut code);
                link(sdk, &format!("-arch=sm_{arch}"), &code).map_err(failed("nvJitLink"))
            }
            Output::Emulated => Ok(emulated::pack(None, &[code])),
            Output::Signatures => Ok(signature::describe(&[code]).into()),
        }
    }
}

#[derive(Clone, Copy, Debug, PartialEq)]
enum Output {
    Cubin,
    /// A module that only the emulator can run.
    Emulated,
    Signatures,
}

impl Output {
    fn flags(self, arch: &str) -> Vec<OsString> {
        let (code, header) = match self {
            Self::Cubin => ("sm", "nvrtc"),
            _ => ("compute", "nvrtc_emulated"),
        };
        let first =
            [format!("-arch={code}_{arch}"), format!("--pre-include=nvshmem_rs/{header}.cuh")];
        let mut rest = vec!["-rdc=true", "-default-device"];
        match self {
            Self::Cubin => {}
            Self::Emulated => rest.extend(emulated::FLAGS),
            Self::Signatures => rest.extend(["-G"].iter().chain(&emulated::FLAGS[1..])),
        }
        first.into_iter().map(OsString::from).chain(rest.into_iter().map(OsString::from)).collect()
    }
}

fn find_sdk() -> Result<Sdk> {
    Sdk::survey().choose().map_err(failed("finding the SDK"))
}

fn sdk_folders(sdk: &Sdk) -> impl Iterator<Item = &Path> {
    let toolkit = sdk.toolkit().include_dirs().iter().map(AsRef::as_ref);
    [sdk.nvshmem().include_dir()].into_iter().chain(toolkit)
}

/// The file names of NVRTC's built-ins, of NVRTC and of nvJitLink.
fn libraries(toolkit: &Toolkit) -> [String; 3] {
    let Version { major, minor, .. } = toolkit.version();
    [
        format!("libnvrtc-builtins.so.{major}.{minor}"),
        format!("libnvrtc.so.{major}"),
        format!("libnvJitLink.so.{major}"),
    ]
}

type Step<T> = std::result::Result<T, Box<dyn std::error::Error>>;
type Handle = *mut c_void;

fn failed<E: Display>(step: &'static str) -> impl Fn(E) -> Error {
    move |error| Error::Compile { step, log: error.to_string() }
}

fn include_flag(dir: &Path) -> OsString {
    [OsStr::new("-I"), dir.as_os_str()].join(OsStr::new(""))
}

fn write_headers(output: Output) -> std::io::Result<tempfile::TempDir> {
    HEADERS.iter().try_for_each(|(_, text)| Limit::check_file_size(text.len() as u64))?;
    let dir = tempfile::tempdir()?;
    std::fs::create_dir(dir.path().join("nvshmem_rs"))?;
    HEADERS.iter().try_for_each(|(name, text)| std::fs::write(dir.path().join(name), text))?;
    if output != Output::Cubin {
        let empty = ["errno.h", "stddef.h", "stdint.h", "stdio.h", "stdlib.h", "string.h"];
        empty.iter().try_for_each(|name| std::fs::write(dir.path().join(name), ""))?;
    }
    Ok(dir)
}

/// Opens one of the toolkit's libraries for good. cudarc would take the first on the loader's path,
/// which need not match the headers, and has no nvJitLink.
fn open(toolkit: &Toolkit, name: &str) -> Step<&'static Library> {
    let path = toolkit.lib_dir().join(name);
    // SAFETY: the initialisers of NVIDIA's libraries are sound to run.
    match unsafe { Library::new(&path) } {
        Ok(library) => Ok(Box::leak(Box::new(library))),
        Err(error) => Err(format!(
            "cannot load {} ({error}). Install it with the toolkit, or with \
             `pip install nvidia-cuda-nvrtc nvidia-nvjitlink`",
            path.display()
        )
        .into()),
    }
}

/// Calls a function of either library, all of which return a status.
macro_rules! call {
    ($library:ident.$name:ident($($argument:expr => $type:ty),*)) => {{
        let name = concat!(stringify!($name), "\0").as_bytes();
        let status = $library.get::<unsafe extern "C" fn($($type),*) -> c_int>(name)?($($argument),*);
        if status == 0 { Ok(()) } else { Err(format!("`{}` returned {status}", stringify!($name))) }
    }};
}

/// Fetches one of a handle's results: its size, then its bytes.
macro_rules! fetch {
    ($library:ident.$size:ident, $bytes:ident($handle:expr)) => {{
        let mut size = 0;
        // After a failed step there is no result, and the size stays 0.
        let _ = call!($library.$size($handle => Handle, &mut size => *mut usize));
        let mut bytes = vec![0u8; size];
        if size != 0 {
            call!($library.$bytes($handle => Handle, bytes.as_mut_ptr() => *mut u8))?;
        }
        bytes
    }};
}

fn outcome(status: std::result::Result<(), String>, log: &[u8], cubin: Vec<u8>) -> Step<Vec<u8>> {
    let log = String::from_utf8_lossy(log);
    status.map_err(|status| format!("{status}\n{}", log.trim_end_matches(['\0', '\n'])))?;
    if cubin.is_empty() { Err("the options given leave no machine code".into()) } else { Ok(cubin) }
}

fn nvrtc(
    toolkit: &Toolkit,
    source: &CudaSource,
    flags: &[OsString],
    output: Output,
) -> Step<Vec<u8>> {
    let [built_ins, compiler, _] = libraries(toolkit);
    // NVRTC asks the loader for this by name alone, which finds it only if it is already open.
    open(toolkit, &built_ins)?;
    let nvrtc = open(toolkit, &compiler)?;
    let prelude = if output == Output::Signatures { signature::PRELUDE } else { "" };
    let text = CString::new([prelude, &source.text].concat())?;
    let instances: Vec<_> =
        source.instances.iter().map(|name| CString::new(&**name)).collect::<Result<_, _>>()?;
    let flags: Vec<_> =
        flags.iter().map(|flag| CString::new(flag.as_bytes())).collect::<Result<_, _>>()?;
    let flags: Vec<_> = flags.iter().map(|flag| flag.as_ptr()).collect();

    let mut program = null_mut();
    // SAFETY: the signatures are nvrtc.h's, the strings outlive the program, and each result is
    // written to as many bytes as NVRTC asked for.
    unsafe {
        call!(nvrtc.nvrtcCreateProgram(
            &mut program => *mut Handle, text.as_ptr() => *const c_char,
            c"source.cu".as_ptr() => *const c_char, 0 => c_int,
            null() => *const c_void, null() => *const c_void
        ))?;
        for name in &instances {
            call!(nvrtc.nvrtcAddNameExpression(program => Handle, name.as_ptr() => *const c_char))?;
        }
        let status = call!(nvrtc.nvrtcCompileProgram(
            program => Handle, flags.len() as c_int => c_int, flags.as_ptr() => *const *const c_char
        ));
        let log = fetch!(nvrtc.nvrtcGetProgramLogSize, nvrtcGetProgramLog(program));
        let cubin = match output {
            Output::Cubin => fetch!(nvrtc.nvrtcGetCUBINSize, nvrtcGetCUBIN(program)),
            _ => fetch!(nvrtc.nvrtcGetPTXSize, nvrtcGetPTX(program)),
        };
        call!(nvrtc.nvrtcDestroyProgram(&mut program => *mut Handle))?;
        outcome(status, &log, cubin)
    }
}

/// NVRTC's `uint64_t` is `unsigned long long` (`y` in a symbol) and the library's is `unsigned long`
/// (`m`). They are passed alike, but a put with a signal, which takes one, would not link.
fn match_library_symbols(object: &mut [u8]) {
    const SIGNAL_AND_OPERATOR: &[u8] = b"y14nvshmemi_amo_t";
    for start in 0..object.len() {
        if object[start..].starts_with(SIGNAL_AND_OPERATOR) {
            object[start] = b'm';
        }
    }
}

fn link(sdk: &Sdk, arch: &str, object: &[u8]) -> Step<Vec<u8>> {
    const CUBIN: c_int = 1;
    const LIBRARY: c_int = 6;
    let linker = open(sdk.toolkit(), &libraries(sdk.toolkit())[2])?;
    let arch = CString::new(arch)?;
    let archive = CString::new(sdk.nvshmem().device_library().as_os_str().as_bytes())?;

    let mut link = null_mut();
    // SAFETY: the signatures are nvJitLink.h's, the inputs outlive the link, and each result is
    // written to as many bytes as the linker asked for.
    unsafe {
        call!(linker.nvJitLinkCreate(
            &mut link => *mut Handle, 1 => u32, &arch.as_ptr() => *const *const c_char
        ))?;
        let status = call!(linker.nvJitLinkAddData(
            link => Handle, CUBIN => c_int, object.as_ptr() => *const u8, object.len() => usize,
            c"source.cu".as_ptr() => *const c_char
        ))
        .and(call!(linker.nvJitLinkAddFile(
            link => Handle, LIBRARY => c_int, archive.as_ptr() => *const c_char
        )))
        .and(call!(linker.nvJitLinkComplete(link => Handle)));
        let log = fetch!(linker.nvJitLinkGetErrorLogSize, nvJitLinkGetErrorLog(link));
        let cubin = match status {
            Ok(()) => fetch!(linker.nvJitLinkGetLinkedCubinSize, nvJitLinkGetLinkedCubin(link)),
            Err(_) => Vec::new(),
        };
        call!(linker.nvJitLinkDestroy(&mut link => *mut Handle))?;
        outcome(status, &log, cubin)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn every_part_of_the_header_is_embedded() {
        let parts = std::fs::read_dir(concat!(env!("CARGO_MANIFEST_DIR"), "/cuda/nvshmem_rs"));
        assert_eq!(parts.unwrap().count() + 1, HEADERS.len());
    }
}
