//! Starts and supervises the local processes of an NVSHMEM job.
//!
//! This is the part that the `nvshmem` crate and the `nvshmem` command share. It has no stable
//! interface of its own: use `nvshmem::Job` or `nvshmem run`.
//!
//! A [`Launch`] starts one process for each PE and holds a private socket to each, whose other end
//! is a [`Member`]. The PEs pass the unique id through those sockets and say how far they have got,
//! so a failure can be pinned on a PE and a call. Stopping the job is left to a clean-up
//! process, which does the same whether the launcher finished or was killed.
//!
//! Under a [`Foreign`] launcher there is no such supervisor, so the PEs watch each other as
//! [`Peers`].

mod cleanup;
mod defaults;
mod driver_queries;
mod error;
mod failure;
mod foreign;
mod gpus;
mod inheritance;
mod interfaces;
mod launch;
mod limits;
mod lines;
mod links;
mod meeting;
mod member;
mod message;
mod notebook;
mod notes;
mod output;
mod peers;
mod process;
mod program;
mod progress;
mod relay;
mod reservation;
mod signals;
mod supervisor;
mod target;
pub mod topology;
pub mod variables;

pub use defaults::{Defaults, gpus_in_use};
pub use error::{Context, Error, Result};
pub use failure::{Cause, Failure};
pub use foreign::{Foreign, Meeting};
pub use gpus::Driver;
pub use interfaces::bootstrap_address;
pub use launch::Launch;
pub use limits::Limit;
pub use meeting::Gathering;
pub use member::Member;
pub use message::Phase;
pub use notebook::Notebook;
pub use notes::{note, warn};
pub use output::{Output, Transcript};
pub use peers::Peers;
pub use program::this_program;
pub use reservation::Reservation;
pub use signals::Signals;
pub use target::{Emulate, Pretend, Target};

/// The name of [`Reservation`] in 0.1.0, whose tests must still compile.
#[doc(hidden)]
pub type Turn = Reservation;
