//! The interpreter.
//!
//! A grid gives slices of time to its blocks, a block gives turns to its warps in rounds, and a warp
//! runs one path at a time: those of its lanes that are at the same instruction.

mod barrier;
mod block;
mod call;
mod context;
mod fault;
mod grid;
mod host;
mod idle;
mod import;
mod launch;
mod meeting;
mod memory;
mod print;
mod schedule;
mod stack;
mod transfer;
mod turn;
mod wait;
mod warp;

pub use call::{Call, Reply};
pub use fault::{Cause, Fault, Site};
pub use grid::{Grid, Status};
pub use host::{Access, Direction, Event, Host, Refusal};
pub use launch::Launch;
pub use wait::{Awaited, Wait};
pub use warp::Group;
