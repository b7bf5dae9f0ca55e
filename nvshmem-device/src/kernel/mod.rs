//! What a kernel calls: its place in the grid and the job, its memory, and the operations of a
//! [`Group`].
//!
//! An index, length or PE that is out of bounds prints its values and the caller's line, and traps.
//! Everything here compiles for the host too, so that it can be checked and documented, but panics
//! there.

// With debug assertions, which the emulator's build turns on, operations are not inlined. rustc's PTX
// does not say into which line a function was inlined, so only a call keeps the kernel's line for
// the emulator's reports.

mod agreement;
mod atomic;
mod cells;
mod channel;
mod check;
mod collective;
mod group;
mod lanes;
mod local_atomic;
pub mod math;
mod memory;
mod multicast;
mod place;
#[doc(hidden)]
pub mod print;
mod ptx;
mod shims;
mod short;
mod transfer;
mod wait;

pub use cells::Cells;
pub use channel::Channel;
pub use check::global_exit;
pub use group::Group;
pub use local_atomic::{thread_fence, thread_fence_system};
pub use memory::{Remote, RemoteSignals};
pub use place::{
    Dim3, block_dim, block_idx, grid_dim, my_pe, n_pes, next_pe, previous_pe, thread_idx,
};
pub use wait::Watch;
