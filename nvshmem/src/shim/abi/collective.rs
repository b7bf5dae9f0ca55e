//! What a collective is: its kind, its elements and its operands.

use std::ops::Range;

use nvshmem_device::codes::CollectiveKind;
use nvshmem_device::{Number, Reduce};

/// The type of a reduction's elements. The order is that of `Number::CODE`.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[repr(u32)]
pub(crate) enum Element {
    I8,
    I16,
    I32,
    I64,
    U8,
    U16,
    U32,
    U64,
    F16,
    Bf16,
    F32,
    F64,
}

impl Element {
    pub const ALL: [Self; 12] = {
        use Element::*;
        [I8, I16, I32, I64, U8, U16, U32, U64, F16, Bf16, F32, F64]
    };

    pub const fn of<T: Number>() -> Self {
        Self::ALL[T::CODE as usize]
    }

    pub fn size(self) -> u64 {
        [1, 2, 4, 8, 1, 2, 4, 8, 2, 2, 4, 8][self as usize]
    }
}

/// A reduction's operator. The order is that of `Reduce::CODE`.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[repr(u32)]
pub(crate) enum Operator {
    Sum,
    Product,
    Min,
    Max,
    And,
    Or,
    Xor,
    Average,
    /// Of pairs of an element and an unsigned location of its size.
    MinLocated,
    MaxLocated,
}

impl Operator {
    pub const ALL: [Self; 10] = {
        use Operator::*;
        [Sum, Product, Min, Max, And, Or, Xor, Average, MinLocated, MaxLocated]
    };

    pub const fn of<T: Number, R: Reduce<T>>() -> Self {
        Self::ALL[R::CODE as usize]
    }

    pub fn is_located(self) -> bool {
        matches!(self, Self::MinLocated | Self::MaxLocated)
    }

    pub fn is_bitwise(self) -> bool {
        matches!(self, Self::And | Self::Or | Self::Xor)
    }
}

/// Which of a collective's operands has a block for each member.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Routing {
    /// Neither.
    Whole,
    /// The destination.
    Gathers,
    /// The source.
    Scatters,
    Both,
}

impl Routing {
    pub fn of(kind: CollectiveKind) -> Self {
        match kind {
            CollectiveKind::AllGather | CollectiveKind::Gather => Self::Gathers,
            CollectiveKind::ReduceScatter | CollectiveKind::Scatter => Self::Scatters,
            CollectiveKind::AllToAll => Self::Both,
            _ => Self::Whole,
        }
    }

    /// How far apart the members' blocks are in the destination and in the source.
    pub fn pitches(self, block: u64) -> (u64, u64) {
        let pitch = |own| if self == own || self == Self::Both { block } else { 0 };
        (pitch(Self::Gathers), pitch(Self::Scatters))
    }
}

/// One collective's operands, which may be in place but do not otherwise overlap.
///
/// In place means `dst == src`, or that the shorter is this member's block of the longer.
#[derive(Clone, Copy, Debug)]
#[repr(C)]
pub(crate) struct Collective {
    pub dst: u64,
    pub src: u64,
    /// The size of one member's block, or of the whole if there are no blocks.
    pub bytes: u64,
    pub kind: CollectiveKind,
    pub element: Element,
    pub operator: Operator,
    /// The root's rank in the team.
    pub root: u32,
}

impl Collective {
    /// Whether it is in place, on the member with this rank.
    pub fn is_in_place(&self, rank: usize) -> bool {
        let own = rank as u64 * self.bytes;
        match self.kind {
            CollectiveKind::AllGather => self.src == self.dst + own,
            CollectiveKind::ReduceScatter => self.dst == self.src + own,
            _ => self.dst == self.src,
        }
    }

    /// Whether the library and the device header have it too.
    pub fn is_common(&self) -> bool {
        self.kind as u32 <= CollectiveKind::ReduceScatter as u32
            && self.operator as u32 <= Operator::Xor as u32
    }

    /// Whether it is a minimum or a maximum of floats. The library's depends on which member holds a
    /// NaN, so it is given integers that have their order.
    pub fn orders_floats(&self) -> bool {
        matches!(self.operator, Operator::Min | Operator::Max)
            && self.element as u32 >= Element::F16 as u32
    }

    /// With the element and the operator that the library is given for it.
    pub fn for_library(&self) -> Self {
        match (self.operator, self.element) {
            (Operator::Average, _) => Self { operator: Operator::Sum, ..*self },
            _ if !self.orders_floats() => *self,
            (_, Element::F32) => Self { element: Element::I32, ..*self },
            (_, Element::F64) => Self { element: Element::I64, ..*self },
            _ => Self { element: Element::I16, ..*self },
        }
    }

    /// The ranks whose results depend on the source of `rank`.
    pub fn receivers(&self, rank: u64, size: u64) -> Range<u64> {
        let root = u64::from(self.root);
        match self.kind {
            CollectiveKind::Broadcast | CollectiveKind::Scatter if rank != root => 0..0,
            CollectiveKind::Gather | CollectiveKind::Reduce => root..root + 1,
            CollectiveKind::InclusiveScan => rank..size,
            CollectiveKind::ExclusiveScan => rank + 1..size,
            _ => 0..size,
        }
    }

    /// The ranks on whose sources the result of `rank` depends.
    pub fn senders(&self, rank: u64, size: u64) -> Range<u64> {
        let root = u64::from(self.root);
        match self.kind {
            _ if !self.has_result(rank) => 0..0,
            CollectiveKind::Broadcast | CollectiveKind::Scatter => root..root + 1,
            CollectiveKind::InclusiveScan => 0..rank + 1,
            CollectiveKind::ExclusiveScan => 0..rank,
            _ => 0..size,
        }
    }

    pub fn has_result(&self, rank: u64) -> bool {
        rank == u64::from(self.root)
            || !matches!(self.kind, CollectiveKind::Gather | CollectiveKind::Reduce)
    }
}

/// For `nvshmem_rs_collective_{thread,warp,block}`: one group runs the device header's collective,
/// which synchronises the team on entry.
#[derive(Clone, Copy, Debug)]
#[repr(C)]
pub(crate) struct ScopedCollective {
    pub call: Collective,
    pub team: i32,
}

/// What `nvshmem_rs_fold` does to each element last.
#[derive(Clone, Copy, Debug)]
#[repr(u32)]
pub(crate) enum Finish {
    /// Divides an average, and leaves the rest.
    Result,
    /// Makes floats signed integers of the same order, with the NaNs where they win.
    ToIntegers,
    FromIntegers,
}

/// For `nvshmem_rs_fold`: combines `parts` runs of this GPU's memory, `pitch` apart, in their order.
#[derive(Clone, Copy, Debug)]
#[repr(C)]
pub(crate) struct Fold {
    pub call: Collective,
    pub pitch: u64,
    /// Eight bytes of the result of no parts.
    pub identity: u64,
    pub parts: u32,
    pub members: u32,
    pub finish: Finish,
}
