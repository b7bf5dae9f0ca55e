//! Queues a put and the signal that follows it.
//!
//! PEs on one GPU share the rate at which it starts work, so within a GPU one kernel does both. The
//! driver's copy would need a multiprocessor too. Any other copy stays the driver's, as in C, since a
//! copy engine gets past kernels that fill the GPU and wait for this very signal.

use nvshmem_sys as sys;

use super::signal::SignalUpdate;
use super::transfer::Transfer;
use crate::error::Result;
use crate::memory::operand::Place;
use crate::runtime::Site;
use crate::runtime::settings::Version;
use crate::shim::BLOCK_THREADS;
use crate::shim::abi::CopySignal;

/// The largest grid that is quicker than the driver's copy and the library's signal: for 4 MiB on
/// release 3.4, and for half of that on 3.9, whose signal costs less.
pub(crate) fn most_blocks(library: Version) -> u64 {
    if library < (3, 5, 0) { 256 } else { 128 }
}

/// The grid in which each thread copies up to four units, if the kernel can have it.
fn blocks_for(call: &CopySignal, most: u64) -> Option<u32> {
    let ends = call.dst | call.src;
    let unit = if ends.is_multiple_of(16) { 16 } else { 1 << (ends | call.bytes).trailing_zeros() };
    let blocks = call.bytes.div_ceil(4 * unit * u64::from(BLOCK_THREADS));
    let most = if call.finished == 0 { 1 } else { most };
    (1..=most).contains(&blocks).then_some(blocks as u32)
}

impl Site<'_> {
    pub(super) fn put_with_signal(
        &self,
        transfer: &Transfer,
        source: Place,
        signal: SignalUpdate,
        complete: bool,
    ) -> Result<()> {
        let Transfer { dst, src, shape, pe, .. } = *transfer;
        if let Some((dst, src)) = transfer.mapped() {
            let within_gpu = source != Place::Pinned
                && !self.runtime.settings.heap_on_host
                && self.runtime.shares_gpu(pe);
            let call = CopySignal {
                dst,
                src,
                bytes: shape.row_bytes as u64,
                finished: self.lane.counter.filter(|_| self.capture.is_none()).unwrap_or(0),
                signal: self.signal_call(signal, pe, true),
            };
            let Some(blocks) =
                blocks_for(&call, self.runtime.copy_signal_blocks).filter(|_| within_gpu)
            else {
                self.copy(transfer, true)?;
                return self.signal(signal, pe);
            };
            let (kernel, stream) = (&self.runtime.shims.copy_signal, &self.lane.stream);
            let _library = self.library()?;
            // SAFETY: a `Transfer` has both ranges live and apart, and this GPU maps them. The
            // signal is a live symmetric word, and the counter is this stream's.
            return unsafe { kernel.launch(stream, blocks, BLOCK_THREADS, &call) };
        }
        let c_call = match complete {
            true => sys::nvshmemx_putmem_signal_on_stream,
            false => sys::nvshmemx_putmem_signal_nbi_on_stream,
        };
        let SignalUpdate { address, operator, value } = signal;
        let (bytes, stream) = (shape.row_bytes, self.lane.raw());
        let _library = self.library()?;
        // SAFETY: a `Transfer` has both ranges live, apart, and reachable from this PE. The signal
        // is a live symmetric word, with a valid operator.
        unsafe {
            c_call(dst as _, src as _, bytes, address as _, value, operator, pe.as_raw(), stream)
        };
        Ok(())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_grid_follows_size_and_alignment_and_needs_a_counter() {
        let blocks = |dst, bytes, finished| {
            blocks_for(
                &CopySignal { dst, src: 1 << 30, bytes, finished, ..Default::default() },
                most_blocks((3, 4, 5)),
            )
        };
        assert_eq!([1, 16 << 10].map(|bytes| blocks(0, bytes, 0)), [Some(1); 2]);
        assert_eq!([0, 4].map(|counter| blocks(0, (16 << 10) + 1, counter)), [None, Some(2)]);
        assert_eq!([4 << 20, (4 << 20) + 1].map(|bytes| blocks(0, bytes, 4)), [Some(256), None]);
        assert_eq!([1, 2, 8].map(|dst| blocks(dst, 8 << 10, 4)), [Some(8), Some(4), Some(1)]);
    }
}
