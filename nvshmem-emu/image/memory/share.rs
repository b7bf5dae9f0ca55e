//! How much of the pretend GPU's memory is in use.

use std::sync::atomic::{AtomicUsize, Ordering::SeqCst};

pub const DEVICE_BYTES: usize = 16 << 30;

static USED: AtomicUsize = AtomicUsize::new(0);
/// How much of it can be had.
static ROOM: AtomicUsize = AtomicUsize::new(DEVICE_BYTES);

/// A share of the GPU's memory, given back on drop.
pub struct Share(usize);

impl Share {
    pub fn take(bytes: usize) -> Option<Self> {
        let add = |used: usize| used.checked_add(bytes).filter(|used| *used <= ROOM.load(SeqCst));
        USED.fetch_update(SeqCst, SeqCst, add).ok().map(|_| Self(bytes))
    }

    pub fn free_bytes() -> usize {
        ROOM.load(SeqCst).saturating_sub(USED.load(SeqCst))
    }

    /// Makes the rest look as if another process had taken it.
    pub fn leave(bytes: usize) {
        ROOM.store(bytes.min(DEVICE_BYTES), SeqCst);
    }
}

impl Drop for Share {
    fn drop(&mut self) {
        USED.fetch_sub(self.0, SeqCst);
    }
}
