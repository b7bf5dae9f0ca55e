//! The library's barriers and data collectives.

use std::ffi::c_int;
use std::sync::Arc;

use super::exchange::{Exchange, Pattern};
use super::faults::Issuer;
use super::team::{NODE, Purpose, SAME_GPU, SAME_PLACE_ON_NODE, Team, WORLD};
use super::{Call, Job};
use crate::driver::Handle;
use crate::engine::{self, delay};
use crate::races::{Fence, note};

/// Barriers and syncs match each other, from the host or the GPU.
pub const BARRIER: &str = "a barrier or sync";
/// From this size, the library reduces in segments, and in a different order on each PE.
const SEGMENTED_BYTES: usize = 32 << 10;

impl Job {
    /// A kernel's barrier, or its sync if it need not `complete` this PE's transfers first.
    pub async fn barrier(self: Arc<Self>, team: Arc<Team>, complete: bool, purpose: impl Purpose) {
        let _claim = team.claim(purpose);
        if complete {
            self.transport.quiet().await;
            note::fence(Fence::Quiet);
        }
        team.meet(purpose).await;
    }
}

/// The blocking barrier that other calls hold.
pub(super) fn barrier_all(call: &Call, purpose: impl Purpose) {
    barrier(call, WORLD, true, None, purpose);
}

fn barrier(call: &Call, team: c_int, complete: bool, stream: Option<Handle>, why: impl Purpose) {
    let (job, team) = (Arc::clone(call), call.team(team));
    call.run(stream, |carrier| {
        match stream {
            None if complete => call.transport.host_quiet()?,
            Some(_) if complete => call.transport.hand_over(carrier)?,
            _ => {}
        }
        if call.limited && stream.is_some() {
            require!(!carrier.is_capturing(), "{}: cannot be captured without MPS", call.name);
            // The PEs that share the GPU meet on the CPU.
            engine::block_on(call.team(SAME_GPU).sync(why));
        }
        carrier.submit(move || job.barrier(team, complete, why))
    });
}

macro_rules! barriers {
    ($($complete:literal: $all:ident, $all_on_stream:ident, $team:ident, $on_stream:ident;)*) => {$(
        #[unsafe(no_mangle)]
        extern "C" fn $all() {
            barrier(&Call::enter(stringify!($all)), WORLD, $complete, None, BARRIER);
        }

        #[unsafe(no_mangle)]
        extern "C" fn $all_on_stream(stream: Handle) {
            let call = Call::enter(stringify!($all_on_stream));
            barrier(&call, WORLD, $complete, Some(stream), BARRIER);
        }

        #[unsafe(no_mangle)]
        extern "C" fn $team(team: c_int) -> c_int {
            barrier(&Call::enter_unlimited(stringify!($team)), team, $complete, None, BARRIER);
            0
        }

        #[unsafe(no_mangle)]
        extern "C" fn $on_stream(team: c_int, stream: Handle) -> c_int {
            let call = Call::enter_unlimited(stringify!($on_stream));
            barrier(&call, team, $complete, Some(stream), BARRIER);
            0
        }
    )*};
}

barriers! {
    true: nvshmem_barrier_all, nvshmemx_barrier_all_on_stream,
        nvshmem_barrier, nvshmemx_barrier_on_stream;
    false: nvshmem_sync_all, nvshmemx_sync_all_on_stream,
        nvshmem_team_sync, nvshmemx_team_sync_on_stream;
}

/// What the members of a data collective must agree on.
#[derive(Clone, Copy, Debug, Hash)]
struct Collective {
    pattern: Pattern,
    bytes: usize,
    dst_offset: usize,
    src_offset: usize,
}

/// A checked data collective. It does not wait for the other members before it touches their memory.
#[derive(Clone)]
pub struct DataCollective {
    purpose: Collective,
    exchange: Exchange,
    team: Arc<Team>,
    /// The other teams whose state it uses.
    borrowed: Vec<Arc<Team>>,
}

impl DataCollective {
    pub async fn run(self) {
        let Self { purpose, exchange, team, borrowed } = self;
        let _claims: Vec<_> = borrowed.iter().chain([&team]).map(|it| it.claim(purpose)).collect();
        delay::perhaps().await;
        match purpose {
            Collective {
                pattern: Pattern::AllReduce(element, _),
                bytes: SEGMENTED_BYTES..,
                ..
            } if element.is_float() => {
                exchange.run_in_own_order();
            }
            _ => exchange.run(),
        }
        if purpose.pattern == (Pattern::Broadcast { root: team.rank }) {
            team.arrive(purpose, false).await;
        } else {
            team.meet(purpose).await;
        }
    }
}

impl Job {
    pub(super) fn collective(
        &self,
        name: &'static str,
        pattern: Pattern,
        element_bytes: usize,
        team: c_int,
        [dst, src, count]: [usize; 3],
        issuer: Issuer,
    ) -> DataCollective {
        let team = self.teams.get(name, team);
        let size = team.size();
        require!(
            pattern.blocks(size).iter().all(|&blocks| count.saturating_mul(blocks) < 1 << 31),
            "{name}: {count} elements in a team of {size} overflow the library's 32-bit offsets"
        );
        self.check_collective(name, &team, pattern, [count, element_bytes], issuer);
        let bytes = count * element_bytes;
        let exchange =
            Exchange::new(name, pattern, [dst, src, bytes], team.rank, team.members.clone());
        // The library moves 16-bit elements in pairs.
        let alignment = if element_bytes == 2 { 4 } else { element_bytes };
        let [dst, src] =
            [&exchange.dst, &exchange.src].map(|place| place.clone().aligned(alignment));
        let is_broadcast = matches!(pattern, Pattern::Broadcast { .. });
        require!(
            !dst.overlaps(&src) || is_broadcast && exchange.is_in_place(),
            "{name}: the operands overlap, and the library's results are wrong in place"
        );

        let (dst_offset, src_offset) = (dst.heap_offset(), src.heap_offset());
        let purpose = Collective { pattern, bytes, dst_offset, src_offset };
        let mut borrowed = Vec::new();
        if matches!(pattern, Pattern::AllReduce(..)) && size == self.segment.pes {
            borrowed.extend([NODE, SAME_PLACE_ON_NODE].map(|handle| self.teams.get(name, handle)));
            borrowed.retain(|other| !Arc::ptr_eq(other, &team));
        }
        DataCollective { purpose, exchange, team, borrowed }
    }
}

/// Any of the host's data collectives.
pub(super) fn data(
    name: &'static str,
    pattern: Pattern,
    element_bytes: usize,
    team: c_int,
    operands: [usize; 3],
    stream: Option<Handle>,
) -> c_int {
    let call = Call::enter_unlimited(name);
    require!(operands[2] > 0, "{name}: the count is 0, for which the library launches no threads");
    let captured = stream.is_some_and(|stream| call.stream(stream).is_capturing());
    let collective =
        call.collective(name, pattern, element_bytes, team, operands, Issuer::Host { captured });
    call.run(stream, |stream| stream.submit(move || collective.run()));
    0
}
