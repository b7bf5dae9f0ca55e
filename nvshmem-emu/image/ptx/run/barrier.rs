//! A block's barriers. As on a GPU, they count warps: one arrives when all its live lanes have.

use super::super::code::{Arrival, Instruction, Op, WARP, lanes};
use super::block::{Barrier, Block};
use super::context::Context;
use super::fault::{Cause, Result};
use super::host::Event;
use super::warp::State;

fn arrival(instruction: &Instruction) -> Arrival {
    if let Op::Barrier(arrival) = instruction.op {
        arrival
    } else {
        unreachable!("it waits at one")
    }
}

impl Block {
    /// Counts a warp whose lanes are all at a barrier.
    pub fn arrive(&mut self, context: &mut Context, index: usize, number: u8) -> Result {
        let (program, all) = (context.setup.program(), self.warps.len() as u64);
        for path in 0..self.warps[index].paths.len() {
            let (warp, barrier) = (&mut self.warps[index], &mut self.barriers[usize::from(number)]);
            let (frame, mask) = (warp.paths[path].at, warp.paths[path].lanes);
            let instruction = frame.instruction(program);
            let input =
                |i: usize| warp.input(program.body(frame.function), &frame, instruction.inputs[i]);
            let count = input(1)[mask.trailing_zeros() as usize] / WARP as u64;
            let expected = if count == all { 0 } else { count as u32 };
            if barrier.arrived > 0 && barrier.expected != expected {
                let threads = |warps| WARP as u64 * if warps == 0 { all } else { u64::from(warps) };
                let (own, theirs) = (threads(expected), threads(barrier.expected));
                let message = format!(
                    "barrier {number} is for {own} threads here, but others wait for {theirs}"
                );
                return Err(self
                    .site(context.setup, index, path)
                    .common_fault(Cause::Barrier, message));
            }
            barrier.expected = expected;
            match arrival(instruction) {
                Arrival::Pass => {
                    warp.resume(path, mask);
                    continue;
                }
                Arrival::Wait => {}
                _ => lanes(mask).for_each(|lane| barrier.votes[input(2)[lane] as usize & 1] += 1),
            }
            warp.paths[path].state = State::Arrived(number);
        }
        let barrier = &mut self.barriers[usize::from(number)];
        (barrier.arrived, barrier.warps) =
            (barrier.arrived.saturating_add(1), barrier.warps | 1 << index);
        context.host.observe(&Event::Arrival {
            block: self.number,
            barrier: number,
            warp: index as u32,
        });
        self.release(context, number);
        Ok(())
    }

    /// Lets a barrier's warps go on, if it is complete.
    pub fn release(&mut self, context: &mut Context, number: u8) {
        let Barrier { expected, arrived, warps, votes } = self.barriers[usize::from(number)];
        if arrived == 0 || if expected == 0 { self.live & !warps != 0 } else { arrived < expected }
        {
            return;
        }
        self.barriers[usize::from(number)] = Barrier::default();
        let mut released = 0;
        for index in lanes(warps) {
            let warp = &mut self.warps[index];
            for path in 0..warp.paths.len() {
                let (frame, mask) = (warp.paths[path].at, warp.paths[path].lanes);
                if warp.paths[path].state != State::Arrived(number) {
                    continue;
                }
                let instruction = frame.instruction(context.setup.program());
                if let Some(&output) = instruction.outputs.first() {
                    let result = match arrival(instruction) {
                        Arrival::All => (votes[0] == 0).into(),
                        Arrival::Any => (votes[1] != 0).into(),
                        _ => votes[1].into(),
                    };
                    warp.write(&frame, output, &[result; WARP], mask);
                }
                warp.resume(path, mask);
                released |= 1 << index;
            }
        }
        context.host.observe(&Event::Barrier {
            block: self.number,
            barrier: number,
            warps: released,
            is_whole: expected == 0,
        });
    }
}
