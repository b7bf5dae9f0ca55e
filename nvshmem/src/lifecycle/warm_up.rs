//! Runs the library's small kernels that this crate uses. The driver loads a kernel when it is first
//! launched, and that can hang behind a wait that is already spinning.

use nvshmem_device::{Compare, PeId, Update};

use crate::error::Result;
use crate::memory::{Buffer, Signals};
use crate::ops::{Queue, WaitValue};
use crate::pe::Pe;
use crate::runtime::lock;

/// So many PEs have words of their own to put to.
const SENDERS: usize = 4096;

pub(super) fn run(pe: &Pe) -> Result<()> {
    let (runtime, q) = (pe.runtime, pe.on(pe.stream())?);
    let area = lock(&runtime.areas.scratch).bounce as *mut u64;
    // SAFETY: the bounce area lives as long as the job, and no PE uses it before the sync below.
    let (words, signals) =
        unsafe { (Buffer::from_raw(pe, area, 4 + 4 * SENDERS), Signals::from_raw(pe, area, 1)) };
    let signal = signals.get(0)?;
    q.signal(signal, pe.id(), Update::Add(0))?;
    if !pe.is_limited() {
        q.wait_signal(signal, Compare::Le, 0)?;
        let waits = [wait::<i16>, wait::<u16>, wait::<i32>, wait::<u32>, wait::<i64>, wait::<u64>];
        waits.iter().try_for_each(|wait| wait(&q, &words))?;
    }
    let mut after_me = (1..pe.size()).map(|step| (pe.id().index() + step) % pe.size());
    if let Some(far) = after_me.find(|&other| runtime.offsets.0[other].is_none()) {
        let (far, src) = (PeId::new(far), words.element(2)?);
        let dst = |put| words.element(4 + 4 * (pe.id().index() % SENDERS) + put);
        q.put(dst(0)?.at(far), src)?;
        q.put_nbi(dst(1)?.at(far), src)?;
        q.put_signal(dst(2)?.at(far), src, signal, Update::Add(0))?;
        q.put_signal_nbi(dst(3)?.at(far), src, signal, Update::Add(0))?;
    }
    q.quiet()?;
    q.wait()?;
    pe.sync_all()
}

/// Both waits for integers of one type, on a word that stays 0.
fn wait<T: WaitValue>(q: &Queue, words: &Buffer<u64>) -> Result<()> {
    let zeros = words.element(3)?.cast::<T>()?;
    q.wait_until(zeros, Compare::Eq, T::zeroed())?;
    q.wait_until_each(zeros, Compare::Eq, zeros)
}
