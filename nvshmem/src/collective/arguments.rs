//! A collective's arguments, and the rules that they must follow.

use std::fmt;
use std::hash::{Hash, Hasher};
use std::sync::Arc;

use bytemuck::Pod;
use nvshmem_device::{Number, PeId, Reduce};

use crate::error::{Error, Result};
use crate::memory::{Allocation, View};
use crate::ops::strides::Shape;
use crate::ops::transfer::check_len;
use crate::runtime::{Runtime, StreamCall};
use crate::shim::abi::{self, CollectiveKind as Kind, Element, Operator};
use crate::team::Team;

/// Elements without their type.
#[derive(Clone, Copy, Debug, Default, Hash)]
struct Extent {
    address: u64,
    len: usize,
}

/// The arguments of one collective, unchecked.
#[derive(Clone, Copy, Debug)]
pub(super) struct Request<'a> {
    arguments: Arguments,
    owners: Option<[&'a Arc<Allocation>; 2]>,
}

#[derive(Clone, Copy, Debug)]
pub(super) struct Arguments {
    kind: Kind,
    dst: Extent,
    src: Extent,
    size: usize,
    element: &'static str,
    reduction: Option<(Element, Operator)>,
    root: Option<PeId>,
}

impl<'a> Request<'a> {
    pub const BARRIER: Self = Self::bare(Kind::Barrier);
    pub const SYNC: Self = Self::bare(Kind::Sync);

    const fn bare(kind: Kind) -> Self {
        let none = Extent { address: 0, len: 0 };
        let arguments = Arguments {
            kind,
            dst: none,
            src: none,
            size: 0,
            element: "",
            reduction: None,
            root: None,
        };
        Self { arguments, owners: None }
    }

    pub fn copy<T: Pod>(kind: Kind, dst: View<'a, T>, src: View<'a, T>) -> Self {
        let extent = |view: View<'_, T>| Extent { address: view.address(), len: view.len() };
        let (size, element) = (size_of::<T>(), std::any::type_name::<T>());
        let arguments = Arguments {
            dst: extent(dst),
            src: extent(src),
            size,
            element,
            ..Self::bare(kind).arguments
        };
        Self { arguments, owners: Some([dst.owner, src.owner]) }
    }

    pub fn broadcast<T: Pod>(dst: View<'a, T>, src: View<'a, T>, root: PeId) -> Self {
        let mut request = Self::copy(Kind::Broadcast, dst, src);
        request.arguments.root = Some(root);
        request
    }

    pub fn reduce<T: Number, R: Reduce<T>>(
        kind: Kind,
        _: R,
        dst: View<'a, T>,
        src: View<'a, T>,
    ) -> Self {
        let mut request = Self::copy(kind, dst, src);
        request.arguments.reduction = Some((Element::of::<T>(), Operator::of::<T, R>()));
        request
    }

    /// For a blocking call that has left its work queued.
    pub fn expose(&self) {
        self.owners.into_iter().flatten().for_each(|owner| owner.uses.expose());
    }

    pub fn moves_data(&self) -> bool {
        self.owners.is_some()
    }

    #[inline]
    pub fn check(&self, call: &StreamCall<'_>, team: &Team) -> Result<abi::Collective> {
        let Arguments { kind, dst, src, reduction, root, .. } = self.arguments;
        let root = root.map_or(Ok(0), |root| team.require_member(root))? as u32;
        let mut bytes = 0;
        if let Some(owners) = self.owners {
            owners.into_iter().try_for_each(|owner| owner.admit(call))?;
            owners.into_iter().try_for_each(|owner| owner.require_on(team.group()))?;
            bytes = self.arguments.block_bytes(call.name, team.rank(), team.size())? as u64;
        }
        let (element, operator) = reduction.unwrap_or((Element::U8, Operator::Sum));
        Ok(abi::Collective {
            dst: dst.address,
            src: src.address,
            bytes,
            kind,
            element,
            operator,
            root,
        })
    }

    /// The arguments in a form that is the same on every member of a right call: addresses become
    /// places in the heap, and a block that is in place is put at the start of its whole.
    pub fn compared(&self, runtime: &Runtime, rank: usize) -> Arguments {
        let mut arguments = self.arguments;
        let Arguments { kind, dst, src, size, .. } = &mut arguments;
        let (whole, part) = if *kind == Kind::AllGather { (dst, src) } else { (src, dst) };
        if matches!(kind, Kind::AllGather | Kind::ReduceScatter)
            && is_block(*part, *whole, rank, *size)
        {
            part.address = whole.address;
        }
        for operand in [whole, part].into_iter().filter(|_| self.moves_data()) {
            operand.address = operand.address.wrapping_sub(runtime.areas.staging);
        }
        arguments
    }
}

fn is_block(part: Extent, whole: Extent, rank: usize, size: usize) -> bool {
    part.address == whole.address.wrapping_add(rank.wrapping_mul(part.len * size) as u64)
}

impl Arguments {
    /// Checks lengths and overlap, and gives the size of one member's block.
    fn block_bytes(&self, call: &'static str, rank: usize, members: usize) -> Result<usize> {
        let Self { kind, dst, src, size, .. } = *self;
        let (block, in_place, remedy) = match kind {
            Kind::AllGather => {
                check_len(call, "destination", src.len.saturating_mul(members), dst.len)?;
                let remedy = "In place, the source must be this member's block of the destination";
                (src.len, is_block(src, dst, rank, size), remedy)
            }
            Kind::ReduceScatter => {
                check_len(call, "source", dst.len.saturating_mul(members), src.len)?;
                let remedy = "In place, the destination must be this member's block of the source";
                (dst.len, is_block(dst, src, rank, size), remedy)
            }
            _ => {
                let blocks = if kind == Kind::AllToAll { members } else { 1 };
                check_len(call, "source", src.len.next_multiple_of(blocks), src.len)?;
                check_len(call, "destination", src.len, dst.len)?;
                (
                    src.len / blocks,
                    dst.address == src.address,
                    "In place, they must be the very same elements",
                )
            }
        };
        let (first, second) = if dst.address < src.address { (dst, src) } else { (src, dst) };
        if !in_place && Shape::contiguous(first.len * size).overlaps(first.address, second.address)
        {
            return Err(Error::Overlap { call, remedy });
        }
        Ok(block * size)
    }
}

impl Hash for Arguments {
    fn hash<H: Hasher>(&self, state: &mut H) {
        // A type's name is only a diagnostic.
        (self.kind as u32, self.dst, self.src, self.size, self.reduction, self.root).hash(state);
    }
}

impl fmt::Display for Arguments {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Self { dst, src, element, .. } = self;
        if let Some((_, operator)) = self.reduction {
            write!(f, "{operator:?}, ")?;
        }
        if self.size > 0 {
            write!(f, "{} x {element} at heap+{:#x}", dst.len, dst.address)?;
            write!(f, " from {} at heap+{:#x}", src.len, src.address)?;
        }
        self.root.map_or(Ok(()), |root| write!(f, ", root PE {root}"))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Checks a call on 4-byte elements by rank 1 of 3, with operands given as index and length.
    fn check(kind: Kind, dst: (u64, usize), src: (u64, usize)) -> Result<usize> {
        let extent = |(index, len): (u64, usize)| Extent { address: 4096 + 4 * index, len };
        Arguments { dst: extent(dst), src: extent(src), size: 4, ..Request::bare(kind).arguments }
            .block_bytes("call", 1, 3)
    }

    #[test]
    fn lengths_follow_the_team() {
        assert_eq!(check(Kind::AllGather, (0, 6), (10, 2)), Ok(8));
        assert_eq!(check(Kind::ReduceScatter, (10, 2), (0, 6)), Ok(8));
        assert_eq!(check(Kind::AllToAll, (0, 6), (6, 6)), Ok(8));
        for (kind, dst, src) in
            [(Kind::AllGather, 5, 2), (Kind::AllToAll, 4, 4), (Kind::AllReduce, 3, 2)]
        {
            assert!(matches!(check(kind, (0, dst), (10, src)), Err(Error::LengthMismatch { .. })));
        }
    }

    #[test]
    fn operands_are_in_place_or_apart() {
        assert!(check(Kind::AllReduce, (0, 4), (0, 4)).is_ok());
        assert!(check(Kind::AllGather, (0, 6), (2, 2)).is_ok());
        assert!(check(Kind::ReduceScatter, (2, 2), (0, 6)).is_ok());
        assert!(check(Kind::AllGather, (2, 6), (0, 2)).is_ok());
        for (kind, dst, src) in [
            (Kind::AllReduce, (0, 4), (3, 4)),
            (Kind::AllGather, (0, 6), (0, 2)),
            (Kind::AllGather, (0, 6), (5, 2)),
            (Kind::ReduceScatter, (0, 2), (1, 6)),
        ] {
            assert!(matches!(check(kind, dst, src), Err(Error::Overlap { .. })), "{kind:?}");
        }
    }
}
