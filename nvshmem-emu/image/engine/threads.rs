//! The threads that are in the engine, waiting for tasks.

use std::collections::BTreeMap;
use std::sync::Mutex;

use super::Mark;
use crate::caller::Caller;
use crate::os::{self, lock};

/// By the system's id. One that has a deadline has no marks.
static WAITING: Mutex<BTreeMap<u32, (Vec<Mark>, Caller)>> = Mutex::new(BTreeMap::new());

/// Keeps the thread on the list.
pub(super) struct Waiting(u32);

impl Waiting {
    pub fn for_marks(marks: &[Mark]) -> Self {
        let id = os::thread_id();
        lock(&WAITING).insert(id, (marks.to_vec(), Caller::current()));
        Self(id)
    }
}

impl Drop for Waiting {
    fn drop(&mut self) {
        lock(&WAITING).remove(&self.0);
    }
}

/// If a thread is in the engine: for whom, and whether it stays until some task ends.
pub fn visit_of(thread: u32) -> Option<(Caller, bool)> {
    let waiting = lock(&WAITING);
    waiting.get(&thread).map(|(marks, caller)| (*caller, !marks.iter().all(Mark::is_reached)))
}
