//! The protocols of the direct collectives, and the table that picks one by size.

use crate::shim::abi::CollectiveKind as Kind;

/// How the members of a direct collective move its bytes. `DirectCollective` has the details.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(crate) enum Protocol {
    /// Pushed into slots, with a flag in every word. It needs no fence, and moves twice the bytes.
    Words { shared: bool },
    /// Pushed into slots, with a flag for each block of threads.
    Blocks { shared: bool },
    /// Loaded from the members' own operands and stored into them, so those must be symmetric.
    Pull,
}

/// Each PE has two slots for every PE that it maps. One has two areas of `words` bytes, and the other its
/// flags and two areas of `blocks` bytes.
#[derive(Clone, Copy, Debug)]
pub(crate) struct SlotLayout {
    pub words: u64,
    pub blocks: u64,
}

/// The most blocks that wait for a peer. More would starve the user's other streams.
pub(crate) const WAITING_BLOCKS: u32 = 32;
/// So many times less memory, and fewer waiting blocks, go to each duplicate than to the job.
pub(crate) const DUPLICATE_DIVISOR: u32 = 8;

impl SlotLayout {
    pub const FLAG_BYTES: u64 = 8 * WAITING_BLOCKS as u64;

    /// Divides a sequence's memory among so many slots.
    pub fn new(slots: u64, divisor: u32) -> Self {
        // Half an area holds whole rows of words.
        let area = |total: u64| (total / u64::from(divisor) / (2 * slots) / 2048).max(1) * 2048;
        Self { words: area(2 << 20), blocks: area(4 << 20) }
    }

    /// The most bytes of a member's block that one launch pushes.
    pub fn capacity(self, protocol: Protocol, members: u64) -> u64 {
        let (area, shared) = match protocol {
            Protocol::Words { shared } => (self.words / 2, shared),
            Protocol::Blocks { shared } => (self.blocks, shared),
            Protocol::Pull => return u64::MAX,
        };
        if shared { area / 2 * members } else { area }
    }
}

/// The most bytes that a member sends as words, which take twice as many on the link. A shared call
/// counts its operand once.
const MOST_WORD_BYTES: u64 = 256 << 10;

/// Chooses for a call with so many bytes in a member's block.
pub(crate) fn choose(
    kind: Kind,
    bytes: u64,
    members: u64,
    slot: SlotLayout,
    may_pull: bool,
) -> Protocol {
    let shared = matches!(kind, Kind::AllReduce | Kind::Reduce | Kind::Broadcast) && members > 2;
    let suits = |shared: bool| {
        let sent = bytes.saturating_mul(if shared { 1 } else { members - 1 });
        sent <= MOST_WORD_BYTES && bytes <= slot.capacity(Protocol::Words { shared }, members)
    };
    let table = [
        (suits(false), Protocol::Words { shared: false }),
        (suits(shared), Protocol::Words { shared }),
        (may_pull, Protocol::Pull),
    ];
    table.into_iter().find(|row| row.0).map_or(Protocol::Blocks { shared }, |row| row.1)
}

#[cfg(test)]
mod tests {
    use super::*;
    use Protocol::*;

    #[test]
    fn each_size_has_its_protocol() {
        let [whole, shares] = [false, true].map(|shared| (Words { shared }, Blocks { shared }));
        for (kind, kib, members, divisor, symmetric, other) in [
            (Kind::AllReduce, 0, 8, 1, whole.0, whole.0),
            (Kind::AllReduce, 32, 8, 1, whole.0, whole.0),
            (Kind::AllReduce, 256, 8, 1, shares.0, shares.0),
            (Kind::AllReduce, 257, 8, 1, Pull, shares.1),
            (Kind::AllReduce, 256, 2, 1, whole.0, whole.0),
            (Kind::AllReduce, 257, 2, 1, Pull, whole.1),
            (Kind::AllReduce, 33, 8, DUPLICATE_DIVISOR, Pull, shares.1),
            (Kind::AllGather, 64, 8, 1, Pull, whole.1),
            (Kind::InclusiveScan, 64, 8, 1, Pull, whole.1),
        ] {
            let slot = SlotLayout::new(members, divisor);
            let found = [true, false].map(|it| choose(kind, kib << 10, members, slot, it));
            assert_eq!(found, [symmetric, other], "{kind:?} of {kib} KiB among {members}");
        }
    }
}
