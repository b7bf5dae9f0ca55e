//! Checks a collective, and queues it after the earlier ones of its sequence.

use std::sync::Arc;

use nvshmem_device::{Block, Scope};

use super::arguments::Arguments;
use super::run::Run;
use super::{direct, library, staged};
use crate::config::Algorithm;
use crate::error::Result;
use crate::machine::Quirk;
use crate::machine::collective_path::{self, CollectivePath, Placing};
use crate::machine::protocol::Protocol;
use crate::memory::Allocation;
use crate::runtime::agreement::Tally;
use crate::runtime::profile::Note;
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

/// Those of the destination and the source, where they are symmetric.
pub(super) type Owners<'a> = [Option<&'a Arc<Allocation>>; 2];

pub(super) fn collective(
    call: &StreamCall<'_>,
    team: &Team,
    style: Style,
    arguments: &Arguments,
    owners: Result<Owners<'_>>,
) -> Result<()> {
    let (runtime, group, sequence) = (call.runtime, team.group(), team.shared.sequence);
    call.admit(team.runtime(), &team.shared)?;
    let mut collective = CollectiveCall::on(runtime, sequence, call.name)?;
    let mut checked = owners.and_then(|owners| check(call, team, style, arguments, owners));
    // Without MPS the library's barrier spins on the host, so it is entered only together.
    let hosts_agree = runtime.settings.checked || runtime.machine.is_limited();
    if hosts_agree {
        let direct = arguments.moves_data()
            && checked.as_ref().map_or(team.algorithm() == Algorithm::Direct, |it| {
                matches!(path(team, style, arguments, it), CollectivePath::Direct(_))
            });
        let compared = arguments.compared(runtime, team.rank());
        let shown = format!("{compared}{}", describe(style, direct));
        let key = ((&compared, style, direct), &shown as _);
        checked = collective.agree(group, key, checked, Tally::default()).map(|(it, _)| it);
    }
    let operands = checked?;
    runtime.profiler.note(|| note(team, &operands));

    sequence.history.add(group, !hosts_agree && !arguments.moves_data());
    call.note_collective(sequence, group)?;
    let outcome = match arguments.moves_data() {
        true => move_data(call, team, style, arguments, operands),
        false => meet(call, team, style, operands),
    };
    collective.in_step(outcome.and_then(|()| call.leave_order(sequence)))
}

fn check(
    call: &StreamCall<'_>,
    team: &Team,
    style: Style,
    arguments: &Arguments,
    owners: Owners<'_>,
) -> Result<abi::Collective> {
    if call.runtime.machine.is_limited() {
        if arguments.moves_data() || style.scope.is_some() || !team.is_world() {
            call.runtime.machine.require_mps(call.name)?;
        }
        call.refuse_capture("without MPS a barrier runs on the host. Start the job with MPS")?;
    }
    owners.into_iter().flatten().try_for_each(|owner| owner.admit(call))?;
    owners.into_iter().flatten().try_for_each(|owner| owner.require_on(team.group()))?;
    let operands = arguments.check(call.name, team)?;
    call.enter_order(team.shared.sequence)?;
    Ok(operands)
}

/// Counts a block for each member whose result depends on it, whatever the algorithm moves.
fn note(team: &Team, operands: &abi::Collective) -> Note {
    let (me, bytes, size) = (team.runtime().id(), operands.bytes, team.size());
    let receivers = operands.receivers(team.rank() as u64, size as u64);
    let others = receivers.map(|rank| team.members()[rank as usize]).filter(|&pe| pe != me);
    let flows = others.map(|pe| ([me, pe], bytes)).collect();
    Note { text: format!("{bytes} B among {size} PEs"), bytes: Some(bytes), flows }
}

/// Whether the shims can find the team's state, which some releases have moved.
fn shims_know(team: &Team) -> bool {
    team.is_world() || !team.runtime().machine.quirks.has(Quirk::MovedTeams)
}

fn path(
    team: &Team,
    style: Style,
    arguments: &Arguments,
    operands: &abi::Collective,
) -> CollectivePath {
    let symmetric = arguments.dst.symmetric && arguments.src.symmetric;
    let placing = Placing { symmetric, in_place: operands.is_in_place(team.rank()) };
    let (machine, kind) = (&team.runtime().machine, team.shared.kind);
    // The library's data collectives share state between teams. The device header's need only the
    // team's barrier.
    let by_header = team.is_apart() && team.algorithm() == Algorithm::Library;
    match style.scope.or(by_header.then_some(Block::CODE)) {
        Some(scope) if shims_know(team) && symmetric && operands.is_common() => {
            CollectivePath::Header(scope)
        }
        _ if by_header => CollectivePath::Relayed,
        _ if team.is_apart() => collective_path::direct(kind, operands, placing),
        _ => collective_path::choose(machine, kind, team.algorithm, operands, placing),
    }
}

fn meet(call: &StreamCall<'_>, team: &Team, style: Style, operands: abi::Collective) -> Result<()> {
    match style.scope.filter(|_| shims_know(team)) {
        Some(scope) => by_header(call, team, scope, operands),
        None => library::meet(call, team, operands.kind == CollectiveKind::Barrier),
    }
}

fn move_data(
    call: &StreamCall<'_>,
    team: &Team,
    style: Style,
    arguments: &Arguments,
    operands: abi::Collective,
) -> Result<()> {
    use CollectivePath::*;
    let path = path(team, style, arguments, &operands);
    let reaches = matches!(path, Direct(Protocol::Pull) | Library(_) | Puts | Header(_));
    let run = &Run {
        call,
        team,
        operands,
        summary: arguments.summary(team, &operands, path, reaches && operands.bytes > 0),
        shows_stores: style.entry_barrier && (arguments.src.symmetric || arguments.dst.symmetric),
        awaits_source: style.entry_barrier && arguments.src.symmetric,
        rank: team.rank() as u64,
        size: team.size() as u64,
    };
    match path {
        Direct(protocol) => direct::issue(run, protocol),
        _ if operands.bytes == 0 => run.gate(false),
        Header(scope) => run.gate(true).and_then(|()| by_header(call, team, scope, operands)),
        Library(pieces) => library::whole(run, pieces),
        Puts => library::by_puts(run),
        StagedReduce { pieces, unit } => staged::reduce(run, pieces, unit),
        Relayed => staged::relay(run),
    }
}

fn by_header(
    call: &StreamCall<'_>,
    team: &Team,
    scope: u32,
    operands: abi::Collective,
) -> Result<()> {
    let arguments = abi::ScopedCollective { call: operands, team: team.as_raw() };
    let kernel = &call.runtime.shims.collective[scope as usize];
    let _library = call.library()?;
    // SAFETY: the operands were checked against the team, which is live.
    unsafe { kernel.launch(&call.stream.cuda, 1, group_threads(scope), &arguments) }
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
