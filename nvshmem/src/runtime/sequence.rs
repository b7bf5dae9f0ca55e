//! Makes one PE's collectives run one after another on the GPU, whatever streams they are on.
//!
//! While they stay on one stream that costs nothing. An event is recorded only when the stream
//! changes, or before a wait is queued behind the last collective: the next collective, which may be
//! an allocation, must not depend on that wait.

use std::sync::atomic::AtomicUsize;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::{Arc, Mutex, MutexGuard, Weak};

use cudarc::driver::{CudaContext, CudaEvent, CudaStream};

use super::driver::{Capture, capture_of, join};
use super::lane::{Lane, wait_event};
use super::pins::Pins;
use super::watchdog::Awaited;
use super::{Runtime, Site, lock};
use crate::error::{Error, Result};

#[derive(Debug)]
enum Tail {
    /// Every collective has finished.
    Finished,
    /// The last one is somewhere on this stream.
    Open(Arc<CudaStream>),
    /// The last one has finished when `Sequence::event` completes.
    Marked,
}

#[derive(Debug)]
struct Sequence {
    tail: Tail,
    event: Arc<CudaEvent>,
    /// Streams on which a live graph with collectives can be replayed at any time.
    replaying: Vec<(Arc<CudaStream>, Weak<Pins>)>,
    /// The capture and the stream of the last captured collective.
    captured: Option<(u64, Weak<CudaStream>)>,
}

/// The sequence, and a way past its lock for a run of collectives on one stream.
#[derive(Debug)]
pub(crate) struct Order {
    sequence: Mutex<Sequence>,
    /// The handle of the stream on which one more collective would change nothing, or `NO_RUN`.
    ///
    /// Whoever takes the lock ends the run before recording any event. So a collective that still
    /// finds the run after its launch is ahead of that event, by the driver's own ordering.
    run: AtomicUsize,
}

const NO_RUN: usize = usize::MAX;

impl Order {
    pub fn new(context: &Arc<CudaContext>) -> Result<Self> {
        let event = Arc::new(context.new_event(None)?);
        let sequence =
            Sequence { tail: Tail::Finished, event, replaying: Vec::new(), captured: None };
        Ok(Self { sequence: Mutex::new(sequence), run: AtomicUsize::new(NO_RUN) })
    }

    /// Lets go of the user's streams.
    pub fn clear(&self) {
        let mut sequence = self.lock();
        sequence.tail = Tail::Finished;
        sequence.replaying.clear();
    }

    fn lock(&self) -> MutexGuard<'_, Sequence> {
        let sequence = lock(&self.sequence);
        self.run.store(NO_RUN, Relaxed);
        sequence
    }

    #[inline]
    fn runs_on(&self, stream: &CudaStream) -> bool {
        self.run.load(Relaxed) == stream.cu_stream() as usize
    }
}

fn same(a: &CudaStream, b: &CudaStream) -> bool {
    a.cu_stream() == b.cu_stream()
}

fn busy_capturing(call: &'static str) -> Error {
    let reason = "it must follow the collectives of a stream that is being captured. \
                  Queue it on that stream, or outside the capture";
    Error::NotCapturable { call, reason }
}

impl Sequence {
    fn mark(&mut self, stream: &CudaStream) -> Result<()> {
        self.event.record(stream)?;
        self.tail = Tail::Marked;
        Ok(())
    }

    /// Orders the stream after every earlier collective. Returns whether there may be any.
    fn follow(&mut self, call: &'static str, stream: &CudaStream) -> Result<bool> {
        self.replaying.retain(|(_, graph)| graph.strong_count() > 0);
        let open = match &self.tail {
            Tail::Open(last) if !same(last, stream) => Some(last.clone()),
            _ => None,
        };
        let replaying = || self.replaying.iter().map(|r| &r.0).filter(|other| !same(other, stream));
        for other in open.iter().chain(replaying()) {
            if capture_of(other)?.is_some() {
                return Err(busy_capturing(call));
            }
        }
        replaying().try_for_each(|other| join(stream, other))?;
        if let Some(last) = open {
            self.mark(&last)?;
        }
        if let Tail::Marked = self.tail {
            stream.wait(&self.event)?;
        }
        Ok(!matches!(self.tail, Tail::Finished) || !self.replaying.is_empty())
    }
}

impl Site<'_> {
    /// Orders this stream after the earlier collectives. The caller holds the turn.
    #[inline]
    pub(crate) fn enter_sequence(&self) -> Result<()> {
        let (order, stream) = (&self.runtime.sequence, &self.lane.stream);
        match &self.capture {
            None if order.runs_on(stream) => Ok(()),
            None => order.lock().follow(self.call, stream).map(drop),
            Some((capture, pins)) => self.enter_captured(*capture, pins),
        }
    }

    fn enter_captured(&self, capture: Capture, pins: &Arc<Pins>) -> Result<()> {
        let stream = &self.lane.stream;
        let mut sequence = self.runtime.sequence.lock();
        let before = sequence.captured.replace((capture.id, Arc::downgrade(stream)));
        if let Some((_, last)) = before.filter(|before| before.0 == capture.id) {
            if let Some(last) = last.upgrade().filter(|last| !same(last, stream)) {
                join(stream, &last)?;
            }
            return Ok(());
        }

        // The graph will be replayed on the stream that began the capture, which is one of these.
        let mut homes = self.runtime.streams.capturing()?;
        homes.retain(|(_, theirs)| theirs.id == capture.id);
        if let Tail::Open(last) = &sequence.tail
            && capture_of(last)?.is_none()
        {
            let last = last.clone();
            sequence.mark(&last)?;
        }
        if !self.lane.fleeting {
            sequence.replaying.extend(homes.into_iter().map(|home| (home.0, Arc::downgrade(pins))));
        }
        // A graph cannot wait for an event from outside it, so the host does.
        let event = matches!(sequence.tail, Tail::Marked).then(|| sequence.event.clone());
        drop(sequence);
        let awaited = Awaited::Fixed("the collectives that were queued before the capture");
        let limit = self.runtime.settings.timeout;
        event.map_or(Ok(()), |event| wait_event(self.call, &event, awaited, limit))
    }

    /// Makes what was just queued the last collective.
    #[inline]
    pub(crate) fn leave_sequence(&self) -> Result<()> {
        if self.capture.is_some() || self.runtime.sequence.runs_on(&self.lane.stream) {
            return Ok(());
        }
        self.become_tail()
    }

    fn become_tail(&self) -> Result<()> {
        let stream = &self.lane.stream;
        let mut sequence = self.runtime.sequence.lock();
        for (other, _) in sequence.replaying.iter().filter(|(other, _)| !same(other, stream)) {
            join(other, stream)?;
        }
        match &sequence.tail {
            _ if self.lane.fleeting => return sequence.mark(stream),
            Tail::Open(last) if same(last, stream) => {}
            _ => sequence.tail = Tail::Open(stream.clone()),
        }
        if sequence.replaying.iter().all(|(other, _)| same(other, stream)) {
            self.runtime.sequence.run.store(stream.cu_stream() as usize, Relaxed);
        }
        Ok(())
    }

    /// To be called before queueing anything that may wait for a peer.
    pub(crate) fn before_waiting(&self) -> Result<()> {
        let mut sequence = self.runtime.sequence.lock();
        match &sequence.tail {
            Tail::Open(last) if self.capture.is_none() && same(last, &self.lane.stream) => {
                sequence.mark(&self.lane.stream)
            }
            _ => Ok(()),
        }
    }
}

impl Runtime {
    /// Blocks until this PE's collectives have finished. The caller holds the turn.
    pub(super) fn finish_collectives(&self, call: &'static str, lane: &Lane) -> Result<()> {
        if self.sequence.lock().follow(call, &lane.stream)? {
            let awaited = Awaited::Fixed("the collectives that this PE queued earlier");
            wait_event(call, &lane.stream.record_event(None)?, awaited, self.settings.timeout)?;
            self.sequence.lock().tail = Tail::Finished;
        }
        Ok(())
    }
}
