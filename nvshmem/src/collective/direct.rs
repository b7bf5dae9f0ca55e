//! Launches the multi-block collectives over peer pointers.

use crate::error::Result;
use crate::runtime::StreamCall;
use crate::shim::BLOCK_THREADS;
use crate::shim::abi::{self, CollectiveKind as Kind};
use crate::team::Team;

/// The bytes that a thread moves in one step.
const THREAD_BYTES: usize = 64;
/// The most blocks that may spin while a peer is late. More could keep it off a shared GPU, and
/// would starve the user's other streams.
const SPINNING_BLOCKS: u32 = 8;
/// The most threads of the kernel for small reductions.
const SMALL_THREADS: usize = 1024;

fn is_small(bytes: usize, members: usize) -> bool {
    bytes <= abi::SMALL_BYTES && bytes.next_multiple_of(16) * members <= abi::SMALL_TOTAL_BYTES
}

pub(super) fn issue(
    call: &StreamCall<'_>,
    team: &Team,
    operands: abi::Collective,
    enter: bool,
) -> Result<()> {
    let (shims, stream, members) = (&call.runtime.shims, &call.stream.cuda, &team.shared.direct);
    let mut launch = abi::DirectCollective {
        call: operands,
        state: team.shared.sequence.direct,
        team: team.as_raw() as u32,
        rank: team.rank() as u32,
        size: members.len() as u32,
        enter: enter.into(),
        leave: 1,
        fence: (enter && call.capture.is_some()).into(),
        members: Default::default(),
    };
    launch.members[..members.len()].copy_from_slice(members);

    let bytes = operands.bytes as usize;
    let (kernel, share) = match operands.kind {
        Kind::AllReduce if is_small(bytes, members.len()) => {
            let words = bytes.div_ceil(4);
            let threads = (words * members.len().min(SMALL_THREADS / words)) as u32;
            let _library = call.library()?;
            // SAFETY: the operands were checked, and every member is mapped at its offset.
            return unsafe { shims.direct_small.launch(stream, 1, threads, &launch) };
        }
        Kind::AllReduce => (&shims.direct_reduce, bytes / members.len()),
        Kind::ReduceScatter => (&shims.direct_reduce, bytes),
        Kind::Broadcast => (&shims.direct_copy, bytes / members.len()),
        Kind::AllToAll => (&shims.direct_copy, bytes * members.len()),
        _ => (&shims.direct_copy, bytes),
    };
    let mut blocks = shims.blocks_for(share / THREAD_BYTES);
    let _library = call.library()?;
    if enter && blocks <= 2 * SPINNING_BLOCKS {
        // A second step costs less than a second launch.
        blocks = blocks.min(SPINNING_BLOCKS);
    } else if enter {
        let gate = abi::DirectCollective {
            call: abi::Collective { bytes: 0, ..operands },
            leave: 0,
            ..launch
        };
        // SAFETY: as above; it touches only the state.
        unsafe { kernel.launch(stream, 1, 32, &gate) }?;
        (launch.enter, launch.fence) = (0, 0);
    }
    // SAFETY: as above.
    unsafe { kernel.launch(stream, blocks, BLOCK_THREADS, &launch) }
}
