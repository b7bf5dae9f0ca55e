//! Making and destroying teams.

use std::fmt::Display;
use std::hash::Hash;
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;

use nvshmem_device::PeId;
use nvshmem_sys as sys;

use super::handle::{Origin, Team};
use super::layout;
use crate::error::{Error, Result, check, name_pes};
use crate::machine::TeamSlots;
use crate::machine::team_path::{self, TeamPath};
use crate::runtime::agreement::{SET_WORDS, Tally};
use crate::runtime::group::{Group, digest};
use crate::runtime::{CollectiveCall, Collectives, OwnedTeam};

impl Team {
    /// Makes a team of `size` of this one's members, from rank `start` on and `stride` ranks apart.
    /// The other members get `None`. A team of one may have any stride, even 0.
    ///
    /// **Collective** over this team, whose members must give the same arguments. It waits for all
    /// work on their GPUs.
    ///
    /// # Errors
    /// [`Error::InvalidTeam`], [`Error::TeamLimit`], [`Error::NeedsMps`], [`Error::Mismatch`],
    /// [`Error::NotCapturable`].
    #[doc(alias = "nvshmem_team_split_strided")]
    #[track_caller]
    pub fn split_strided(&self, start: usize, stride: usize, size: usize) -> Result<Option<Self>> {
        let children = layout::strided(self.members(), start, stride, size).map(|team| vec![team]);
        let arguments = format!("start {start}, stride {stride}, size {size}");
        Ok(self.split("split_strided", ((start, stride, size), &arguments), children)?.pop())
    }

    /// Lays this team's members out in rows of `width`, and returns this PE's row and its column. The
    /// last row may be short.
    ///
    /// **Collective** over this team, like [`split_strided`](Self::split_strided).
    ///
    /// # Errors
    /// As for `split_strided`.
    #[doc(alias = "nvshmem_team_split_2d")]
    #[track_caller]
    pub fn split_2d(&self, width: usize) -> Result<(Self, Self)> {
        let teams = self.split("split_2d", (width, &width), layout::grid(self.members(), width))?;
        let [row, column] = teams.try_into().expect("every PE is in one row and one column");
        Ok((row, column))
    }

    /// Makes a team of any of this one's members, ranked in the order given. The others get `None`.
    ///
    /// **Collective** over this team, like [`split_strided`](Self::split_strided).
    ///
    /// # Errors
    /// As for `split_strided`, and [`Error::NotAMember`].
    #[doc(alias("nvshmemx_team_init", "nvshmemx_team_get_uniqueid"))]
    #[track_caller]
    pub fn subset(&self, members: &[PeId]) -> Result<Option<Self>> {
        let children = layout::subset(self.members(), members).map(|team| vec![team]);
        Ok(self.split("subset", (members, &name_pes(members)), children)?.pop())
    }

    /// Makes each of `children`, and returns those that this PE is in.
    #[track_caller]
    fn split(
        &self,
        name: &'static str,
        arguments: (impl Hash, &dyn Display),
        children: Result<Vec<Vec<PeId>>>,
    ) -> Result<Vec<Self>> {
        let machine = &self.runtime().machine;
        let mut call = CollectiveCall::begin(self.runtime(), name)?;
        call.agree_outside_captures(self.group(), arguments)?;
        machine.require_mps(name)?;
        let children = children?;
        let choose = |members: &Vec<_>| team_path::choose(machine, self.shared.strided, members);
        let paths = children.iter().map(choose).collect::<Result<Vec<_>>>()?;
        drain_and_destroy(&mut call, self.group())?;
        let make = |(members, path): (&Vec<_>, _)| self.make(&mut call, members, path).transpose();
        children.iter().zip(paths).filter_map(make).collect()
    }

    fn make(
        &self,
        call: &mut CollectiveCall,
        members: &[PeId],
        path: TeamPath,
    ) -> Result<Option<Self>> {
        let (runtime, parent) = (self.runtime(), self.group());
        let origin = digest(&(parent.id, parent.exchanges.load(Relaxed)));
        let group = Group::new(origin, members.into(), runtime.id(), !runtime.settings.attached);

        let mut tally = Tally { common: [u64::MAX; SET_WORDS], ..Tally::default() };
        let mut local = Ok(());
        if let Some(group) = &group {
            for team in &call.state.teams {
                tally.common[team.raw as usize / 64] &= !(1 << (team.raw % 64));
            }
            let extra: usize = call.state.teams.iter().map(|team| team.path.extra_slots).sum();
            tally.greatest[0] = (call.state.leaked_team_slots + extra + path.extra_slots) as u64;
            if group.rank == 0 && !path.split {
                // SAFETY: the id is writable.
                let status = call.together(|| unsafe {
                    sys::nvshmemx_team_get_uniqueid(&mut tally.greatest[1])
                })?;
                local = check("nvshmemx_team_get_uniqueid", status);
            }
        }
        let ((), tally) = call.confirm(parent, local, tally)?;
        let TeamSlots { limit, reserved, .. } = runtime.machine.team_slots;
        let taken: u32 = tally.common.iter().map(|word| word.count_zeros()).sum();
        if reserved + taken as usize + tally.greatest[0] as usize >= limit {
            return Err(Error::TeamLimit { limit, reserved });
        }

        let mut raw = -1;
        let (size, new) = (members.len() as i32, &raw mut raw);
        let outcome = match (path.split, &group) {
            (true, _) => {
                let rank = |i: usize| {
                    members.get(i).and_then(|&pe| parent.rank_of(pe)).map(|rank| rank as i32)
                };
                let start = rank(0).expect("the members are the parent's");
                let stride = rank(1).map_or(1, |second| second - start);
                let (parent, config) = (self.as_raw(), std::ptr::null());
                // SAFETY: the whole parent is here with its GPUs idle, and the ranks lie within it.
                let status = call.together(|| unsafe {
                    sys::nvshmem_team_split_strided(parent, start, stride, size, config, 0, new)
                })?;
                check("nvshmem_team_split_strided", status)
            }
            (false, Some(group)) => {
                let mut config = sys::NVSHMEM_TEAM_CONFIG_INITIALIZER;
                config.uniqueid = tally.greatest[1];
                let (mask, rank) = (sys::NVSHMEM_TEAM_CONFIG_MASK_UNIQUEID as _, group.rank as i32);
                // SAFETY: every member is here with its GPU idle, the same id and a rank of its own.
                let status = call.together(|| unsafe {
                    sys::nvshmemx_team_init(new, &mut config, mask, size, rank)
                })?;
                check("nvshmemx_team_init", status)
            }
            (false, None) => Ok(()),
        };
        call.confirm(parent, outcome, Tally::default())?;

        let Some(group) = group.map(Arc::new) else { return Ok(None) };
        let origin = if path.split { Origin::Strided } else { Origin::Listed };
        let team = Self::new(runtime, raw, group.clone(), origin)?;
        let handle = Arc::downgrade(&team.shared);
        call.state.teams.push(OwnedTeam { raw, group, path, handle });
        Ok(Some(team.with_algorithm(self.algorithm)))
    }
}

/// Waits for the GPUs of `present`, then destroys the teams among them that all members had dropped.
pub(crate) fn drain_and_destroy(call: &mut CollectiveCall, present: &Group) -> Result<()> {
    // Noted before draining, so that the work queued through these teams is done after it.
    let within =
        |team: &&OwnedTeam| team.group.members.iter().all(|&pe| present.rank_of(pe).is_some());
    let candidates: Vec<_> = (call.state.teams.iter().filter(within))
        .map(|team| (team.raw, team.group.clone(), team.handle.strong_count() == 0))
        .collect();
    let any_dropped = candidates.iter().any(|&(_, _, dropped)| dropped);
    let drained = call.runtime.retired.drain(call.name, call.runtime.settings.timeout);
    let ((), tally) = call.confirm(present, drained, Tally::of([any_dropped.into()]))?;
    if tally.greatest[0] == 0 {
        return Ok(());
    }
    // Common members made their teams in the same order, so these agreements cannot deadlock.
    for (raw, group, dropped) in candidates {
        let ((), tally) = call.confirm(&group, Ok(()), Tally::of([(!dropped).into()]))?;
        if tally.greatest[0] == 0 {
            destroy(call, raw)?;
        }
    }
    Ok(())
}

/// Destroys every team, once all PEs have drained and no call can be made any more.
pub(crate) fn destroy_all(call: &mut CollectiveCall) -> Result<()> {
    while let Some(team) = call.state.teams.last() {
        destroy(call, team.raw)?;
    }
    Ok(())
}

fn destroy(call: &mut CollectiveCall, raw: i32) -> Result<()> {
    let Collectives { teams, leaked_team_slots, .. } = &mut *call.state;
    teams
        .extract_if(.., |it| it.raw == raw)
        .for_each(|it| *leaked_team_slots += it.path.leaked_slots);
    // SAFETY: we made the team, and no member will use it again or has work on it.
    call.together(|| unsafe { sys::nvshmem_team_destroy(raw) })
}
