//! The state of a warp.
//!
//! A lane has its own column of every row of registers and of local memory. So lanes that are in
//! different functions can use the same rows, and each path simply stacks its frames.

use super::super::code::{
    Body, Instruction, Lanes, Location, Meeting, Operand, POISON, WARP, lanes, ones,
};
use super::super::read::Program;

/// The most local memory that a GPU gives a thread, and bounds on what a GPU would put there.
const STACK_BYTES: u64 = 512 << 10;
const STACK_REGISTERS: u32 = 1 << 16;
const STACK_FRAMES: usize = 4096;

/// The threads that make a call of an import together.
#[derive(Clone, Copy, Debug, Eq, PartialEq)]
pub enum Group {
    Thread,
    Warp,
    Block,
}

#[derive(Clone, Copy, Debug, Hash, PartialEq)]
pub struct Frame {
    pub function: u32,
    /// The instruction that runs next, or that has yet to finish.
    pub pc: u32,
    /// Its first row of registers.
    pub registers: u32,
    /// Where its local memory starts and ends.
    pub base: u32,
    pub top: u32,
}

#[derive(Clone, Copy, Debug, Hash, PartialEq)]
pub enum State {
    Ready,
    Meeting(Meeting),
    /// Waits for the rest of its warp to come to a barrier.
    AtBarrier(u8),
    /// Waits for the other warps.
    Arrived(u8),
    /// Waits for the rest of its group to call a function that is not defined.
    Gathering(u32),
    /// Waits for the host to finish such a call.
    Pending(u32),
}

/// A look at memory that another thread may change.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Poll {
    /// Generic.
    pub address: u64,
    pub width: usize,
    pub value: u64,
}

/// Lanes that are at one instruction, by way of the same calls.
#[derive(Clone, Debug)]
pub struct Path {
    pub lanes: u32,
    pub at: Frame,
    pub callers: Vec<Frame>,
    pub state: State,
    pub poll: Option<Poll>,
}

#[derive(Debug, Default)]
pub struct Warp {
    /// The lanes that have not exited.
    pub live: u32,
    pub paths: Vec<Path>,
    pub registers: Vec<Lanes>,
    /// A row has 8 bytes of each lane.
    pub local: Vec<Lanes>,
    /// The lanes that have polled since they last went round a loop.
    pub polled: u32,
    /// Whether any lane has changed memory since one went round a loop.
    pub changed: bool,
    /// A hash of the rows, if they are as they were when it was taken.
    pub digest: Option<u64>,
}

impl Frame {
    pub fn location(&self) -> Location {
        Location { function: self.function, instruction: self.pc }
    }

    pub fn instruction<'a>(&self, program: &'a Program) -> &'a Instruction {
        &program.body(self.function).code[self.pc as usize]
    }
}

impl Path {
    /// Takes some of its lanes away, as a path of their own.
    pub fn split(&mut self, lanes: u32) -> Self {
        self.lanes &= !lanes;
        Self { lanes, ..self.clone() }
    }

    /// Paths run in this order, and a call comes before what follows it.
    fn ranks(&self, program: &Program) -> impl Iterator<Item = u32> {
        self.callers.iter().chain([&self.at]).map(|frame| frame.instruction(program).rank)
    }

    fn shares_frame(&self, other: &Self) -> bool {
        self.at.function == other.at.function && self.callers == other.callers
    }
}

/// Copies some lanes of a row, keeping only some bits of each.
#[inline]
pub fn copy_lanes(to: &mut Lanes, from: &Lanes, keep: u64, mask: u32, live: u32) {
    if mask == live {
        (0..WARP).for_each(|lane| to[lane] = from[lane] & keep);
    } else {
        lanes(mask).for_each(|lane| to[lane] = from[lane] & keep);
    }
}

impl Warp {
    #[inline]
    pub fn input<'a>(&'a self, body: &'a Body, frame: &Frame, operand: Operand) -> &'a Lanes {
        match operand.is_register() {
            true => &self.registers[(frame.registers + operand.index) as usize],
            false => &body.constants[operand.index as usize],
        }
    }

    #[inline]
    pub fn write(&mut self, frame: &Frame, operand: Operand, values: &Lanes, mask: u32) {
        let register = &mut self.registers[(frame.registers + operand.index) as usize];
        copy_lanes(register, values, ones(operand.bits.into()), mask, self.live);
    }

    /// Makes room for a frame that starts at a row and a byte, below so many others.
    pub fn frame(
        &mut self,
        mask: u32,
        (function, body): (u32, &Body),
        (registers, end, depth): (u32, u32, usize),
    ) -> Result<Frame, String> {
        let rows = registers.saturating_add(body.registers);
        if depth >= STACK_FRAMES || rows > STACK_REGISTERS {
            return Err(format!("the stack overflowed, {depth} calls deep"));
        }
        self.registers.resize(self.registers.len().max(rows as usize), [POISON; WARP]);
        let (base, top) = self.allocate(mask, end, body.frame.size, body.frame.align)?;
        Ok(Frame { function, pc: 0, registers, base, top })
    }

    /// Adds poisoned bytes to a stack that ends at `end`, and says where they start and end.
    pub fn allocate(
        &mut self,
        mask: u32,
        end: u32,
        size: u64,
        align: u64,
    ) -> Result<(u32, u32), String> {
        let base = u64::from(end).next_multiple_of(align);
        let top = base.saturating_add(size);
        if top > STACK_BYTES {
            return Err(format!("the stack overflowed: {top} bytes are more than {STACK_BYTES}"));
        }
        let rows = base as usize / 8..(top as usize).div_ceil(8);
        self.local.resize(self.local.len().max(rows.end), [POISON; WARP]);
        for row in &mut self.local[rows] {
            copy_lanes(row, &[POISON; WARP], u64::MAX, mask, self.live);
        }
        Ok((base as u32, top as u32))
    }

    /// Takes out the first ready path that has a lane outside `rested`, joined by any that are where
    /// it is. Also gives the rank at which it would catch up with another.
    pub fn pick(&mut self, program: &Program, rested: u32) -> Option<(Path, u32)> {
        let wanting =
            |(_, path): &(usize, &Path)| path.state == State::Ready && path.lanes & !rested != 0;
        let candidates = self.paths.iter().enumerate().filter(wanting);
        let (first, _) = candidates.min_by(|a, b| a.1.ranks(program).cmp(b.1.ranks(program)))?;
        let (mut path, mut limit) = (self.paths.swap_remove(first), u32::MAX);
        self.paths.retain(|other| {
            if other.state != State::Ready || !other.shares_frame(&path) {
                return true;
            }
            if other.at.pc == path.at.pc {
                path.lanes |= other.lanes;
                path.at.top = path.at.top.max(other.at.top);
                return false;
            }
            let [own, theirs] = [&path, other].map(|path| path.at.instruction(program).rank);
            limit = if theirs > own { limit.min(theirs) } else { limit };
            true
        });
        Some((path, limit))
    }

    /// Lets some of a waiting path's lanes go on to the next instruction.
    pub fn resume(&mut self, index: usize, mask: u32) {
        let staying = self.paths[index].lanes & !mask;
        if staying != 0 {
            let rest = self.paths[index].split(staying);
            self.paths.push(rest);
        }
        self.paths[index].at.pc += 1;
        self.paths[index].state = State::Ready;
        self.digest = None;
    }

    /// The state of all its live lanes, if they have the same.
    pub fn common_state(&self) -> Option<State> {
        let state = self.paths.first()?.state;
        self.paths.iter().all(|path| path.state == state).then_some(state)
    }

    /// The index of a live lane's path.
    pub fn path_of(&self, lane: usize) -> usize {
        self.paths.iter().position(|path| path.lanes >> lane & 1 == 1).expect("the lane is live")
    }
}
