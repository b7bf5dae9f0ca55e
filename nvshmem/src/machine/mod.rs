//! What the machine is like, what its release of the library gets wrong, and which path a call
//! therefore takes. Plain values and pure functions, the same on every PE.

pub(crate) mod collective_path;
mod description;
pub(crate) mod path;
pub(crate) mod protocol;
mod quirks;
pub(crate) mod share;
pub(crate) mod team_path;
mod topology;

pub(crate) use self::description::Machine;
pub(crate) use self::quirks::{Quirk, Quirks, Release, TeamSlots, agree_on_teams};
pub use self::topology::{Link, Topology};
