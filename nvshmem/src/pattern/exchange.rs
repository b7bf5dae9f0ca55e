//! What the two exchanges of rows share: their state, their routes and their launch.

use std::sync::Arc;

use super::allocator::Allocator;
use crate::error::Result;
use crate::memory::Buffer;
use crate::runtime::fault::FaultCell;
use crate::runtime::{CollectiveCall, StreamCall};
use crate::shim::abi::{DIRECT_THREADS, Progress, Route, Rows, UNMAPPED};
use crate::shim::{BLOCK_THREADS, Kernel};
use crate::team::Team;

/// The bytes that a thread has in flight at once.
const THREAD_BYTES: u64 = 64;

#[derive(Debug)]
pub(super) struct Exchange {
    pub team: Team,
    /// The `Progress` and its signals, then the parts that `new` was asked for.
    pub memory: Buffer<u8>,
    fault: Arc<FaultCell>,
}

/// The blocks of a launch, and the threads of each.
pub(super) type Shape = (u32, u32);

impl Exchange {
    /// Allocates parts of so many bytes, the same on every member, and gives where each starts.
    #[track_caller]
    pub fn new<A: Allocator, const N: usize>(
        allocator: &A,
        team: &Team,
        name: &'static str,
        parts: [usize; N],
    ) -> Result<(Self, [usize; N])> {
        let (pe, mut end) = (A::pe(allocator), size_of::<Progress>() + 3 * 8 * team.size());
        let starts = parts.map(|bytes| {
            let start = end.checked_next_multiple_of(128).unwrap_or(end);
            end = start.saturating_add(bytes);
            start
        });
        let (memory, fault) =
            (A::zeros(allocator, team, end)?, pe.runtime.areas.faults.take(name, pe.id())?);
        Ok((Self { team: team.clone(), memory, fault }, starts))
    }

    pub fn address(&self, start: usize) -> u64 {
        self.memory.view().address() + start as u64
    }

    pub fn route(&self, rank: usize, end: u32, shift: u32) -> Result<Route> {
        let pe = self.team.members()[rank];
        let offset = self.team.runtime().offsets.of(pe)?.unwrap_or(UNMAPPED);
        Ok(Route { offset, end, shift, pe: pe.as_raw(), rank: rank as u32 })
    }

    /// For both phases, over the routes that start there.
    pub fn rows(&self, routes: usize, count: usize) -> Rows {
        Rows {
            routes: self.address(routes),
            progress: self.address(0),
            fault: self.fault.address,
            route_count: count as u32,
            rank: self.team.rank() as u32,
            networked: (!self.team.shared.kind.mapped).into(),
            first_phase: 1,
            second_phase: 1,
            ..Rows::default()
        }
    }

    /// The largest useful grid that may wait for peers, and the bytes that it has in flight.
    pub fn waiting_grid(&self, bytes: u64) -> (Shape, u64) {
        let (threads, most) = (bytes.div_ceil(16), self.team.shared.sequence.waiting_blocks.into());
        let each = threads.div_ceil(most).next_multiple_of(32).clamp(128, DIRECT_THREADS as u64);
        let blocks = threads.div_ceil(each).clamp(1, most);
        ((blocks as u32, each as u32), blocks * each * THREAD_BYTES)
    }

    /// For a launch in which at most one block waits.
    pub fn full_grid(&self, bytes: u64) -> Shape {
        (self.team.runtime().shims.blocks_for(bytes.div_ceil(THREAD_BYTES) as usize), BLOCK_THREADS)
    }

    /// Queues the launches after the earlier collectives of the team's sequence, since all that wait
    /// share the room that it has on the GPU.
    ///
    /// # Safety
    /// The arguments' addresses are this exchange's, or checked operands that the call has admitted.
    #[track_caller]
    pub unsafe fn launch<A>(
        &self,
        call: &StreamCall<'_>,
        kernel: &Kernel<A>,
        launches: &[(Shape, A)],
    ) -> Result<()> {
        let (runtime, sequence) = (call.runtime, self.team.shared.sequence);
        call.admit(self.team.runtime(), &self.team.shared)?;
        self.memory.owner.admit(call)?;
        let mut collective = CollectiveCall::on(runtime, sequence, call.name)?;
        call.enter_order(sequence)?;
        call.note_collective(sequence, self.team.group())?;
        call.note_fault(&self.fault)?;
        let outcome = launches.iter().try_for_each(|((blocks, threads), argument)| {
            // SAFETY: shut-down waits for the call that holds the sequence, and the caller vouches for
            // the rest.
            unsafe { kernel.launch(&call.stream.cuda, *blocks, *threads, argument) }
        });
        collective.in_step(outcome.and_then(|()| call.leave_order(sequence)))
    }
}
