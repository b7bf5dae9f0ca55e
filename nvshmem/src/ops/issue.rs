//! Queues a transfer by the path that the machine calls for.

use bytemuck::Pod;
use nvshmem_sys as sys;

use super::signal::{self, SignalUpdate};
use super::strides::Shape;
use super::transfer::{Direction, Transfer, TransferOptions};
use crate::error::Result;
use crate::machine::path::{self, TransferKind, TransferPath};
use crate::memory::Remote;
use crate::memory::operand::{Operand, Place};
use crate::runtime::{BOUNCE_BYTES, StreamCall, driver, lock_watched};
use crate::shim::{BLOCK_THREADS, abi, group_threads};

/// Checks a transfer and queues it.
#[inline]
pub(super) fn transfer<T: Pod>(
    call: &StreamCall<'_>,
    options: TransferOptions,
    remote: Remote<'_, T>,
    local: impl Operand<T>,
) -> Result<()> {
    remote.view.owner.admit(call)?;
    local.lend(call, |local| {
        let transfer = Transfer::check(call.runtime, call.name, options, remote, local)?;
        call.note_flows(|me| [transfer.flow(me)]);
        issue(call, &transfer, &options, local.place == Place::Host)
    })
}

/// Queues one that has been checked. `pageable` says that the local side is a host slice.
#[inline]
pub(crate) fn issue(
    call: &StreamCall<'_>,
    transfer: &Transfer,
    options: &TransferOptions,
    pageable: bool,
) -> Result<()> {
    let kind = TransferKind {
        mapped: transfer.offset.is_some(),
        pageable,
        strided: transfer.shape.rows > 1,
        with_signal: options.signal.is_some(),
        nbi: !options.complete,
        scope: options.scope,
    };
    match (path::transfer(&call.runtime.machine, kind), options.signal) {
        _ if transfer.shape.row_bytes == 0 => {}
        (TransferPath::DeviceCalls(scope), _) => return by_device(call, transfer, options, scope),
        (TransferPath::LibraryWithSignal { nbi }, Some(signal)) => {
            return with_signal(call, transfer, signal, nbi);
        }
        (TransferPath::Library { nbi } | TransferPath::LibraryWithSignal { nbi }, _) => {
            by_library(call, transfer, nbi)?;
        }
        (TransferPath::CopyKernel, _) => by_copy_kernel(call, transfer)?,
        (TransferPath::Bounce, _) => bounce(call, transfer)?,
    }
    options.signal.map_or(Ok(()), |update| signal::issue(call, update))
}

#[inline]
fn by_library(call: &StreamCall<'_>, transfer: &Transfer, nbi: bool) -> Result<()> {
    let c_call = match (transfer.direction, nbi) {
        (Direction::Put, false) => sys::nvshmemx_putmem_on_stream,
        (Direction::Get, false) => sys::nvshmemx_getmem_on_stream,
        (Direction::Put, true) => sys::nvshmemx_putmem_nbi_on_stream,
        (Direction::Get, true) => sys::nvshmemx_getmem_nbi_on_stream,
    };
    let Transfer { dst, src, shape, pe, .. } = *transfer;
    let _library = call.library()?;
    // SAFETY: a `Transfer` has both ranges live, apart, and reachable from this PE.
    unsafe { c_call(dst as _, src as _, shape.row_bytes, pe.as_raw(), call.stream.raw()) };
    Ok(())
}

fn with_signal(
    call: &StreamCall<'_>,
    transfer: &Transfer,
    SignalUpdate { address, operator, value, .. }: SignalUpdate,
    nbi: bool,
) -> Result<()> {
    let c_call = match nbi {
        false => sys::nvshmemx_putmem_signal_on_stream,
        true => sys::nvshmemx_putmem_signal_nbi_on_stream,
    };
    let Transfer { dst, src, shape, pe, .. } = *transfer;
    let (bytes, stream) = (shape.row_bytes, call.stream.raw());
    let _library = call.library()?;
    // SAFETY: a `Transfer` has both ranges live, apart, and reachable from this PE. The signal is a
    // live symmetric word, with a valid operator.
    unsafe {
        c_call(dst as _, src as _, bytes, address as _, value, operator, pe.as_raw(), stream)
    };
    Ok(())
}

fn by_copy_kernel(call: &StreamCall<'_>, transfer: &Transfer) -> Result<()> {
    let (dst, src) = transfer.mapped().expect("the path is only for a mapped PE");
    let (shape, shims) = (transfer.shape, &call.runtime.shims);
    let [rows, row_bytes, dst_pitch, src_pitch] = shape.words();
    let fence = call.capture.is_some().into();
    let rows = abi::CopyRows { dst, src, rows, row_bytes, dst_pitch, src_pitch, fence };
    let blocks = shims.blocks_for(shape.rows * shape.row_bytes.div_ceil(16));
    let _library = call.library()?;
    // SAFETY: the rows were checked against operands that this GPU maps.
    unsafe { shims.copy_rows.launch(&call.stream.cuda, blocks, BLOCK_THREADS, &rows) }
}

fn by_device(
    call: &StreamCall<'_>,
    transfer: &Transfer,
    options: &TransferOptions,
    scope: u32,
) -> Result<()> {
    let [rows, row_bytes, dst_pitch, src_pitch] = transfer.shape.words();
    let (signal, signal_op, signal_value) =
        options.signal.map_or((0, 0, 0), |it| (it.address, it.operator, it.value));
    let arguments = abi::Transfer {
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
        complete: options.complete.into(),
        fence: call.capture.is_some().into(),
    };
    let (shims, group) = (&call.runtime.shims, group_threads(scope));
    let (blocks, threads) = match options.signal {
        Some(_) => (1, group),
        // Over the network each group's share is a message, so few are better.
        None if transfer.offset.is_none() => (1, BLOCK_THREADS),
        None => {
            let groups = rows as usize * (row_bytes as usize).div_ceil(64 * group as usize);
            (shims.blocks_for(groups * group as usize), BLOCK_THREADS)
        }
    };
    let _library = call.library()?;
    // SAFETY: a `Transfer` has both ranges live, apart, and reachable from this PE's GPU.
    unsafe { shims.transfer[scope as usize].launch(&call.stream.cuda, blocks, threads, &arguments) }
}

/// Moves host memory to or from a PE across the network, through symmetric memory.
#[cold]
fn bounce(call: &StreamCall<'_>, whole: &Transfer) -> Result<()> {
    let scratch = lock_watched(&call.runtime.areas.scratch, call.name)?;
    let (bounce, stream) = (scratch.bounce, &call.stream.cuda);
    let queued = (0..whole.shape.row_bytes).step_by(BOUNCE_BYTES).try_for_each(|done| {
        let bytes = BOUNCE_BYTES.min(whole.shape.row_bytes - done);
        let (dst, src, shape) =
            (whole.dst + done as u64, whole.src + done as u64, Shape::contiguous(bytes));
        if whole.direction == Direction::Put {
            // SAFETY: the piece fits in the bounce area, and the host slice outlives the wait.
            unsafe { driver::copy(bounce, src, bytes, stream) }?;
            by_library(call, &Transfer { dst, src: bounce, shape, ..*whole }, false)
        } else {
            by_library(call, &Transfer { dst: bounce, src, shape, ..*whole }, false)?;
            // SAFETY: as for the put.
            unsafe { driver::copy(dst, bounce, bytes, stream) }
        }
    });
    call.stream.wait(call.name, None).and(queued)
}
