//! Allocations from the heap, which every PE must make in one order.
//!
//! How a program orders its threads is not seen. But two that are allocating at once are in no order.

use std::sync::Mutex;
use std::thread::ThreadId;

use super::actor::Doer;
use super::event::Event;
use super::log::emit;
use super::text::Text;
use crate::os::lock;

static UNDER_WAY: Mutex<Vec<(ThreadId, Text)>> = Mutex::new(Vec::new());

/// This thread's current call allocates.
pub fn begin() {
    let (mut under_way, site) = (lock(&UNDER_WAY), Doer::current().site("nvshmem_malloc"));
    under_way.iter().for_each(|&(_, other)| emit(Event::AllocateAtOnce([other, site])));
    under_way.push((std::thread::current().id(), site));
}

/// This thread's current call, of whatever kind, returns.
pub fn end() {
    lock(&UNDER_WAY).retain(|&(thread, _)| thread != std::thread::current().id());
}
