//! Keeps another library's tensor from it until the GPU has done with it.
//!
//! Its allocator knows only its own streams, and would give the memory to other work at once.

use std::collections::VecDeque;
use std::sync::{Arc, Mutex};

use cudarc::driver::CudaEvent;
use dlpark::AllocationDeleter;

use crate::error::Result;
use crate::runtime::{StreamCall, driver, lock};

/// Holds the last reference to each. A graph drops its own on a thread that may run no deleter.
static LOANS: Mutex<Vec<Arc<Loan>>> = Mutex::new(Vec::new());

pub(super) struct Loan {
    _deleter: AllocationDeleter,
    /// One after each use that may be unfinished.
    ends: Mutex<VecDeque<CudaEvent>>,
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
        match call.stream.cuda.record_event(None) {
            Ok(end) => lock(&self.ends).push_back(end),
            Err(error) => {
                std::mem::forget(self.clone());
                return Err(error.into());
            }
        }
        Ok(())
    }

    fn is_idle(&self) -> bool {
        let (mut ends, _relaxed) = (lock(&self.ends), driver::Relaxed::new());
        while ends.front().is_some_and(|end| end.try_is_complete() == Ok(true)) {
            ends.pop_front();
        }
        ends.is_empty()
    }
}

/// Runs the deleters of the tensors that nothing uses any more. One may wait for Python's lock, so
/// the caller holds none of this crate's.
pub(crate) fn return_finished() {
    let is_finished = |loan: &mut Arc<Loan>| Arc::get_mut(loan).is_some_and(|it| it.is_idle());
    let finished = Vec::from_iter(lock(&LOANS).extract_if(.., is_finished));
    drop(finished);
}
