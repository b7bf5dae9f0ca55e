//! Polling that answers at once when the wait is short, and idles when it is long.

use std::time::{Duration, Instant};

use crate::error::Result;

/// Paces one wait.
pub(crate) struct Backoff(Instant);

impl Backoff {
    pub fn new() -> Self {
        Self(Instant::now())
    }

    pub fn waited(&self) -> Duration {
        self.0.elapsed()
    }

    /// Passes the time between two polls, adding at most an eighth to the wait.
    pub fn pause(&self) {
        let waited = self.waited();
        if waited < Duration::from_micros(400) {
            std::thread::yield_now();
        } else {
            std::thread::sleep((waited / 8).min(Duration::from_millis(5)));
        }
    }
}

/// Polls until `done` is true, which it returns, or until the limit has passed.
pub(crate) fn poll(limit: Duration, mut done: impl FnMut() -> Result<bool>) -> Result<bool> {
    let backoff = Backoff::new();
    loop {
        let late = backoff.waited() >= limit;
        if done()? {
            return Ok(true);
        }
        if late {
            return Ok(false);
        }
        backoff.pause();
    }
}
