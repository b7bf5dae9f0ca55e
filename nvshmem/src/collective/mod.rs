//! Collectives over a team.

mod barrier;
mod blocking;
mod call;
mod direct;
mod library;
mod queued;
mod reductions;

use std::sync::atomic::Ordering::Relaxed;

use self::call::Call;
use crate::error::Result;
use crate::runtime::Site;
use crate::runtime::agreement::Tally;
use crate::shim::abi::{self, CollectiveKind};
use crate::shim::group_threads;
use crate::team::Team;

/// How a queue runs its collectives.
#[derive(Clone, Copy, Debug, Hash)]
struct Style {
    scope: Option<u32>,
    entry_barrier: bool,
}

impl Site<'_> {
    /// Checks a collective and queues it after this PE's earlier ones.
    fn collective(&self, team: &Team, style: Style, call: &Call<'_>) -> Result<()> {
        let (runtime, group) = (self.runtime, team.group());
        self.check_job(team.runtime())?;
        let mut turn = runtime.turn(self.call)?;
        let mut checked = self.admit_collective(team, style, call);
        // Without MPS the library's barrier spins on the host, so it is entered only together.
        if runtime.settings.checked || runtime.limited {
            let direct = call.moves_data() && team.direct().is_some();
            let compared = call.compared(runtime, team.rank());
            let arguments = format!("{compared}{}", describe(style, direct));
            let key = ((&compared, style, direct), &arguments as _);
            checked = turn.agree(group, key, checked, Tally::default()).map(|(call, _)| call);
        }
        let call = checked?;

        if let Some(count) = &group.collectives {
            count.store(count.load(Relaxed) + 1, Relaxed);
        }
        self.lane.obstacles.note_collective(self.call, group.size());
        let queued = self.issue_collective(team, style, call).and_then(|()| self.leave_sequence());
        turn.in_step(queued)
    }

    fn admit_collective(
        &self,
        team: &Team,
        style: Style,
        call: &Call<'_>,
    ) -> Result<abi::Collective> {
        if self.runtime.limited {
            if call.moves_data() || style.scope.is_some() || !team.is_world() {
                self.runtime.require_mps(self.call)?;
            }
            self.refuse_capture("without MPS a barrier runs on the host. Start the job with MPS")?;
        }
        let checked = call.check(self, team)?;
        self.pin(&team.shared);
        self.enter_sequence()?;
        Ok(checked)
    }

    fn issue_collective(&self, team: &Team, style: Style, call: abi::Collective) -> Result<()> {
        let moves_data = !matches!(call.kind, CollectiveKind::Barrier | CollectiveKind::Sync);
        let scope = style.scope.filter(|_| self.runtime.shims_know_teams || team.is_world());
        match (scope, team.direct()) {
            _ if moves_data && call.bytes == 0 => Ok(()),
            (Some(scope), _) => {
                let call = abi::ScopedCollective { call, team: team.as_raw(), padding: 0 };
                let kernel = &self.runtime.shims.collective[scope as usize];
                let _library = self.library()?;
                // SAFETY: the operands were checked against the team, which is live.
                unsafe { kernel.launch(&self.lane.stream, 1, group_threads(scope), &call) }
            }
            (None, _) if !moves_data => self.meet(team, call.kind == CollectiveKind::Barrier),
            (None, Some(members)) => {
                direct::issue(self, team.rank(), members, call, style.entry_barrier)
            }
            (None, None) => library::issue(self, team, call, style.entry_barrier),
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
