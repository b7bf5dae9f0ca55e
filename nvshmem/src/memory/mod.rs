//! Symmetric memory, and the local memory that transfers take.

mod allocation;
mod buffer;
mod construct;
#[cfg(feature = "dlpack")]
pub(crate) mod dlpack;
mod interop;
mod mapped;
pub(crate) mod operand;
mod pool;
mod reclaim;
mod registered;
mod signals;
mod space;
pub(crate) mod standing;
mod view;

pub(crate) use self::allocation::Allocation;
pub use self::buffer::Buffer;
pub use self::mapped::{MulticastView, PeerView};
pub use self::operand::{BlockingDestination, BlockingSource, Destination, Resident, Source};
pub use self::pool::Pool;
pub(crate) use self::reclaim::free_drained;
pub use self::reclaim::{Held, Reclaimed};
pub use self::registered::{RegisterError, Registered, Registrable};
pub use self::signals::{Signal, Signals};
pub(crate) use self::space::note_allocation;
pub use self::view::{Remote, View};
