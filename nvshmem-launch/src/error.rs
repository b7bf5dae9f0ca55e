//! What can go wrong in launching.

use std::io;

use rustix::event::{PollFd, PollFlags, Timespec, poll};

use crate::{Failure, Limit, note};

/// The result of a launcher's call.
pub type Result<T, E = Error> = std::result::Result<T, E>;

/// Why a job did not run, or did not succeed.
#[derive(Debug, thiserror::Error)]
pub enum Error {
    /// The job cannot run as asked. The text gives the remedy.
    #[error("{0}")]
    Refused(String),
    /// The system refused something.
    #[error("cannot {action}: {reason}{}", Limit::after_a_sentence(*limit))]
    System {
        /// What was tried.
        action: String,
        /// The system's answer.
        reason: io::Error,
        /// The limit that has been reached, if that is why.
        limit: Option<Limit>,
    },
    /// The CUDA driver's library does not load.
    #[error("no CUDA driver")]
    NoDriver,
    /// The driver shows no GPU, for the reason given.
    #[error("no GPU: {0}")]
    NoGpu(String),
    /// The job started and failed.
    #[error("{0}")]
    Failed(Box<Failure>),
}

impl Error {
    /// The system has just refused `action`, the rest of a sentence that starts with "cannot".
    pub fn system(action: impl Into<String>, reason: io::Error) -> Self {
        Self::System { action: action.into(), limit: Limit::behind(&reason), reason }
    }

    /// Reports this as a launcher's last words, and returns the status for it to exit with.
    pub fn report(&self) -> u8 {
        let has_room = || {
            let polled =
                poll(&mut [PollFd::new(&io::stderr(), PollFlags::OUT)], Some(&Timespec::default()));
            polled == Ok(1)
        };
        // The reader that has stalled may be that of standard error.
        if !matches!(self, Self::Failed(failure) if failure.output_is_stuck) || has_room() {
            note(self);
        }
        match self {
            Self::Failed(failure) => failure.status(),
            Self::System { reason, .. } if reason.kind() == io::ErrorKind::NotFound => 127,
            _ => 125,
        }
    }
}

/// Says what a failed system call was for.
pub trait Context<T> {
    /// Makes it an [`Error::system`].
    fn cannot(self, action: impl Into<String>) -> Result<T>;
}

impl<T, E: Into<io::Error>> Context<T> for std::result::Result<T, E> {
    fn cannot(self, action: impl Into<String>) -> Result<T> {
        self.map_err(|reason| Error::system(action, reason.into()))
    }
}
