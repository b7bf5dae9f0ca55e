//! Launches whose blocks are all resident at once.

use cudarc::driver::{LaunchArgs, LaunchConfig, PushKernelArg};

use super::module::Kernel;
use crate::error::{Error, Result};
use crate::ops::Queue;
use crate::runtime::CollectiveCall;

impl Kernel {
    /// The largest grid that a [collective launch](Launch::collective) accepts, in blocks of
    /// `threads` threads and `shared_bytes` of dynamic shared memory.
    ///
    /// Where PEs share a GPU under MPS it counts half of this PE's share, because shares can overlap
    /// and the grids of all PEs must fit at once.
    ///
    /// # Errors
    /// [`Error::InvalidLaunch`] if not even one such block fits.
    #[doc(alias = "nvshmemx_collective_launch_query_gridsize")]
    pub fn max_blocks(&self, threads: u32, shared_bytes: u32) -> Result<u32> {
        self.module.runtime.bind("max_blocks")?;
        let (function, most) = (self.function(), self.max_threads);
        if !(1..=most).contains(&threads) {
            let reason =
                format!("a block of {threads} threads was asked for, and it takes 1 to {most}");
            return Err(self.invalid(reason));
        }
        match function.occupancy_max_active_blocks_per_multiprocessor(threads, shared_bytes as usize, None) {
            Ok(each @ 1..) => Ok(each * self.module.multiprocessors),
            Err(error) if error.0 != cudarc::driver::sys::CUresult::CUDA_ERROR_INVALID_VALUE => Err(error.into()),
            _ => Err(self.invalid(format!(
                "no block of {threads} threads and {shared_bytes} bytes of shared memory fits. Above \
                 48 KiB, raise the function's CU_FUNC_ATTRIBUTE_MAX_DYNAMIC_SHARED_SIZE_BYTES"
            ))),
        }
    }

    fn invalid(&self, reason: String) -> Error {
        Error::InvalidLaunch { kernel: self.name.clone(), reason }
    }

    fn check_fit(&self, config: LaunchConfig) -> Result<()> {
        let volume =
            |(x, y, z): (u32, u32, u32)| (u64::from(x) * u64::from(y)).saturating_mul(z.into());
        let threads = volume(config.block_dim).try_into().unwrap_or(u32::MAX);
        let allowed = self.max_blocks(threads, config.shared_mem_bytes)?;
        match volume(config.grid_dim) {
            0 => Err(self.invalid(format!("the grid {:?} has no blocks", config.grid_dim))),
            blocks if blocks > allowed.into() => {
                Err(Error::GridTooLarge { kernel: self.name.clone(), blocks, allowed, threads })
            }
            _ => Ok(()),
        }
    }
}

/// A kernel and its arguments, from [`Queue::launch`].
#[derive(Debug)]
#[must_use = "nothing is launched until `collective` is called"]
pub struct Launch<'a> {
    queue: &'a Queue,
    kernel: &'a Kernel,
    arguments: LaunchArgs<'a>,
}

impl Queue {
    /// Begins a launch of `kernel` on this queue's stream.
    ///
    /// ```no_run
    /// # use cudarc::driver::LaunchConfig;
    /// # fn demo(q: &nvshmem::Queue, kernel: &nvshmem::Kernel, cells: &nvshmem::Buffer<f32>) -> nvshmem::Result<()> {
    /// let blocks = kernel.max_blocks(256, 0)?;
    /// let all = LaunchConfig { grid_dim: (blocks, 1, 1), block_dim: (256, 1, 1), shared_mem_bytes: 0 };
    /// // SAFETY: the kernel takes a span of floats and an `int`.
    /// unsafe { q.launch(kernel).arg(cells).arg(&100).collective(all) }
    /// # }
    /// ```
    pub fn launch<'a>(&'a self, kernel: &'a Kernel) -> Launch<'a> {
        Launch { queue: self, kernel, arguments: self.stream().launch_builder(kernel.function()) }
    }
}

impl<'a> Launch<'a> {
    /// Adds an argument: a reference to a buffer, a view, signals, a team or a PE, or anything else
    /// that cudarc passes to a kernel.
    pub fn arg<T>(mut self, argument: T) -> Self
    where
        LaunchArgs<'a>: PushKernelArg<T>,
    {
        self.arguments.arg(argument);
        self
    }

    /// Launches the kernel with all its blocks resident at once, as it needs if it waits or calls
    /// a collective.
    ///
    /// It counts as one of this PE's collectives: it starts after the earlier ones, and later ones,
    /// allocations included, start after it ends. Those of
    /// [duplicates](crate::Team::duplicate) are not ordered with it. It does not communicate, so grids
    /// may differ between PEs. A graph that captures it keeps the kernel loaded.
    ///
    /// # Safety
    /// The arguments match the kernel's parameters, and the kernel is sound with them and with this
    /// grid. Under capture, the caller keeps the arguments alive for as long as the graph.
    ///
    /// # Errors
    /// [`Error::GridTooLarge`], with the size that fits; [`Error::InvalidLaunch`].
    #[doc(alias = "nvshmemx_collective_launch")]
    #[track_caller]
    pub unsafe fn collective(mut self, config: LaunchConfig) -> Result<()> {
        let call = self.queue.call("launch")?;
        self.kernel.check_fit(config)?;
        call.admit(self.kernel.module.runtime, &self.kernel.module)?;

        let sequence = &call.runtime.sequences.job;
        let _collective = CollectiveCall::on(call.runtime, sequence, call.name)?;
        call.enter_order(sequence)?;
        // SAFETY: the caller vouches for the kernel, and its module is registered.
        unsafe { self.arguments.launch_cooperative(config) }?;
        call.leave_order(sequence)
    }
}
