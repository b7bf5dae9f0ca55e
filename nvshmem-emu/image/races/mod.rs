//! Finds races: accesses to the same bytes that NVSHMEM's contract and CUDA's leave in no order.
//!
//! Every PE writes what its host, streams and kernels do into one [`Log`], and a thread of PE 0
//! judges that. `actor` follows who is at work, `note` makes the events, and `checker` reads them.

mod actor;
pub mod allocation;
mod checker;
mod event;
mod log;
pub mod note;
mod polls;
mod text;
mod unit;

pub use actor::{Actor, Doer, Point};
pub use event::{
    Access, Buffer, BufferId, Change, Class, Completion, Condition, Effect, Event, Fence,
    Gathering, Marked,
};
pub use log::{Log, emit, is_on, settle};
pub use text::Text;
pub use unit::Unit;
