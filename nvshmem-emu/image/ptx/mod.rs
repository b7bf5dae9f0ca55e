//! Reads PTX and runs it, a warp at a time. It knows nothing of the rest of the emulator.
//!
//! [`Program::link`] reads texts, [`Program::needs`] says what a kernel asks of its surroundings,
//! and [`Grid::run`] advances a launch. Global memory, residency and undefined functions belong to
//! a [`Host`].
//!
//! Imports point one way: `code` is the decoded form, `compute` is arithmetic, `read` makes the one
//! from text and the other, and `run` interprets it.

mod code;
mod compute;
mod read;
mod run;

pub use code::{Line, Location, Order, Scope, Space, WINDOW, lanes};
pub use read::{Error, Import, Kernel, Needs, Parameter, Program, Unsupported, Variable};
pub use run::{
    Access, Awaited, Call, Cause, Direction, Event, Fault, Grid, Group, Host, Launch, Refusal,
    Reply, Site, Status, Wait,
};
