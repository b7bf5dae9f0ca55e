//! How a team is made, and what it takes of the library's table.

use nvshmem_device::PeId;
use nvshmem_launch::topology::Placement;

use super::description::Machine;
use super::quirks::Quirk;
use crate::error::{Error, Result, name_pes};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct TeamPath {
    /// Whether the library splits it from its parent. If not, it is made from an id.
    pub split: bool,
    /// The slots that the library may spend on teams of its own for it.
    pub extra_slots: usize,
    /// Those of them that destroying it does not return.
    pub leaked_slots: usize,
}

/// The step from each PE to the next, if it is constant. One PE has a step of 1.
pub(crate) fn step(members: &[PeId]) -> Option<isize> {
    let mut steps = members.windows(2).map(|two| two[1].index() as isize - two[0].index() as isize);
    let first = steps.next().unwrap_or(1);
    steps.all(|step| step == first).then_some(first)
}

/// The library can split only a parent that it knows by a start and a stride.
pub(crate) fn choose(
    machine: &Machine,
    parent_is_strided: bool,
    members: &[PeId],
) -> Result<TeamPath> {
    let alike = |key: fn(&Placement) -> u64| {
        members.iter().all(|&pe| key(machine.placement(pe)) == key(machine.placement(members[0])))
    };
    let multicast = machine.has(Placement::MULTICAST) && members.len() > 1 && alike(|pe| pe.mapped);
    let has = |quirk| machine.quirks.has(quirk);
    let refuse = |what: &str, remedy: &str| {
        let pes = name_pes(members);
        Err(Error::InvalidTeam {
            reason: format!("before 3.9 the library hangs on {pes} {what}. {remedy}"),
        })
    };
    let split = match step(members) {
        Some(1..) if parent_is_strided => true,
        Some(1..)
            if has(Quirk::MisreadsEvenTeams)
                && (multicast || !members.len().is_power_of_two() || members.len() > 32) =>
        {
            return refuse(
                "if it takes them from a team that is not evenly spaced",
                "Make it from `pe.world()`",
            );
        }
        Some(..=-2) if multicast && has(Quirk::CopiesTeamsBadly) => {
            return refuse("in that order, with NVLink multicast", "Name them in another order");
        }
        _ => false,
    };
    // A team across nodes may take two more for its parts, of which the one in a node has multicast.
    let across = !alike(|pe| pe.node);
    let copies = machine.team_slots.copies * (usize::from(multicast) + usize::from(across));
    let leaked_slots = if has(Quirk::LeaksTeamCopies) { copies } else { 0 };
    Ok(TeamPath { split, extra_slots: 2 * usize::from(across) + copies, leaked_slots })
}

#[cfg(test)]
mod tests {
    use nvshmem_launch::topology::Reach;

    use super::*;

    #[test]
    fn teams_are_split_where_they_can_be_and_refused_where_the_library_would_hang() {
        let pes: Vec<_> = (0..8).map(|pe| (pe / 4 * 4, pe)).collect();
        let machine = |release, features| Machine::example(release, Reach::Network, features, &pes);
        let machines = [
            machine(Machine::OLDEST, 0),
            machine(Machine::OLDEST, Placement::MULTICAST),
            machine([3, 6, 5], Placement::MULTICAST),
            machine(Machine::NEWEST, Placement::MULTICAST),
        ];
        // How it is made, then the extra and the leaked slots.
        for (strided, members, expected) in [
            (true, &[2][..], ["split 0 0"; 4]),
            (true, &[1, 3], ["split 0 0", "split 0 0", "split 15 15", "split 15 0"]),
            (true, &[2, 3, 4], ["split 2 0", "split 2 0", "split 17 15", "split 17 0"]),
            (true, &[0, 1, 3], ["id 0 0", "id 0 0", "id 15 15", "id 15 0"]),
            (true, &[3, 1], ["id 0 0", "id 0 0", "refused", "id 15 0"]),
            (false, &[1, 3], ["id 0 0", "refused", "refused", "id 15 0"]),
            (false, &[0, 1, 2], ["refused", "refused", "refused", "id 15 0"]),
        ] {
            let members: Vec<_> = members.iter().map(|&pe| PeId::new(pe)).collect();
            let found =
                machines.each_ref().map(|machine| match choose(machine, strided, &members) {
                    Ok(TeamPath { split, extra_slots, leaked_slots }) => {
                        format!(
                            "{} {extra_slots} {leaked_slots}",
                            if split { "split" } else { "id" }
                        )
                    }
                    Err(_) => "refused".into(),
                });
            assert_eq!(found, expected, "{members:?}");
        }
    }
}
