//! The room that the pretend GPU has for blocks, which all kernels share.

use std::sync::atomic::{AtomicU32, Ordering::SeqCst};

use crate::driver::device::MULTIPROCESSORS;

/// The parts into which a multiprocessor is divided.
const PARTS: u32 = 1 << 20;

static FREE: AtomicU32 = AtomicU32::new(MULTIPROCESSORS as u32 * PARTS);

/// What one block of a launch takes.
#[derive(Clone, Copy)]
pub struct Footprint(u32);

impl Footprint {
    pub fn of_one_in(blocks_each: u32) -> Self {
        Self(PARTS / blocks_each)
    }

    pub fn take(self) -> bool {
        FREE.fetch_update(SeqCst, SeqCst, |free| free.checked_sub(self.0)).is_ok()
    }

    pub fn give_back(self) {
        FREE.fetch_add(self.0, SeqCst);
    }
}
