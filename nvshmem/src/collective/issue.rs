//! Checks a collective, and queues it after the earlier ones of its sequence.

use nvshmem_device::{Block, Scope};

use super::arguments::Request;
use super::{direct, library};
use crate::config::Algorithm;
use crate::error::Result;
use crate::machine::Quirk;
use crate::machine::collective_path::{self, CollectivePath};
use crate::runtime::agreement::Tally;
use crate::runtime::{CollectiveCall, StreamCall};
use crate::shim::abi::{self, CollectiveKind};
use crate::shim::group_threads;
use crate::team::Team;

/// How a queue runs its collectives.
#[derive(Clone, Copy, Debug, Hash)]
pub(super) struct Style {
    pub scope: Option<u32>,
    pub entry_barrier: bool,
}

pub(super) fn collective(
    call: &StreamCall<'_>,
    team: &Team,
    style: Style,
    request: &Request<'_>,
) -> Result<()> {
    let (runtime, group, sequence) = (call.runtime, team.group(), team.shared.sequence);
    call.admit(team.runtime(), &team.shared)?;
    let mut collective = CollectiveCall::on(runtime, sequence, call.name)?;
    let mut checked = check(call, team, style, request);
    // Without MPS the library's barrier spins on the host, so it is entered only together.
    if runtime.settings.checked || runtime.machine.is_limited() {
        let direct = request.moves_data() && team.algorithm() == Algorithm::Direct;
        let path = checked
            .as_ref()
            .ok()
            .filter(|_| direct)
            .map(|it| path(team, it) == CollectivePath::Direct);
        let direct = path.unwrap_or(direct);
        let compared = request.compared(runtime, team.rank());
        let arguments = format!("{compared}{}", describe(style, direct));
        let key = ((&compared, style, direct), &arguments as _);
        checked = collective.agree(group, key, checked, Tally::default()).map(|(it, _)| it);
    }
    let operands = checked?;

    if call.capture.is_some() {
        sequence.history.exempt(group);
    }
    sequence.history.add(group);
    call.stream.waits.note_collective(call.name, call.site, group.size());
    if sequence.history.is_contested() {
        call.stream.waits.note_contest(runtime, sequence.index);
    }
    collective.in_step(issue(call, team, style, operands).and_then(|()| call.leave_order(sequence)))
}

fn check(
    call: &StreamCall<'_>,
    team: &Team,
    style: Style,
    request: &Request<'_>,
) -> Result<abi::Collective> {
    if call.runtime.machine.is_limited() {
        if request.moves_data() || style.scope.is_some() || !team.is_world() {
            call.runtime.machine.require_mps(call.name)?;
        }
        call.refuse_capture("without MPS a barrier runs on the host. Start the job with MPS")?;
    }
    let operands = request.check(call, team)?;
    call.enter_order(team.shared.sequence)?;
    Ok(operands)
}

fn path(team: &Team, operands: &abi::Collective) -> CollectivePath {
    if team.is_apart() {
        return CollectivePath::Direct;
    }
    let in_place = operands.is_in_place(team.rank());
    let machine = &team.runtime().machine;
    collective_path::choose(machine, team.shared.kind, team.algorithm, operands, in_place)
}

fn issue(
    call: &StreamCall<'_>,
    team: &Team,
    style: Style,
    operands: abi::Collective,
) -> Result<()> {
    let moves_data = !matches!(operands.kind, CollectiveKind::Barrier | CollectiveKind::Sync);
    let shims_know_team = team.is_world() || !call.runtime.machine.quirks.has(Quirk::MovedTeams);
    // The library's data collectives share state between teams, and ours stage through one area. The
    // device header's need only the team's barrier.
    let by_header = team.is_apart() && moves_data && team.algorithm() == Algorithm::Library;
    match style.scope.filter(|_| shims_know_team).or(by_header.then_some(Block::CODE)) {
        _ if moves_data && operands.bytes == 0 => Ok(()),
        Some(scope) => {
            let arguments = abi::ScopedCollective { call: operands, team: team.as_raw() };
            let kernel = &call.runtime.shims.collective[scope as usize];
            let _library = call.library()?;
            // SAFETY: the operands were checked against the team, which is live.
            unsafe { kernel.launch(&call.stream.cuda, 1, group_threads(scope), &arguments) }
        }
        None if !moves_data => library::meet(call, team, operands.kind == CollectiveKind::Barrier),
        None => {
            let library = library::Run::new(call, team, operands);
            match path(team, &operands) {
                CollectivePath::Direct => direct::issue(call, team, operands, style.entry_barrier),
                CollectivePath::Library(pieces) => library.whole(pieces, style.entry_barrier),
                CollectivePath::StagedReduce { pieces, unit } => {
                    library.reduce_staged(pieces, unit)
                }
                CollectivePath::Puts => library.by_puts(),
            }
        }
    }
}

/// What sets a call apart besides its arguments, for a report of a mismatch.
fn describe(style: Style, direct: bool) -> &'static str {
    match (style.scope, style.entry_barrier, direct) {
        (Some(scope), _, _) => [" by a thread", " by a warp", " by a block"][scope as usize],
        (None, false, _) => " without the entry barrier",
        (None, true, true) => ", directly",
        (None, true, false) => "",
    }
}
