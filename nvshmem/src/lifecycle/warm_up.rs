//! Runs the library's small kernels that this crate uses. The driver loads a kernel when it is first
//! launched, and that can hang behind a wait that is already spinning.

use nvshmem_device::{Compare, PeId, Update};

use crate::error::Result;
use crate::memory::{Buffer, Signals};
use crate::pe::Pe;
use crate::runtime::lock;

pub(super) fn run(pe: &Pe) -> Result<()> {
    let (runtime, q) = (pe.runtime, pe.on(pe.stream())?);
    let area = lock(&runtime.scratch).bounce as *mut u64;
    // SAFETY: the bounce area lives as long as the job, and no PE uses it before the sync below.
    let (words, signals) =
        unsafe { (Buffer::from_raw(pe, area, 3), Signals::from_raw(pe, area, 1)) };
    let signal = signals.get(0)?;
    if !pe.is_limited() {
        q.wait_signal(signal, Compare::Ge, 0)?;
    }
    let mut after_me = (1..pe.size()).map(|step| (pe.id().index() + step) % pe.size());
    if let Some(far) = after_me.find(|&other| runtime.offsets[other].is_none()) {
        let (dst, src) = (words.element(1)?.at(PeId::new(far)), words.element(2)?);
        q.put(dst, src)?;
        q.put_nbi(dst, src)?;
        q.put_signal(dst, src, signal, Update::Add(0))?;
        q.put_signal_nbi(dst, src, signal, Update::Add(0))?;
    }
    q.quiet()?;
    q.wait()?;
    let limit = runtime.settings.timeout;
    runtime.blocking("init", limit, |site| site.meet_in_library(pe.world(), false))
}
