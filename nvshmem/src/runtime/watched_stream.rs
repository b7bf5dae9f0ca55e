//! A stream as this crate uses it, and the waits for one.

use std::collections::VecDeque;
use std::fmt;
use std::panic::Location;
use std::sync::atomic::{AtomicBool, AtomicU64, Ordering};
use std::sync::{Arc, Mutex, MutexGuard, Weak};
use std::time::{Duration, Instant};

use cudarc::driver::{CudaContext, CudaEvent, CudaStream};

use super::backoff::poll;
use super::driver::{self, Relaxed};
use super::fault::FaultCell;
use super::mutex::lock;
use super::pins::Pins;
use super::queued_wait::QueuedWait;
use super::uses::Progress;
use super::watchdog::{Awaited, Watch};
use crate::emulator;
use crate::error::{Error, Result};

/// How many waits of one stream are remembered: more than the driver queues behind one that stands.
const KEPT_WAITS: usize = 2048;
/// How long a wait that polls spins, as the driver's own would, and how long it sleeps from then on.
const SPIN: Duration = Duration::from_millis(200);
const NAP: Duration = Duration::from_micros(100);
const FIRST_INQUIRY: Duration = Duration::from_secs(1);
/// The emulator finds any deadlock, but only among threads that block.
const LAST_EMULATED_INQUIRY: Duration = Duration::from_secs(6);

/// Finds out whether the members' collectives differ. `sequences` has a bit for each to look into.
pub(crate) trait Inquiry: fmt::Debug + Sync {
    /// The difference that has been found, if any.
    fn verdict(&self, sequences: u32) -> Result<()>;

    /// Begins to ask the other PEs, about collectives that take long.
    fn open(&'static self, sequences: u32);
}

/// What a wait must look into, because it waits for collectives.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Inquest {
    pub inquiry: &'static dyn Inquiry,
    pub sequences: u32,
    /// Whether a difference could hold the stream for good, so that the wait may not block.
    pub polls: bool,
}

impl Inquest {
    pub fn with(self, other: Option<Self>) -> Self {
        let Self { sequences, polls, .. } = other.unwrap_or(self);
        Self { sequences: self.sequences | sequences, polls: self.polls | polls, ..self }
    }

    /// Blocks until the work is `done`, or a difference is found.
    #[inline]
    fn wait(
        self,
        call: &'static str,
        awaited: Awaited,
        limit: Option<Duration>,
        block: impl Fn() -> Result<()>,
        mut done: impl FnMut() -> Result<bool>,
    ) -> Result<()> {
        let Self { inquiry, sequences, polls } = self;
        if !polls {
            return wait(call, awaited, limit, block, done).and(inquiry.verdict(sequences));
        }
        let (started, mut next) = (Instant::now(), FIRST_INQUIRY);
        let is_emulated = emulator::is_loaded();
        let is_over = || {
            while !done()? {
                inquiry.verdict(sequences)?;
                let waited = started.elapsed();
                if waited >= next {
                    next += next / 2;
                    inquiry.open(sequences);
                }
                if is_emulated && limit.is_none() && waited >= LAST_EMULATED_INQUIRY {
                    return block().map(|()| true);
                } else if is_emulated || limit.is_some() {
                    return Ok(false);
                } else if waited >= SPIN {
                    std::thread::sleep(NAP);
                }
            }
            Ok(true)
        };
        wait(call, awaited, limit.or(Some(Duration::MAX)), &block, is_over)?;
        inquiry.verdict(sequences)
    }

    /// Blocks until the event has completed.
    pub fn wait_event(
        self,
        call: &'static str,
        event: &CudaEvent,
        awaited: Awaited,
        limit: Option<Duration>,
    ) -> Result<()> {
        let _relaxed = Relaxed::new();
        self.wait(
            call,
            awaited,
            limit,
            || Ok(event.synchronize()?),
            || Ok(event.try_is_complete()?),
        )
    }
}

/// The things on a stream that need another PE, since the host last saw it idle: what to name when
/// the stream is stuck.
#[derive(Debug, Default)]
pub(crate) struct PeerWaits {
    latest: Mutex<Latest>,
    /// Whether `latest` names anything, so that a blocking transfer need not lock it.
    any: AtomicBool,
    cancellations: AtomicU64,
}

#[derive(Debug, Default)]
struct Latest {
    /// Each with the count of notes that it made.
    waits: VecDeque<(u64, QueuedWait)>,
    /// Counts what has been noted.
    notes: u64,
    /// The call, where it was made, and the size of its team.
    collective: Option<(&'static str, &'static Location<'static>, usize)>,
    inquest: Option<Inquest>,
    /// The graphs with collectives that can be replayed here.
    graphs: Vec<(Inquest, Weak<Pins>)>,
    /// The cells that its kernels can write, each with the graph that can do so again.
    faults: Vec<(Arc<FaultCell>, Option<Weak<Pins>>)>,
}

impl Latest {
    fn inquest(&self) -> Option<Inquest> {
        self.graphs.iter().fold(self.inquest, |all, graph| Some(graph.0.with(all)))
    }
}

impl PeerWaits {
    /// For one that has been queued, so that whatever is queued from now on comes after it.
    pub fn note_wait(&self, wait: QueuedWait) {
        let Latest { waits, notes, .. } = &mut *self.note();
        if waits.len() == KEPT_WAITS {
            waits.pop_front();
        }
        waits.push_back((*notes, wait));
    }

    pub fn note_collective(
        &self,
        call: &'static str,
        site: &'static Location<'static>,
        members: usize,
        inquest: Option<Inquest>,
    ) {
        let mut latest = self.note();
        latest.collective = Some((call, site, members));
        latest.inquest = inquest.map(|it| it.with(latest.inquest)).or(latest.inquest);
    }

    pub fn note_graph(&self, inquest: Inquest, graph: &Arc<Pins>) {
        let graphs = &mut self.note().graphs;
        graphs.retain(|(_, graph)| graph.strong_count() > 0);
        match graphs.last_mut().filter(|last| last.1.as_ptr() == Arc::as_ptr(graph)) {
            Some((known, _)) => *known = inquest.with(Some(*known)),
            None => graphs.push((inquest, Arc::downgrade(graph))),
        }
    }

    pub fn note_fault(&self, cell: &Arc<FaultCell>, graph: Option<Weak<Pins>>) {
        let (faults, place) = (&mut self.note().faults, graph.as_ref().map(Weak::as_ptr));
        if !faults
            .iter()
            .any(|it| Arc::ptr_eq(&it.0, cell) && it.1.as_ref().map(Weak::as_ptr) == place)
        {
            faults.push((cell.clone(), graph));
        }
    }

    /// The first error that a kernel has reported, of work that is done.
    #[inline]
    pub fn reported(&self) -> Result<()> {
        if !self.any.load(Ordering::Relaxed) {
            return Ok(());
        }
        let latest = lock(&self.latest);
        latest.inquest().map_or(Ok(()), |it| it.inquiry.verdict(it.sequences))?;
        latest.faults.iter().try_for_each(|fault| fault.0.check())
    }

    fn note(&self) -> MutexGuard<'_, Latest> {
        let mut latest = lock(&self.latest);
        latest.notes += 1;
        self.any.store(true, Ordering::Relaxed);
        latest
    }

    /// Oldest first.
    pub fn queued(&self) -> Vec<QueuedWait> {
        lock(&self.latest).waits.iter().map(|it| it.1.clone()).collect()
    }

    pub fn latest_wait(&self) -> Option<QueuedWait> {
        lock(&self.latest).waits.back().map(|it| it.1.clone())
    }

    /// What to [`clear`](Self::clear) once the stream has done all that is queued now.
    pub fn notes(&self) -> u64 {
        lock(&self.latest).notes
    }

    pub fn note_cancellation(&self) {
        self.cancellations.fetch_add(1, Ordering::SeqCst);
    }

    /// Blocks until some of the stream's work is `done`. Returns the count of notes at its start.
    #[inline]
    fn wait(
        self: &Arc<Self>,
        call: &'static str,
        limit: Option<Duration>,
        block: impl Fn() -> Result<()>,
        done: impl FnMut() -> Result<bool>,
    ) -> Result<u64> {
        let cancellations = self.cancellations.load(Ordering::SeqCst);
        let latest = self.any.load(Ordering::Relaxed).then(|| lock(&self.latest));
        let (notes, inquest) = latest.map_or((0, None), |it| (it.notes, it.inquest()));
        let awaited = Awaited::Changing(self.clone());
        match inquest {
            None => wait(call, awaited, limit, block, done)?,
            Some(inquest) => inquest.wait(call, awaited, limit, block, done)?,
        }
        let is_cancelled = self.cancellations.load(Ordering::SeqCst) != cancellations;
        if is_cancelled { Err(Error::Cancelled { call }) } else { self.reported().map(|()| notes) }
    }

    /// Blocks until an event of the stream has completed. With a limit, it also ends once it
    /// `is_given_up`, and then leaves what kernels have reported to another wait.
    pub fn wait_event(
        self: &Arc<Self>,
        call: &'static str,
        event: &CudaEvent,
        limit: Option<Duration>,
        is_given_up: impl Fn() -> bool,
    ) -> Result<()> {
        let _relaxed = Relaxed::new();
        let done = || match is_given_up() {
            true => Err(Error::Cancelled { call }),
            false => Ok(event.try_is_complete()?),
        };
        self.wait(call, limit, || Ok(event.synchronize()?), done).map(drop)
    }

    /// Forgets the first `notes`, which the stream has passed, except what a graph can run again.
    pub fn clear(&self, notes: u64) {
        if self.any.load(Ordering::Relaxed) {
            let mut latest = lock(&self.latest);
            let can_replay = |graph: &Weak<_>| graph.strong_count() > 0;
            latest
                .waits
                .retain(|(at, wait)| *at > notes || wait.graph.as_ref().is_some_and(can_replay));
            if latest.notes == notes {
                (latest.collective, latest.inquest) = (None, None);
                latest.graphs.retain(|(_, graph)| can_replay(graph));
                latest.faults.retain(|(_, graph)| graph.as_ref().is_some_and(can_replay));
                let any = latest.waits.len() + latest.graphs.len() + latest.faults.len() > 0;
                self.any.store(any, Ordering::Relaxed);
            }
        }
    }
}

impl fmt::Display for PeerWaits {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let (wait, collective) = (self.latest_wait(), lock(&self.latest).collective);
        f.write_str("its stream")?;
        if let Some(wait) = wait {
            write!(f, ", whose latest wait is {wait}")?;
        }
        if let Some((call, site, members)) = collective {
            let (file, line) = (site.file(), site.line());
            write!(
                f,
                ", whose latest collective is `{call}` among {members} PEs, at {file}:{line}"
            )?;
        }
        Ok(())
    }
}

/// A stream of the job's context.
#[derive(Clone, Debug)]
pub(crate) struct WatchedStream {
    pub cuda: Arc<CudaStream>,
    pub waits: Arc<PeerWaits>,
    /// Of a user's stream that is not fleeting.
    pub progress: Option<Arc<Progress>>,
    /// Whether the handle means nothing later or on another thread: a raw or a per-thread stream.
    pub fleeting: bool,
}

impl WatchedStream {
    /// A stream of the highest priority, so that the crate's own work does not queue behind the user's.
    pub fn private(context: &Arc<CudaContext>) -> Result<Self> {
        // The driver clamps a priority to the range that the device has.
        let cuda = context.new_stream_with_priority(-100)?;
        Ok(Self { cuda, waits: Arc::default(), progress: None, fleeting: false })
    }

    /// The handle, typed for either the driver or the library.
    #[inline]
    pub fn raw<T>(&self) -> *mut T {
        self.cuda.cu_stream().cast()
    }

    /// Blocks until the stream is idle. For a user's, within one `StreamCall`.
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
        let (block, done) = (|| driver::synchronize(&self.cuda), || driver::is_idle(&self.cuda));
        let wait = || self.waits.wait(call, limit, block, done).map(|it| self.waits.clear(it));
        match &self.progress {
            Some(progress) => progress.settle(wait),
            None => wait(),
        }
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
