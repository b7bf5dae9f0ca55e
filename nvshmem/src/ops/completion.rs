//! Completing and ordering non-blocking transfers.

use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::time::Duration;

use cudarc::driver::CudaEvent;
use nvshmem_sys as sys;

use super::{Issuer, Queue};
use crate::error::Result;
use crate::runtime::lane::{Obstacles, wait_event};
use crate::runtime::{Awaited, Runtime, Site, driver};

/// Tells when everything queued before it is complete, non-blocking transfers included.
/// [`Queue::completion`] makes one. Dropping it cancels nothing.
#[must_use = "a completion does nothing unless it is polled or waited for"]
pub struct Completion {
    runtime: &'static Runtime,
    event: CudaEvent,
    obstacles: Arc<Obstacles>,
}

impl Completion {
    /// Whether it is complete. Never blocks.
    ///
    /// # Errors
    /// [`Error::Driver`](crate::Error::Driver).
    pub fn is_complete(&self) -> Result<bool> {
        self.runtime.context.bind_to_thread()?;
        let _relaxed = driver::Relaxed::new();
        Ok(self.event.try_is_complete()?)
    }

    /// Blocks until it is complete.
    ///
    /// # Errors
    /// [`Error::Timeout`](crate::Error::Timeout) after [`Config::timeout`](crate::Config::timeout).
    pub fn wait(&self) -> Result<()> {
        self.block(self.runtime.settings.timeout)
    }

    /// Like [`wait`](Self::wait), for at most `limit`.
    ///
    /// # Errors
    /// [`Error::Timeout`](crate::Error::Timeout).
    pub fn wait_for(&self, limit: Duration) -> Result<()> {
        self.block(Some(limit))
    }

    fn block(&self, limit: Option<Duration>) -> Result<()> {
        self.runtime.context.bind_to_thread()?;
        wait_event(
            "Completion::wait",
            &self.event,
            Awaited::Changing(self.obstacles.clone()),
            limit,
        )
    }
}

impl std::fmt::Debug for Completion {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.debug_struct("Completion").finish_non_exhaustive()
    }
}

#[inline]
fn quiet(site: &Site<'_>) -> Result<()> {
    let Runtime { quiet_only_joins, lent, .. } = site.runtime;
    // Only foreign code gives the library's streams work. In a graph, `quiet` is also a fence.
    if *quiet_only_joins && site.capture.is_none() && !lent.load(Relaxed) {
        return Ok(());
    }
    quiet_in_library(site)
}

fn quiet_in_library(site: &Site<'_>) -> Result<()> {
    let _library = site.library()?;
    // SAFETY: the stream is live and belongs to the library's context.
    unsafe { sys::nvshmemx_quiet_on_stream(site.lane.raw()) };
    site.runtime.lent.store(site.runtime.attached, Relaxed);
    Ok(())
}

impl<I: Issuer> Queue<I> {
    /// Completes the non-blocking transfers queued before it, once the stream passes it. Those
    /// of C code count only if it queued them under [`Pe::lock`](crate::Pe::lock), or in an attached job.
    ///
    /// # Errors
    /// Only those of any call on a [`Queue`].
    #[doc(alias = "nvshmemx_quiet_on_stream")]
    #[inline]
    pub fn quiet(&self) -> Result<()> {
        quiet(&self.site("quiet")?)
    }

    /// Makes the puts queued before it arrive at each PE before those queued after it. A stream has
    /// nothing lighter than [`quiet`](Self::quiet) for that, so it costs the same.
    ///
    /// # Errors
    /// Only those of any call on a [`Queue`].
    #[inline]
    pub fn fence(&self) -> Result<()> {
        quiet(&self.site("fence")?)
    }

    /// Queues a [`quiet`](Self::quiet), and returns a token that tells when the stream has passed it.
    ///
    /// # Errors
    /// [`Error::NotCapturable`](crate::Error::NotCapturable).
    pub fn completion(&self) -> Result<Completion> {
        let site = self.site("completion")?;
        site.refuse_capture("the host cannot poll a part of a graph. Use `quiet`")?;
        quiet(&site)?;
        let event = self.lane.stream.record_event(None)?;
        Ok(Completion { runtime: site.runtime, event, obstacles: self.lane.obstacles.clone() })
    }
}
