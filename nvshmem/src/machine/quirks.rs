//! What each release of the library gets wrong on some machines.
//!
//! The faults that every release has are steered round without asking: see `collective_path.rs`, and
//! docs/safety.md. All were read in the source of 3.4.5 and 3.5.1, and in the headers and binaries
//! of 3.6.5 and 3.9.1. A fault counts as mended from the first of those that lacks it.

use std::ops::Range;

/// Major, minor and patch numbers.
pub(crate) type Release = [i32; 3];

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Quirk {
    /// A multicast collective in several blocks takes 15 team slots for good when it first runs.
    /// That exits under capture or if they have run out, and an all-gather takes too few for a later
    /// reduction. So we keep such calls to one block.
    CopiesTeamsLate,
    /// A multicast team takes those slots when it is made, and hangs if it descends by a constant
    /// step of 2 or more. We count the slots, and refuse that order.
    CopiesTeamsBadly,
    /// Destroying a multicast team does not return those slots. We go on counting them.
    LeaksTeamCopies,
    /// A team that was not made by a split hangs in its collectives if it ascends evenly, unless it
    /// has 1, 2, 4, 8, 16 or 32 members and no multicast. We split where we can, and else refuse.
    MisreadsEvenTeams,
    /// The signal of a non-blocking put on a stream can overtake its data on EFA, UCX or several
    /// cards. We make the blocking call.
    SignalOvertakesData,
    /// A wait for a signal on a stream does not flush what the network wrote. Where that is needed,
    /// we wait for it as for any integer.
    SignalWaitLacksFlush,
    /// A small all-to-all over a network can return while it still reads its source. We add a barrier.
    AllToAllLeavesEarly,
    /// Without GDRCopy, `ibrc` exits on any atomic but a 64-bit addition that fetches nothing. We
    /// refuse those. From 3.9 it has a way round, given a driver for CUDA 13.3.
    AtomicsNeedGdrcopy,
    /// Reductions and splits go wrong unless each node's PEs are consecutive, and so does the
    /// barrier without MPS unless GPUs are shared evenly. We refuse to start.
    AssumesEvenPlacement,
    /// The library keeps teams' counters elsewhere than our kernels, built with another release,
    /// look. We issue a scoped collective from the host, unless its team is the world.
    MovedTeams,
}

/// Whether device code of release `module` finds teams' counters where the library keeps them.
///
/// They moved in 3.5 and in 3.6, for every team but the world, and the library does not check.
pub(crate) fn agree_on_teams(module: Release, library: Release) -> bool {
    module[1].clamp(4, 6) == library[1].clamp(4, 6)
}

const FIRST: Release = [0; 3];

/// The releases that have each fault.
const TABLE: [(Quirk, Range<Release>); 9] = [
    (Quirk::CopiesTeamsLate, FIRST..[3, 5, 0]),
    (Quirk::CopiesTeamsBadly, [3, 5, 0]..[3, 9, 0]),
    (Quirk::LeaksTeamCopies, FIRST..[3, 9, 0]),
    (Quirk::MisreadsEvenTeams, FIRST..[3, 9, 0]),
    (Quirk::SignalOvertakesData, FIRST..[3, 9, 0]),
    (Quirk::SignalWaitLacksFlush, FIRST..[3, 9, 0]),
    (Quirk::AllToAllLeavesEarly, FIRST..[3, 9, 0]),
    (Quirk::AtomicsNeedGdrcopy, FIRST..[3, 9, 0]),
    (Quirk::AssumesEvenPlacement, FIRST..[3, 9, 0]),
];

/// The faults of the library that a job runs on.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct Quirks(pub u64);

impl Quirks {
    /// `built` is the release of our kernels. `driver` is numbered as in 13030 for CUDA 13.3.
    pub fn of(library: Release, built: Release, driver: i32) -> Self {
        let strikes = |(quirk, releases): &&(Quirk, Range<Release>)| {
            releases.contains(&library) || *quirk == Quirk::AtomicsNeedGdrcopy && driver < 13_030
        };
        let moved = (!agree_on_teams(built, library)).then_some(Quirk::MovedTeams);
        let quirks = TABLE.iter().filter(strikes).map(|row| row.0).chain(moved);
        Self(quirks.map(|quirk| 1 << quirk as u32).sum())
    }

    #[inline]
    pub fn has(self, quirk: Quirk) -> bool {
        self.0 >> quirk as u32 & 1 == 1
    }
}

/// How the library spends its table of teams.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct TeamSlots {
    pub limit: usize,
    /// The most that it takes at start-up.
    pub reserved: usize,
    /// Those that a new multicast team takes besides its own.
    pub copies: usize,
}

impl TeamSlots {
    /// `asked` is `NVSHMEM_MAX_TEAMS`.
    pub fn of(library: Release, multicast: bool, asked: Option<usize>) -> Self {
        let (default, predefined, copied) = match library {
            _ if library < [3, 5, 0] => (32, 6, 0),
            _ if library < [3, 9, 0] => (128, 9, 4),
            _ => (256, 9, 7),
        };
        let copies = if multicast && copied > 0 { 15 } else { 0 };
        let limit = asked.unwrap_or(default).max(if multicast { 64 } else { predefined });
        Self { limit, reserved: predefined + copied * copies, copies }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn faults_follow_the_release_and_the_driver() {
        let releases = [[3, 4, 5], [3, 6, 5], [3, 9, 1]];
        let having =
            |quirk, driver| releases.map(|it| Quirks::of(it, [3, 6, 0], driver).has(quirk));
        assert_eq!(having(Quirk::CopiesTeamsLate, 13_000), [true, false, false]);
        assert_eq!(having(Quirk::CopiesTeamsBadly, 13_000), [false, true, false]);
        assert_eq!(having(Quirk::AtomicsNeedGdrcopy, 13_000), [true; 3]);
        assert_eq!(having(Quirk::AtomicsNeedGdrcopy, 13_030), [true, true, false]);
        assert_eq!(having(Quirk::MovedTeams, 13_000), [true, false, false]);
        assert_eq!(Quirks::of([3, 9, 1], [3, 9, 1], 13_030), Quirks(0));
    }

    #[test]
    fn teams_moved_twice() {
        let agree = |(module, library)| agree_on_teams([3, module, 0], [3, library, 1]);
        assert_eq!([(4, 4), (5, 5), (6, 9), (9, 9)].map(agree), [true; 4]);
        assert_eq!([(4, 5), (5, 6), (4, 9)].map(agree), [false; 3]);
    }

    #[test]
    fn multicast_takes_team_slots() {
        for (library, multicast, asked, (limit, reserved, copies)) in [
            ([3, 4, 5], false, None, (32, 6, 0)),
            ([3, 4, 5], false, Some(1), (6, 6, 0)),
            ([3, 4, 5], true, Some(16), (64, 6, 0)),
            ([3, 6, 5], true, None, (128, 69, 15)),
            ([3, 9, 1], false, None, (256, 9, 0)),
            ([3, 9, 1], true, Some(16), (64, 114, 15)),
        ] {
            assert_eq!(
                TeamSlots::of(library, multicast, asked),
                TeamSlots { limit, reserved, copies }
            );
        }
    }
}
