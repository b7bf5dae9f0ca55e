//! Asks the other PEs, once a collective has taken long, whether theirs differ or come in another
//! order.

use std::mem::offset_of;
use std::sync::atomic::Ordering;

use bytemuck::Pod;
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
use crate::shim::abi::SequenceState;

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

    /// Blocks until all work now queued in the context is done, and sweeps what was dropped before.
    pub fn drain(&'static self, call: &'static str) -> Result<()> {
        let inquest = self.sequences.all().fold(None, |all, it| Some(self.inquest(it).with(all)));
        let (inquest, awaited) =
            (inquest.expect("the job has a sequence"), self.streams.all_work());
        self.retired.drain(|event| inquest.wait_event(call, event, awaited, self.settings.timeout))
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
        self.compare(sequence, &stream)?;
        stream.wait(CALL, None).map(|()| self.streams.give_back(stream))
    }

    /// Shows this PE's history, and holds it against what the others show.
    fn compare(&self, sequence: &Sequence, stream: &WatchedStream) -> Result<()> {
        let mine = sequence.history.notice(!self.sequences.are_barriers_ignored());
        let shown = sequence.memory.notices;
        let (library, _step) = (self.library(CALL)?, Announced::step(Promise::Peeks));
        // SAFETY: the job is running, and the driver takes in a small pageable source at once.
        unsafe { result::memcpy_htod_async(shown, &[mine], stream.raw()) }?;
        drop(library);

        let broken = sequence.memory.state + offset_of!(SequenceState, broken) as u64;
        for pe in (1..self.world.size()).map(|distance| self.world.ahead(distance)) {
            let (here, there) = if mine.contradicts(&self.peek(sequence, stream, shown, pe)?) {
                (
                    "a barrier and another collective, or the collectives of two teams in one order",
                    "them in the other, or left one out. Give each thread a `Team::duplicate`",
                )
            } else if self.peek::<u32>(sequence, stream, broken, pe)? != 0 {
                ("a collective", "one that differed from another PE's, and now takes part in none")
            } else {
                continue;
            };
            let calls = vec![(vec![self.id()], here.into()), (vec![pe], there.into())];
            sequence.history.verdict.get_or_init(|| Error::Mismatch { calls });
            break;
        }
        Ok(())
    }

    /// Reads a part of the sequence's memory on `pe`.
    fn peek<T: Pod>(
        &self,
        sequence: &Sequence,
        stream: &WatchedStream,
        from: u64,
        pe: PeId,
    ) -> Result<T> {
        const { assert!(size_of::<T>() <= size_of::<Notice>()) };
        let (to, bytes) = (sequence.memory.notices + size_of::<Notice>() as u64, size_of::<T>());
        let library = self.library(CALL)?;
        // SAFETY: both sides are symmetric and that long, and the PE exists.
        unsafe {
            sys::nvshmemx_getmem_on_stream(to as _, from as _, bytes, pe.as_raw(), stream.raw())
        };
        drop(library);
        stream.wait(CALL, None)?;
        let (mut value, _library) = ([T::zeroed()], self.library(CALL)?);
        // SAFETY: the job is running, and the destination outlives the wait.
        unsafe { result::memcpy_dtoh_async(&mut value, to, stream.raw()) }?;
        stream.wait(CALL, None).map(|()| value[0])
    }
}
