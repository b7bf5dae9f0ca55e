//! The state of a block.

use super::super::code::{POISON, RESERVED_SHARED, WARP, ones};
use super::fault::{Cause, Result, Site};
use super::idle::Watch;
use super::launch::Setup;
use super::warp::{Frame, Path, State, Warp};

/// The arrivals so far at one of a block's barriers.
#[derive(Clone, Copy, Debug, Default, Hash)]
pub struct Barrier {
    /// How many warps it waits for, or 0 for all that are live.
    pub expected: u32,
    pub arrived: u32,
    /// The warps that have arrived.
    pub warps: u32,
    /// How many threads gave each value of their predicate.
    pub votes: [u32; 2],
}

#[derive(Debug, Default)]
pub struct Block {
    pub number: u64,
    pub shared: Vec<u64>,
    pub warps: Vec<Warp>,
    /// The warps that have a live lane.
    pub live: u32,
    pub barriers: [Barrier; 16],
    pub watch: Watch,
    /// The epoch in which it last ran.
    pub epoch: u64,
    /// Whether its next round is to be fair and regular, so that it can be watched.
    pub calm: bool,
    pub rounds: u64,
    /// The steps that it has taken since it changed memory.
    pub quiet_steps: u64,
}

impl Block {
    /// Makes this the start of a block, keeping the storage of an earlier one.
    pub fn start(&mut self, setup: &Setup, number: u64) -> Result {
        let (mut shared, mut warps) =
            (std::mem::take(&mut self.shared), std::mem::take(&mut self.warps));
        shared.clear();
        // Cooperative groups count on the reserved part being 0.
        shared.resize(RESERVED_SHARED as usize / 8, 0);
        shared.resize(setup.shared_end.div_ceil(8) as usize, POISON);
        warps.resize_with(setup.indices.len(), Warp::default);
        let function = setup.needs.function;
        for (index, warp) in warps.iter_mut().enumerate() {
            let lanes = ones(setup.threads - (index * WARP) as u32) as u32;
            (warp.live, warp.polled, warp.digest) = (lanes, 0, None);
            let at = Frame { function, pc: 0, registers: 0, base: 0, top: 0 };
            let path = Path { lanes, at, callers: Vec::new(), state: State::Ready, poll: None };
            let at = warp.frame(lanes, (function, setup.program().body(function)), (0, 0, 0));
            let site = Site { block: number, warp: index as u32, setup, path: &path };
            let at = at.map_err(|message| site.common_fault(Cause::Stack, message))?;
            warp.paths.push(Path { at, ..path });
        }
        let live = ones(warps.len() as u32) as u32;
        *self = Self { number, shared, warps, live, ..Self::default() };
        Ok(())
    }

    pub fn site<'a>(&'a self, setup: &'a Setup, warp: usize, path: usize) -> Site<'a> {
        Site { block: self.number, warp: warp as u32, setup, path: &self.warps[warp].paths[path] }
    }
}
