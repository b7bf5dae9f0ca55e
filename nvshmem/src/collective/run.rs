//! One checked collective on its way to a stream, and the steps that all its paths share.

use super::operators::identity;
use crate::error::Result;
use crate::runtime::StreamCall;
use crate::runtime::summary::Summary;
use crate::shim::abi::{self, Collective, Finish};
use crate::shim::{BLOCK_THREADS, Kernel};
use crate::team::Team;

pub(super) struct Run<'a> {
    pub call: &'a StreamCall<'a>,
    pub team: &'a Team,
    pub operands: Collective,
    pub summary: Summary,
    /// Whether earlier kernels may have stored into a peer's operand, or a peer will load this one's.
    pub shows_stores: bool,
    /// Whether a member may write this one's source until its stream comes to the call.
    pub awaits_source: bool,
    pub rank: u64,
    pub size: u64,
}

/// Cuts `bytes` into pieces of at most `most`, as offset and size.
pub(super) fn cut(bytes: u64, most: u64) -> impl Iterator<Item = (u64, u64)> {
    (0..bytes).step_by(most as usize).map(move |start| (start, most.min(bytes - start)))
}

impl Run<'_> {
    pub fn greeting(&self) -> abi::Greeting {
        let sequence = self.team.shared.sequence;
        abi::Greeting {
            state: sequence.memory.state,
            difference: sequence.memory.difference,
            digest: self.summary.0,
            pe: self.call.runtime.id().as_raw(),
            fence: (self.shows_stores
                && self.call.capture.is_some()
                && self.team.shared.spans_gpus)
                .into(),
        }
    }

    /// Queues a wait until every member has come to this same call. If one has not and it `holds`,
    /// the stream never goes on, since what follows could not be called off.
    pub fn gate(&self, holds: bool) -> Result<()> {
        let (greeting, group) = (self.greeting(), self.team.group());
        let nobody = [greeting.pe; abi::MAX_DIRECT_MEMBERS];
        let mut gate =
            abi::Gate { greeting, turns: 0, holds: holds.into(), to: nobody, from: nobody };
        if self.team.shared.kind.direct {
            // As the direct kernels greet, since a member whose call differs may be in one.
            gate.to.iter_mut().zip(&group.members).for_each(|(to, pe)| *to = pe.as_raw());
            gate.from = gate.to;
        } else {
            gate.turns = self.size.next_power_of_two().ilog2();
            for turn in 0..gate.turns as usize {
                gate.to[turn] = group.ahead(1 << turn).as_raw();
                gate.from[turn] = group.ahead(group.size() - (1 << turn)).as_raw();
            }
        }
        // SAFETY: it touches only the sequence's memory.
        unsafe { self.launch(&self.call.runtime.shims.gate, (1, 32), &gate) }
    }

    /// Combines `parts` runs of `bytes`, `pitch` apart, and finishes the result into `dst`.
    ///
    /// # Safety
    /// Those ranges are this GPU's to use until the stream has passed the call.
    pub unsafe fn fold(
        &self,
        (dst, src, bytes): (u64, u64, u64),
        (parts, pitch): (u64, u64),
        finish: Finish,
    ) -> Result<()> {
        let (call, shims) =
            (Collective { dst, src, bytes, ..self.operands }, &self.call.runtime.shims);
        let identity = identity(call.element, call.operator);
        let (parts, members) = (parts as u32, self.size as u32);
        let fold = abi::Fold { call, pitch, identity, parts, members, finish };
        let grid = (shims.blocks_for(bytes.div_ceil(16) as usize), BLOCK_THREADS);
        // SAFETY: the caller vouches for the ranges.
        unsafe { self.launch(&shims.fold, grid, &fold) }
    }

    /// # Safety
    /// As for [`Kernel::launch`], apart from the lock.
    pub unsafe fn launch<A>(
        &self,
        kernel: &Kernel<A>,
        (blocks, threads): (u32, u32),
        argument: &A,
    ) -> Result<()> {
        // SAFETY: shut-down waits for the call that holds the sequence, and the caller vouches for
        // the rest. A full launch queue blocks here, where the library's lock would stop other threads.
        unsafe { kernel.launch(&self.call.stream.cuda, blocks, threads, argument) }
    }
}
