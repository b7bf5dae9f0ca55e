//! Checks a put or a get, and issues it.

use bytemuck::Pod;
use cudarc::driver::sys as cu;
use nvshmem_device::PeId;
use nvshmem_sys as sys;

use super::Strides;
use super::signal::SignalUpdate;
use super::strides::Shape;
use crate::error::{Error, Result};
use crate::memory::Remote;
use crate::memory::operand::{Local, Operand, Place};
use crate::runtime::{BOUNCE_BYTES, Runtime, Site, driver, lock_watched};
use crate::shim::{BLOCK_THREADS, abi, group_threads};

#[inline]
pub(crate) fn check_len(
    call: &'static str,
    operand: &'static str,
    expected: usize,
    found: usize,
) -> Result<()> {
    if expected == found {
        Ok(())
    } else {
        Err(Error::LengthMismatch { call, operand, expected, found })
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Direction {
    Put,
    Get,
}

/// What a caller asks of a transfer, besides its operands.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Manner {
    pub direction: Direction,
    pub strides: Option<Strides>,
    /// Whether it is complete once the stream has passed it.
    pub complete: bool,
    /// The scope that issues it, if not the host.
    pub scope: Option<u32>,
    pub signal: Option<SignalUpdate>,
}

impl Manner {
    pub const PUT: Self = Self {
        direction: Direction::Put,
        strides: None,
        complete: true,
        scope: None,
        signal: None,
    };
    pub const GET: Self = Self { direction: Direction::Get, ..Self::PUT };
}

/// A transfer whose ranges lie within their operands and apart, to a PE that exists.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Transfer {
    pub direction: Direction,
    /// The remote side of the two is a symmetric address.
    pub dst: u64,
    pub src: u64,
    pub shape: Shape,
    pub pe: PeId,
    /// What to add to the remote side to reach it directly, if this GPU maps the PE.
    pub offset: Option<u64>,
}

impl Transfer {
    #[inline]
    pub fn check<T: Pod>(
        runtime: &Runtime,
        call: &'static str,
        Manner { direction, strides, .. }: Manner,
        remote: Remote<'_, T>,
        local: Local,
    ) -> Result<Self> {
        let (pe, far, near) =
            (remote.pe, (remote.view.address(), remote.view.len()), (local.address, local.len));
        let offset = runtime.offset_of(pe)?;
        let ((dst, dst_len), (src, src_len)) =
            if direction == Direction::Put { (far, near) } else { (near, far) };
        let mut shape = match strides {
            Some(strides) => Shape::fit(strides, size_of::<T>(), dst_len, src_len)?,
            None => {
                check_len(call, "destination", src_len, dst_len)?;
                Shape::contiguous(src_len * size_of::<T>())
            }
        };
        if offset.is_none() && local.place == Place::Device {
            return Err(Error::Unregistered { pe });
        }
        if pe == runtime.id {
            if dst == src && shape.dst_pitch == shape.src_pitch {
                shape = Shape::contiguous(0);
            } else if shape.overlaps(dst, src) {
                let remedy =
                    "A transfer within one PE needs separate ranges; copy through a second buffer";
                return Err(Error::Overlap { call, remedy });
            }
        }
        Ok(Self { direction, dst, src, shape, pe, offset })
    }

    /// The destination and the source as this GPU addresses them, if it maps the PE.
    #[inline]
    pub fn mapped(&self) -> Option<(u64, u64)> {
        self.offset.map(|offset| match self.direction {
            Direction::Put => (self.dst.wrapping_add(offset), self.src),
            Direction::Get => (self.dst, self.src.wrapping_add(offset)),
        })
    }
}

impl Site<'_> {
    /// Checks a transfer and queues it.
    #[inline]
    pub(crate) fn transfer<T: Pod>(
        &self,
        manner: Manner,
        remote: Remote<'_, T>,
        local: impl Operand<T>,
    ) -> Result<()> {
        self.admit(remote.view.owner)?;
        local.lend(self, |local| {
            let transfer = Transfer::check(self.runtime, self.call, manner, remote, local)?;
            match (local.place, transfer.mapped()) {
                (Place::Host, None) => self.bounce(&transfer),
                (Place::Host, Some((dst, src))) if transfer.direction == Direction::Get => {
                    self.download(dst, src, transfer.shape.row_bytes)
                }
                _ => self.issue(&transfer, &manner),
            }
        })
    }

    #[inline]
    fn issue(&self, transfer: &Transfer, manner: &Manner) -> Result<()> {
        let Shape { rows, row_bytes, .. } = transfer.shape;
        match (manner.scope, manner.signal) {
            (_, Some(signal)) if row_bytes == 0 => self.signal(signal, transfer.pe),
            (_, None) if row_bytes == 0 => Ok(()),
            (Some(scope), _) => self.launch_transfer(scope, transfer, manner),
            (None, Some(signal)) => self.put_with_signal(transfer, signal, manner.complete),
            (None, None) if rows == 1 => self.copy(transfer, manner.complete),
            // The library copies rows one by one, and exits if they cross the network.
            (None, None) => match transfer.mapped() {
                Some((dst, src)) => self.copy_rows(dst, src, transfer.shape),
                None => self.launch_transfer(0, transfer, manner),
            },
        }
    }

    /// One contiguous put or get.
    ///
    /// For a mapped PE the library makes this same copy through CUDA's runtime, which is slower. Its
    /// non-blocking form forks to a stream that never rejoins, and which allocation would wait for.
    #[inline]
    pub(crate) fn copy(&self, transfer: &Transfer, complete: bool) -> Result<()> {
        if let Some((dst, src)) = transfer.mapped()
            && !self.runtime.settings.heap_on_host
        {
            let _library = self.library()?;
            // SAFETY: a `Transfer` has both ranges live and apart, and this GPU maps them.
            return unsafe { driver::copy(dst, src, transfer.shape.row_bytes, &self.lane.stream) };
        }
        let c_call = match (transfer.direction, complete || transfer.offset.is_some()) {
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

    /// A get into host memory. Naming the direction saves the driver a search for the address.
    fn download(&self, dst: u64, src: u64, bytes: usize) -> Result<()> {
        if bytes == 0 {
            return Ok(());
        }
        let _library = self.library()?;
        // SAFETY: the source is live and mapped, and the host slice outlives the call's wait.
        Ok(unsafe { cu::cuMemcpyDtoHAsync_v2(dst as _, src, bytes, self.lane.raw()) }.result()?)
    }

    fn put_with_signal(
        &self,
        transfer: &Transfer,
        signal: SignalUpdate,
        complete: bool,
    ) -> Result<()> {
        let Transfer { dst, src, shape, pe, offset, .. } = *transfer;
        if offset.is_some() {
            self.copy(transfer, true)?;
            return self.signal(signal, pe);
        }
        let c_call = match complete {
            true => sys::nvshmemx_putmem_signal_on_stream,
            false => sys::nvshmemx_putmem_signal_nbi_on_stream,
        };
        let SignalUpdate { address, operator, value } = signal;
        let (bytes, stream) = (shape.row_bytes, self.lane.raw());
        let _library = self.library()?;
        // SAFETY: as in `copy`; and the signal is a live symmetric word, with a valid operator.
        unsafe {
            c_call(dst as _, src as _, bytes, address as _, value, operator, pe.as_raw(), stream)
        };
        Ok(())
    }

    /// Enough blocks for so many threads, up to what fills the GPU.
    pub(crate) fn blocks_for(&self, threads: usize) -> u32 {
        let most = 8 * self.runtime.multiprocessors as usize;
        threads.div_ceil(BLOCK_THREADS as usize).clamp(1, most) as u32
    }

    fn copy_rows(&self, dst: u64, src: u64, shape: Shape) -> Result<()> {
        let [rows, row_bytes, dst_pitch, src_pitch] = shape.words();
        let call = abi::CopyRows { dst, src, rows, row_bytes, dst_pitch, src_pitch };
        let blocks = self.blocks_for(shape.rows * shape.row_bytes.div_ceil(16));
        let _library = self.library()?;
        // SAFETY: the rows were checked against operands that this GPU maps.
        unsafe {
            self.runtime.shims.copy_rows.launch(&self.lane.stream, blocks, BLOCK_THREADS, &call)
        }
    }

    fn launch_transfer(&self, scope: u32, transfer: &Transfer, manner: &Manner) -> Result<()> {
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
    fn bounce(&self, whole: &Transfer) -> Result<()> {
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
