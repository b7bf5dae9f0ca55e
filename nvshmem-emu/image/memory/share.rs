//! How much of the pretend GPU's memory is in use.

use std::sync::atomic::{AtomicUsize, Ordering::SeqCst};

pub const DEVICE_BYTES: usize = 16 << 30;

static USED: AtomicUsize = AtomicUsize::new(0);

/// A share of the GPU's memory, given back on drop.
pub struct Share(usize);

impl Share {
    pub fn take(bytes: usize) -> Option<Self> {
        let add = |used: usize| used.checked_add(bytes).filter(|used| *used <= DEVICE_BYTES);
        USED.fetch_update(SeqCst, SeqCst, add).ok().map(|_| Self(bytes))
    }

    pub fn free_bytes() -> usize {
        DEVICE_BYTES - USED.load(SeqCst)
    }
}

impl Drop for Share {
    fn drop(&mut self) {
        USED.fetch_sub(self.0, SeqCst);
    }
}
