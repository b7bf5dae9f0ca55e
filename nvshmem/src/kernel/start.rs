//! Checks a launch's shape against its kernel, and queues it in its place.

use cudarc::driver::LaunchConfig;

use super::blocks::Blocks;
use super::module::Kernel;
use crate::error::{Error, Result};
use crate::runtime::{CollectiveCall, StreamCall};

/// The same on every supported GPU.
const LARGEST_GRID: [usize; 3] = [i32::MAX as usize, 65_535, 65_535];
const DEEPEST_BLOCK: u32 = 64;

impl Kernel {
    /// The largest grid that a [collective launch](Blocks::collective) accepts, in blocks of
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
        self.check_threads(threads)?;
        let function = self.function();
        // The driver takes a size of 2 GiB or more for a negative one, which fits.
        let asked = shared_bytes.min(1 << 30) as usize;
        match function.occupancy_max_active_blocks_per_multiprocessor(threads, asked, None) {
            Ok(each @ 1..) => Ok(each * self.module.multiprocessors),
            Err(error) if error.0 != cudarc::driver::sys::CUresult::CUDA_ERROR_INVALID_VALUE => Err(error.into()),
            _ => Err(self.invalid(format!(
                "no block of {threads} threads and {shared_bytes} bytes of shared memory fits. Above \
                 48 KiB, raise the function's CU_FUNC_ATTRIBUTE_MAX_DYNAMIC_SHARED_SIZE_BYTES"
            ))),
        }
    }

    fn check_threads(&self, threads: u32) -> Result<()> {
        let most = self.max_threads;
        if (1..=most).contains(&threads) {
            return Ok(());
        }
        Err(self.invalid(format!(
            "a block of {threads} threads was asked for, and it takes 1 to {most}"
        )))
    }

    /// A launch that the driver refused could spoil a capture, so all is checked here.
    fn configure(&self, blocks: Blocks) -> Result<LaunchConfig> {
        let threads = blocks.threads();
        let shared_mem_bytes = blocks.shared_bytes.try_into().unwrap_or(u32::MAX);
        self.check_threads(threads)?;
        let allowed = match blocks.collective || shared_mem_bytes > 0 {
            true => self.max_blocks(threads, shared_mem_bytes)?,
            false => 0,
        };
        let grid = blocks.grid.unwrap_or([allowed as usize, 1, 1]);
        let count = grid.into_iter().fold(1, usize::saturating_mul) as u64;
        if blocks.collective && count > u64::from(allowed) {
            let kernel = self.name.clone();
            return Err(Error::GridTooLarge { kernel, blocks: count, allowed, threads });
        }
        let reason = if blocks.collective && count == 0 {
            format!("the grid {:?} has no blocks", <(_, _, _)>::from(grid))
        } else if grid.iter().zip(LARGEST_GRID).any(|(&len, most)| len > most) {
            format!("the grid has {grid:?} blocks, and may have up to {LARGEST_GRID:?}")
        } else if blocks.block[2] > DEEPEST_BLOCK {
            format!("a block has {:?} threads, and may have {DEEPEST_BLOCK} along z", blocks.block)
        } else {
            let (grid_dim, block_dim) = (grid.map(|len| len as u32).into(), blocks.block.into());
            return Ok(LaunchConfig { grid_dim, block_dim, shared_mem_bytes });
        };
        Err(self.invalid(reason))
    }

    /// Has `launch` make the driver's call, which must be the cooperative one if `blocks` is
    /// collective. A graph that captures it keeps the kernel loaded.
    pub(super) fn start(
        &self,
        call: &StreamCall<'_>,
        blocks: Blocks,
        launch: impl FnOnce(LaunchConfig) -> Result<()>,
    ) -> Result<()> {
        let config = self.configure(blocks)?;
        call.admit(self.module.runtime, &self.module)?;
        call.note_text(|| self.name.clone());
        if !blocks.collective {
            let is_empty = <[u32; 3]>::from(config.grid_dim).contains(&0);
            return if is_empty { Ok(()) } else { launch(config) };
        }
        let sequence = &call.runtime.sequences.job;
        let _collective = CollectiveCall::on(call.runtime, sequence, call.name)?;
        call.enter_order(sequence)?;
        call.runtime.sequences.ignore_barriers();
        launch(config)?;
        call.leave_order(sequence)
    }
}
