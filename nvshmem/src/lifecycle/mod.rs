//! Start-up and shut-down.

mod assemble;
mod bootstrap;
mod diagnosis;
mod exit;
mod foreign;
#[cfg(feature = "mpi")]
mod mpi;
mod process;
mod shutdown;
mod start;
mod trace;
mod unique_id;
mod warm_up;

pub(crate) use self::bootstrap::Bootstrap;
pub use self::foreign::{LibraryGuard, attach};
#[cfg(feature = "mpi")]
pub use self::mpi::{Communicator, init_mpi, init_mpi_native};
pub(crate) use self::process::check_heap_is_unmapped;
pub(crate) use self::start::start;
pub use self::start::{Context, init};
pub use self::unique_id::UniqueId;
