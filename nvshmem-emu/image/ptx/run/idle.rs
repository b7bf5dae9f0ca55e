//! Tells a block that waits from one that works.
//!
//! If a block comes back to a state that it was in, while every ready thread has had a turn and no
//! memory has changed, it will go on doing so. That is exact, whatever its loops look like. A block
//! that polls the same addresses over and over, but counts or reads a clock, only seems to wait.

use std::hash::{DefaultHasher, Hash, Hasher};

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
}

impl Watch {
    /// Judges by one more round. `state` is a hash of the block, and is costly.
    pub fn judge(&mut self, round: &Round, mut state: impl FnMut() -> u64) -> Idleness {
        self.rounds += 1;
        self.read_clock |= round.read_clock;
        if round.tired {
            self.repeats = 0;
            // Most likely it is at work, so seldom look.
            if self.rounds % 16 != 0 {
                return Idleness::Unknown;
            }
        }
        if let Some((polls, marked)) = self.mark.filter(|mark| mark.0 == round.polls) {
            if !self.read_clock && state() == marked {
                return Idleness::Stalled;
            }
            self.repeats += u32::from(polls != 0);
        }
        if self.rounds.is_power_of_two() {
            (self.mark, self.read_clock) = (Some((round.polls, state())), false);
        }
        if self.repeats >= 4 { Idleness::Polling } else { Idleness::Unknown }
    }
}

impl Warp {
    /// A hash of all that decides what its lanes do next.
    pub fn state(&mut self) -> u64 {
        let rows = *self.digest.get_or_insert_with(|| {
            let mut columns = [0; 4];
            for words in self.registers.iter().chain(&self.local).flat_map(|row| row.chunks(4)) {
                (0..4).for_each(|column| columns[column] = mix(columns[column], words[column]));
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
