//! Checks a put or a get, and picks the way to queue it.

use bytemuck::Pod;
use nvshmem_device::PeId;

use super::Strides;
use super::signal::SignalUpdate;
use super::strides::Shape;
use crate::error::{Error, Result};
use crate::memory::Remote;
use crate::memory::operand::{Local, Operand, Place};
use crate::runtime::{Runtime, Site};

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
                (Place::Host, Some(ends)) => self.copy_host(&transfer, ends),
                (place, _) => self.issue(&transfer, &manner, place),
            }
        })
    }

    #[inline]
    fn issue(&self, transfer: &Transfer, manner: &Manner, local: Place) -> Result<()> {
        let Shape { rows, row_bytes, .. } = transfer.shape;
        match (manner.scope, manner.signal) {
            (_, Some(signal)) if row_bytes == 0 => self.signal(signal, transfer.pe),
            (_, None) if row_bytes == 0 => Ok(()),
            (Some(scope), _) => self.launch_transfer(scope, transfer, manner),
            (None, Some(signal)) => self.put_with_signal(transfer, local, signal, manner.complete),
            (None, None) if rows == 1 => self.copy(transfer, manner.complete),
            // The library copies rows one by one, and exits if they cross the network.
            (None, None) => match transfer.mapped() {
                Some((dst, src)) => self.copy_rows(dst, src, transfer.shape),
                None => self.launch_transfer(0, transfer, manner),
            },
        }
    }
}
