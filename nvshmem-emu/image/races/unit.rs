//! Who does something.

const PART_BITS: u32 = 11;
const ACTOR_SHIFT: u32 = PART_BITS + 24;
const PE_SHIFT: u32 = ACTOR_SHIFT + 19;
/// The part of a block that is its first thread. Its warps come before.
const FIRST_THREAD: u64 = 64;

/// An actor (a PE's host, a stream or a branch of a graph), or a block, a warp or a thread of the
/// kernel that one runs. Each sorts before those that it holds.
#[derive(Clone, Copy, Debug, Eq, Hash, Ord, PartialEq, PartialOrd)]
pub struct Unit(u64);

impl Unit {
    /// Actor 0 is the host.
    pub fn new(pe: usize, actor: u32) -> Self {
        Self(((pe as u64) << PE_SHIFT) | (u64::from(actor) << ACTOR_SHIFT) & ((1 << PE_SHIFT) - 1))
    }

    pub fn pe(self) -> usize {
        (self.0 >> PE_SHIFT) as usize
    }

    pub fn is_host(self) -> bool {
        self == Self::new(self.pe(), 0)
    }

    pub fn actor(self) -> Self {
        Self(self.0 >> ACTOR_SHIFT << ACTOR_SHIFT)
    }

    pub fn block(self) -> Self {
        Self(self.0 >> PART_BITS << PART_BITS)
    }

    /// The warp of a thread. Any other unit is its own.
    pub fn warp(self) -> Self {
        self.thread_number().map_or(self, |thread| self.with_warp(thread / 32))
    }

    pub fn with_block(self, block: u64) -> Self {
        Self(self.actor().0 | (block % ((1 << 24) - 1) + 1) << PART_BITS)
    }

    pub fn with_warp(self, warp: usize) -> Self {
        Self(self.block().0 | (1 + warp as u64))
    }

    pub fn with_thread(self, thread: usize) -> Self {
        Self(self.block().0 | (FIRST_THREAD + thread as u64))
    }

    /// A thread that the block does not have, and so knows only what all of its threads do.
    pub fn stranger(self) -> Self {
        self.with_thread(1024)
    }

    pub fn block_number(self) -> Option<u64> {
        ((self.0 - self.actor().0) >> PART_BITS).checked_sub(1)
    }

    pub fn thread_number(self) -> Option<usize> {
        (self.0 - self.block().0).checked_sub(FIRST_THREAD).map(|thread| thread as usize)
    }

    pub fn holds(self, other: Self) -> bool {
        [other, other.warp(), other.block(), other.actor()].contains(&self)
    }
}
