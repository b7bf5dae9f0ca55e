//! Calls, returns, and the stack between them.

use super::super::code::{CallSite, Instruction, Op, WARP, function_at, lanes};
use super::super::read::Callee;
use super::fault::{Cause, Result, Site};
use super::turn::{Stop, Turn, site};
use super::warp::{State, copy_lanes};

impl Turn<'_, '_> {
    pub fn call(&mut self, instruction: &Instruction, site: &CallSite) -> Result<Option<Stop>> {
        let program = self.context.setup.program();
        let function = site.function.map_or_else(|| self.follow(instruction, site), Ok)?;
        if program.callee(function).1 != Callee::Body {
            return Ok(self.wait(State::Gathering(function)));
        }
        let caller = self.path.at;
        let above = (caller.registers + self.body.registers, caller.top, self.path.callers.len());
        let frame = self.warp.frame(self.path.lanes, (function, program.body(function)), above);
        let frame = frame.map_err(|message| site!(self).common_fault(Cause::Stack, message))?;
        for (argument, parameter) in site.arguments.iter().zip(program.signature(function).0) {
            let to = frame.base as usize + parameter.offset;
            self.copy(to, caller.base as usize + argument.offset as usize, parameter.size);
        }
        self.path.callers.push(caller);
        self.path.at = frame;
        // Recursion can go on for long without a loop.
        Ok(Some(if self.context.steps >= self.deadline.steps { Stop::Tired } else { Stop::Moved }))
    }

    /// The function that a pointer means.
    fn follow(&mut self, instruction: &Instruction, site: &CallSite) -> Result<u32> {
        let (address, setup) = (self.agree(instruction), self.context.setup);
        let fits = |function: &u32| {
            setup.needs.functions.contains(function) && setup.program().can_call(site, *function)
        };
        function_at(address).filter(fits).ok_or_else(|| {
            let message = format!("{address:#x} is no function with the parameters of this call");
            site!(self).common_fault(Cause::Target, message)
        })
    }

    pub fn leave(&mut self) -> Option<Stop> {
        let (callee, program) = (self.path.at, self.context.setup.program());
        self.path.at = self.path.callers.pop().expect("a kernel exits instead");
        if let Op::Call(site) = &self.path.at.instruction(program).op {
            for (slot, result) in site.results.iter().zip(program.signature(callee.function).1) {
                let to = self.path.at.base as usize + slot.offset as usize;
                self.copy(to, callee.base as usize + result.offset, result.size);
            }
        }
        self.path.at.pc += 1;
        Some(Stop::Moved)
    }

    /// Copies one slot of local memory to another.
    fn copy(&mut self, to: usize, from: usize, size: usize) {
        for row in 0..size.div_ceil(8) {
            let (words, live) = (self.warp.local[from / 8 + row], self.warp.live);
            copy_lanes(&mut self.warp.local[to / 8 + row], &words, u64::MAX, self.path.lanes, live);
        }
    }

    /// A path has one stack pointer, so its lanes all get what the greediest asks for.
    fn greatest(&self, instruction: &Instruction) -> u64 {
        lanes(self.path.lanes).map(|lane| self.input(instruction, 0)[lane]).max().unwrap_or(0)
    }

    pub fn allocate(&mut self, instruction: &Instruction, align: u64) -> Result {
        let (size, align) = (self.greatest(instruction), align.next_multiple_of(8));
        let room = self.warp.allocate(self.path.lanes, self.path.at.top, size, align);
        let (start, top) =
            room.map_err(|message| site!(self).common_fault(Cause::Stack, message))?;
        (self.context.results, self.path.at.top) = ([start.into(); WARP], top);
        Ok(())
    }

    pub fn restore_stack(&mut self, instruction: &Instruction) -> Result {
        let (top, frame) = (self.greatest(instruction), self.path.at);
        if !(u64::from(frame.base) + self.body.frame.size..=frame.top.into()).contains(&top) {
            let message = format!("{top:#x} is not a stack pointer that this call has saved");
            return Err(site!(self).common_fault(Cause::Stack, message));
        }
        self.path.at.top = top as u32;
        Ok(())
    }
}
