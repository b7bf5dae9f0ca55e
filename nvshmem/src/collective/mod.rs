//! Collectives over a team.
//!
//! A file imports only from the groups above its own.

mod operators;
mod reductions;

mod arguments;
mod run;

mod direct;
mod library;
mod staged;

mod issue;

mod among;
mod blocking;
mod queued;

pub use self::among::TeamQueue;
pub use self::operators::{Average, Located, Reduction};
