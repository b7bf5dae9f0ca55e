//! A stream as this crate uses it, and the waits for one.

use std::fmt;
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, Mutex, MutexGuard};
use std::time::Duration;

use cudarc::driver::{CudaContext, CudaEvent, CudaStream};
use nvshmem_device::Compare;

use super::backoff::poll;
use super::driver::{self, Relaxed};
use super::mutex::lock;
use super::watchdog::{Awaited, Watch};
use crate::error::{Error, Result};

/// A queued wait for a peer's write.
#[derive(Clone, Copy, Debug)]
pub(crate) struct QueuedWait {
    pub call: &'static str,
    pub address: u64,
    pub compare: Compare,
    pub value: Option<i128>,
}

/// The latest things on a stream that need another PE: what to name when the stream is stuck.
#[derive(Debug, Default)]
pub(crate) struct PeerWaits {
    latest: Mutex<Latest>,
    /// Whether `latest` names anything, so that a blocking transfer need not lock it.
    any: AtomicBool,
}

#[derive(Clone, Copy, Debug, Default)]
struct Latest {
    wait: Option<QueuedWait>,
    /// The call, and the size of its team.
    collective: Option<(&'static str, usize)>,
}

impl PeerWaits {
    pub fn note_wait(&self, wait: QueuedWait) {
        self.note().wait = Some(wait);
    }

    pub fn note_collective(&self, call: &'static str, members: usize) {
        self.note().collective = Some((call, members));
    }

    fn note(&self) -> MutexGuard<'_, Latest> {
        let latest = lock(&self.latest);
        self.any.store(true, Ordering::Relaxed);
        latest
    }

    fn clear(&self) {
        if self.any.load(Ordering::Relaxed) {
            let mut latest = lock(&self.latest);
            *latest = Latest::default();
            self.any.store(false, Ordering::Relaxed);
        }
    }
}

impl fmt::Display for PeerWaits {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Latest { wait, collective } = *lock(&self.latest);
        f.write_str("its stream")?;
        if let Some(QueuedWait { call, address, compare, value }) = wait {
            write!(
                f,
                ", whose latest wait is `{call}` for the value at {address:#x} to be {compare:?}"
            )?;
            value.map_or(Ok(()), |value| write!(f, " {value}"))?;
        }
        if let Some((call, members)) = collective {
            write!(f, ", whose latest collective is `{call}` among {members} PEs")?;
        }
        Ok(())
    }
}

/// A stream of the job's context.
#[derive(Clone, Debug)]
pub(crate) struct WatchedStream {
    pub cuda: Arc<CudaStream>,
    pub waits: Arc<PeerWaits>,
    /// Whether the handle means nothing later or on another thread: a raw or a per-thread stream.
    pub fleeting: bool,
}

impl WatchedStream {
    /// A stream of the highest priority, so that the crate's own work does not queue behind the user's.
    pub fn private(context: &Arc<CudaContext>) -> Result<Self> {
        // The driver clamps a priority to the range that the device has.
        let cuda = context.new_stream_with_priority(-100)?;
        Ok(Self { cuda, waits: Arc::default(), fleeting: false })
    }

    /// The handle, typed for either the driver or the library.
    #[inline]
    pub fn raw<T>(&self) -> *mut T {
        self.cuda.cu_stream().cast()
    }

    /// Blocks until the stream is idle.
    pub fn wait(&self, call: &'static str, limit: Option<Duration>) -> Result<()> {
        self.wait_relaxed(call, limit, &Relaxed::new())
    }

    /// The same, for a thread that is already relaxed.
    #[inline]
    pub fn wait_relaxed(
        &self,
        call: &'static str,
        limit: Option<Duration>,
        _: &Relaxed,
    ) -> Result<()> {
        let awaited = Awaited::Changing(self.waits.clone());
        wait(
            call,
            awaited,
            limit,
            || driver::synchronize(&self.cuda),
            || driver::is_idle(&self.cuda),
        )?;
        self.waits.clear();
        Ok(())
    }
}

/// Blocks until the event has completed.
pub(crate) fn wait_event(
    call: &'static str,
    event: &CudaEvent,
    awaited: Awaited,
    limit: Option<Duration>,
) -> Result<()> {
    let _relaxed = Relaxed::new();
    wait(call, awaited, limit, || Ok(event.synchronize()?), || Ok(event.try_is_complete()?))
}

fn wait(
    call: &'static str,
    awaited: Awaited,
    limit: Option<Duration>,
    block: impl FnOnce() -> Result<()>,
    done: impl FnMut() -> Result<bool>,
) -> Result<()> {
    let Some(limit) = limit else {
        let _watch = Watch::new(call, awaited);
        return block();
    };
    let _watch = Watch::new(call, awaited.clone());
    if poll(limit, done)? {
        return Ok(());
    }
    Err(Error::Timeout { call, limit, awaited: awaited.to_string(), missing: Vec::new() })
}
