//! Makes the collectives of one sequence run one after another on the GPU, whatever streams they are on.
//!
//! While they stay on one stream that costs nothing. An event is recorded only when the stream
//! changes, or before a wait is queued behind the last collective: the next collective, which may be
//! an allocation, must not depend on that wait.

use std::sync::{Arc, Mutex, Weak};
use std::time::Duration;

use cudarc::driver::{CudaContext, CudaEvent, CudaStream};

use super::driver::{capture_of, join};
use super::mutex::lock;
use super::pins::Pins;
use super::streams::Streams;
use super::watchdog::Awaited;
use super::watched_stream::{Inquest, WatchedStream, wait_event};
use crate::error::{Error, Result};

#[derive(Debug)]
enum Tail {
    /// Every collective has finished.
    Finished,
    /// The last one is somewhere on this stream.
    Open(Arc<CudaStream>),
    /// The last one has finished when `OrderState::event` completes.
    Marked,
}

#[derive(Debug)]
struct OrderState {
    tail: Tail,
    event: Arc<CudaEvent>,
    /// Streams on which a live graph with collectives can be replayed at any time.
    replaying: Vec<(Arc<CudaStream>, Weak<Pins>)>,
    /// The capture and the stream of the last captured collective.
    captured: Option<(u64, Weak<CudaStream>)>,
}

fn same(a: &CudaStream, b: &CudaStream) -> bool {
    a.cu_stream() == b.cu_stream()
}

fn busy_capturing(call: &'static str) -> Error {
    let reason = "it must follow the collectives of a stream that is being captured. \
                  Queue it on that stream, or outside the capture";
    Error::NotCapturable { call, reason }
}

impl OrderState {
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

/// One order of collectives. All but `before_waiting` are called by one thread at a time.
#[derive(Debug)]
pub(crate) struct CollectiveOrder {
    state: Mutex<OrderState>,
    timeout: Option<Duration>,
}

impl CollectiveOrder {
    pub fn new(context: &Arc<CudaContext>, timeout: Option<Duration>) -> Result<Self> {
        let event = Arc::new(context.new_event(None)?);
        let state =
            OrderState { tail: Tail::Finished, event, replaying: Vec::new(), captured: None };
        Ok(Self { state: Mutex::new(state), timeout })
    }

    /// Lets go of the user's streams.
    pub fn clear(&self) {
        let mut state = lock(&self.state);
        state.tail = Tail::Finished;
        state.replaying.clear();
    }

    /// Orders a stream after the earlier collectives.
    pub fn enter(&self, call: &'static str, stream: &WatchedStream) -> Result<()> {
        lock(&self.state).follow(call, &stream.cuda).map(drop)
    }

    /// The same, for a stream that is being captured into the graph of `pins`.
    pub fn enter_captured(
        &self,
        call: &'static str,
        WatchedStream { cuda: stream, fleeting, .. }: &WatchedStream,
        pins: &Arc<Pins>,
        streams: &Streams,
    ) -> Result<()> {
        let mut state = lock(&self.state);
        let before = state.captured.replace((pins.capture, Arc::downgrade(stream)));
        if let Some((_, last)) = before.filter(|before| before.0 == pins.capture) {
            if let Some(last) = last.upgrade().filter(|last| !same(last, stream)) {
                join(stream, &last)?;
            }
            return Ok(());
        }

        // The graph will be replayed on the stream that began the capture, which is one of these.
        let mut homes = streams.capturing()?;
        homes.retain(|(_, theirs)| theirs.id == pins.capture);
        if let Tail::Open(last) = &state.tail
            && capture_of(last)?.is_none()
        {
            let last = last.clone();
            state.mark(&last)?;
        }
        state.replaying.retain(|(_, graph)| graph.strong_count() > 0);
        if !fleeting {
            state.replaying.extend(homes.into_iter().map(|home| (home.0, Arc::downgrade(pins))));
        }
        // A graph cannot wait for an event from outside it, so the host does.
        let event = matches!(state.tail, Tail::Marked).then(|| state.event.clone());
        drop(state);
        let awaited = Awaited::Fixed("the collectives that were queued before the capture");
        event.map_or(Ok(()), |event| wait_event(call, &event, awaited, self.timeout))
    }

    /// Makes what was just queued, outside a capture, the last collective.
    pub fn leave(
        &self,
        WatchedStream { cuda: stream, fleeting, .. }: &WatchedStream,
    ) -> Result<()> {
        let mut state = lock(&self.state);
        for (other, _) in state.replaying.iter().filter(|(other, _)| !same(other, stream)) {
            join(other, stream)?;
        }
        match &state.tail {
            _ if *fleeting => return state.mark(stream),
            Tail::Open(last) if same(last, stream) => {}
            _ => state.tail = Tail::Open(stream.clone()),
        }
        Ok(())
    }

    /// To be called before queueing, outside a capture, anything that may wait for a peer.
    pub fn before_waiting(&self, stream: &WatchedStream) -> Result<()> {
        let mut state = lock(&self.state);
        match &state.tail {
            Tail::Open(last) if same(last, &stream.cuda) => state.mark(&stream.cuda),
            _ => Ok(()),
        }
    }

    /// Blocks until the collectives have finished, by way of an idle private stream.
    pub fn finish(
        &self,
        call: &'static str,
        stream: &WatchedStream,
        inquest: Inquest,
    ) -> Result<()> {
        if lock(&self.state).follow(call, &stream.cuda)? {
            let awaited = Awaited::Fixed("the collectives that this PE queued earlier");
            let event = stream.cuda.record_event(None)?;
            inquest.wait_event(call, &event, awaited, self.timeout)?;
            lock(&self.state).tail = Tail::Finished;
        }
        Ok(())
    }
}
