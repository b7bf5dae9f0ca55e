//! Which streams may still use an allocation, as far as the crate can know.
//!
//! An event over the whole context answers that for any memory, but never completes behind a wait
//! that stands. Memory whose address has not left the crate needs only the streams that it was given to.

use std::panic::Location;
use std::sync::atomic::Ordering::{Relaxed, SeqCst};
use std::sync::atomic::{AtomicBool, AtomicU64, AtomicUsize};
use std::sync::{Arc, Mutex, OnceLock, Weak};

use cudarc::driver::CudaStream;

use super::mutex::lock;

/// How far the host has seen one of the user's streams get.
#[derive(Debug)]
pub(crate) struct Progress {
    stream: Weak<CudaStream>,
    /// Names the time since a wait for the stream last began. No other stream has the same.
    period: AtomicU64,
    /// The work of all periods before this one is done.
    settled: AtomicU64,
    /// The calls that are queueing work now.
    callers: AtomicUsize,
}

fn new_period() -> u64 {
    static NEXT: AtomicU64 = AtomicU64::new(1);
    NEXT.fetch_add(1, Relaxed)
}

impl Progress {
    pub fn new(stream: &Arc<CudaStream>) -> Self {
        let (settled, callers) = Default::default();
        Self { stream: Arc::downgrade(stream), period: new_period().into(), settled, callers }
    }

    #[inline]
    pub fn enter(&self) -> Queueing<'_> {
        self.callers.fetch_add(1, SeqCst);
        Queueing(self)
    }

    /// Runs a wait for the stream, for a call that has entered and has queued all its work.
    pub fn settle<E>(&self, wait: impl FnOnce() -> Result<(), E>) -> Result<(), E> {
        let period = new_period();
        self.period.fetch_max(period, SeqCst);
        // Another thread's call may have noted its memory, and not yet queued the work.
        let is_alone = self.callers.load(SeqCst) == 1;
        wait()?;
        if is_alone {
            self.settled.fetch_max(period, SeqCst);
        }
        Ok(())
    }
}

#[derive(Debug)]
pub(crate) struct Queueing<'a>(&'a Progress);

impl Drop for Queueing<'_> {
    #[inline]
    fn drop(&mut self) {
        self.0.callers.fetch_sub(1, SeqCst);
    }
}

/// What a report calls a buffer by.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Origin {
    pub site: &'static Location<'static>,
    pub address: u64,
    pub element_bytes: usize,
}

/// It lives for at least as long as the memory is allocated.
#[derive(Debug, Default)]
pub(crate) struct Uses {
    /// Unknown for memory that other code allocated.
    pub origin: OnceLock<Origin>,
    /// Whether any work might use the memory.
    exposed: AtomicBool,
    /// The period that was noted last, which spares most calls the lock.
    latest: AtomicU64,
    /// Each stream, with the last period in which it was given the memory.
    streams: Mutex<Vec<(Arc<Progress>, u64)>>,
}

impl Uses {
    #[inline]
    pub fn expose(&self) {
        if !self.exposed.load(Relaxed) {
            self.exposed.store(true, Relaxed);
        }
    }

    #[inline]
    pub fn note(&self, stream: &Arc<Progress>) {
        let period = stream.period.load(SeqCst);
        if self.latest.load(Relaxed) != period && !self.exposed.load(Relaxed) {
            self.add(stream, period);
        }
    }

    fn add(&self, stream: &Arc<Progress>, period: u64) {
        let mut streams = lock(&self.streams);
        self.latest.store(period, Relaxed);
        match streams.iter_mut().find(|known| Arc::ptr_eq(&known.0, stream)) {
            Some(known) => known.1 = known.1.max(period),
            None => {
                self.prune(&mut streams);
                streams.push((stream.clone(), period));
            }
        }
    }

    /// Forgets the streams that are done with the memory, or can no longer be asked.
    fn prune(&self, streams: &mut Vec<(Arc<Progress>, u64)>) {
        streams.retain(|(progress, period)| *period >= progress.settled.load(SeqCst));
        if streams.iter().any(|(progress, _)| progress.stream.strong_count() == 0) {
            self.expose();
            streams.clear();
        }
    }

    /// Takes on the uses of something that refers to this memory.
    pub fn inherit(&self, other: &Self) {
        lock(&other.streams).iter().for_each(|(stream, period)| self.add(stream, *period));
        if other.exposed.load(Relaxed) {
            self.expose();
        }
    }

    /// The streams that may still use memory that has been dropped, or `None` if any may.
    pub fn pending(&self) -> Option<Vec<Arc<CudaStream>>> {
        let mut streams = lock(&self.streams);
        self.prune(&mut streams);
        let alive = streams.iter().map(|(progress, _)| progress.stream.upgrade());
        if self.exposed.load(Relaxed) { None } else { alive.collect() }
    }
}
