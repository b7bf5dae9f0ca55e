//! Gives a block's warps their turns.
//!
//! While a block changes memory, the seed chooses the order and the length of turns. Once it does
//! not, rounds are calm: regular, and fair to every path, so that a cycle can be seen.

use std::hash::{DefaultHasher, Hash, Hasher};

use super::super::code::{Meeting, WARP, lanes};
use super::block::Block;
use super::context::{Context, Round, mix};
use super::fault::Result;
use super::host::Event;
use super::idle::{Idleness, Watch};
use super::turn::{Deadline, Stop, Turn};
use super::warp::State;

/// The steps of a path's turn in a calm round.
const CALM_TURN: u64 = 512;
/// The steps without a change after which a block is watched, even if it has not polled.
const LONG_QUIET: u64 = 1 << 13;
/// The steps for which a slice may go on to find out whether its block waits.
const LONGEST_SLICE: u64 = 1 << 13;

/// How a block stands after a slice.
#[derive(Clone, Copy, PartialEq)]
pub struct Verdict {
    pub idleness: Idleness,
    pub changed: bool,
}

impl Block {
    /// Runs rounds for about `length` steps, or until the block ends or is idle. One that only seems
    /// to wait is given `patience` steps.
    pub fn run(&mut self, context: &mut Context, length: u64, patience: u64) -> Result<Verdict> {
        if self.epoch != *context.epoch {
            self.watch = Watch::default();
        }
        let (start, mut verdict) =
            (context.steps, Verdict { idleness: Idleness::Unknown, changed: false });
        loop {
            let (before, calm) = (context.steps, self.calm);
            self.round(context)?;
            let (steps, spent) = (context.steps - before, context.steps - start);
            let Round { changed, polls, tired, .. } = context.round;
            self.epoch = *context.epoch;
            self.quiet_steps = if changed { 0 } else { self.quiet_steps + steps };
            // Now and then all the same, so that no path of a busy warp starves.
            self.calm = !changed
                && (calm || polls != 0 || steps == 0 || self.quiet_steps > LONG_QUIET)
                || self.rounds % 64 == 0;
            verdict.changed |= changed;
            if self.live == 0 {
                return Ok(verdict);
            }
            if changed || !calm {
                self.watch = Watch::default();
            } else {
                let idleness = self.judge(context, steps)?;
                if idleness == Idleness::Stalled
                    || idleness == Idleness::Polling && spent >= patience
                {
                    return Ok(Verdict { idleness, ..verdict });
                }
            }
            if spent
                >= if self.calm && !tired && !changed {
                    LONGEST_SLICE.max(patience)
                } else {
                    length
                }
            {
                return Ok(verdict);
            }
        }
    }

    /// Judges by a calm round that changed nothing.
    fn judge(&mut self, context: &Context, steps: u64) -> Result<Idleness> {
        if steps == 0 {
            let mut paths = self.warps.iter().flat_map(|warp| &warp.paths);
            let pending = paths.any(|path| matches!(path.state, State::Pending(_)));
            return if pending { Ok(Idleness::Stalled) } else { Err(self.deadlock(context.setup)) };
        }
        Ok(self.watch.judge(&context.round, || {
            let mut hasher = DefaultHasher::new();
            self.barriers.hash(&mut hasher);
            self.warps.iter_mut().fold(hasher.finish(), |hash, warp| mix(hash, warp.state()))
        }))
    }

    fn round(&mut self, context: &mut Context) -> Result {
        (context.round, self.rounds) = (Round::default(), self.rounds + 1);
        let mut order: [u8; WARP] = std::array::from_fn(|warp| warp as u8);
        let order = &mut order[..self.warps.len()];
        if self.calm {
            lanes(self.live).try_for_each(|warp| self.serve(context, warp, true))?;
        } else {
            (1..order.len()).for_each(|last| order.swap(last, context.random.below(last + 1)));
        }
        order.iter().try_for_each(|&warp| self.turn(context, warp.into()))
    }

    /// Runs a warp's paths until each has stopped to wait, or time is up.
    fn turn(&mut self, context: &mut Context, index: usize) -> Result {
        let program = context.setup.program();
        let length = if self.calm { CALM_TURN } else { context.random.length(10) };
        let (mut deadline, mut rested) =
            (Deadline { steps: context.steps + length, lenient: self.calm }, 0);
        while let Some((mut path, limit)) = self.warps[index].pick(program, rested) {
            let (warp, body) = (&mut self.warps[index], program.body(path.at.function));
            let (block, shared) = (self.number, &mut *self.shared);
            warp.digest = None;
            let stop = Turn {
                context,
                block,
                shared,
                index: index as u32,
                warp,
                path: &mut path,
                body,
                deadline,
            }
            .run(limit)?;
            let (mask, state) = (path.lanes, path.state);
            match stop {
                Stop::Exited => warp.live &= !mask,
                _ => warp.paths.push(path),
            }
            match stop {
                Stop::Moved => {}
                Stop::Polled => rested |= mask,
                Stop::Tired => {
                    context.round.tired = true;
                    if !self.calm {
                        break;
                    }
                    (rested, deadline.steps) = (rested | mask, context.steps + CALM_TURN);
                }
                Stop::Waits => self.settle(context, index, state)?,
                Stop::Exited => self.settle_exit(context, index)?,
            }
        }
        Ok(())
    }

    /// Completes what a path has begun to wait for, if it was the last to come.
    fn settle(&mut self, context: &mut Context, index: usize, state: State) -> Result {
        match state {
            State::Meeting(meeting) => {
                let (block, warp) = (self.number, index as u32);
                self.warps[index].meet(context.setup.program(), meeting, |lanes| {
                    if meeting == Meeting::Sync {
                        context.host.observe(&Event::WarpSync { block, warp, lanes });
                    }
                });
            }
            State::AtBarrier(number) if self.warps[index].common_state() == Some(state) => {
                self.arrive(context, index, number)?;
            }
            State::Gathering(_) => self.serve(context, index, false)?,
            _ => {}
        }
        Ok(())
    }

    /// Nobody waits for a thread that has exited.
    fn settle_exit(&mut self, context: &mut Context, index: usize) -> Result {
        for path in 0..self.warps[index].paths.len() {
            self.settle(context, index, self.warps[index].paths[path].state)?;
        }
        if self.warps[index].live == 0 {
            self.live &= !(1 << index);
            (0..16).for_each(|number| self.release(context, number));
            lanes(self.live).take(1).try_for_each(|warp| self.serve(context, warp, false))?;
        }
        Ok(())
    }
}
