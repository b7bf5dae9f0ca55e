//! The paths of the collectives that move data.
//!
//! Every release mishandles operands that are in place or unaligned, counts in `int`, and overruns
//! its scratch space in a large reduce-scatter. With multicast it also adds integers as floats in a
//! reduce-scatter, leaves some lengths of 16-bit sums half done, and gathers past the end of a block
//! that is no multiple of 16 bytes. It is given only calls that its source shows to be right.

use nvshmem_launch::topology::Placement;

use super::description::Machine;
use super::protocol::{self, Protocol, SlotLayout};
use super::quirks::Quirk;
use crate::config::Algorithm;
use crate::shim::abi::{Collective, CollectiveKind as Kind, Element, Operator};

/// The most bytes that one of the library's calls is given, so that no count or offset overflows.
const LARGEST: u64 = 1 << 30;
/// With multicast, an all-reduce of so many bytes is cut among `WIDE_BLOCKS`.
const WIDE_REDUCE: u64 = 256 << 10;
/// The same, for the longer operand of an all-gather or a reduce-scatter.
const WIDE_GATHER: u64 = 1 << 20;
const WIDE_BLOCKS: u64 = 16;
/// With multicast, each member sums up to so many elements alone, and may let its peers go early.
const ONE_SHOT_ELEMENTS: u64 = 2048;

/// What the path depends on, of a team.
#[derive(Clone, Copy, Debug)]
pub(crate) struct TeamKind {
    pub size: u64,
    /// Whether every member maps every other.
    pub mapped: bool,
    pub multicast: bool,
    /// Whether the direct kernels can serve it.
    pub direct: bool,
    pub slot: SlotLayout,
}

/// Where a call's operands lie.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Placing {
    /// Whether both are symmetric.
    pub symmetric: bool,
    pub in_place: bool,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(crate) enum CollectivePath {
    /// Our kernels over peer pointers.
    Direct(Protocol),
    /// The library's collective, on the operands themselves.
    Library(Pieces),
    /// The library's all-reduce, on copies that are padded to a multiple of `unit` bytes.
    StagedReduce { pieces: Pieces, unit: u64 },
    /// Puts from one member's operand to another's, and a barrier.
    Puts,
    /// Puts between staging areas, from which each member combines or copies its result.
    Relayed,
    /// The device header's collective, by one group of the scope with this code.
    Header(u32),
}

/// How a collective is handed to the library.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(crate) struct Pieces {
    /// The most bytes of a member's block in one call.
    pub most: u64,
    /// Whether a barrier must follow each, as a call may end while its operands are still in use.
    pub closing_barrier: bool,
}

/// Chooses for a team that may use the library's collectives. Addresses count only by their alignment.
pub(crate) fn choose(
    machine: &Machine,
    team: TeamKind,
    algorithm: Algorithm,
    call: &Collective,
    placing: Placing,
) -> CollectivePath {
    let library = Library { machine, team, call, placing };
    let path = library.path();
    let worthwhile = || matches!(path, CollectivePath::Library(_)) && library.is_accelerated();
    match algorithm {
        Algorithm::Direct if team.direct => direct(team, call, placing),
        Algorithm::Auto if team.direct && !worthwhile() => direct(team, call, placing),
        _ => path,
    }
}

pub(crate) fn direct(team: TeamKind, call: &Collective, placing: Placing) -> CollectivePath {
    let summed = Collective { operator: Operator::Sum, ..*call };
    let known = if call.operator == Operator::Average { &summed } else { call }.is_common();
    let may_pull = placing.symmetric && known;
    CollectivePath::Direct(protocol::choose(call.kind, call.bytes, team.size, team.slot, may_pull))
}

/// One call, as the library would treat it.
struct Library<'a> {
    machine: &'a Machine,
    team: TeamKind,
    call: &'a Collective,
    placing: Placing,
}

impl Library<'_> {
    fn path(&self) -> CollectivePath {
        let Collective { dst, src, bytes, kind, .. } = *self.call;
        let TeamKind { size, multicast, .. } = self.team;
        let Placing { symmetric, in_place } = self.placing;
        let known = symmetric && self.call.is_common() && !self.call.orders_floats();
        let aligned = known && (dst | src).is_multiple_of(16) && size > 1;
        let plain = aligned && !in_place;
        let (words, whole) = (bytes.is_multiple_of(4), bytes * size);
        let fits = whole <= LARGEST && (!multicast || whole < WIDE_GATHER || self.may_be_wide());
        let right = match kind {
            Kind::Broadcast => aligned && words,
            Kind::AllToAll => plain && words && whole <= LARGEST,
            Kind::AllGather => {
                plain && fits && bytes.is_multiple_of(if multicast { 16 } else { 4 })
            }
            Kind::AllReduce => {
                let blocks = if bytes < WIDE_REDUCE { 1 } else { WIDE_BLOCKS };
                plain && (!self.is_multicast_short_sum() || bytes.is_multiple_of(4 * size * blocks))
            }
            _ if multicast => plain && fits && self.is_multicast_reduce_scatter(),
            _ => {
                let has_scratch = whole <= self.machine.reduce_scatter_bytes;
                plain && fits && words && (has_scratch || self.uses_nccl(kind))
            }
        };
        // A multiple of this is right for any sum, however many blocks share it.
        let unit = if multicast { 4 * size * WIDE_BLOCKS } else { 16 };
        let most = if multicast && !self.may_be_wide() { WIDE_REDUCE - 1 } else { LARGEST };
        let reduce = |small| Pieces {
            most: most / unit * unit,
            closing_barrier: multicast && small
                || !self.team.mapped && !self.uses_nccl(Kind::AllReduce),
        };
        match kind {
            Kind::AllReduce if right && bytes <= most => {
                CollectivePath::Library(Pieces { most, ..reduce(self.is_one_shot()) })
            }
            Kind::AllReduce if right => CollectivePath::Library(reduce(true)),
            _ if right => {
                let leaves_early = kind == Kind::AllToAll
                    && self.machine.quirks.has(Quirk::AllToAllLeavesEarly)
                    && !self.uses_nccl(kind);
                let closing_barrier = leaves_early && !self.team.mapped;
                CollectivePath::Library(Pieces { most: LARGEST, closing_barrier })
            }
            Kind::AllReduce | Kind::ReduceScatter | Kind::Reduce
                if size > 1 && !self.call.operator.is_located() =>
            {
                CollectivePath::StagedReduce { pieces: reduce(true), unit }
            }
            Kind::Broadcast | Kind::AllGather if known => CollectivePath::Puts,
            Kind::AllToAll if known && !in_place => CollectivePath::Puts,
            _ => CollectivePath::Relayed,
        }
    }

    /// Whether a call that it gets right goes to NCCL or through multicast, whole.
    fn is_accelerated(&self) -> bool {
        let Collective { bytes, kind, element, operator, .. } = *self.call;
        let TeamKind { size, multicast, .. } = self.team;
        match kind {
            _ if self.uses_nccl(kind) => true,
            Kind::AllReduce if multicast => {
                let summed = operator == Operator::Sum && element == Element::F32;
                (summed || self.is_multicast_short_sum())
                    && !self.is_one_shot()
                    && (bytes < WIDE_REDUCE || self.may_be_wide())
            }
            Kind::AllGather if multicast => {
                bytes * size < WIDE_GATHER || (bytes / (32 / size).max(1)).is_multiple_of(4)
            }
            Kind::ReduceScatter => multicast,
            _ => false,
        }
    }

    /// Multicast displaces NCCL wherever the library has a kernel for it, whatever the type.
    fn uses_nccl(&self, kind: Kind) -> bool {
        let Collective { element, operator, .. } = self.call.for_library();
        let known = !matches!(element, Element::I16 | Element::U16) && !operator.is_bitwise();
        self.machine.has(Placement::NCCL)
            && match kind {
                Kind::Broadcast | Kind::AllToAll => true,
                Kind::AllGather => !self.team.multicast,
                _ => !self.team.multicast && known,
            }
    }

    /// Whether a multicast collective may be large enough for several blocks.
    fn may_be_wide(&self) -> bool {
        !self.machine.quirks.has(Quirk::CopiesTeamsLate) && !self.machine.blocks_overridden
    }

    fn is_one_shot(&self) -> bool {
        self.call.bytes <= ONE_SHOT_ELEMENTS * self.call.element.size()
    }

    fn is_multicast_short_sum(&self) -> bool {
        self.team.multicast
            && self.call.operator == Operator::Sum
            && matches!(self.call.element, Element::F16 | Element::Bf16)
    }

    /// The reduce-scatters that multicast gets right. The library has no right way for the others.
    fn is_multicast_reduce_scatter(&self) -> bool {
        use {Element::*, Operator::*};
        let (Collective { bytes, element, operator, .. }, size) = (*self.call, self.team.size);
        let blocks = if bytes * size < WIDE_GATHER { 1 } else { WIDE_BLOCKS };
        match (operator, element) {
            (Sum, F32 | F64) | (Min | Max, I64 | U64) => true,
            (And | Or | Xor, I32 | U32 | I64 | U64) => true,
            (Sum, F16 | Bf16) => size.is_multiple_of(2) && bytes.is_multiple_of(4 * blocks),
            _ => false,
        }
    }
}

#[cfg(test)]
mod tests {
    use nvshmem_launch::topology::Reach;

    use super::*;
    use {Element::*, Kind::*, Operator::*};

    const KIB: u64 = 1024;

    /// The paths of `Auto` and of `Library`, by their initials, with `+` for a closing barrier and
    /// `/` for more than one piece.
    fn paths(machine: &Machine, mapped: bool, call: Collective, in_place: bool) -> String {
        let multicast = mapped && machine.has(Placement::MULTICAST);
        let team =
            TeamKind { size: 8, mapped, multicast, direct: mapped, slot: SlotLayout::new(8, 1) };
        let name = |algorithm| {
            let marks = |pieces: Pieces| {
                let cut = if call.bytes > pieces.most { "/" } else { "" };
                format!("{cut}{}", if pieces.closing_barrier { "+" } else { "" })
            };
            match choose(machine, team, algorithm, &call, Placing { symmetric: true, in_place }) {
                CollectivePath::Direct(_) => "D".into(),
                CollectivePath::Library(pieces) => format!("L{}", marks(pieces)),
                CollectivePath::StagedReduce { pieces, .. } => format!("S{}", marks(pieces)),
                CollectivePath::Puts => "P".into(),
                _ => "R".into(),
            }
        };
        format!("{} {}", name(Algorithm::Auto), name(Algorithm::Library))
    }

    #[test]
    fn every_machine_has_its_path_for_each_call() {
        let machine =
            |release, features| Machine::example(release, Reach::Network, features, &[(0, 0)]);
        let (old, new) = (Machine::OLDEST, Machine::NEWEST);
        let machines = [
            (machine(old, 0), true),
            (machine(old, Placement::MULTICAST), true),
            (machine(new, Placement::MULTICAST | Placement::NCCL), true),
            (machine(old, Placement::NCCL), true),
            (machine(old, 0), false),
            (machine(new, Placement::NCCL), false),
        ];
        #[rustfmt::skip]
        let table = [
            // Plain, multicast on 3.4, multicast and NCCL on 3.9, NCCL, a network, that with NCCL.
            (AllReduce, Sum, F32, 4 * KIB,           ["D L", "D L+",  "D L+", "L L", "L+ L+", "L L"]),
            (AllReduce, Sum, F32, 64 * KIB,          ["D L", "L L",   "L L",  "L L", "L+ L+", "L L"]),
            (AllReduce, Sum, F32, 256 * KIB,         ["D L", "D L/+", "L L",  "L L", "L+ L+", "L L"]),
            (AllReduce, Sum, F64, 64 * KIB,          ["D L", "D L",   "D L",  "L L", "L+ L+", "L L"]),
            (AllReduce, Xor, U32, 64 * KIB,          ["D L", "D L",   "D L",  "D L", "L+ L+", "L+ L+"]),
            (AllReduce, Sum, Bf16, 2 * 5008,         ["D L", "L L",   "L L",  "L L", "L+ L+", "L L"]),
            (AllReduce, Sum, Bf16, 2 * 5000,         ["D L", "D S+",  "D S+", "L L", "L+ L+", "L L"]),
            (AllReduce, Sum, F16, 2 * 131_200,       ["D L", "D S/+", "D S+", "L L", "L+ L+", "L L"]),
            (ReduceScatter, Sum, I32, 16,            ["D L", "D S+",  "D S+", "L L", "L L",   "L L"]),
            (ReduceScatter, Max, U32, 16,            ["D L", "D S+",  "D S+", "L L", "L L",   "L L"]),
            (ReduceScatter, Max, U64, 16,            ["D L", "L L",   "L L",  "L L", "L L",   "L L"]),
            (ReduceScatter, Sum, F32, 64 * KIB,      ["D S", "L L",   "L L",  "L L", "S+ S+", "L L"]),
            (ReduceScatter, Sum, F32, 128 * KIB,     ["D S", "D S+",  "L L",  "L L", "S+ S+", "L L"]),
            (ReduceScatter, Sum, F16, 128 * KIB + 4, ["D S", "D S+",  "D S+", "L L", "S+ S+", "L L"]),
            (AllReduce, Max, F32, 64 * KIB,          ["D S", "D S+",  "D S+", "D S", "S+ S+", "S S"]),
            (AllReduce, Max, F16, 64 * KIB,          ["D S", "D S+",  "D S+", "D S", "S+ S+", "S+ S+"]),
            (AllReduce, Average, F32, 64 * KIB,      ["D S", "D S+",  "D S+", "D S", "S+ S+", "S S"]),
            (AllReduce, MaxLocated, F32, 64,         ["D R", "D R",   "D R",  "D R", "R R",   "R R"]),
            (Reduce, Sum, F32, 64,                   ["D S", "D S+",  "D S+", "D S", "S+ S+", "S S"]),
            (InclusiveScan, Sum, F32, 64,            ["D R", "D R",   "D R",  "D R", "R R",   "R R"]),
            (AllGather, Sum, U8, 20,                 ["D L", "D P",   "D P",  "L L", "L L",   "L L"]),
            (AllGather, Sum, U8, 32,                 ["D L", "L L",   "L L",  "L L", "L L",   "L L"]),
            (AllGather, Sum, U8, 128 * KIB,          ["D L", "D P",   "L L",  "L L", "L L",   "L L"]),
            (AllToAll, Sum, U8, 16,                  ["D L", "D L",   "L L",  "L L", "L+ L+", "L L"]),
            (Broadcast, Sum, U8, 16,                 ["D L", "D L",   "L L",  "L L", "L L",   "L L"]),
            (Broadcast, Sum, U8, 17,                 ["D P", "D P",   "D P",  "D P", "P P",   "P P"]),
        ];
        for (kind, operator, element, bytes, expected) in table {
            let call = Collective { dst: 0, src: 1 << 40, bytes, kind, element, operator, root: 0 };
            let found = machines.each_ref().map(|(it, mapped)| paths(it, *mapped, call, false));
            assert_eq!(found, expected, "{call:?}");

            for (machine, mapped) in machines.iter().filter(|_| kind != Broadcast) {
                assert!(!paths(machine, *mapped, call, true).contains('L'), "in place, {call:?}");
                let shifted = Collective { dst: 8, ..call };
                assert!(!paths(machine, *mapped, shifted, false).contains('L'), "{shifted:?}");
            }
        }
    }
}
