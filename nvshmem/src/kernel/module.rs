//! Modules that are registered with the library, and their kernels.

use std::collections::BTreeMap;
use std::mem::ManuallyDrop;
use std::sync::{Arc, OnceLock};

use cudarc::driver::{CudaFunction, CudaModule, sys as cu};
use cudarc::nvrtc::Ptx;
use nvshmem_sys as sys;

use super::image;
use super::names::{self, Name};
use super::probe::{self, Probe};
use super::version;
use crate::Pe;
use crate::error::{Error, Result, check};
use crate::machine::Release;
use crate::machine::share;
use crate::runtime::{Retiree, Runtime, Watch, library_lock, lock};

#[derive(Debug)]
pub(super) struct Registered {
    pub runtime: &'static Runtime,
    /// The address of the `CUmodule`.
    raw: usize,
    release: Release,
    /// How many a collective launch may fill.
    pub multiprocessors: u32,
    /// Leaked unless the module is unregistered first, because the library keeps an address in it.
    loaded: ManuallyDrop<Arc<CudaModule>>,
    kernels: BTreeMap<String, CudaFunction>,
    /// Demangled when a name that is no symbol is first asked for.
    names: OnceLock<Vec<Name>>,
    signatures: Signatures,
}

/// Where the names of the kernels' parameters are to be had, for messages.
#[derive(Debug)]
enum Signatures {
    /// In `nvshmem-build`'s format.
    Listed(String),
    /// With its architecture. They take another compilation, so only an error pays for them.
    #[cfg(feature = "nvrtc")]
    InSource(super::CudaSource, u32),
}

impl Drop for Registered {
    fn drop(&mut self) {
        // They hold the module too, and must not be what unloads it.
        self.kernels.clear();
        // SAFETY: the field is not used again.
        let loaded = ManuallyDrop::new(unsafe { ManuallyDrop::take(&mut self.loaded) });
        let (raw, runtime) = (self.raw, self.runtime);
        let release = move || {
            // Shut-down runs this too, when the job no longer counts as running.
            let library = library_lock("reclaim")?;
            lock(&runtime.modules).retain(|&module| module != raw);
            // SAFETY: the module is loaded and registered, and the work that used it has drained.
            check("nvshmemx_cumodule_finalize", unsafe {
                sys::nvshmemx_cumodule_finalize(raw as _)
            })?;
            drop(library);
            let _watch = Watch::on("reclaim", "this PE's GPU work to finish, to unload a module");
            drop(ManuallyDrop::into_inner(loaded));
            Ok(())
        };
        self.runtime.retired.add(Retiree::Slow(Box::new(release)), None);
    }
}

/// Kernels that can call NVSHMEM: loaded, checked against the library's release, and registered.
///
/// Dropping it and its [`Kernel`]s never blocks. The module is unregistered and unloaded by a later
/// [`Pe::reclaim`], once the GPU is done with it. [`Queue::launch`](crate::Queue::launch) has an example.
#[derive(Clone, Debug)]
pub struct Module(Arc<Registered>);

impl Module {
    /// Loads a cubin or a fatbin that was linked with NVSHMEM's device library, such as
    /// [`include_module!`](crate::include_module) gives.
    ///
    /// Not collective, but it waits for all of this PE's GPU work, so load modules before queueing
    /// anything that waits for a peer. Every kernel is loaded now, and no launch waits later.
    ///
    /// # Errors
    /// [`Error::InvalidModule`], [`Error::ModuleArchitecture`], [`Error::ModuleWithoutState`],
    /// [`Error::ModuleVersion`], [`Error::NotCapturable`].
    #[doc(alias(
        "nvshmemx_cumodule_init",
        "nvshmemx_cumodule_finalize",
        "nvshmemx_culibrary_init",
        "nvshmemx_culibrary_finalize"
    ))]
    pub fn load(pe: &Pe, image: &[u8]) -> Result<Self> {
        Self::register(pe, image, Signatures::Listed(image::signatures(image).unwrap_or_default()))
    }

    fn register(pe: &Pe, image: &[u8], signatures: Signatures) -> Result<Self> {
        const CALL: &str = "Module::load";
        let runtime = pe.runtime;
        runtime.bind(CALL)?;
        runtime.streams.refuse_any_capture(CALL)?;
        // The library waits for the device too, but under the lock and with no time limit.
        runtime.drain(CALL)?;
        let multiprocessors =
            share::multiprocessors(&runtime.machine, runtime.shims.multiprocessors);
        let _watch = Watch::on(CALL, "all work on this PE's streams to finish");

        let (probe, image) = Probe::load(&runtime.context, image)?;
        let release = probe.release()?;
        version::admit(release, &runtime.settings)?;
        probe.check_state()?;
        version::warn_about_teams(release);
        let names = probe.kernel_names()?;
        drop(probe);

        let loaded = runtime.context.load_module(Ptx::from_binary(image))?;
        let mut kernels = BTreeMap::new();
        for name in names {
            let kernel = loaded.load_function(&name)?;
            kernels.insert(name, kernel);
        }
        let any = kernels.values().next().ok_or_else(|| image::invalid("it has no kernels"))?;
        let mut raw = std::ptr::null_mut();
        // SAFETY: the kernel is loaded, and the handle is writable.
        unsafe { cu::cuFuncGetModule(&mut raw, any.cu_function()) }.result()?;
        // SAFETY: the module has just been loaded. Registering it waits for the copy.
        unsafe { super::refusals::publish(&runtime.machine, raw) }?;

        let _library = runtime.library(CALL)?;
        // A failed registration may still have kept an address, so from here on nothing unloads.
        let loaded = ManuallyDrop::new(loaded);
        // SAFETY: the module is loaded, and both of the library's globals are of the right size.
        check("nvshmemx_cumodule_init", unsafe { sys::nvshmemx_cumodule_init(raw.cast()) })?;
        lock(&runtime.modules).push(raw as usize);
        Ok(Self(Arc::new(Registered {
            runtime,
            raw: raw as usize,
            release,
            multiprocessors,
            loaded,
            kernels,
            names: OnceLock::new(),
            signatures,
        })))
    }

    /// Compiles CUDA source for this PE's GPU with NVRTC, and loads it.
    ///
    /// One process of a node compiles, and the others and later runs take its result from a cache,
    /// until the source, an option, a header or the SDK changes. The cache is in
    /// `NVSHMEM_RS_KERNEL_CACHE`, or else in `~/.cache/nvshmem-rs`.
    ///
    /// # Errors
    /// Those of [`CudaSource::compile`](crate::CudaSource::compile) and of [`load`](Self::load).
    #[cfg(feature = "nvrtc")]
    pub fn compile(pe: &Pe, source: &super::CudaSource) -> Result<Self> {
        let runtime = pe.runtime;
        runtime.bind("Module::compile")?;
        let arch = probe::architecture(&runtime.context)?;
        let image = source.module(arch, crate::emulator::is_loaded())?;
        Self::register(pe, &image, Signatures::InSource(source.clone(), arch))
    }

    /// The kernel with this name, which keeps the module loaded.
    ///
    /// The name is the source's, such as `ring_bcast`, `app::step` or `step<float, 4>`, or the symbol.
    /// Namespaces and a template's arguments may be left out if only one kernel fits. Parameters tell
    /// overloads apart: `scale(float*, float)`.
    ///
    /// # Errors
    /// [`Error::NoSuchKernel`] and [`Error::AmbiguousKernel`], which list the names that there are.
    pub fn kernel(&self, name: &str) -> Result<Kernel> {
        let Registered { runtime, kernels, names, .. } = &*self.0;
        let mut symbol = name;
        if !kernels.contains_key(name) {
            let names = names.get_or_init(|| kernels.keys().map(|it| Name::new(it)).collect());
            symbol = &names::find(names, name)?.symbol;
        }
        let function = &kernels[symbol];
        runtime.context.bind_to_thread()?;
        let max_threads = function.max_threads_per_block()? as u32;
        Ok(Kernel {
            function: function.clone(),
            name: Name::new(symbol).short,
            symbol: symbol.into(),
            max_threads,
            parameter_sizes: probe::parameter_sizes(function),
            module: self.0.clone(),
        })
    }

    /// The major, minor and patch numbers of the NVSHMEM that the module was built with. They may
    /// be older than the library's unless [`Config::strict_versions`](crate::Config::strict_versions)
    /// is on.
    pub fn version(&self) -> (u32, u32, u32) {
        version::public(self.0.release)
    }

    /// The driver's `CUmodule`, for reaching the module's global variables.
    pub fn as_raw(&self) -> *mut std::ffi::c_void {
        self.0.raw as _
    }
}

/// One kernel of a [`Module`].
///
/// Launch it with [`Queue::launch`](crate::Queue::launch), or through cudarc with
/// `stream.launch_builder(kernel.function())`.
#[derive(Clone, Debug)]
pub struct Kernel {
    // Dropped first, so that it is never what unloads the module.
    function: CudaFunction,
    pub(super) name: String,
    symbol: String,
    pub(super) max_threads: u32,
    pub(super) parameter_sizes: Option<Vec<usize>>,
    pub(super) module: Arc<Registered>,
}

impl Kernel {
    /// The kernel as cudarc knows it. A launch through it, or a graph that holds one, must not
    /// begin after the last `Kernel` and `Module` have been dropped.
    pub fn function(&self) -> &CudaFunction {
        &self.function
    }

    /// The driver's `CUfunction`.
    pub fn as_raw(&self) -> *mut std::ffi::c_void {
        self.function.cu_function().cast()
    }

    pub(super) fn invalid(&self, reason: String) -> Error {
        Error::InvalidLaunch { kernel: self.name.clone(), reason }
    }

    /// Such as `float factor`, or none if they are not known.
    pub(super) fn declared_parameters(&self) -> Vec<String> {
        let text = match &self.module.signatures {
            Signatures::Listed(text) => text.clone(),
            #[cfg(feature = "nvrtc")]
            Signatures::InSource(source, arch) => source.signatures(*arch).unwrap_or_default(),
        };
        let (mut kernels, mut lists) = (Vec::new(), Vec::<Vec<_>>::new());
        for line in text.lines() {
            match (&line.split('\t').collect::<Vec<_>>()[..], lists.last_mut()) {
                (["kernel", symbol, ..], _) => {
                    kernels.push(Name::new(symbol));
                    lists.push(Vec::new());
                }
                (["parameter", name, declared, ..], Some(list)) => {
                    list.push(format!("{declared} {name}").trim_end().into())
                }
                _ => {}
            }
        }
        let own = names::find(&kernels, &self.symbol).ok();
        let index = own.and_then(|own| kernels.iter().position(|it| it.symbol == own.symbol));
        index.map(|index| lists.swap_remove(index)).unwrap_or_default()
    }
}
