//! The crate's own kernels.

pub(crate) mod abi;
#[cfg(test)]
mod layout_test;

use std::collections::HashSet;
use std::ffi::{CString, c_void};
use std::sync::Mutex;

use cudarc::driver::{CudaContext, CudaStream, result, sys as cu};
use nvshmem_sys as sys;

use crate::error::{Error, Result, check};

#[repr(C, align(16))]
struct Aligned<T: ?Sized>(T);

static IMAGE: &Aligned<[u8]> = &Aligned(*include_bytes!(concat!(env!("OUT_DIR"), "/shims.fatbin")));

/// A loaded kernel that takes one `A`.
#[derive(Debug)]
pub(crate) struct Kernel<A>(cu::CUfunction, std::marker::PhantomData<fn(A)>);

impl<A> Kernel<A> {
    /// # Safety
    /// The job cannot end meanwhile, as under the library's lock, and every address in `argument` is
    /// what [`abi`] asks for until the stream has passed the launch.
    #[inline]
    pub unsafe fn launch(
        &self,
        stream: &CudaStream,
        blocks: u32,
        threads: u32,
        argument: &A,
    ) -> Result<()> {
        let mut arguments = [std::ptr::from_ref(argument).cast_mut().cast::<c_void>()];
        let (grid, block) = ((blocks, 1, 1), (threads, 1, 1));
        // SAFETY: the kernel is loaded while the job runs, and takes exactly one `A`.
        Ok(unsafe {
            result::launch_kernel(self.0, grid, block, 0, stream.cu_stream(), &mut arguments)
        }?)
    }
}

/// The code of a kind of collective, with its element and its operator.
type LibraryCall = (u32, abi::Element, abi::Operator);

/// The module of shims, with every kernel loaded: a lazy load could hang behind a pending wait.
#[derive(Debug)]
pub(crate) struct Shims {
    pub module: cu::CUmodule,
    /// Those of the GPU, or of this PE's share of it under MPS.
    pub multiprocessors: u32,
    /// The library's collective kernels that have been launched: by call, and by whether with multicast.
    pub library_kernels: Mutex<HashSet<(LibraryCall, bool)>>,
    /// By the scope's code.
    pub transfer: [Kernel<abi::Transfer>; 3],
    /// By the scope's code.
    pub collective: [Kernel<abi::ScopedCollective>; 3],
    pub atomic: Kernel<abi::AtomicCall>,
    pub signal: Kernel<abi::SignalCall>,
    pub copy_rows: Kernel<abi::CopyRows>,
    pub batch: Kernel<abi::BatchCall>,
    pub gate: Kernel<abi::Gate>,
    pub fold: Kernel<abi::Fold>,
    pub push_words: Kernel<abi::DirectCollective>,
    pub push_blocks: Kernel<abi::DirectCollective>,
    pub pull_copy: Kernel<abi::DirectCollective>,
    pub pull_reduce: Kernel<abi::DirectCollective>,
    pub step: Kernel<abi::Step>,
    pub copy_boxes: Kernel<abi::CopyBoxes>,
    pub forest: Kernel<abi::ForestCall>,
    pub uneven: Kernel<abi::UnevenCall>,
}

// SAFETY: the driver's handles may be used from any thread.
unsafe impl Send for Shims {}
// SAFETY: as above.
unsafe impl Sync for Shims {}

/// The threads of the one group that a launch in this scope has.
pub(crate) const fn group_threads(scope: u32) -> u32 {
    [1, 32, BLOCK_THREADS][scope as usize]
}

/// The threads of a block, for all but the grids that wait for peers.
pub(crate) const BLOCK_THREADS: u32 = 256;

fn kernel<A>(module: cu::CUmodule, name: &str) -> Result<Kernel<A>> {
    let name = CString::new(format!("nvshmem_rs_{name}")).expect("our names hold no NUL");
    // SAFETY: the module is loaded.
    Ok(Kernel(unsafe { result::module::get_function(module, name) }?, std::marker::PhantomData))
}

fn per_scope<A>(module: cu::CUmodule, name: &str) -> Result<[Kernel<A>; 3]> {
    let scoped = |scope| kernel(module, &format!("{name}_{scope}"));
    Ok([scoped("thread")?, scoped("warp")?, scoped("block")?])
}

impl Shims {
    /// # Safety
    /// The library is running, its context is current, and the caller holds its lock.
    pub unsafe fn load(context: &CudaContext) -> Result<Self> {
        // SAFETY: the image is a whole fatbin, made by the build script.
        let module =
            unsafe { result::module::load_data(IMAGE.0.as_ptr().cast()) }.map_err(|error| {
                let reason = format!(
                    "the crate's kernels do not load on this GPU ({:?}). Build with \
                 NVSHMEM_RS_CUDA_ARCHS naming its architecture, and with an nvcc no newer than the \
                 driver's major version",
                    error.0
                );
                Error::StartUp { reason }
            })?;
        // SAFETY: the module has NVSHMEM's device state, and `unload` unregisters it.
        check("nvshmemx_cumodule_init", unsafe { sys::nvshmemx_cumodule_init(module.cast()) })?;
        let count = cu::CUdevice_attribute::CU_DEVICE_ATTRIBUTE_MULTIPROCESSOR_COUNT;
        Ok(Self {
            module,
            multiprocessors: context.attribute(count)?.max(1) as u32,
            library_kernels: Mutex::default(),
            transfer: per_scope(module, "transfer")?,
            collective: per_scope(module, "collective")?,
            atomic: kernel(module, "atomic")?,
            signal: kernel(module, "signal")?,
            copy_rows: kernel(module, "copy_rows")?,
            batch: kernel(module, "batch")?,
            gate: kernel(module, "gate")?,
            fold: kernel(module, "fold")?,
            push_words: kernel(module, "push_words")?,
            push_blocks: kernel(module, "push_blocks")?,
            pull_copy: kernel(module, "pull_copy")?,
            pull_reduce: kernel(module, "pull_reduce")?,
            step: kernel(module, "step")?,
            copy_boxes: kernel(module, "copy_boxes")?,
            forest: kernel(module, "forest")?,
            uneven: kernel(module, "uneven")?,
        })
    }

    /// Enough blocks for so many threads, up to what fills the GPU.
    pub fn blocks_for(&self, threads: usize) -> u32 {
        threads.div_ceil(BLOCK_THREADS as usize).clamp(1, 8 * self.multiprocessors as usize) as u32
    }

    /// # Safety
    /// As for `load`; and no kernel is running or will be launched again.
    pub unsafe fn unload(&self) -> Result<()> {
        // SAFETY: the module was registered, and the caller is done with it.
        unsafe {
            check(
                "nvshmemx_cumodule_finalize",
                sys::nvshmemx_cumodule_finalize(self.module.cast()),
            )?;
            Ok(result::module::unload(self.module)?)
        }
    }
}
