//! Making and destroying teams.

use std::fmt::Display;
use std::hash::Hash;
use std::panic::Location;
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;

use nvshmem_device::PeId;
use nvshmem_sys as sys;

use super::handle::{Origin, Team};
use super::layout;
use crate::error::{Error, Result, check, name_pes};
use crate::machine::team_path::{self, TeamPath};
use crate::machine::{Quirk, TeamSlots};
use crate::runtime::agreement::{SET_WORDS, Tally};
use crate::runtime::group::{Group, digest};
use crate::runtime::sequence::{DUPLICATES, Sequence};
use crate::runtime::{CollectiveCall, Collectives, OwnedTeam};
use crate::shim::abi::MAX_DIRECT_MEMBERS;

impl Team {
    /// Makes a team of `size` of this one's members, from rank `start` on and `stride` ranks apart.
    /// The other members get `None`. A team of one may have any stride, even 0.
    ///
    /// **Collective** over this team, whose members must give the same arguments. It waits for all
    /// work on their GPUs, so no other thread should queue collectives meanwhile, even on a
    /// [duplicate](Self::duplicate).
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
    /// [`Error::InvalidTeam`], [`Error::TeamLimit`], [`Error::NeedsMps`], [`Error::Mismatch`],
    /// [`Error::NotCapturable`].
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
    /// [`Error::NotAMember`], [`Error::InvalidTeam`], [`Error::TeamLimit`], [`Error::NeedsMps`],
    /// [`Error::Mismatch`], [`Error::NotCapturable`].
    #[doc(alias("nvshmemx_team_init", "nvshmemx_team_get_uniqueid"))]
    #[track_caller]
    pub fn subset(&self, members: &[PeId]) -> Result<Option<Self>> {
        let children = layout::subset(self.members(), members).map(|team| vec![team]);
        Ok(self.split("subset", (members, &name_pes(members)), children)?.pop())
    }

    /// Makes a team of the members that give the same `colour`, ranked by `key` and then as in this
    /// one. A member that gives no colour gets `None`.
    ///
    /// **Collective** over this team, like [`split_strided`](Self::split_strided), but each member
    /// gives its own arguments.
    ///
    /// ```
    /// # nvshmem::Job::new().pes(4).emulate_without_gpu(true).run(|pe| {
    /// let me = pe.id().index();
    /// let same_parity = pe.world().split_by(Some(me % 2), -(me as i64))?.unwrap();
    /// assert_eq!(same_parity.pe(0)?.index(), 2 + me % 2); // on 4 PEs, the higher comes first
    /// # Ok(()) }).unwrap();
    /// ```
    ///
    /// # Errors
    /// [`Error::InvalidTeam`], [`Error::TeamLimit`], [`Error::NeedsMps`], [`Error::Mismatch`],
    /// [`Error::NotCapturable`].
    #[doc(alias = "MPI_Comm_split")]
    #[track_caller]
    pub fn split_by(&self, colour: Option<usize>, key: i64) -> Result<Option<Self>> {
        let mut call = self.begin("split_by", ((), &".."))?;
        let mine = [colour.is_some().into(), colour.unwrap_or(0) as u64, key as u64];
        let all = call.all_gather(self.group(), &mine)?;
        let wish = |words: &[u64]| (words[0] != 0).then(|| (words[1], words[2] as i64));
        let children = layout::coloured(self.members(), &Vec::from_iter(all.chunks(3).map(wish)));
        Ok(self.make_all(&mut call, &children, |_| Ok(self.shared.sequence))?.pop())
    }

    /// Makes a team of the same members whose collectives have an order of their own. They may run
    /// beside any other team's, and beside allocation, from another thread and on another stream.
    /// Teams that are split from it share its order.
    ///
    /// A library duplicates the team that it is given, and then needs no agreement with its caller.
    /// Where the direct kernels do not serve the team, its collectives run as one block each, as
    /// those of a [scoped](crate::Queue::scoped) queue do. A PE can be in 16 duplicates at once.
    ///
    /// **Collective** over this team, like [`split_strided`](Self::split_strided).
    ///
    /// ```
    /// # nvshmem::Job::new().pes(2).emulate_without_gpu(true).run(|pe| {
    /// let (ours, theirs) = (pe.world(), pe.world().duplicate()?);
    /// std::thread::scope(|scope| {
    ///     scope.spawn(|| assert_eq!(pe.all_reduce_value(&theirs, nvshmem::Sum, 1), Ok(pe.size())));
    ///     assert_eq!(pe.all_reduce_value(ours, nvshmem::Max, 7), Ok(7));
    /// });
    /// # Ok(()) }).unwrap();
    /// ```
    ///
    /// # Errors
    /// [`Error::InvalidTeam`], [`Error::TeamLimit`], [`Error::NeedsMps`], [`Error::Mismatch`],
    /// [`Error::NotCapturable`]; [`Error::Unsupported`] if the direct kernels do not serve the
    /// team, and the library is of a release that keeps teams' state elsewhere than the crate was
    /// built for.
    #[doc(alias = "MPI_Comm_dup")]
    #[track_caller]
    pub fn duplicate(&self) -> Result<Self> {
        let mut call = self.begin("duplicate", ((), &""))?;
        let is_direct = self.shared.kind.mapped && self.size() <= MAX_DIRECT_MEMBERS;
        if !is_direct && call.runtime.machine.quirks.has(Quirk::MovedTeams) {
            let reason = "the library's collectives share state between teams, and the crate's own \
                          were built for another release. Build and run with the same release";
            return Err(Error::Unsupported { call: call.name, reason });
        }
        let members = [self.members().to_vec()];
        let mut teams =
            self.make_all(&mut call, &members, |call| free_sequence(call, self.group()))?;
        Ok(teams.pop().expect("every member is in the duplicate"))
    }

    #[track_caller]
    fn split(
        &self,
        name: &'static str,
        arguments: (impl Hash, &dyn Display),
        children: Result<Vec<Vec<PeId>>>,
    ) -> Result<Vec<Self>> {
        self.make_all(&mut self.begin(name, arguments)?, &children?, |_| Ok(self.shared.sequence))
    }

    #[track_caller]
    fn begin(
        &self,
        name: &'static str,
        arguments: (impl Hash, &dyn Display),
    ) -> Result<CollectiveCall> {
        let mut call = CollectiveCall::begin(self.runtime(), name)?;
        call.agree_outside_captures(self.group(), arguments)?;
        call.compare_callers(self.group(), Location::caller())?;
        call.runtime.machine.require_mps(name)?;
        Ok(call)
    }

    /// Makes each of `children`, and returns those that this PE is in.
    fn make_all(
        &self,
        call: &mut CollectiveCall,
        children: &[Vec<PeId>],
        sequence: impl FnOnce(&mut CollectiveCall) -> Result<&'static Sequence>,
    ) -> Result<Vec<Self>> {
        let (runtime, name) = (call.runtime, call.name);
        let choose = |team: &Vec<_>| team_path::choose(&runtime.machine, self.shared.strided, team);
        let paths = children.iter().map(choose).collect::<Result<Vec<_>>>()?;
        drain_and_destroy(call, self.group(), || runtime.drain(name).map(|()| true))?;
        let sequence = sequence(call)?;
        let make =
            |(members, path): (&Vec<_>, _)| self.make(call, members, path, sequence).transpose();
        children.iter().zip(paths).filter_map(make).collect()
    }

    fn make(
        &self,
        call: &mut CollectiveCall,
        members: &[PeId],
        path: TeamPath,
        sequence: &'static Sequence,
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
        let team = Self::new(runtime, raw, group.clone(), sequence, origin)?;
        if sequence.index == self.shared.sequence.index {
            sequence.history.contest();
        }
        let handle = Arc::downgrade(&team.shared);
        call.state.teams.push(OwnedTeam { raw, group, path, sequence: sequence.index, handle });
        Ok(Some(team.with_algorithm(self.algorithm)))
    }
}

/// Finds and opens a sequence that no member of `group` has a team in.
fn free_sequence(call: &mut CollectiveCall, group: &Group) -> Result<&'static Sequence> {
    let (runtime, mut tally) = (call.runtime, Tally::default());
    let taken = call.state.teams.iter().fold(1, |taken, team| taken | 1 << team.sequence);
    let is_broken = |sequence: &&Sequence| {
        let is_in_step =
            sequence.agreements.try_lock().is_ok_and(|it| it.check_in_step("").is_ok());
        !is_in_step || sequence.verdict().is_err()
    };
    let idle = runtime.sequences.duplicates().filter(|sequence| taken >> sequence.index & 1 == 0);
    tally.common[0] =
        !idle.filter(is_broken).fold(taken, |taken, sequence| taken | 1 << sequence.index);
    let index = call.confirm(group, Ok(()), tally)?.1.common[0].trailing_zeros() as usize;
    if index > DUPLICATES {
        let reason = format!(
            "the members have no place in common among the {DUPLICATES} for duplicates. \
             Drop a duplicate, and the teams that were split from it, on all its members"
        );
        return Err(Error::InvalidTeam { reason });
    }
    let opened =
        runtime.sequences.open(index, &runtime.context, &runtime.offsets, &runtime.settings);
    Ok(call.confirm(group, opened, Tally::default())?.0)
}

/// Has the members of `present` `drain`, which says whether a GPU is idle. If all are, destroys the
/// teams among them that all members had dropped. Returns whether this PE's is.
pub(crate) fn drain_and_destroy(
    call: &mut CollectiveCall,
    present: &Group,
    drain: impl FnOnce() -> Result<bool>,
) -> Result<bool> {
    // Noted before draining, so that the work queued through these teams is done after it.
    let within =
        |team: &&OwnedTeam| team.group.members.iter().all(|&pe| present.rank_of(pe).is_some());
    let candidates: Vec<_> = (call.state.teams.iter().filter(within))
        .map(|team| (team.raw, team.group.clone(), team.handle.strong_count() == 0))
        .collect();
    let any_dropped = candidates.iter().any(|&(_, _, dropped)| dropped);
    let drained = drain();
    let tally = Tally::of([any_dropped.into(), (drained == Ok(false)).into()]);
    let (is_idle, tally) = call.confirm(present, drained, tally)?;
    if tally.greatest[0] == 0 || tally.greatest[1] != 0 {
        return Ok(is_idle);
    }
    // Common members made their teams in the same order, so these agreements cannot deadlock.
    for (raw, group, dropped) in candidates {
        // Not the team's own counts, which another thread may be advancing if it is a duplicate.
        let members = Group::new(group.id, group.members.clone(), group.me(), false);
        let members = members.expect("this PE is one");
        let ((), tally) = call.confirm(&members, Ok(()), Tally::of([(!dropped).into()]))?;
        if tally.greatest[0] == 0 {
            destroy(call, raw)?;
        }
    }
    Ok(true)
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
