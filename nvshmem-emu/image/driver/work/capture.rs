//! Stream capture, with the rules by which a call spoils it.

use std::cell::Cell;
use std::ffi::c_uint;
use std::sync::atomic::{AtomicBool, Ordering::SeqCst};
use std::sync::{Arc, Mutex};

use super::graph::{self, GRAPHS, Graph, Node, Work};
use crate::driver::abi::{Handle, valid};
use crate::driver::status::{Error, Status};
use crate::os::lock;

const GLOBAL: c_uint = 0;
pub const RELAXED: c_uint = 2;

static ACTIVE: Mutex<Vec<Arc<Capture>>> = Mutex::new(Vec::new());

thread_local!(pub static THREAD_MODE: Cell<c_uint> = const { Cell::new(GLOBAL) });

/// What a capture knows of a stream.
pub struct Seat {
    /// Whether it takes turns with the context's legacy stream.
    pub blocking: bool,
    pub is_legacy: bool,
    /// Its part in a capture.
    pub branch: Mutex<Option<Branch>>,
}

struct Capture {
    graph: Arc<Mutex<Graph>>,
    /// The graph's handle, which is also the capture's id.
    handle: Handle,
    context: Handle,
    mode: c_uint,
    thread: usize,
    /// The stream where it began, then those forked from it. Empty once it has ended.
    streams: Mutex<Vec<Arc<Seat>>>,
    spoiled: AtomicBool,
}

impl Capture {
    fn began_in(&self, stream: &Arc<Seat>) -> bool {
        lock(&self.streams).first().is_some_and(|first| Arc::ptr_eq(first, stream))
    }

    /// Releases the streams, and returns the last nodes of each.
    fn end(self: &Arc<Self>) -> Vec<Vec<usize>> {
        lock(&ACTIVE).retain(|other| !Arc::ptr_eq(other, self));
        let streams = std::mem::take(&mut *lock(&self.streams));
        streams.iter().filter_map(|stream| Some(lock(&stream.branch).take()?.last)).collect()
    }

    fn discard_graph(&self) {
        // It is already gone if the program destroyed it during the capture.
        let _ = graph::destroy(self.handle);
    }
}

/// A position in a capture: the nodes that the next one will depend on.
#[derive(Clone)]
pub struct Branch {
    capture: Arc<Capture>,
    last: Vec<usize>,
}

impl Branch {
    pub fn check(&self) -> Status {
        match self.capture.spoiled.load(SeqCst) {
            true => Err(Error::STREAM_CAPTURE_INVALIDATED),
            false => Ok(()),
        }
    }

    pub fn spoil(&self, error: Error) -> Error {
        self.capture.spoiled.store(true, SeqCst);
        error
    }

    /// The error for a host that waits for this position.
    pub fn refuse_host(&self) -> Error {
        if self.has_ended() { Error::INVALID_VALUE } else { self.spoil(Error::CAPTURED_EVENT) }
    }

    pub fn append(&mut self, work: Work) -> Status {
        self.check()?;
        let nodes = &mut lock(&self.capture.graph).nodes;
        let after = std::mem::replace(&mut self.last, vec![nodes.len()]);
        nodes.push(Node { work, after });
        Ok(())
    }

    /// Makes `stream` depend on this position, which draws it into the capture.
    pub fn join_into(self, stream: &Arc<Seat>) -> Status {
        valid(!self.has_ended())?;
        self.check()?;
        if stream.is_legacy {
            return Err(self.spoil(Error::STREAM_CAPTURE_IMPLICIT));
        }
        match &mut *lock(&stream.branch) {
            Some(own) if Arc::ptr_eq(&own.capture, &self.capture) => own.last.extend(self.last),
            Some(own) => return Err(own.spoil(self.spoil(Error::STREAM_CAPTURE_MERGE))),
            own @ None => {
                lock(&self.capture.streams).push(Arc::clone(stream));
                *own = Some(self);
            }
        }
        Ok(())
    }

    fn has_ended(&self) -> bool {
        lock(&self.capture.streams).is_empty()
    }
}

fn this_thread() -> usize {
    THREAD_MODE.with(|mode| mode.as_ptr() as usize)
}

/// Spoils the captures that `conflicts` picks, and fails if there were any.
fn forbid(error: Error, conflicts: impl Fn(&Capture) -> bool) -> Status {
    let mut status = Ok(());
    for capture in lock(&ACTIVE).iter().filter(|capture| conflicts(capture)) {
        capture.spoiled.store(true, SeqCst);
        status = Err(error);
    }
    status
}

/// For calls that concern all of a context's streams.
pub fn forbid_in(context: Handle) -> Status {
    forbid(Error::STREAM_CAPTURE_UNSUPPORTED, |capture| capture.context == context)
}

/// For calls that the driver deems unsafe near a capture: allocating, freeing and waiting.
pub fn forbid_unless_relaxed() -> Status {
    let mode = THREAD_MODE.get();
    forbid(Error::STREAM_CAPTURE_UNSUPPORTED, |capture| match capture.thread == this_thread() {
        true => mode != RELAXED && capture.mode != RELAXED,
        false => mode == GLOBAL && capture.mode == GLOBAL,
    })
}

/// For work in the legacy stream, which would wait for a blocking stream that is capturing.
pub fn forbid_legacy(context: Handle) -> Status {
    forbid(Error::STREAM_CAPTURE_IMPLICIT, |capture| {
        capture.context == context && lock(&capture.streams).iter().any(|each| each.blocking)
    })
}

/// Drops the capture that began in a stream that is being destroyed.
pub fn abandon(stream: &Arc<Seat>) {
    if let Some(capture) = capture_of(stream).filter(|capture| capture.began_in(stream)) {
        capture.end();
        capture.discard_graph();
    }
}

/// The id of the capture that a stream is in, and whether it is spoiled.
pub fn state(stream: &Seat) -> Option<(Handle, bool)> {
    capture_of(stream).map(|capture| (capture.handle, capture.spoiled.load(SeqCst)))
}

fn capture_of(stream: &Seat) -> Option<Arc<Capture>> {
    lock(&stream.branch).as_ref().map(|branch| Arc::clone(&branch.capture))
}

pub fn begin(stream: &Arc<Seat>, context: Handle, mode: c_uint) -> Status {
    if stream.is_legacy {
        return Err(Error::STREAM_CAPTURE_UNSUPPORTED);
    }
    if state(stream).is_some() {
        return Err(Error::ILLEGAL_STATE);
    }
    let graph = Arc::default();
    let capture = Arc::new(Capture {
        handle: GRAPHS.add(Arc::clone(&graph)),
        graph,
        context,
        mode,
        thread: this_thread(),
        streams: Mutex::new(vec![Arc::clone(stream)]),
        spoiled: AtomicBool::new(false),
    });
    lock(&ACTIVE).push(Arc::clone(&capture));
    *lock(&stream.branch) = Some(Branch { capture, last: Vec::new() });
    Ok(())
}

/// Returns the graph.
pub fn end(stream: &Arc<Seat>) -> Status<Handle> {
    let capture = capture_of(stream).ok_or(Error::ILLEGAL_STATE)?;
    if !capture.began_in(stream) {
        capture.spoiled.store(true, SeqCst);
        return Err(Error::STREAM_CAPTURE_UNMATCHED);
    }
    let ends = capture.end();
    let error = if capture.mode != RELAXED && capture.thread != this_thread() {
        Error::STREAM_CAPTURE_WRONG_THREAD
    } else if capture.spoiled.load(SeqCst) {
        Error::STREAM_CAPTURE_INVALIDATED
    } else if !lock(&capture.graph).all_lead_to(&ends[0]) {
        Error::STREAM_CAPTURE_UNJOINED
    } else {
        return Ok(capture.handle);
    };
    capture.discard_graph();
    Err(error)
}
