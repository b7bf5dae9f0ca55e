//! Making teams.

use std::ffi::c_int;
use std::sync::Arc;
use std::sync::atomic::Ordering::SeqCst;

use super::team::{INVALID, Purpose, Team};
use super::{Call, INTERNAL, INVALID_VALUE, OUT_OF_MEMORY};
use crate::driver::Out;
use crate::engine;

/// The start of `nvshmem_team_config_t`.
#[repr(C)]
struct Config {
    version: c_int,
    contexts: c_int,
    id: u64,
}

const CONFIG_VERSION_2: c_int = (2 << 16) + 64;

fn meet(team: &Arc<Team>, purpose: impl Purpose) {
    engine::block_on(Arc::clone(team).sync(purpose));
}

/// The handles for a new team, if there are enough. One that spans nodes takes two more for the
/// library's use, and one with multicast its copies.
fn free_handles(call: &Call, members: &[usize]) -> Option<Vec<usize>> {
    let machine = &call.segment.machine;
    let own = if machine.on_one_node(members) { 1 } else { 3 };
    let copies = if machine.multicasts_to(members) { call.teams.copies } else { 0 };
    let free = |count| call.teams.free_handles(&call.segment, members, count);
    free(own)?;
    Some(free(own + copies).unwrap_or_else(|| {
        fail!(
            "{}: the library exits, as no slots are left for {copies} copies of the team",
            call.name
        )
    }))
}

fn ascend_evenly(members: &[usize]) -> bool {
    members.is_sorted() && members.windows(3).all(|three| three[0] + three[2] == 2 * three[1])
}

/// Collective over the parent. It gives `None` on every PE if the members have no handle left.
fn split(call: &Call, parent: &Arc<Team>, start: usize, step: usize, size: usize) -> Option<c_int> {
    require!(
        start == 0 || ascend_evenly(&parent.members),
        "{}: the library picks the wrong members from a parent that is not evenly spaced",
        call.name
    );
    let members: Vec<_> = (0..size).map(|rank| parent.members[start + rank * step]).collect();
    let (segment, purpose) = (&call.segment, (call.name, start, step, size));
    let offer = &segment.desk(members[0]).offer;
    if members[0] == segment.me {
        offer.store(segment.control.new_counter(), SeqCst);
    }
    call.cuda(call.transport.host_quiet());
    meet(parent, purpose);
    let (counter, handles) = (offer.load(SeqCst), free_handles(call, &members));
    meet(parent, purpose);
    handles.map(|handles| match members.contains(&segment.me) {
        true => call.teams.add(Team::new(segment, members, counter), handles),
        false => INVALID,
    })
}

#[unsafe(no_mangle)]
extern "C" fn nvshmem_team_split_strided(
    parent: c_int,
    start: c_int,
    step: c_int,
    size: c_int,
    _config: *const Config,
    _mask: i64,
    team: Out<c_int>,
) -> c_int {
    let call = Call::enter_unlimited("nvshmem_team_split_strided");
    team.set(INVALID);
    if parent == INVALID {
        return INVALID_VALUE;
    }
    let parent = call.team(parent);
    let last = i64::from(start) + i64::from(step) * (i64::from(size) - 1);
    require!(
        start >= 0 && step >= 1 && size >= 1 && last < parent.size() as i64,
        "{}: start {start}, stride {step} and size {size} do not fit a parent of {}",
        call.name,
        parent.size()
    );
    let made = split(&call, &parent, start as usize, step as usize, size as usize);
    made.map(|handle| team.set(handle)).map_or(INTERNAL, |()| 0)
}

/// Like the library, it returns 0 even when it has run out of handles.
#[unsafe(no_mangle)]
extern "C" fn nvshmem_team_split_2d(
    parent: c_int,
    width: c_int,
    _row_config: *const Config,
    _row_mask: i64,
    row: Out<c_int>,
    _column_config: *const Config,
    _column_mask: i64,
    column: Out<c_int>,
) -> c_int {
    let call = Call::enter_unlimited("nvshmem_team_split_2d");
    row.set(INVALID);
    column.set(INVALID);
    if parent == INVALID {
        return INVALID_VALUE;
    }
    require!(width >= 1, "{}: the width is {width}", call.name);
    let parent = call.team(parent);
    let (size, width) = (parent.size(), parent.size().min(width as usize));
    let rows = (0..size).step_by(width).map(|start| (&row, start, 1, width.min(size - start)));
    let columns = (0..width).map(|start| (&column, start, width, (size - start).div_ceil(width)));
    for (out, start, step, size) in rows.chain(columns) {
        if let Some(handle @ 0..) = split(&call, &parent, start, step, size) {
            out.set(handle);
        }
    }
    0
}

#[unsafe(no_mangle)]
extern "C" fn nvshmemx_team_get_uniqueid(id: Out<u64>) -> c_int {
    let call = Call::enter_unlimited("nvshmemx_team_get_uniqueid");
    id.give(call.segment.control.new_counter() as u64).map_or(INVALID_VALUE, |()| 0)
}

/// Shows every PE this one's id and rank, and returns the PEs that show the same id, by rank.
fn gather(call: &Call, id: u64, rank: usize, size: usize) -> Vec<usize> {
    let segment = Arc::clone(&call.segment);
    let desk = segment.desk(segment.me);
    desk.offer.store(segment.control.new_counter(), SeqCst);
    desk.joining_id.store(id, SeqCst);
    desk.joining_rank.store(rank + 1, SeqCst);
    (0..segment.pes).for_each(|pe| segment.desk(pe).wake());

    // The id is read first, since a PE clears its rank before it changes its id.
    let joiners = move || {
        let same = (0..segment.pes).filter(|&pe| segment.desk(pe).joining_id.load(SeqCst) == id);
        let ranked = same.map(|pe| (segment.desk(pe).joining_rank.load(SeqCst), pe));
        ranked.filter(|(rank, _)| *rank > 0).collect::<Vec<_>>()
    };
    let count = joiners.clone();
    engine::block_on(engine::until(move || count().len() >= size));
    let mut joiners = joiners();
    joiners.sort_unstable();
    require!(
        joiners.iter().map(|(rank, _)| *rank).eq(1..=size),
        "{}: the PEs with this id do not have each rank below {size} once",
        call.name
    );
    joiners.into_iter().map(|(_, pe)| pe).collect()
}

#[unsafe(no_mangle)]
extern "C" fn nvshmemx_team_init(
    team: Out<c_int>,
    config: Option<&Config>,
    _mask: i64,
    size: c_int,
    rank: c_int,
) -> c_int {
    let call = Call::enter_unlimited("nvshmemx_team_init");
    let (name, segment) = (call.name, &call.segment);
    team.set(INVALID);
    let Some(config) = config.filter(|it| it.version == CONFIG_VERSION_2 && it.id != u64::MAX)
    else {
        return INVALID_VALUE;
    };
    require!(
        (0..size).contains(&rank) && size as usize <= segment.pes,
        "{name}: there is no rank {rank} in a team of {size} out of {} PEs",
        segment.pes
    );
    let members = gather(&call, config.id, rank as usize, size as usize);
    let (machine, even) = (&segment.machine, ascend_evenly(&members));
    let multicast = machine.multicasts_to(&members);
    require!(
        !even || machine.release >= [3, 9, 0] || members.len().is_power_of_two() && !multicast,
        "{name}: the library's barrier signals the wrong PEs when a team made this way is evenly \
         spaced and its size is no power of two, and with multicast it confuses two such teams; use \
         nvshmem_team_split_strided"
    );
    let descending: Vec<_> = members.iter().rev().copied().collect();
    require!(
        !multicast
            || !([3, 5, 0]..[3, 9, 0]).contains(&machine.release)
            || !ascend_evenly(&descending)
            || descending[1] - descending[0] < 2,
        "{name}: with multicast the library hangs on a team that descends by a step of 2 or more"
    );
    let handles = free_handles(&call, &members);
    let counter = segment.desk(members[0]).offer.load(SeqCst);
    let made = Arc::new(Team::new(segment, members, counter));
    meet(&made, name);
    segment.desk(segment.me).joining_rank.store(0, SeqCst);
    call.cuda(call.transport.host_quiet());
    meet(&made, name);
    let made = Arc::into_inner(made).expect("its tasks have finished");
    handles.map(|handles| team.set(call.teams.add(made, handles))).map_or(OUT_OF_MEMORY, |()| 0)
}
