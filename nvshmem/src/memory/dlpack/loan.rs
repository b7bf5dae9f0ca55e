//! Keeps another library's tensor from it until the GPU has done with it.
//!
//! Its allocator knows only its own streams, and would give the memory to other work at once.

use std::collections::VecDeque;
use std::sync::{Arc, Mutex};

use cudarc::driver::result;
use dlpark::AllocationDeleter;

use crate::error::Result;
use crate::runtime::driver::{self, Mark};
use crate::runtime::{Runtime, StreamCall, lock, refuse_if_lent};

/// Holds the last reference to each. A graph drops its own on a thread that may run no deleter.
static LOANS: Mutex<Vec<Arc<Loan>>> = Mutex::new(Vec::new());

pub(super) struct Loan {
    _deleter: AllocationDeleter,
    /// One after each use that may be unfinished.
    ends: Mutex<VecDeque<Mark>>,
}

impl Loan {
    pub fn new(_deleter: AllocationDeleter) -> Arc<Self> {
        let loan = Arc::new(Self { _deleter, ends: Mutex::default() });
        lock(&LOANS).push(loan.clone());
        loan
    }

    /// Extends the loan over what the call has queued. A graph holds it by itself.
    pub fn note_use(self: &Arc<Self>, call: &StreamCall<'_>) -> Result<()> {
        if call.capture.is_some() || call.blocking {
            return Ok(());
        }
        self.is_idle();
        // SAFETY: the call has made the context of its stream current.
        match unsafe { Mark::new(call.stream.raw(), false) } {
            Ok(end) => lock(&self.ends).push_back(end),
            Err(error) => {
                std::mem::forget(self.clone());
                return Err(error);
            }
        }
        Ok(())
    }

    fn is_idle(&self) -> bool {
        let (mut ends, _relaxed) = (lock(&self.ends), driver::Relaxed::new());
        // SAFETY: the event is live.
        while ends.front().is_some_and(|end| unsafe { result::event::query(end.raw()) }.is_ok()) {
            ends.pop_front();
        }
        ends.is_empty()
    }
}

/// Runs the deleters of the tensors that nothing uses any more, and says whether there were any.
///
/// A deleter may wait for Python's lock, whose holder may be waiting for the library's. It may also
/// free memory, which spoils a capture. At such times the tensors are left for a later call.
pub(crate) fn return_finished(runtime: &Runtime) -> bool {
    let may_run = refuse_if_lent("")
        .and_then(|()| driver::bind(&runtime.context))
        .and_then(|()| runtime.streams.refuse_any_capture(""));
    if may_run.is_err() {
        return false;
    }
    let is_finished = |loan: &mut Arc<Loan>| Arc::get_mut(loan).is_some_and(|it| it.is_idle());
    let finished = Vec::from_iter(lock(&LOANS).extract_if(.., is_finished));
    !finished.is_empty()
}
