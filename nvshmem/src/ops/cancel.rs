//! Ends the waits of a stream whose peers will not write.

use std::time::{Duration, Instant};

use nvshmem_device::{Number, Update};

use super::Queue;
use crate::emulator::Announced;
use crate::error::{Error, Result};
use crate::memory::standing::{Unmet, with_unmet};
use crate::memory::{Buffer, Signals};
use crate::pe::Pe;
use crate::runtime::backoff::poll;
use crate::runtime::queued_wait::QueuedWait;
use crate::runtime::watched_stream::WatchedStream;
use crate::runtime::{Awaited, Watch, driver};

const CALL: &str = "cancel_waits";
/// How long a stream is given to notice one value, before a later wait's may replace it.
const NOTICE: Duration = Duration::from_millis(2);

impl Queue {
    /// Ends the waits that have been queued on this stream, and blocks until it has done the work
    /// that it holds. After a time-out, that lets the job go on or shut down. Any thread may call it.
    ///
    /// A stream cannot skip a wait, so this stores in each awaited element a value that meets it.
    /// Those elements mean nothing afterwards, also to other streams that wait for them, and the work
    /// behind the waits runs without the data that it expected. That can reach any wait since the last
    /// [`wait`](Self::wait) or [`Completion`](crate::Completion) that ended, and any of a graph that
    /// still lives. Other threads that are blocked in
    /// [`wait`](Self::wait) or its kin get [`Error::Cancelled`].
    ///
    /// It covers `wait_signal`, `wait_next`, `wait_until`, `wait_until_each` and channels, also in a graph that was captured
    /// on this stream, but not collectives or the waits inside your kernels. For a stream from
    /// [`Pe::on_raw`], it covers those of this queue and its clones.
    ///
    /// ```
    /// # nvshmem::Job::new().pes(1).emulate_without_gpu(true).run(|pe| {
    /// let (q, never) = (pe.on(pe.stream())?, pe.signals(1)?);
    /// q.wait_signal(never.get(0)?, nvshmem::Compare::Eq, 1)?;
    /// assert!(q.wait_for(std::time::Duration::from_millis(10)).is_err());
    /// q.cancel_waits()?;
    /// assert!(q.wait().is_ok());
    /// # Ok(()) }).unwrap();
    /// ```
    ///
    /// # Errors
    /// [`Error::NotCapturable`]; [`Error::Timeout`] if something else holds the stream;
    /// [`Error::Mismatch`] or [`Error::FailedOn`] if the work's kernels have reported one.
    #[track_caller]
    pub fn cancel_waits(&self) -> Result<()> {
        let _announced = Announced::call(CALL);
        self.call(CALL)?.refuse_capture("it waits for the stream. End the capture first")?;
        cancel(&self.pe, &self.stream)
    }
}

pub(super) fn cancel(pe: &Pe, stream: &WatchedStream) -> Result<()> {
    let (runtime, waits) = (pe.runtime, &stream.waits);
    let (started, _relaxed) = (Instant::now(), driver::Relaxed::new());
    let (notes, event) = (waits.notes(), stream.cuda.record_event(None)?);
    let _watch = Watch::new(CALL, Awaited::Changing(waits.clone()));
    let is_done = || poll(NOTICE, || Ok(event.try_is_complete()?));
    // Which wait the stream has reached is unknown, so each is met in turn until it gets through.
    // The oldest come last, since it may have passed them long ago.
    while !is_done()? {
        for wait in waits.queued().iter().rev() {
            let stored = with_unmet(runtime, CALL, wait, |unmet| {
                unmet.iter().try_for_each(|&element| {
                    waits.note_cancellation();
                    // SAFETY: `with_unmet` keeps the wait's elements allocated.
                    unsafe { meet(pe, wait, element) }
                })?;
                Ok(!unmet.is_empty())
            })?;
            if stored && is_done()? {
                break;
            }
        }
        if let Some(limit) = runtime.settings.timeout.filter(|&it| started.elapsed() >= it)
            && !is_done()?
        {
            let awaited = waits.to_string();
            return Err(Error::Timeout { call: CALL, limit, awaited, missing: Vec::new() });
        }
    }
    let reported = waits.reported();
    waits.clear(notes);
    reported
}

/// # Safety
/// The element is one of the wait's, and stays allocated.
unsafe fn meet(pe: &Pe, wait: &QueuedWait, element: Unmet) -> Result<()> {
    unsafe fn store<T: Number>(pe: &Pe, address: u64, value: T) -> Result<()> {
        // SAFETY: as for `meet`.
        pe.put_value(unsafe { Buffer::from_raw(pe, address as *mut T, 1) }.at(pe.id()), value)
    }
    let (address, value) = (element.address, wait.meeting(element.expected));
    // SAFETY: the caller vouches for the element, which has that size.
    unsafe {
        match wait.integer.bytes {
            2 => store(pe, address, value as u16),
            4 => store(pe, address, value as u32),
            _ if !wait.call.starts_with("wait_until") && (0..1 << 63).contains(&value) => {
                let signals = Signals::from_raw(pe, address as *mut u64, 1);
                pe.signal(signals.get(0)?, pe.id(), Update::Set(value as u64))
            }
            _ => store(pe, address, value as u64),
        }
    }
}
