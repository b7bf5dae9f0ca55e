//! A collective's arguments, and the rules that they must follow.

use std::fmt;
use std::hash::{Hash, Hasher};

use bytemuck::Pod;
use nvshmem_device::PeId;

use super::operators::Reduction;
use super::operators::sealed::Codes;
use crate::error::{Error, Result};
use crate::memory::View;
use crate::ops::strides::Shape;
use crate::ops::transfer::check_len;
use crate::runtime::Runtime;
use crate::runtime::group::digest;
use crate::runtime::summary::Summary;
use crate::shim::abi::{self, CollectiveKind as Kind, Element, Operator, Routing};
use crate::team::Team;

/// Elements without their type.
#[derive(Clone, Copy, Debug, Default, Hash)]
pub(super) struct Extent {
    pub address: u64,
    pub len: usize,
    pub symmetric: bool,
}

impl<T: Pod> From<View<'_, T>> for Extent {
    fn from(view: View<'_, T>) -> Self {
        Self { address: view.address(), len: view.len(), symmetric: true }
    }
}

/// The arguments of one collective, unchecked.
#[derive(Clone, Copy, Debug)]
pub(super) struct Arguments {
    kind: Kind,
    pub dst: Extent,
    pub src: Extent,
    size: usize,
    element: &'static str,
    reduction: Option<(Element, Operator)>,
    root: Option<PeId>,
}

impl Arguments {
    pub const BARRIER: Self = Self::bare(Kind::Barrier);
    pub const SYNC: Self = Self::bare(Kind::Sync);

    const fn bare(kind: Kind) -> Self {
        let none = Extent { address: 0, len: 0, symmetric: false };
        Self { kind, dst: none, src: none, size: 0, element: "", reduction: None, root: None }
    }

    pub fn copy<T>(kind: Kind) -> Self {
        Self { size: size_of::<T>(), element: std::any::type_name::<T>(), ..Self::bare(kind) }
    }

    pub fn reduce<T: Pod, R: Reduction<T>>(kind: Kind, _: R) -> Self {
        let Codes(element, operator) = R::CODES;
        Self { reduction: Some((element, operator)), ..Self::copy::<T>(kind) }
    }

    pub fn rooted(self, root: PeId) -> Self {
        Self { root: Some(root), ..self }
    }

    pub fn on(self, dst: impl Into<Extent>, src: impl Into<Extent>) -> Self {
        Self { dst: dst.into(), src: src.into(), ..self }
    }

    pub fn moves_data(&self) -> bool {
        !matches!(self.kind, Kind::Barrier | Kind::Sync)
    }

    #[inline]
    pub fn check(&self, call: &'static str, team: &Team) -> Result<abi::Collective> {
        let Self { kind, dst, src, reduction, root, .. } = *self;
        let root = root.map_or(Ok(0), |root| team.require_member(root))?;
        let bytes = match self.moves_data() {
            true => self.block_len(call, team.rank(), team.size(), root)? * self.size,
            false => 0,
        };
        let (element, operator) = reduction.unwrap_or((Element::U8, Operator::Sum));
        let (dst, src, bytes, root) = (dst.address, src.address, bytes as u64, root as u32);
        Ok(abi::Collective { dst, src, bytes, kind, element, operator, root })
    }

    /// Checks lengths and overlap, and gives the length of one member's block.
    fn block_len(
        &self,
        call: &'static str,
        rank: usize,
        members: usize,
        root: usize,
    ) -> Result<usize> {
        let Self { kind, dst, src, size, .. } = *self;
        let (block, in_place, remedy) = match Routing::of(kind) {
            _ if rank != root && matches!(kind, Kind::Gather | Kind::Reduce) => return Ok(src.len),
            _ if rank != root && kind == Kind::Scatter => return Ok(dst.len),
            Routing::Gathers => {
                check_len(call, "destination", src.len.saturating_mul(members), dst.len)?;
                let remedy = "In place, the source must be this member's block of the destination";
                (src.len, is_block(src, dst, rank, size), remedy)
            }
            Routing::Scatters => {
                check_len(call, "source", dst.len.saturating_mul(members), src.len)?;
                let remedy = "In place, the destination must be this member's block of the source";
                (dst.len, is_block(dst, src, rank, size), remedy)
            }
            routing => {
                let blocks = if routing == Routing::Both { members } else { 1 };
                check_len(call, "source", src.len.next_multiple_of(blocks), src.len)?;
                check_len(call, "destination", src.len, dst.len)?;
                let remedy = "In place, they must be the very same elements";
                (src.len / blocks, dst.address == src.address, remedy)
            }
        };
        let (first, second) = if dst.address < src.address { (dst, src) } else { (src, dst) };
        if !in_place && Shape::contiguous(first.len * size).overlaps(first.address, second.address)
        {
            return Err(Error::Overlap { call, remedy });
        }
        Ok(block)
    }

    /// The arguments in a form that is the same on every member of a right call: symmetric addresses
    /// become places in the heap, a block that is in place is put at the start of its whole, and what
    /// is a member's own affair is left out.
    pub fn compared(mut self, runtime: &Runtime, rank: usize) -> Self {
        let Self { kind, dst, src, size, .. } = &mut self;
        let (whole, part) = match Routing::of(*kind) {
            Routing::Scatters => (src, dst),
            _ => (dst, src),
        };
        if matches!(kind, Kind::Gather | Kind::Scatter | Kind::Reduce) {
            (*whole, part.symmetric) = (Extent::default(), false);
        } else if matches!(kind, Kind::AllGather | Kind::ReduceScatter)
            && is_block(*part, *whole, rank, *size)
        {
            part.address = whole.address;
        }
        for Extent { address, symmetric, .. } in [whole, part] {
            *address = if *symmetric { address.wrapping_sub(runtime.areas.base) } else { 0 };
        }
        self
    }

    /// What the members' kernels compare, of a call that has been checked. `path` is all that sets its
    /// way of running apart, and its operands' places count only if it `reaches` them on the others.
    #[inline]
    pub fn summary(
        &self,
        team: &Team,
        operands: &abi::Collective,
        path: impl Hash,
        reaches: bool,
    ) -> Summary {
        let places = reaches.then(|| self.compared(team.runtime(), team.rank()));
        let places = places.map(|it| [it.dst.address, it.src.address]);
        // Added, so that a difference in one of the three alone is never missed.
        let numbers = [team.as_raw() as u64, operands.root.into(), self.size as u64];
        let rest = numbers.into_iter().fold(digest(&(path, places)), |rest, number| {
            rest.wrapping_mul(0x9e37).wrapping_add(number)
        });
        let len = (operands.bytes as usize).checked_div(self.size).unwrap_or(0);
        Summary::new(self.kind, (operands.element, operands.operator), len, rest)
    }
}

fn is_block(part: Extent, whole: Extent, rank: usize, size: usize) -> bool {
    part.address == whole.address.wrapping_add(rank.wrapping_mul(part.len * size) as u64)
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
        let place = |it: &Extent| match it.symmetric {
            true => format!(" at heap+{:#x}", it.address),
            false => String::new(),
        };
        match self.kind {
            Kind::Barrier | Kind::Sync => {}
            Kind::Gather | Kind::Reduce => write!(f, "{} x {element}", src.len)?,
            Kind::Scatter => write!(f, "{} x {element}", dst.len)?,
            _ => write!(f, "{} x {element}{} from {}{}", dst.len, place(dst), src.len, place(src))?,
        }
        self.root.map_or(Ok(()), |root| write!(f, ", root PE {root}"))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Checks a call on 4-byte elements by rank 1 of 3, with operands given as index and length.
    fn check(kind: Kind, dst: (u64, usize), src: (u64, usize)) -> Result<usize> {
        let extent =
            |(index, len): (u64, usize)| Extent { address: 4096 + 4 * index, len, symmetric: true };
        Arguments::copy::<u32>(kind).on(extent(dst), extent(src)).block_len("call", 1, 3, 1)
    }

    #[test]
    fn lengths_follow_the_team() {
        assert_eq!(check(Kind::AllGather, (0, 6), (10, 2)), Ok(2));
        assert_eq!(check(Kind::ReduceScatter, (10, 2), (0, 6)), Ok(2));
        assert_eq!(check(Kind::AllToAll, (0, 6), (6, 6)), Ok(2));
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
