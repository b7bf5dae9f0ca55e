//! One call that queues work on a stream.

use std::any::Any;
use std::panic::Location;
use std::sync::Arc;
use std::time::Duration;

use nvshmem_device::PeId;

use super::driver::{self, Relaxed};
use super::fault::FaultCell;
use super::group::Group;
use super::library::LibraryLock;
use super::pins::Pins;
use super::profile::{Note, Profiled};
use super::sequence::Sequence;
use super::state::Runtime;
use super::uses::{Queueing, Uses};
use super::watched_stream::{Inquest, WatchedStream};
use crate::emulator::Announced;
use crate::error::{Error, Result};

/// Proof that the job is running and its context is current, with the state of the stream.
///
/// It is `pub` only because sealed traits name it; nothing outside the crate can.
#[derive(Debug)]
pub struct StreamCall<'a> {
    pub(crate) runtime: &'static Runtime,
    pub(crate) stream: &'a WatchedStream,
    pub(crate) name: &'static str,
    pub(crate) site: &'static Location<'static>,
    _announced: Announced,
    _profiled: Profiled,
    /// What the graph keeps alive, if the stream is being captured.
    pub(crate) capture: Option<Arc<Pins>>,
    /// Whether the call returns only when the stream is idle.
    pub(crate) blocking: bool,
    /// Whether it hands its operands to a user's kernel, which may keep their addresses.
    pub(crate) exposes: bool,
    _queueing: Option<Queueing<'a>>,
}

impl<'a> StreamCall<'a> {
    /// For a call that only queues work on a user's stream.
    #[inline]
    #[track_caller]
    pub(crate) fn queued(
        runtime: &'static Runtime,
        stream: &'a WatchedStream,
        name: &'static str,
    ) -> Result<Self> {
        let _announced = Announced::call(name);
        runtime.bind(name)?;
        let capture = driver::capture_of(&stream.cuda)?;
        let capture = capture.map(|capture| runtime.heap_users.graph(capture)).transpose()?;
        let _queueing = stream.progress.as_ref().map(|progress| progress.enter());
        let _profiled = runtime.profiler.call(name, capture.is_none().then_some(&stream.cuda));
        let site = Location::caller();
        Ok(Self {
            runtime,
            stream,
            name,
            site,
            _announced,
            _profiled,
            capture,
            blocking: false,
            exposes: false,
            _queueing,
        })
    }

    /// Queues work on a private stream and waits for it, whether or not all of it could be queued.
    ///
    /// Each thread gets a stream to itself, so that one blocked call does not hold up another.
    #[track_caller]
    pub(crate) fn blocking<R>(
        runtime: &'static Runtime,
        name: &'static str,
        limit: Option<Duration>,
        queue: impl FnOnce(&StreamCall<'_>) -> Result<R>,
    ) -> Result<R> {
        runtime.bind(name)?;
        let relaxed = Relaxed::new();
        let stream = runtime.streams.take_private()?;
        let _announced = Announced::call(name);
        let call = StreamCall {
            runtime,
            stream: &stream,
            name,
            site: Location::caller(),
            _announced,
            _profiled: runtime.profiler.call(name, None),
            capture: None,
            blocking: true,
            exposes: false,
            _queueing: None,
        };
        let outcome = queue(&call);
        stream.wait_relaxed(name, limit, &relaxed)?;
        drop(call);
        runtime.streams.give_back(stream);
        outcome
    }

    /// Takes the lock under which one C call or one launch is made.
    #[inline]
    pub(crate) fn library(&self) -> Result<LibraryLock> {
        self.runtime.library(self.name)
    }

    /// Checks that a handle is this job's. Under capture, keeps it alive for as long as the graph.
    #[inline]
    pub(crate) fn admit<T: Any + Send + Sync>(&self, job: &Runtime, handle: &Arc<T>) -> Result<()> {
        self.runtime.check_job(self.name, job)?;
        if let Some(pins) = &self.capture {
            pins.add(handle);
        }
        Ok(())
    }

    /// Tells a profiler of the bytes that the call is about to move between pairs of PEs.
    #[inline]
    pub(crate) fn note_flows<I>(&self, flows: impl FnOnce(PeId) -> I)
    where
        I: IntoIterator<Item = ([PeId; 2], u64)>,
    {
        self.runtime.profiler.note(|| Note::transfers(self.runtime.id(), flows(self.runtime.id())));
    }

    /// Tells a profiler what the call is about to do, where the host knows of no bytes.
    #[inline]
    pub(crate) fn note_text(&self, text: impl FnOnce() -> String) {
        self.runtime.profiler.note(|| Note::text(text()));
    }

    /// Records that the work being queued uses some memory.
    #[inline]
    pub(crate) fn note_use(&self, uses: &Uses) {
        match &self.stream.progress {
            Some(progress) if self.capture.is_none() && !self.exposes => uses.note(progress),
            _ if self.blocking => {}
            _ => uses.expose(),
        }
    }

    #[inline]
    pub(crate) fn refuse_capture(&self, reason: &'static str) -> Result<()> {
        match self.capture {
            None => Ok(()),
            Some(_) => Err(Error::NotCapturable { call: self.name, reason }),
        }
    }

    /// To be called before queueing anything that may wait for a peer, which the next collectives
    /// of all sequences but its own must not depend on.
    #[inline]
    pub(crate) fn before_waiting(&self, own: Option<&Sequence>) -> Result<()> {
        if self.capture.is_some() {
            return Ok(());
        }
        let own = own.map(|sequence| sequence.index);
        let mut others =
            self.runtime.sequences.all().filter(|sequence| Some(sequence.index) != own);
        others.try_for_each(|sequence| sequence.order.before_waiting(self.stream))
    }

    /// Orders the stream after the sequence's earlier collectives, within a `CollectiveCall`.
    #[inline]
    pub(crate) fn enter_order(&self, sequence: &Sequence) -> Result<()> {
        self.before_waiting(Some(sequence))?;
        let (order, streams) = (&sequence.order, &self.runtime.streams);
        match &self.capture {
            None => order.enter(self.name, self.stream),
            Some(pins) => order.enter_captured(self.name, self.stream, pins, streams),
        }
    }

    /// Records a collective, so that waits for its stream can name it and find out if it differs.
    #[inline]
    pub(crate) fn note_collective(&self, sequence: &Sequence, team: &Group) -> Result<()> {
        let inquest = self.runtime.inquest(sequence);
        self.stream.waits.note_collective(self.name, self.site, team.size(), Some(inquest));
        if let Some(pins) = &self.capture {
            sequence.history.exempt(team);
            // The graph is replayed on one of these, unseen and in an order of its own.
            for waits in self.runtime.streams.in_capture(pins.capture)? {
                waits.note_graph(Inquest { polls: true, ..inquest }, pins);
            }
        }
        Ok(())
    }

    /// Has the waits for what is being queued look into a cell that it may write.
    pub(crate) fn note_fault(&self, cell: &Arc<FaultCell>) -> Result<()> {
        match &self.capture {
            None => self.stream.waits.note_fault(cell, None),
            Some(pins) => {
                pins.add(cell);
                for waits in self.runtime.streams.in_capture(pins.capture)? {
                    waits.note_fault(cell, Some(Arc::downgrade(pins)));
                }
            }
        }
        Ok(())
    }

    /// Makes what was just queued the sequence's last collective.
    #[inline]
    pub(crate) fn leave_order(&self, sequence: &Sequence) -> Result<()> {
        if self.capture.is_some() { Ok(()) } else { sequence.order.leave(self.stream) }
    }
}
