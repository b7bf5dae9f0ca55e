//! Asks the other PEs, once a collective has taken long, whether they took its teams in another order.

use bytemuck::Zeroable;
use cudarc::driver::result;
use nvshmem_device::PeId;
use nvshmem_sys as sys;

use super::history::Notice;
use super::library::lock_watched;
use super::sequence::Sequence;
use super::state::Runtime;
use super::watched_stream::{Inquiry, WatchedStream};
use crate::emulator::{Announced, Promise};
use crate::error::{Error, Result};

impl Inquiry for Runtime {
    fn inquire(&self, call: &'static str, sequences: u32) -> Result<()> {
        let stream = self.streams.take_private()?;
        let mut contested =
            self.sequences.all().filter(|sequence| sequences >> sequence.index & 1 == 1);
        let outcome = contested.try_for_each(|sequence| self.compare(call, sequence, &stream));
        stream.wait(call, None)?;
        self.streams.give_back(stream);
        outcome
    }
}

impl Runtime {
    /// Shows this PE's history, and holds it against those that the others show.
    fn compare(
        &self,
        call: &'static str,
        sequence: &Sequence,
        stream: &WatchedStream,
    ) -> Result<()> {
        if let Some(verdict) = sequence.history.verdict.get() {
            return Err(verdict.clone());
        }
        let (scratch, mine) = (lock_watched(&self.areas.scratch, call)?, sequence.history.notice());
        let (library, _step) = (self.library(call)?, Announced::step(Promise::Peeks));
        // SAFETY: the job is running, and the driver takes in a small pageable source at once.
        unsafe { result::memcpy_htod_async(sequence.notice, &[mine], stream.raw()) }?;
        drop(library);

        let fetch = |pe: PeId| {
            let (to, from, bytes) =
                (scratch.bounce as _, sequence.notice as _, size_of::<Notice>());
            let library = self.library(call)?;
            // SAFETY: both sides are symmetric and that long, and the PE exists.
            unsafe { sys::nvshmemx_getmem_on_stream(to, from, bytes, pe.as_raw(), stream.raw()) };
            drop(library);
            stream.wait(call, None)?;
            let (mut theirs, _library) = ([Notice::zeroed()], self.library(call)?);
            // SAFETY: the job is running, and the destination outlives the wait.
            unsafe { result::memcpy_dtoh_async(&mut theirs, scratch.bounce, stream.raw()) }?;
            stream.wait(call, None).map(|()| theirs[0])
        };
        for pe in (1..self.world.size()).map(|distance| self.world.ahead(distance)) {
            if mine.contradicts(&fetch(pe)?) {
                let here = "the collectives of two teams in one order";
                let there = "them in the other. Give each thread a `Team::duplicate`";
                let calls = vec![(vec![self.id()], here.into()), (vec![pe], there.into())];
                return Err(sequence
                    .history
                    .verdict
                    .get_or_init(|| Error::Mismatch { calls })
                    .clone());
            }
        }
        Ok(())
    }
}
