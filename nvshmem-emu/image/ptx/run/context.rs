//! What a grid's blocks share while it runs.

use super::super::code::{Lanes, WARP};
use super::host::Host;
use super::launch::Setup;
use super::warp::Warp;

/// Mixes a value into a hash.
pub fn mix(hash: u64, value: u64) -> u64 {
    let product = u128::from(hash ^ value ^ 0x2545_f491_4f6c_dd1d) * 0x9e37_79b9_7f4a_7c15;
    (product >> 64) as u64 ^ product as u64
}

#[derive(Debug)]
pub struct Random(pub u64);

impl Random {
    pub fn below(&mut self, bound: usize) -> usize {
        self.0 = self.0.wrapping_add(0x9e37_79b9_7f4a_7c15);
        (mix(mix(self.0, 0), 0) % bound as u64) as usize
    }

    /// A length up to 2 to the `bits`. It is mostly long, for speed, and at times of any magnitude.
    pub fn length(&mut self, bits: usize) -> u64 {
        let bits = if self.below(4) == 0 { self.below(bits) } else { bits };
        1 + self.below(1 << bits) as u64
    }
}

/// What has happened in a block's current round.
#[derive(Default)]
pub struct Round {
    /// Whether shared or global memory may have changed.
    pub changed: bool,
    /// A hash of where threads polled what, or 0.
    pub polls: u64,
    /// Whether a path was still computing when its turn ended.
    pub tired: bool,
    pub read_clock: bool,
}

pub struct Context<'a> {
    pub setup: &'a Setup,
    pub host: &'a mut dyn Host,
    pub random: &'a mut Random,
    /// Grows whenever global memory may have changed.
    pub epoch: &'a mut u64,
    /// How many instructions warps have run.
    pub steps: u64,
    pub round: Round,
    /// Room for one instruction's results, addresses and data.
    pub results: Lanes,
    pub addresses: Lanes,
    pub data: [u128; WARP],
}

impl Context<'_> {
    pub fn note_change(&mut self, warp: &mut Warp, global: bool) {
        (self.round.changed, warp.changed) = (true, true);
        *self.epoch += u64::from(global);
    }

    /// Notes that lanes have looked at something that may change, at a place in the code.
    pub fn note_poll(&mut self, warp: &mut Warp, lanes: u32, pc: u32, what: u64) {
        warp.polled |= lanes;
        self.round.polls = mix(mix(self.round.polls, pc.into()), what);
    }
}
