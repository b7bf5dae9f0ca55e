//! The state of this process's PE. Each part is a type of its own, and `Runtime` only holds them.
//!
//! A file imports only from the groups above its own.

pub(crate) mod backoff;
pub(crate) mod driver;
pub(crate) mod group;
mod mutex;
pub(crate) mod peers;
pub(crate) mod settings;
pub(crate) mod summary;

pub(crate) mod environment;
pub(crate) mod fault;
pub(crate) mod history;
pub(crate) mod pins;
pub(crate) mod profile;
pub(crate) mod uses;
pub(crate) mod watchdog;

mod library;
pub(crate) mod queued_wait;

pub(crate) mod watched_stream;

pub(crate) mod mailbox;
pub(crate) mod retired;
pub(crate) mod streams;

pub(crate) mod agreement;
pub(crate) mod order;

pub(crate) mod ledger;

pub(crate) mod sequence;

mod state;

mod collective_call;
mod crossing;
pub(crate) mod lent;
mod stream_call;

mod callers;

pub(crate) use self::collective_call::{CollectiveCall, Exclusive};
#[cfg(feature = "dlpack")]
pub(crate) use self::library::refuse_if_lent;
pub(crate) use self::library::{library_lock, library_version, lock_watched};
pub(crate) use self::mutex::lock;
pub(crate) use self::retired::Retiree;
pub(crate) use self::state::{Areas, BOUNCE_BYTES, Collectives, OwnedTeam, Runtime, Scratch};
pub use self::stream_call::StreamCall;
pub(crate) use self::watchdog::{Awaited, Watch};
