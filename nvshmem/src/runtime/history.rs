//! The order in which a PE has queued the collectives of one sequence's teams.
//!
//! PEs that take two teams in opposite orders wait for each other for ever. Comparing their
//! histories proves that, where a time limit could only suspect it. A team's barriers, which are the
//! library's and carry no digest, count as a team of their own.

use std::collections::VecDeque;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::sync::{Arc, Mutex, OnceLock, Weak};

use bytemuck::{Pod, Zeroable};

use super::group::{Group, digest};
use super::mutex::lock;
use crate::error::Error;

/// How many runs, and how many teams, are compared.
const KEPT: usize = 64;

/// The bit of a team's id that is set for its barriers, and clear for its other collectives.
const BARRIERS: u64 = 1;

/// Collectives of one team with no other's between them: the team's id, and the numbers of the first
/// and the last.
type Run = [u64; 3];

#[derive(Debug, Default)]
pub(crate) struct History {
    record: Mutex<Record>,
    /// Whether the sequence is shared, so that its teams could be taken in different orders.
    contested: AtomicBool,
    /// The difference that has been found.
    pub verdict: OnceLock<Error>,
    /// Whether a call has returned a difference.
    told: AtomicBool,
    pub is_under_inquiry: AtomicBool,
}

#[derive(Debug, Default)]
struct Record {
    runs: VecDeque<Run>,
    teams: Vec<Weak<Group>>,
}

impl History {
    pub fn enrol(&self, group: &Arc<Group>) {
        let teams = &mut lock(&self.record).teams;
        teams.retain(|team| team.strong_count() > 0);
        teams.push(Arc::downgrade(group));
    }

    /// Stops following a team that a graph has captured, since replays have an order of their own.
    pub fn exempt(&self, group: &Group) {
        let Record { runs, teams } = &mut *lock(&self.record);
        teams.retain(|team| !std::ptr::eq(team.as_ptr(), group));
        runs.retain(|run| run[0] | BARRIERS != group.id | BARRIERS);
    }

    pub fn contest(&self) {
        self.contested.store(true, Relaxed);
    }

    #[inline]
    pub fn is_contested(&self) -> bool {
        self.contested.load(Relaxed)
    }

    /// Notes that a call returns a difference, and says whether one has before.
    pub fn tell(&self) -> bool {
        self.told.swap(true, Relaxed)
    }

    /// Counts one more collective of the team.
    #[inline]
    pub fn add(&self, group: &Group, is_barrier: bool) {
        let Some(counts) = &group.collectives else { return };
        let (count, id) = (&counts[usize::from(is_barrier)], id_of(group, is_barrier));
        let Record { runs, teams } = &mut *lock(&self.record);
        let number = count.load(Relaxed) + 1;
        count.store(number, Relaxed);
        match runs.back_mut() {
            Some([team, _, last]) if *team == id => return *last = number,
            _ if !teams.iter().any(|team| std::ptr::eq(team.as_ptr(), group)) => return,
            Some(_) => self.contest(),
            None => {}
        }
        if runs.len() == KEPT {
            runs.pop_front();
        }
        runs.push_back([id, number, number]);
    }

    pub fn notice(&self, with_barriers: bool) -> Notice {
        let (record, mut notice) = (lock(&self.record), Notice::zeroed());
        let is_shown = |id: u64| with_barriers || id & BARRIERS == 0;
        let runs = record.runs.iter().filter(|run| is_shown(run[0]));
        notice.runs.iter_mut().zip(runs).for_each(|(slot, run)| *slot = *run);
        let totals = |team: Arc<Group>| {
            let counts = team.collectives.as_ref()?;
            Some([0, 1].map(|kind| [id_of(&team, kind == 1), counts[kind].load(Relaxed)]))
        };
        let totals = record.teams.iter().filter_map(Weak::upgrade).filter_map(totals).flatten();
        let totals = totals.filter(|total| is_shown(total[0]));
        notice.totals.iter_mut().zip(totals).for_each(|(slot, total)| *slot = total);
        notice.checksum = notice.sum();
        notice
    }
}

fn id_of(team: &Group, is_barrier: bool) -> u64 {
    team.id & !BARRIERS | u64::from(is_barrier)
}

/// A history as other PEs read it. Entries that are not in use are zero.
#[derive(Clone, Copy, Debug)]
#[repr(C)]
pub(crate) struct Notice {
    runs: [Run; KEPT],
    /// Each team's id, and how many collectives it has had.
    totals: [[u64; 2]; 2 * KEPT],
    checksum: u64,
}

// SAFETY: nothing but `u64`s, so there is no padding and every bit pattern is valid.
unsafe impl Zeroable for Notice {}
// SAFETY: as above.
unsafe impl Pod for Notice {}

impl Notice {
    fn sum(&self) -> u64 {
        digest(&(&self.runs, &self.totals))
    }

    /// Whether the two cannot be beginnings of one sequence of the collectives that both PEs are in.
    /// That holds for notices of any age. One that was read in mid-write contradicts nothing.
    pub fn contradicts(&self, other: &Self) -> bool {
        let skips = self.is_skipped_by(other) || other.is_skipped_by(self);
        other.checksum == other.sum()
            && (skips || self.has_diverged(other) || self.is_reordered(other))
    }

    /// Whether `other` has come to one of this PE's collectives, and not to an earlier one.
    fn is_skipped_by(&self, other: &Self) -> bool {
        let total =
            |team| other.totals.iter().find(|it| it[0] == team && team != 0).map(|it| it[1]);
        let shared = self.runs.iter().filter_map(|run| Some((run, total(run[0])?)));
        let mut rest = shared.skip_while(|(run, total)| *total >= run[2]).skip(1);
        rest.any(|(run, total)| total >= run[1])
    }

    /// Whether each is ahead of the other in some team.
    fn has_diverged(&self, other: &Self) -> bool {
        let is_ahead = |a: &Self, b: &Self| {
            a.totals.iter().any(|a| b.totals.iter().any(|b| a[0] == b[0] && a[1] > b[1]))
        };
        is_ahead(self, other) && is_ahead(other, self)
    }

    /// Whether the collectives that both hold stand in different orders.
    fn is_reordered(&self, other: &Self) -> bool {
        let overlap = |a: &Run, b: &Run| a[0] != 0 && a[0] == b[0] && a[1] <= b[2] && b[1] <= a[2];
        let places = |run| (0..KEPT).filter(move |&place| overlap(run, &other.runs[place]));
        !self.runs.iter().flat_map(places).is_sorted()
    }
}

#[cfg(test)]
mod tests {
    use nvshmem_device::PeId;

    use super::*;

    /// The notice of a PE that is in `teams`, and has queued a collective for each letter of `calls`,
    /// or for a capital has captured one. A bar is a barrier of the first team.
    fn notice(teams: &str, calls: &str) -> Notice {
        let (history, me) = (History::default(), PeId::new(0));
        let group = |name| Arc::new(Group::new(name as u64, [me].into(), me, true).unwrap());
        let groups: Vec<_> = teams.chars().map(group).collect();
        groups.iter().for_each(|group| history.enrol(group));
        for name in calls.chars() {
            if name == '|' {
                history.add(&groups[0], true);
                continue;
            }
            let group = &groups[teams.find(name.to_ascii_lowercase()).unwrap()];
            if name.is_uppercase() {
                history.exempt(group);
            }
            history.add(group, false);
        }
        history.notice(true)
    }

    #[test]
    fn only_orders_that_cannot_be_reconciled_contradict() {
        let long = "ab".repeat(100);
        for (mine, theirs, expected) in [
            ("ab", "ab", false),
            ("aabab", "aa", false),
            ("", "ba", false),
            ("axxb", "yayb", false),
            (&long, "aba", false),
            ("ABab", "BAba", false),
            ("a||a", "a|", false),
            ("a|", "aa", true),
            ("|a", "a|", true),
            ("ab", "ba", true),
            ("a", "b", true),
            ("aab", "aba", true),
            ("axb", "by", true),
            (&format!("{long}ab"), &format!("{long}ba"), true),
        ] {
            let (a, mut b) = (notice("abx", mine), notice("aby", theirs));
            assert_eq!([a.contradicts(&b), b.contradicts(&a)], [expected; 2], "{mine} {theirs}");
            b.checksum ^= 1;
            assert!(!a.contradicts(&b));
        }
    }
}
