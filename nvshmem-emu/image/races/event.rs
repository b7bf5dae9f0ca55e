//! What the PEs tell the checker. Events cross between processes, so they hold no pointer.

use super::text::Text;
use super::unit::Unit;
use crate::number::{Comparison, Element};
use crate::ptx::Scope;

#[derive(Clone, Copy, Debug)]
pub enum Event {
    /// A piece of the PE's next text, which a short piece ends.
    Text {
        len: u8,
        bytes: [u8; 96],
    },
    /// The host queues a task, which later begins and ends.
    Submit {
        actor: Unit,
        blocking: bool,
    },
    Begin(Unit),
    End(Unit),
    /// Names a point, which others can follow until it is forgotten.
    Mark {
        point: u64,
        after: Marked,
    },
    Follow {
        actor: Unit,
        point: u64,
    },
    Forget {
        point: u64,
    },
    /// The blocks of a kernel retire one by one, and then it lands.
    Retire(Unit),
    Land(Unit),
    Gather {
        block: Unit,
        who: Gathering,
    },
    /// By an actor or a thread, or by some lanes of a warp, counted from its first thread.
    Fence {
        by: Unit,
        lanes: u32,
        fence: Fence,
    },
    /// At a team's counter, in one round. A member that `stays` will leave it.
    Arrive {
        by: Unit,
        meeting: (usize, u64),
        members: usize,
        stays: bool,
    },
    Leave {
        by: Unit,
        meeting: (usize, u64),
    },
    Access(Access),
    Free(BufferId),
    /// Two threads of the host are in these calls, which allocate from the heap.
    AllocateAtOnce([Text; 2]),
}

/// The work that a point comes after.
#[derive(Clone, Copy, Debug)]
pub enum Marked {
    /// What has been queued for one actor, for the streams that take turns, or for all.
    Stream(Unit),
    BlockingStreams,
    AllStreams,
    /// What an actor has done so far.
    Progress(Unit),
}

/// The threads of a block that synchronise.
#[derive(Clone, Copy, Debug)]
pub enum Gathering {
    Block,
    Warps { arrived: u32, released: u32 },
    Lanes { warp: u32, lanes: u32 },
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Fence {
    Cuda(Scope),
    /// NVSHMEM's fence, which orders puts, and its quiet, which completes all transfers.
    Order,
    Quiet,
}

#[derive(Clone, Copy, Debug, Eq, Hash, PartialEq)]
pub enum BufferId {
    /// By its offset in that PE's heap.
    Symmetric {
        pe: usize,
        offset: usize,
    },
    Local {
        pe: usize,
        address: usize,
    },
    /// The shared memory of a block.
    Shared(Unit),
}

impl BufferId {
    pub fn pe(self) -> usize {
        match self {
            Self::Symmetric { pe, .. } | Self::Local { pe, .. } => pe,
            Self::Shared(block) => block.pe(),
        }
    }
}

#[derive(Clone, Copy, Debug)]
pub struct Buffer {
    pub id: BufferId,
    pub len: usize,
    pub name: Text,
    /// The size of an element, or 0 if that is not known.
    pub element: u32,
    pub allows_races: bool,
}

/// `count` runs of `bytes`, `stride` apart.
#[derive(Clone, Copy, Debug)]
pub struct Access {
    pub by: Unit,
    /// Whether each run is by the next thread.
    pub across_threads: bool,
    pub site: Text,
    pub buffer: Buffer,
    pub offset: usize,
    pub bytes: usize,
    pub count: usize,
    pub stride: isize,
    pub class: Class,
    pub effect: Effect,
    pub completion: Completion,
    /// If not 0, the number that a put shares with the update of its signal, which comes later.
    pub pair: u32,
}

/// Decides which accesses may meet.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Class {
    /// A thread's load or store.
    Plain,
    /// A copy, a put or a get.
    Transfer,
    /// A put of one word, which can be waited for.
    Word,
    /// The library's atomics, signals and waits.
    Library,
    /// CUDA's atomics, and volatile accesses.
    Cuda(Scope),
}

#[derive(Clone, Copy, Debug)]
pub enum Effect {
    Read,
    Write,
    /// A write that others can synchronise with. It is logged before it happens, with the value
    /// that the word had then.
    Change {
        change: Change,
        old: u64,
    },
    /// A read that synchronises, logged after it happened. Without a condition, it counts as having
    /// seen every change before it. Unless it `acquires`, a thread's plain loads need a fence next.
    Observe {
        condition: Option<Condition>,
        acquires: bool,
    },
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Change {
    Set(u64),
    Add(u64),
    Other,
}

/// All that a program has learnt about a word.
#[derive(Clone, Copy, Debug)]
pub struct Condition {
    pub element: Element,
    pub comparison: Comparison,
    pub value: u64,
    /// Whether only one update can ever make it hold.
    pub is_unique: bool,
}

impl Condition {
    pub fn equal_to(value: u64) -> Self {
        Self { element: Element::U64, comparison: Comparison::Equal, value, is_unique: false }
    }

    pub fn holds(self, word: u64) -> bool {
        self.comparison.holds(self.element, word, self.value)
    }
}

/// When an access is over.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Completion {
    /// With its instruction or its task.
    Now,
    AtQuiet,
    /// At a quiet too, and a fence orders it with later ones to the same PE.
    OnDelivery,
}
