//! Channels, exchanges and grids, each against a model on the host.

mod channels;
mod forests;
mod grids;
mod uneven;

use nvshmem::{Outcome, Pe, Pool, Team};

use crate::support::unchecked;

chapter! {
    pes = [1, 3, 5], on_two_nodes = [4], config = unchecked;
    channels::a_counted_wait_replays,
    channels::a_slow_receiver_loses_nothing,
    channels::messages_replay_in_place,
    channels::a_wait_for_a_message_is_cancelled,
    channels::bad_channels_are_refused,
    uneven::rows_arrive_and_return,
    uneven::counts_change_between_replays,
    uneven::faults_reach_every_member_and_move_nothing,
    uneven::bad_operands_are_refused,
    forests::leaves_gather_and_add,
    forests::bad_forests_are_refused,
    grids::boxes_tile_the_array,
    grids::halos_match_the_whole_array,
    grids::boxes_and_transposes_match_the_whole_array,
    grids::bad_grids_are_refused,
}

/// Runs a check on all PEs but the first in descending order, while that one does nothing.
fn on_a_team(pe: &Pe, check: impl FnOnce(&Pool, &Team) -> Outcome) -> Outcome {
    let (pool, index) = (pe.pool(1 << 20)?, pe.id().index());
    let team = pe.world().split_by((index > 0).then_some(0), -(index as i64))?;
    team.map_or(Ok(()), |team| check(&pool, &team))
}
