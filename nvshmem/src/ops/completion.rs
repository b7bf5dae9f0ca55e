//! Completing and ordering non-blocking transfers.

use std::sync::Arc;
use std::time::Duration;

use cudarc::driver::CudaEvent;
use nvshmem_sys as sys;

use super::{Issuer, Queue};
use crate::emulator::Announced;
use crate::error::{Error, Result};
use crate::runtime::watched_stream::PeerWaits;
use crate::runtime::{Runtime, StreamCall, driver};

/// Tells when everything queued before it is complete, non-blocking transfers included.
/// [`Queue::completion`] makes one. It can be polled, waited for or awaited. Dropping it cancels nothing.
///
/// ```
/// # nvshmem::Job::new().pes(2).emulate_without_gpu(true).run(|pe| {
/// let (q, copy) = (pe.on(pe.stream())?, pe.zeros::<usize>(1)?);
/// let mine = pe.from_slice(&[pe.id().index()])?;
/// q.get_nbi(&copy, mine.at(pe.next()))?;
/// let done = q.completion()?;
/// done.wait()?;
/// assert!(done.is_complete()? && q.to_vec(&copy)? == [pe.next().index()]);
/// # Ok(()) }).unwrap();
/// ```
#[must_use = "a completion does nothing unless it is polled or waited for"]
pub struct Completion {
    pub(super) runtime: &'static Runtime,
    event: CudaEvent,
    waits: Arc<PeerWaits>,
    /// How many of those it comes after.
    notes: u64,
}

impl Completion {
    /// Whether it is complete. Never blocks.
    ///
    /// # Errors
    /// [`Error::Driver`]; [`Error::Mismatch`] or
    /// [`Error::FailedOn`] if the work's kernels have reported one.
    pub fn is_complete(&self) -> Result<bool> {
        self.runtime.context.bind_to_thread()?;
        let _relaxed = driver::Relaxed::new();
        let is_complete = self.event.try_is_complete()?;
        if is_complete {
            self.waits.reported()?;
            self.waits.clear(self.notes);
        }
        Ok(is_complete)
    }

    /// Blocks until it is complete.
    ///
    /// # Errors
    /// [`Error::Timeout`] after [`Config::timeout`](crate::Config::timeout).
    #[track_caller]
    pub fn wait(&self) -> Result<()> {
        self.block(self.runtime.settings.timeout)
    }

    /// Like [`wait`](Self::wait), for at most `limit`.
    ///
    /// # Errors
    /// [`Error::Timeout`].
    #[track_caller]
    pub fn wait_for(&self, limit: Duration) -> Result<()> {
        self.block(Some(limit))
    }

    #[track_caller]
    fn block(&self, limit: Option<Duration>) -> Result<()> {
        let _announced = Announced::call("Completion::wait");
        let _profiled = self.runtime.profiler.call("Completion::wait", None);
        self.runtime.context.bind_to_thread()?;
        self.waits.wait_event("Completion::wait", &self.event, limit, || false)?;
        self.waits.clear(self.notes);
        Ok(())
    }

    /// Waits without the driver's spinning, and only until it `is_given_up`.
    pub(super) fn poll_for(
        &self,
        limit: Option<Duration>,
        is_given_up: impl Fn() -> bool,
    ) -> Result<()> {
        let _announced = Announced::call("await");
        self.runtime.context.bind_to_thread()?;
        self.waits.wait_event("await", &self.event, limit.or(Some(Duration::MAX)), is_given_up)?;
        self.waits.clear(self.notes);
        Ok(())
    }
}

impl std::fmt::Debug for Completion {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.debug_struct("Completion").finish_non_exhaustive()
    }
}

#[inline]
fn quiet(call: &StreamCall<'_>) -> Result<()> {
    let _library = call.library()?;
    // SAFETY: the stream is live and belongs to the library's context.
    unsafe { sys::nvshmemx_quiet_on_stream(call.stream.raw()) };
    Ok(())
}

impl<I: Issuer> Queue<I> {
    /// Completes the non-blocking transfers queued before it, once the stream passes it.
    ///
    /// # Errors
    /// Only those of any call on a [`Queue`].
    #[doc(alias = "nvshmemx_quiet_on_stream")]
    #[inline]
    #[track_caller]
    pub fn quiet(&self) -> Result<()> {
        quiet(&self.call("quiet")?)
    }

    /// Makes the puts queued before it arrive at each PE before those queued after it. A stream has
    /// nothing lighter than [`quiet`](Self::quiet) for that, so it costs the same.
    ///
    /// # Errors
    /// Only those of any call on a [`Queue`].
    #[inline]
    #[track_caller]
    pub fn fence(&self) -> Result<()> {
        quiet(&self.call("fence")?)
    }

    /// Frees the sources of the non-blocking puts queued before it, once the stream passes it. Unlike
    /// [`quiet`](Self::quiet), it does not promise that their data has arrived.
    ///
    /// # Errors
    /// [`Error::NeedsRelease`] before NVSHMEM 3.7.
    #[doc(alias("nvshmemx_flush_on_stream", "nvshmemx_flush"))]
    #[track_caller]
    pub fn flush(&self) -> Result<()> {
        let call = self.call("flush")?;
        let _library = call.library()?;
        // SAFETY: the stream is live and belongs to the library's context.
        unsafe { sys::newer::nvshmemx_flush_on_stream(call.stream.raw()) }.map_err(|lacking| {
            Error::NeedsRelease { call: call.name, needs: lacking.needs, library: lacking.library }
        })
    }

    /// Queues a [`quiet`](Self::quiet), and returns a token that tells when the stream has passed it.
    ///
    /// # Errors
    /// [`Error::NotCapturable`].
    #[track_caller]
    pub fn completion(&self) -> Result<Completion> {
        let call = self.call("completion")?;
        call.refuse_capture("the host cannot poll a part of a graph. Use `quiet`")?;
        quiet(&call)?;
        let (notes, event) = (self.stream.waits.notes(), self.stream.cuda.record_event(None)?);
        Ok(Completion { runtime: call.runtime, event, waits: self.stream.waits.clone(), notes })
    }
}
