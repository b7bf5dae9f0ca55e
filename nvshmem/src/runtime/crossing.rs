//! Asks the other PEs, once a collective has taken long, whether they queued theirs in another order.

use std::sync::atomic::Ordering;

use bytemuck::Zeroable;
use cudarc::driver::result;
use nvshmem_device::PeId;
use nvshmem_sys as sys;

use super::driver::Relaxed;
use super::history::Notice;
use super::sequence::Sequence;
use super::state::Runtime;
use super::watched_stream::{Inquest, Inquiry, WatchedStream};
use crate::emulator::{Announced, Promise};
use crate::error::{Error, Result};

const CALL: &str = "wait";

impl Inquiry for Runtime {
    #[inline]
    fn verdict(&self, sequences: u32) -> Result<()> {
        self.sequences_in(sequences).try_for_each(|sequence| {
            sequence.verdict().inspect_err(|_| _ = sequence.history.tell())
        })
    }

    /// On a thread of its own, since its copies and its locks may be held up where the wait is not. It
    /// only ever explains a hang, so a failure is dropped.
    fn open(&'static self, sequences: u32) {
        for sequence in self.sequences_in(sequences) {
            let is_open = &sequence.history.is_under_inquiry;
            let inquire = move || {
                _ = self.inquire(sequence);
                is_open.store(false, Ordering::Release);
            };
            let thread = || std::thread::Builder::new().name("nvshmem-inquiry".into());
            if !is_open.swap(true, Ordering::Acquire) && thread().spawn(inquire).is_err() {
                is_open.store(false, Ordering::Release);
            }
        }
    }
}

impl Runtime {
    /// What a wait for collectives of this sequence must look into.
    #[inline]
    pub fn inquest(&'static self, sequence: &Sequence) -> Inquest {
        let hosts_agree = self.settings.checked || self.machine.is_limited();
        let polls = !hosts_agree || sequence.history.is_contested();
        Inquest { inquiry: self, sequences: 1 << sequence.index, polls }
    }

    #[inline]
    fn sequences_in(&self, set: u32) -> impl Iterator<Item = &Sequence> {
        let most = if set == 1 { 1 } else { usize::MAX };
        self.sequences.all().take(most).filter(move |sequence| set >> sequence.index & 1 == 1)
    }

    fn inquire(&self, sequence: &Sequence) -> Result<()> {
        let _announced = Announced::call(CALL);
        self.bind(CALL)?;
        let (_relaxed, stream) = (Relaxed::new(), self.streams.take_private()?);
        self.compare(CALL, sequence, &stream)?;
        stream.wait(CALL, None).map(|()| self.streams.give_back(stream))
    }

    /// Shows this PE's history, and holds it against those that the others show.
    fn compare(
        &self,
        call: &'static str,
        sequence: &Sequence,
        stream: &WatchedStream,
    ) -> Result<()> {
        let mine = sequence.history.notice(!self.sequences.are_barriers_ignored());
        let (shown, fetched) =
            (sequence.memory.notices, sequence.memory.notices + size_of::<Notice>() as u64);
        let (library, _step) = (self.library(call)?, Announced::step(Promise::Peeks));
        // SAFETY: the job is running, and the driver takes in a small pageable source at once.
        unsafe { result::memcpy_htod_async(shown, &[mine], stream.raw()) }?;
        drop(library);

        let fetch = |pe: PeId| {
            let (to, from, bytes) =
                (fetched as _, shown as _, size_of::<Notice>());
            let library = self.library(call)?;
            // SAFETY: both sides are symmetric and that long, and the PE exists.
            unsafe { sys::nvshmemx_getmem_on_stream(to, from, bytes, pe.as_raw(), stream.raw()) };
            drop(library);
            stream.wait(call, None)?;
            let (mut theirs, _library) = ([Notice::zeroed()], self.library(call)?);
            // SAFETY: the job is running, and the destination outlives the wait.
            unsafe { result::memcpy_dtoh_async(&mut theirs, fetched, stream.raw()) }?;
            stream.wait(call, None).map(|()| theirs[0])
        };
        for pe in (1..self.world.size()).map(|distance| self.world.ahead(distance)) {
            if mine.contradicts(&fetch(pe)?) {
                let here = "a barrier and another collective, or the collectives of two teams in one order";
                let there = "them in the other, or left one out. Give each thread a `Team::duplicate`";
                let calls = vec![(vec![self.id()], here.into()), (vec![pe], there.into())];
                sequence.history.verdict.get_or_init(|| Error::Mismatch { calls });
                break;
            }
        }
        Ok(())
    }
}
