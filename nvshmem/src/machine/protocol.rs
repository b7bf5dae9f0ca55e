//! The protocols of the direct collectives, and the table that picks one by size.

use crate::shim::abi::{CollectiveKind as Kind};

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

/// The sizes of the areas in a slot. It has its flags, then two areas for each way of pushing.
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
        Self { words: area(tune("BIG").unwrap_or(2) << 20), blocks: area(tune("BIG").unwrap_or(4) << 20) }
    }

    pub fn bytes(self) -> u64 {
        Self::FLAG_BYTES + 2 * (self.words + self.blocks)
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

pub(crate) fn tune(name: &str) -> Option<u64> {
    static ON: std::sync::OnceLock<bool> = std::sync::OnceLock::new();
    ON.get_or_init(|| std::env::var_os("TUNE").is_some()).then(|| std::env::var(name).ok()?.parse().ok())?
}

/// Chooses for a call with so many bytes in a member's block.
pub(crate) fn choose(
    kind: Kind,
    bytes: u64,
    members: u64,
    slot: SlotLayout,
    may_pull: bool,
) -> Protocol {
    let shared = matches!(kind, Kind::AllReduce | Kind::Reduce | Kind::Broadcast) && members > 2;
    if let Some(n) = tune("T_PROTOCOL") {
        let shared = n % 2 == 1 && kind == Kind::AllReduce;
        return [Protocol::Words { shared }, Protocol::Blocks { shared }, Protocol::Pull][n as usize / 2];
    }
    // Each protocol, with the most bytes that a member sends by it.
    let table = [
        (Protocol::Words { shared: false }, 64 << 10),
        (Protocol::Words { shared }, 128 << 10),
        (Protocol::Blocks { shared }, 256 << 10),
    ];
    let suits = |&(protocol, most): &(Protocol, u64)| {
        let parts = match protocol {
            Protocol::Words { shared: true } | Protocol::Blocks { shared: true } => 2,
            _ => members - 1,
        };
        bytes * parts <= most && bytes <= slot.capacity(protocol, members)
    };
    let largest = if may_pull { Protocol::Pull } else { Protocol::Blocks { shared } };
    table.into_iter().find(suits).map_or(largest, |row| row.0)
}
