//! Tells a block that waits from one that works.
//!
//! If a block comes back to a state that it was in, while every ready thread has had a turn and no
//! memory has changed, it will go on doing so. That is exact, whatever its loops look like. A block
//! that polls the same addresses over and over, but counts or reads a clock, only seems to wait.

use std::hash::{DefaultHasher, Hash, Hasher};

use super::super::code::{WARP, lanes};
use super::context::{Round, mix};
use super::warp::Warp;

#[derive(Clone, Copy, PartialEq)]
pub enum Idleness {
    Unknown,
    Polling,
    Stalled,
}

/// Looks for a cycle among rounds that changed no memory, by Brent's method.
#[derive(Debug, Default)]
pub struct Watch {
    rounds: u64,
    /// The polls and the state of the round that later ones are compared with.
    mark: Option<(u64, u64)>,
    read_clock: bool,
    /// How many rounds have polled as the marked one did, with no long computation since.
    repeats: u32,
    /// Whether the latest round was long, and whether memory may have changed since the mark.
    tired: bool,
    stale: bool,
    /// Whether long rounds have made a cycle. Then a loop that does not poll should yield too.
    pub circling: bool,
}

impl Watch {
    /// Notes that global memory may have changed.
    pub fn doubt(&mut self) {
        // Long rounds may need more than one run to show a cycle, which short ones then confirm.
        if self.tired {
            self.stale = true;
        } else {
            *self = Self { circling: self.circling, ..Self::default() };
        }
    }

    /// Judges by one more round. `state` is a hash of the block, and is costly.
    pub fn judge(&mut self, round: &Round, mut state: impl FnMut() -> u64) -> Idleness {
        self.rounds += 1;
        self.read_clock |= round.read_clock;
        self.circling &= self.rounds < 256;
        self.tired = round.tired;
        if self.tired {
            self.repeats = 0;
            // Most likely it is at work, so seldom look.
            if !self.rounds.is_multiple_of(16) {
                return Idleness::Unknown;
            }
        }
        if let Some((polls, marked)) = self.mark.filter(|mark| mark.0 == round.polls) {
            if !self.read_clock && state() == marked {
                let idleness = if self.stale { Idleness::Unknown } else { Idleness::Stalled };
                *self = Self { circling: self.circling || self.tired, ..Self::default() };
                return idleness;
            }
            self.repeats += u32::from(polls != 0);
        }
        if self.rounds.is_power_of_two() {
            (self.mark, self.read_clock, self.stale) = (Some((round.polls, state())), false, false);
        }
        if self.repeats >= 4 { Idleness::Polling } else { Idleness::Unknown }
    }
}

impl Warp {
    /// A hash of all that decides what its lanes do next.
    pub fn state(&mut self) -> u64 {
        let rows = *self.digest.get_or_insert_with(|| {
            // The columns of lanes that are not live hold whatever was quickest.
            let mut columns = [0; WARP];
            for row in self.registers.iter().chain(&self.local) {
                lanes(self.live).for_each(|lane| columns[lane] = mix(columns[lane], row[lane]));
            }
            columns.into_iter().fold(0, mix)
        });
        // A sum, because paths are in no order.
        self.paths.iter().fold(rows, |sum, path| {
            let mut hasher = DefaultHasher::new();
            (path.lanes, path.state, path.at, &path.callers).hash(&mut hasher);
            sum.wrapping_add(hasher.finish())
        })
    }
}
