//! Runs one path of a warp, instruction by instruction.

use super::super::code::{
    Body, Calculation, Instruction, Lanes, Op, RESERVED_SHARED, Space, Value, WARP, lanes, ones,
};
use super::context::Context;
use super::fault::{Cause, Result, Site};
use super::host::Event;
use super::launch::coordinates;
use super::warp::{Path, State, Warp};

/// When a path must give way.
#[derive(Clone, Copy)]
pub struct Deadline {
    pub steps: u64,
    /// Whether it may go on to the end of a loop or a call, so that its states can be compared.
    pub lenient: bool,
}

/// Why a path has stopped.
#[derive(Clone, Copy, PartialEq)]
pub enum Stop {
    /// Another path may come first now, or join it.
    Moved,
    /// It has gone round a loop that waits for something.
    Polled,
    Tired,
    /// Its state says for what it waits.
    Waits,
    Exited,
}

pub struct Turn<'a, 'b> {
    pub context: &'a mut Context<'b>,
    pub block: u64,
    pub shared: &'a mut [u64],
    pub index: u32,
    /// Its paths are the others.
    pub warp: &'a mut Warp,
    pub path: &'a mut Path,
    pub body: &'b Body,
    pub deadline: Deadline,
}

/// The site of a turn, borrowing no more of it than that needs.
macro_rules! site {
    ($turn:expr) => {
        Site { block: $turn.block, warp: $turn.index, setup: $turn.context.setup, path: $turn.path }
    };
}
pub(super) use site;

impl Turn<'_, '_> {
    /// Runs until the path stops, or comes to an instruction whose rank is `limit` or more.
    pub fn run(&mut self, limit: u32) -> Result<Stop> {
        let last_step = if self.deadline.lenient { u64::MAX } else { self.deadline.steps };
        loop {
            let instruction = &self.body.code[self.path.at.pc as usize];
            if instruction.rank >= limit {
                return Ok(Stop::Moved);
            }
            if self.context.steps >= last_step {
                return Ok(Stop::Tired);
            }
            self.context.steps += 1;
            let stop = match instruction.op {
                Op::Compute(calculation, ref form) => {
                    let (warp, mask, results) =
                        (&*self.warp, self.path.lanes, &mut self.context.results);
                    let input = |index: usize| match instruction.inputs.get(index) {
                        Some(&operand) => warp.input(self.body, &self.path.at, operand),
                        None => &[0; WARP],
                    };
                    match calculation {
                        Calculation::Warp(all) => all(form, results, input(0), input(1), input(2)),
                        Calculation::Lane(each) => {
                            let (a, b, c, d) = (input(0), input(1), input(2), input(3));
                            for lane in lanes(mask) {
                                results[lane] =
                                    form.apply(each, [a[lane], b[lane], c[lane], d[lane]]);
                            }
                        }
                    }
                    self.finish(instruction)
                }
                Op::Branch(target, wanted) => {
                    let taken = match (instruction.inputs.is_empty(), wanted) {
                        (true, _) => u32::MAX,
                        (false, true) => self.select(instruction, |value| value & 1 == 1),
                        (false, false) => !self.select(instruction, |value| value & 1 == 1),
                    };
                    self.branch(taken & self.path.lanes, target)
                }
                _ => self.execute(instruction)?,
            };
            if let Some(stop) = stop {
                return Ok(stop);
            }
        }
    }

    pub fn input(&self, instruction: &Instruction, index: usize) -> &Lanes {
        self.warp.input(self.body, &self.path.at, instruction.inputs[index])
    }

    /// The lanes of the whole warp whose first input is wanted.
    #[inline]
    pub fn select(&self, instruction: &Instruction, wanted: impl Fn(u64) -> bool) -> u32 {
        let values = self.input(instruction, 0).iter().enumerate();
        values.fold(0, |mask, (lane, &value)| mask | u32::from(wanted(value)) << lane)
    }

    pub fn first_lane(&self) -> usize {
        self.path.lanes.trailing_zeros() as usize
    }

    /// Gives the first lane's first input, and leaves behind the lanes that have another.
    pub fn agree(&mut self, instruction: &Instruction) -> u64 {
        let first = self.input(instruction, 0)[self.first_lane()];
        let others = self.select(instruction, |value| value != first) & self.path.lanes;
        if others != 0 {
            self.warp.paths.push(self.path.split(others));
        }
        first
    }

    /// Writes the results to the instruction's output, if it has one, and moves on.
    #[inline]
    pub fn finish(&mut self, instruction: &Instruction) -> Option<Stop> {
        if let Some(&output) = instruction.outputs.first() {
            self.warp.write(&self.path.at, output, &self.context.results, self.path.lanes);
        }
        self.path.at.pc += 1;
        None
    }

    pub fn wait(&mut self, state: State) -> Option<Stop> {
        self.path.state = state;
        Some(Stop::Waits)
    }

    fn branch(&mut self, taken: u32, target: u32) -> Option<Stop> {
        let (pc, staying) = (self.path.at.pc, self.path.lanes & !taken);
        self.path.at.pc += 1;
        if taken == 0 {
            return None;
        }
        if staying != 0 {
            self.warp.paths.push(self.path.split(staying));
        }
        self.path.at.pc = target;
        if target <= pc {
            let waits = self.warp.polled & taken != 0 && !self.warp.changed;
            (self.warp.polled, self.warp.changed) = (self.warp.polled & !taken, false);
            if waits {
                return Some(Stop::Polled);
            }
            if self.context.steps >= self.deadline.steps {
                return Some(Stop::Tired);
            }
        }
        (!self.warp.paths.is_empty()).then_some(Stop::Moved)
    }

    fn execute(&mut self, instruction: &Instruction) -> Result<Option<Stop>> {
        let (mask, pc) = (self.path.lanes, self.path.at.pc);
        match instruction.op {
            Op::Compute(..) | Op::Branch(..) => unreachable!("`run` has these"),
            Op::Get(value, offset) => self.get(value, offset),
            Op::IsIn(space) => {
                let addresses = *self.input(instruction, 0);
                self.context.results = addresses.map(|address| self.is_in(space, address).into());
            }
            Op::Argument(offset, ty) => {
                let word = self.context.setup.arguments[offset as usize / 8];
                self.context.results = [ty.extend(word >> (offset % 8 * 8)); WARP];
            }
            Op::FrameLoad(offset, ty) => {
                let row = &self.warp.local[(u64::from(self.path.at.base) + offset) as usize / 8];
                self.context.results = row.map(|word| ty.extend(word >> (offset % 8 * 8)));
            }
            Op::FrameStore(offset, ty) => {
                let (values, shift) = (*self.input(instruction, 0), offset % 8 * 8);
                let row =
                    &mut self.warp.local[(u64::from(self.path.at.base) + offset) as usize / 8];
                let field = ones(ty.bits.into()) << shift;
                lanes(mask).for_each(|lane| {
                    row[lane] = row[lane] & !field | values[lane] << shift & field
                });
            }
            Op::Load(ref transfer) => return self.load(instruction, transfer),
            Op::LoadPrefix(ref transfer) => return self.load_prefix(instruction, transfer),
            Op::Store(ref transfer) => self.store(instruction, transfer)?,
            Op::Atomic(ref transfer, ref update) => {
                return self.atomic(instruction, transfer, update);
            }
            Op::Fence(order, scope) => {
                self.context.host.observe(&Event::Fence {
                    site: site!(self),
                    lanes: mask,
                    order,
                    scope,
                });
            }
            Op::Barrier(_) => {
                let (number, count) =
                    (self.agree(instruction), self.input(instruction, 1)[self.first_lane()]);
                if number > 15 || count % WARP as u64 != 0 {
                    let message = format!(
                        "barrier {number} for {count} threads: they are numbered to 15, and count whole warps"
                    );
                    return Err(site!(self).common_fault(Cause::Barrier, message));
                }
                return Ok(self.wait(State::AtBarrier(number as u8)));
            }
            Op::Meet(meeting) => {
                let members = self.input(instruction, 0);
                if let Some(lane) = lanes(mask).find(|&lane| members[lane] >> lane & 1 == 0) {
                    let message =
                        format!("lane {lane} is not in its own mask, {:#010x}", members[lane]);
                    return Err(site!(self).fault(lane, Cause::Barrier, message));
                }
                return Ok(self.wait(State::Meeting(meeting)));
            }
            Op::Switch(ref targets) => {
                let index = self.agree(instruction);
                let Some(&target) = targets.get(index as usize) else {
                    let message =
                        format!("there is no branch target {index} among {}", targets.len());
                    return Err(site!(self).common_fault(Cause::Target, message));
                };
                return Ok(self.branch(self.path.lanes, target));
            }
            Op::Call(ref site) => return self.call(instruction, site),
            Op::Return => return Ok(self.leave()),
            Op::Exit => return Ok(Some(Stop::Exited)),
            Op::Trap(ref message) => return Err(site!(self).common_fault(Cause::Trap, &**message)),
            // PTX lets it return at once. What matters is that its loop gives way.
            Op::Sleep => self.context.note_poll(self.warp, mask, pc, 0),
            Op::Allocate(align) => self.allocate(instruction, align)?,
            Op::RestoreStack => self.restore_stack(instruction)?,
        }
        Ok(self.finish(instruction))
    }

    fn is_in(&self, space: Space, address: u64) -> bool {
        let launch = &self.context.setup.launch;
        let mut variables = launch.program.variables().iter().zip(launch.variables.iter());
        let mut is_constant = || {
            variables.any(|(variable, &start)| {
                variable.space == Space::Constant && address.wrapping_sub(start) < variable.size
            })
        };
        match (space, Space::of(address)) {
            (Space::Global, Space::Parameter) => true,
            (Space::Global | Space::Constant, Space::Global) => {
                is_constant() == (space == Space::Constant)
            }
            (wanted, found) => wanted == found,
        }
    }

    fn get(&mut self, value: Value, offset: u64) {
        let (setup, frame) = (self.context.setup, self.path.at);
        let (launch, multiprocessors) = (&setup.launch, setup.launch.multiprocessors.max(1));
        let results = &mut self.context.results;
        let uniform = match value {
            Value::Thread(axis) => return *results = setup.indices[self.index as usize][axis],
            Value::Lane => return *results = std::array::from_fn(|lane| lane as u64),
            Value::LaneMask(parts) => {
                let part = |bit: u8, lanes: u64| if parts & bit == 0 { 0 } else { lanes };
                let mask = |own: u64| part(1, own - 1) | part(2, own) | part(4, !(2 * own - 1));
                return *results = std::array::from_fn(|lane| mask(1 << lane));
            }
            Value::Threads(axis) => launch.block[axis].into(),
            Value::Block(axis) => coordinates(self.block, launch.grid)[axis].into(),
            Value::Blocks(axis) => launch.grid[axis].into(),
            Value::Warp => self.index.into(),
            Value::ActiveMask => self.path.lanes.into(),
            Value::Multiprocessor => self.block % u64::from(multiprocessors),
            Value::Multiprocessors => multiprocessors.into(),
            Value::Clock(shift) => {
                self.context.round.read_clock = true;
                self.context.note_poll(self.warp, self.path.lanes, frame.pc, 0);
                self.context.host.nanoseconds() >> shift
            }
            Value::Workspace(shift) => launch.workspace >> shift & ones(32),
            Value::DynamicSharedSize => launch.dynamic_shared.into(),
            Value::SharedSize => setup.shared_end - RESERVED_SHARED,
            Value::ReservedShared => 0,
            Value::Variable(variable) => launch.variables[variable as usize],
            Value::Shared(id) => {
                let all = &setup.needs.shared;
                all[all.partition_point(|variable| variable.0 < id)].1
            }
            Value::Frame => frame.base.into(),
            Value::FrameVariables => u64::from(frame.base) + self.body.frame.variables,
            Value::StackTop => frame.top.into(),
        };
        self.context.results = [uniform.wrapping_add(offset); WARP];
    }
}
