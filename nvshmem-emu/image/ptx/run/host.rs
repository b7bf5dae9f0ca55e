//! What a grid asks of its surroundings, and what it tells them.

use super::super::code::{Order, Scope, Space, WARP};
use super::call::{Call, Reply};
use super::fault::Site;
use super::warp::Group;

#[derive(Clone, Copy, Debug, Eq, PartialEq)]
pub enum Direction {
    Read,
    Write,
    /// An atomic operation.
    Update,
}

/// One instruction's access to memory, by some lanes of a warp.
#[derive(Clone, Copy)]
pub struct Access<'a> {
    pub site: Site<'a>,
    pub lanes: u32,
    /// Those of the lanes are multiples of the width. The others mean nothing.
    pub addresses: &'a [u64; WARP],
    /// 1, 2, 4, 8 or 16 bytes.
    pub width: usize,
    /// Through a generic address, a constant variable counts as global.
    pub space: Space,
    pub direction: Direction,
    pub order: Order,
    /// `System` for a plain or a volatile access.
    pub scope: Scope,
}

/// What orders threads' accesses, besides global memory.
#[derive(Clone, Copy)]
pub enum Event<'a> {
    /// With addresses in the block's shared memory. An `mbarrier` shows as atomics on its word.
    Shared(Access<'a>),
    Fence {
        site: Site<'a>,
        lanes: u32,
        order: Order,
        scope: Scope,
    },
    /// `bar.warp.sync` is complete. Shuffles and votes order no memory.
    WarpSync {
        block: u64,
        warp: u32,
        lanes: u32,
    },
    /// All the live lanes of a warp have come to a barrier.
    Arrival {
        block: u64,
        barrier: u8,
        warp: u32,
    },
    /// A barrier is complete. The warps of the mask waited for it, and the rest only arrived.
    Barrier {
        block: u64,
        barrier: u8,
        warps: u32,
        /// Whether it was for the whole block.
        is_whole: bool,
    },
}

/// Why the host will not do something.
#[derive(Clone, Debug)]
pub struct Refusal {
    /// The lane of an access, or the member of a call.
    pub culprit: usize,
    pub message: String,
}

/// Global memory, the room for blocks, and the functions that no text defines.
///
/// A lane's value is its bytes as a little-endian number. Bits beyond the width are 0 in those that
/// the host is given.
pub trait Host {
    /// Says whether the block can become resident now. Blocks are offered in order, as on a GPU.
    fn admit(&mut self, block: u64) -> bool;

    /// An admitted block has ended. After a fault, those that had not are never reported.
    fn retire(&mut self, block: u64);

    fn load(&mut self, access: &Access, values: &mut [u128; WARP]) -> Result<(), Refusal>;

    fn store(&mut self, access: &Access, values: &[u128; WARP]) -> Result<(), Refusal>;

    /// For each lane in turn, atomically replaces the old value by `new(lane, old)`. It may call
    /// that again for a lane, as a compare-and-swap loop does: the last call counts.
    fn update(
        &mut self,
        access: &Access,
        new: &mut dyn FnMut(usize, u128) -> u128,
    ) -> Result<(), Refusal>;

    /// Which threads call an import together. The answer must not change.
    fn group(&self, import: usize) -> Group;

    fn call(&mut self, call: &mut Call) -> Result<Reply, Refusal>;

    /// The text of one `printf`.
    fn print(&mut self, text: &[u8]);

    /// The time for `%globaltimer`, and for `%clock` at 1 GHz. Kernels set their time-outs by it.
    fn nanoseconds(&mut self) -> u64;

    /// Where a global address lies, such as "at offset 6 of a buffer", for a fault's message.
    fn locate(&self, _address: u64) -> Option<String> {
        None
    }

    fn observe(&mut self, _event: &Event) {}
}
