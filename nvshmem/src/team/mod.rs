//! Teams: the sets of PEs over which collectives run.

mod handle;
mod layout;
mod split;

pub use self::handle::Team;
pub(crate) use self::split::{destroy_all, drain_and_destroy};
