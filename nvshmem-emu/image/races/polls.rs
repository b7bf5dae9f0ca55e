//! Keeps threads that spin on a word from filling the log.

use std::collections::BTreeMap;
use std::sync::Mutex;

use super::event::{Access, BufferId, Condition, Effect, Event};
use super::unit::Unit;
use crate::number::Comparison;
use crate::os::lock;

/// The word that each thread has read last and its value, since its warp did anything else.
static LATEST: Mutex<BTreeMap<Unit, (BufferId, usize, u64)>> = Mutex::new(BTreeMap::new());

/// Whether a thread has only seen again what it has just seen, and so learnt nothing.
pub fn is_repeat(event: &Event) -> bool {
    let by = match *event {
        Event::Access(Access { by, buffer, offset, effect, .. })
            if by.thread_number().is_some() =>
        {
            if let Effect::Observe { condition: Some(condition), acquires: false } = effect
                && let Condition { comparison: Comparison::Equal, value, .. } = condition
            {
                let seen = (buffer.id, offset, value);
                return lock(&LATEST).insert(by, seen) == Some(seen);
            }
            by
        }
        Event::Retire(by) | Event::Fence { by, .. } | Event::Gather { block: by, .. } => by,
        _ => return false,
    };
    let (mut latest, block) = (lock(&LATEST), by.block());
    // An access or a fence may be that of a whole warp.
    let threads = match by.thread_number() {
        Some(thread) => by.with_thread(thread / 32 * 32)..by.with_thread(thread / 32 * 32 + 32),
        None => block..block.stranger(),
    };
    while let Some((&thread, _)) = latest.range(threads.clone()).next() {
        latest.remove(&thread);
    }
    false
}
