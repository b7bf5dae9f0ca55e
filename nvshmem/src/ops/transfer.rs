//! Checks a put or a get.

use bytemuck::Pod;
use nvshmem_device::PeId;

use super::Strides;
use super::signal::SignalUpdate;
use super::strides::Shape;
use crate::error::{Error, Result};
use crate::memory::Remote;
use crate::memory::operand::{Local, Place};
use crate::runtime::Runtime;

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

impl Direction {
    /// The PE that the data leaves, and the one that it reaches.
    pub fn between(self, me: PeId, peer: PeId) -> [PeId; 2] {
        if self == Self::Put { [me, peer] } else { [peer, me] }
    }
}

/// What a caller asks of a transfer, besides its operands.
#[derive(Clone, Copy, Debug)]
pub(crate) struct TransferOptions {
    pub direction: Direction,
    pub strides: Option<Strides>,
    /// Whether it is complete once the stream has passed it.
    pub complete: bool,
    /// The scope that issues it, if not the host.
    pub scope: Option<u32>,
    pub signal: Option<SignalUpdate>,
}

impl TransferOptions {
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
        TransferOptions { direction, strides, .. }: TransferOptions,
        remote: Remote<'_, T>,
        local: Local,
    ) -> Result<Self> {
        let (pe, far, near) =
            (remote.pe, (remote.view.address(), remote.view.len()), (local.address, local.len));
        let offset = remote.view.owner.offset_at(pe)?;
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
        if pe == runtime.id() {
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

    pub fn flow(&self, me: PeId) -> ([PeId; 2], u64) {
        (self.direction.between(me, self.pe), (self.shape.rows * self.shape.row_bytes) as u64)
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
