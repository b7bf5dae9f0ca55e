//! The ways in which a checked transfer is queued: by the driver, the library or a kernel.

use cudarc::driver::sys as cu;
use nvshmem_sys as sys;

use super::signal::SignalUpdate;
use super::strides::Shape;
use super::transfer::{Direction, Manner, Transfer};
use crate::error::Result;
use crate::runtime::{BOUNCE_BYTES, Site, driver, lock_watched};
use crate::shim::{BLOCK_THREADS, abi, group_threads};

impl Site<'_> {
    /// One contiguous put or get.
    ///
    /// For a mapped PE the library makes this same copy through CUDA's runtime, which is slower. Its
    /// non-blocking form forks to a stream that never rejoins, and which allocation would wait for.
    #[inline]
    pub(crate) fn copy(&self, transfer: &Transfer, complete: bool) -> Result<()> {
        if let Some((dst, src)) = transfer.mapped() {
            // SAFETY: a `Transfer` has both ranges live and apart, and this GPU maps them.
            return unsafe { self.copy_mapped(dst, src, transfer.shape.row_bytes) };
        }
        let c_call = match (transfer.direction, complete) {
            (Direction::Put, true) => sys::nvshmemx_putmem_on_stream,
            (Direction::Get, true) => sys::nvshmemx_getmem_on_stream,
            (Direction::Put, false) => sys::nvshmemx_putmem_nbi_on_stream,
            (Direction::Get, false) => sys::nvshmemx_getmem_nbi_on_stream,
        };
        let Transfer { dst, src, shape, pe, .. } = *transfer;
        let _library = self.library()?;
        // SAFETY: a `Transfer` has both ranges live, apart, and reachable from this PE.
        unsafe { c_call(dst as _, src as _, shape.row_bytes, pe.as_raw(), self.lane.raw()) };
        Ok(())
    }

    /// Copies between two ranges that this GPU maps.
    ///
    /// # Safety
    /// They lie apart, and stay valid until the stream has passed the copy.
    #[inline]
    pub(crate) unsafe fn copy_mapped(&self, dst: u64, src: u64, bytes: usize) -> Result<()> {
        // The driver would copy from host to host on this thread, after waiting for the stream.
        if self.runtime.settings.heap_on_host {
            return self.copy_rows(dst, src, Shape::contiguous(bytes));
        }
        let _library = self.library()?;
        // SAFETY: the caller vouches for the ranges.
        unsafe { driver::copy(dst, src, bytes, &self.lane.stream) }
    }

    /// Moves a host slice to or from a PE that this GPU maps.
    pub(super) fn copy_host(&self, transfer: &Transfer, (dst, src): (u64, u64)) -> Result<()> {
        let (bytes, stream) = (transfer.shape.row_bytes, &self.lane.stream);
        let _library = self.library()?;
        // SAFETY: the remote side is live and mapped, and the slice outlives the call's wait.
        unsafe {
            match transfer.direction {
                _ if bytes == 0 => Ok(()),
                Direction::Put => driver::copy(dst, src, bytes, stream),
                // Naming the direction saves the driver a search for the slice's address.
                Direction::Get => {
                    Ok(cu::cuMemcpyDtoHAsync_v2(dst as _, src, bytes, stream.cu_stream())
                        .result()?)
                }
            }
        }
    }

    /// Enough blocks for so many threads, up to what fills the GPU.
    pub(crate) fn blocks_for(&self, threads: usize) -> u32 {
        let most = 8 * self.runtime.multiprocessors as usize;
        threads.div_ceil(BLOCK_THREADS as usize).clamp(1, most) as u32
    }

    pub(super) fn copy_rows(&self, dst: u64, src: u64, shape: Shape) -> Result<()> {
        let [rows, row_bytes, dst_pitch, src_pitch] = shape.words();
        let call = abi::CopyRows { dst, src, rows, row_bytes, dst_pitch, src_pitch };
        let blocks = self.blocks_for(shape.rows * shape.row_bytes.div_ceil(16));
        let _library = self.library()?;
        // SAFETY: the rows were checked against operands that this GPU maps.
        unsafe {
            self.runtime.shims.copy_rows.launch(&self.lane.stream, blocks, BLOCK_THREADS, &call)
        }
    }

    pub(super) fn launch_transfer(
        &self,
        scope: u32,
        transfer: &Transfer,
        manner: &Manner,
    ) -> Result<()> {
        let [rows, row_bytes, dst_pitch, src_pitch] = transfer.shape.words();
        let SignalUpdate { address: signal, operator: signal_op, value: signal_value } =
            manner.signal.unwrap_or_default();
        let call = abi::Transfer {
            dst: transfer.dst,
            src: transfer.src,
            rows,
            row_bytes,
            dst_pitch,
            src_pitch,
            signal,
            signal_value,
            signal_op,
            pe: transfer.pe.as_raw(),
            get: (transfer.direction == Direction::Get).into(),
            complete: manner.complete.into(),
        };
        let group = group_threads(scope);
        let (blocks, threads) = match manner.signal {
            Some(_) => (1, group),
            // Over the network each group's share is a message, so few are better.
            None if transfer.offset.is_none() => (1, BLOCK_THREADS),
            None => {
                let groups = rows as usize * (row_bytes as usize).div_ceil(64 * group as usize);
                (self.blocks_for(groups * group as usize), BLOCK_THREADS)
            }
        };
        let _library = self.library()?;
        // SAFETY: a `Transfer` has both ranges live, apart, and reachable from this PE's GPU.
        unsafe {
            self.runtime.shims.transfer[scope as usize].launch(
                &self.lane.stream,
                blocks,
                threads,
                &call,
            )
        }
    }

    /// Moves host memory to or from a PE across the network, through symmetric memory.
    #[cold]
    pub(super) fn bounce(&self, whole: &Transfer) -> Result<()> {
        let scratch = lock_watched(&self.runtime.scratch, self.call)?;
        let (bounce, stream) = (scratch.bounce, &self.lane.stream);
        let queued = (0..whole.shape.row_bytes).step_by(BOUNCE_BYTES).try_for_each(|done| {
            let bytes = BOUNCE_BYTES.min(whole.shape.row_bytes - done);
            let (dst, src, shape) =
                (whole.dst + done as u64, whole.src + done as u64, Shape::contiguous(bytes));
            if whole.direction == Direction::Put {
                // SAFETY: the piece fits in the bounce area, and the host slice outlives the wait.
                unsafe { driver::copy(bounce, src, bytes, stream) }?;
                self.copy(&Transfer { dst, src: bounce, shape, ..*whole }, true)
            } else {
                self.copy(&Transfer { dst: bounce, src, shape, ..*whole }, true)?;
                // SAFETY: as for the put.
                unsafe { driver::copy(dst, bounce, bytes, stream) }
            }
        });
        self.lane.wait(self.call, None).and(queued)
    }
}

impl Shape {
    fn words(self) -> [u64; 4] {
        [self.rows, self.row_bytes, self.dst_pitch, self.src_pitch].map(|figure| figure as u64)
    }
}
