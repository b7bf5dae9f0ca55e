//! One call's footing on a stream.

use std::any::Any;
use std::sync::{Arc, MutexGuard};

use super::Runtime;
use super::driver::{self, Capture};
use super::lane::Lane;
use super::pins::Pins;
use crate::error::{Error, Result};

/// Proof that the job is running and its context is current, with the state of the stream.
///
/// It is `pub` only because sealed traits name it; nothing outside the crate can.
#[derive(Debug)]
pub struct Site<'a> {
    pub(crate) runtime: &'static Runtime,
    pub(crate) lane: &'a Lane,
    pub(crate) call: &'static str,
    pub(crate) capture: Option<(Capture, Arc<Pins>)>,
    /// Whether the call returns only when the stream is idle.
    pub(crate) blocking: bool,
}

impl<'a> Site<'a> {
    /// For a call that only queues work on a user's stream.
    #[inline]
    pub(crate) fn queued(
        runtime: &'static Runtime,
        lane: &'a Lane,
        call: &'static str,
    ) -> Result<Self> {
        runtime.bind(call)?;
        let capture = match driver::capture_of(&lane.stream)? {
            Some(capture) => Some((capture, runtime.pins(capture)?)),
            None => None,
        };
        Ok(Self { runtime, lane, call, capture, blocking: false })
    }

    /// Takes the lock under which one C call or one launch is made.
    #[inline]
    pub(crate) fn library(&self) -> Result<MutexGuard<'static, ()>> {
        self.runtime.library(self.call)
    }

    /// Under capture, keeps the handle alive for as long as the graph.
    #[inline]
    pub(crate) fn pin<T: Any + Send + Sync>(&self, handle: &Arc<T>) {
        if let Some((_, pins)) = &self.capture {
            pins.add(handle);
        }
    }

    /// Refuses a handle that an earlier job of this process made.
    #[inline]
    pub(crate) fn check_job(&self, owner: &Runtime) -> Result<()> {
        self.runtime.check_job(self.call, owner)
    }

    #[inline]
    pub(crate) fn refuse_capture(&self, reason: &'static str) -> Result<()> {
        match self.capture {
            None => Ok(()),
            Some(_) => Err(Error::NotCapturable { call: self.call, reason }),
        }
    }
}

impl Runtime {
    /// Queues work on a private stream and waits for it, whether or not all of it could be queued.
    ///
    /// Each thread gets a stream to itself, so that one blocked call does not hold up another.
    pub fn blocking<R>(
        &'static self,
        call: &'static str,
        limit: Option<std::time::Duration>,
        queue: impl FnOnce(&Site<'_>) -> Result<R>,
    ) -> Result<R> {
        self.bind(call)?;
        let relaxed = driver::Relaxed::new();
        let spare = super::lock(&self.spare_lanes).pop();
        let lane =
            spare.map_or_else(|| super::private_stream(&self.context).map(Lane::private), Ok)?;
        let outcome =
            queue(&Site { runtime: self, lane: &lane, call, capture: None, blocking: true });
        lane.wait_relaxed(call, limit, &relaxed)?;
        super::lock(&self.spare_lanes).push(lane);
        outcome
    }
}
