//! The handle to a team.

use std::fmt;
use std::sync::Arc;

use cudarc::driver::{LaunchArgs, PushKernelArg};
use nvshmem_device::{PeId, TeamHandle};
use nvshmem_sys as sys;

use crate::config::Algorithm;
use crate::error::{Error, Result};
use crate::machine::collective_path::TeamKind;
use crate::machine::{Quirk, team_path};
use crate::runtime::group::Group;
use crate::runtime::sequence::Sequence;
use crate::runtime::{Runtime, lent};
use crate::shim::abi::{MAX_DIRECT_MEMBERS, Member};

#[cfg(doc)]
use crate::Pe;

/// An ordered set of PEs that includes this one. Start from [`Pe::world`].
///
/// Clones share the team. Dropping the last is local and never blocks; the team is destroyed by
/// [`Pe::reclaim`], or by making a team from one that holds all its members, once every member has
/// dropped it. cudarc takes it as a kernel argument for an `nvshmem_team_t`.
///
/// ```
/// # nvshmem::Job::new().pes(4).emulate_without_gpu(true).run(|pe| {
/// // 4 PEs, as 2 rows of 2.
/// let (me, (row, column)) = (pe.id().index(), pe.world().split_2d(2)?);
/// assert_eq!((row.rank(), column.rank()), (me % 2, me / 2));
/// assert_eq!(pe.all_reduce_value(&row, nvshmem::Sum, me)?, [1, 5][me / 2]);
/// # Ok(()) }).unwrap();
/// ```
#[derive(Clone)]
#[doc(alias("nvshmem_team_t", "nvshmem_team_destroy"))]
pub struct Team {
    pub(crate) shared: Arc<Shared>,
    pub(crate) algorithm: Algorithm,
}

pub(crate) struct Shared {
    pub runtime: &'static Runtime,
    pub handle: TeamHandle,
    pub group: Arc<Group>,
    pub sequence: &'static Sequence,
    pub kind: TeamKind,
    /// The members as the direct kernels address them, if those can serve the team.
    pub direct: Box<[Member]>,
    /// Whether any member has another GPU. Within one, the end of a kernel shows all its stores.
    pub spans_gpus: bool,
    /// Whether the library knows the team by a start and a stride, which it needs to split it.
    pub strided: bool,
}

/// Where a team comes from.
#[derive(Clone, Copy, PartialEq)]
pub(super) enum Origin {
    /// The library starts with it, or splits it for us.
    Strided,
    /// We make it from an id.
    Listed,
    /// Other code owns it.
    Foreign,
}

impl Team {
    /// `raw` is live, and has the members of `group`.
    pub(super) fn new(
        runtime: &'static Runtime,
        raw: i32,
        group: Arc<Group>,
        sequence: &'static Sequence,
        origin: Origin,
    ) -> Result<Self> {
        let (machine, members) = (&runtime.machine, &group.members);
        let library = runtime.library("Team")?;
        // SAFETY: the team is live and the address is symmetric.
        let multicast = !unsafe { sys::nvshmemx_mc_ptr(raw, runtime.areas.base as _) }.is_null();
        drop(library);
        sequence.history.enrol(&group);
        let own = machine.placement(machine.me).mapped;
        let mapped = members.iter().all(|&pe| machine.placement(pe).mapped == own);
        let direct = mapped && members.len() <= MAX_DIRECT_MEMBERS && origin != Origin::Foreign;
        let member = |pe: &PeId| {
            let (before, offset) =
                (&runtime.offsets.0[..pe.index()], runtime.offsets.0[pe.index()]);
            let slot = before.iter().flatten().count() as u32;
            Some(Member { offset: offset?, pe: pe.as_raw(), slot })
        };
        let shared = Shared {
            runtime,
            // SAFETY: only kernels use a handle, and launching one is `unsafe`.
            handle: unsafe { TeamHandle::from_raw(raw) },
            kind: TeamKind {
                size: members.len() as u64,
                mapped,
                multicast,
                direct,
                slot: sequence.memory.slot,
            },
            direct: members.iter().filter(|_| direct).filter_map(member).collect(),
            spans_gpus: !members.iter().all(|&pe| machine.shares_gpu(pe)),
            strided: origin != Origin::Listed && team_path::step(members).is_some_and(|it| it > 0),
            group,
            sequence,
        };
        Ok(Self { shared: Arc::new(shared), algorithm: runtime.settings.algorithm })
    }

    /// One of the teams that the library starts with.
    pub(crate) fn predefined(runtime: &'static Runtime, raw: i32) -> Result<Self> {
        let group = match raw == sys::NVSHMEM_TEAM_WORLD {
            true => runtime.world.clone(),
            // SAFETY: the library's own teams live as long as it runs.
            false => unsafe { group_of(runtime, raw, !runtime.settings.attached) }?,
        };
        Self::new(runtime, raw, group, &runtime.sequences.job, Origin::Strided)
    }

    /// # Safety
    /// `raw` is a team that includes this PE, and outlives the handle and its GPU work.
    pub(crate) unsafe fn foreign(runtime: &'static Runtime, raw: i32) -> Result<Self> {
        // SAFETY: the caller vouches for the team.
        let group = unsafe { group_of(runtime, raw, false) }?;
        Self::new(runtime, raw, group, &runtime.sequences.job, Origin::Foreign)
    }

    /// The number of members.
    #[doc(alias = "nvshmem_team_n_pes")]
    pub fn size(&self) -> usize {
        self.group().size()
    }

    /// This PE's rank in the team.
    #[doc(alias = "nvshmem_team_my_pe")]
    pub fn rank(&self) -> usize {
        self.group().rank
    }

    /// The members, in order of rank.
    pub fn members(&self) -> &[PeId] {
        &self.group().members
    }

    /// The member with this rank.
    ///
    /// # Errors
    /// [`Error::NoSuchRank`].
    #[doc(alias = "nvshmem_team_translate_pe")]
    pub fn pe(&self, rank: usize) -> Result<PeId> {
        self.members().get(rank).copied().ok_or(Error::NoSuchRank { rank, size: self.size() })
    }

    /// The rank of a PE, or `None` if it is not a member.
    #[doc(alias = "nvshmem_team_translate_pe")]
    pub fn rank_of(&self, pe: PeId) -> Option<usize> {
        self.group().rank_of(pe)
    }

    /// The same team, with another algorithm for the collectives that are given this handle. Every
    /// member must choose alike.
    #[must_use]
    pub fn with_algorithm(&self, algorithm: Algorithm) -> Self {
        Self { shared: self.shared.clone(), algorithm }
    }

    /// The algorithm that this handle's collectives really use, which is the same on every member
    /// and never [`Algorithm::Auto`]. If that was chosen, the calls that the library accelerates go
    /// to the library even where this says `Direct`.
    pub fn algorithm(&self) -> Algorithm {
        let has_choice = !self.is_apart() || !self.runtime().machine.quirks.has(Quirk::MovedTeams);
        let is_declined = has_choice && self.algorithm == Algorithm::Library;
        let direct = self.shared.kind.direct && !is_declined;
        if direct { Algorithm::Direct } else { Algorithm::Library }
    }

    /// The team as a kernel receives it, to put in a struct of arguments.
    pub fn handle(&self) -> TeamHandle {
        self.shared.handle
    }

    /// The C library's `nvshmem_team_t`, valid while the team lives.
    pub fn as_raw(&self) -> i32 {
        self.shared.handle.as_raw()
    }

    pub(crate) fn runtime(&self) -> &'static Runtime {
        self.shared.runtime
    }

    pub(crate) fn group(&self) -> &Group {
        &self.shared.group
    }

    /// Whether it is a duplicate, or was split from one.
    pub(crate) fn is_apart(&self) -> bool {
        self.shared.sequence.index > 0
    }

    pub(crate) fn is_world(&self) -> bool {
        self.as_raw() == sys::NVSHMEM_TEAM_WORLD
    }

    /// The rank of a PE that must be a member.
    pub(crate) fn require_member(&self, pe: PeId) -> Result<usize> {
        self.rank_of(pe).ok_or_else(|| Error::NotAMember { pe, members: self.members().to_vec() })
    }
}

/// Asks the library for a team's members.
///
/// # Safety
/// `raw` is a live team that includes this PE.
unsafe fn group_of(runtime: &Runtime, raw: i32, counted: bool) -> Result<Arc<Group>> {
    let _library = runtime.library("Team::from_raw")?;
    let world = sys::NVSHMEM_TEAM_WORLD;
    // SAFETY: the team is live, and each rank is within it.
    let members = unsafe {
        let pe = |rank| PeId::new(sys::nvshmem_team_translate_pe(raw, rank, world) as usize);
        (0..sys::nvshmem_team_n_pes(raw)).map(pe).collect()
    };
    let group = Group::new(1 + raw as u64, members, runtime.id(), counted);
    let reason = || format!("the library's team {raw} does not include PE {}", runtime.id());
    group.map(Arc::new).ok_or_else(|| Error::InvalidTeam { reason: reason() })
}

impl fmt::Debug for Team {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Team")
            .field("members", &self.members())
            .field("rank", &self.rank())
            .finish()
    }
}

// SAFETY: the argument is the handle inside the team, which the launch borrows.
unsafe impl<'a, 'b: 'a> PushKernelArg<&'b Team> for LaunchArgs<'a> {
    fn arg(&mut self, team: &'b Team) -> &mut Self {
        lent::note(team.shared.runtime, &team.shared);
        self.arg(&team.shared.handle)
    }
}
