//! Branches, calls, and the instructions at which threads meet.

use super::super::super::code::{Arrival, CallSite, Meeting, Op, Operand, Slot, Type, Value};
use super::super::super::compute::Opcode;
use super::super::declaration::Parameter;
use super::builder::{Decoder, Outcome, Problem, stored};
use super::names::{Meaning, Place};
use super::operand::Argument;

/// Each instruction at which lanes meet, by its name, a modifier and its type; then the widths of
/// its result and of its sources.
#[rustfmt::skip]
const MEETINGS: [(&str, &str, &str, Meeting, u8, &[u8]); 23] = [
    ("bar", "warp", "", Meeting::Sync, 0, &[]),
    ("elect", "", "", Meeting::Elect, 32, &[]),
    ("shfl", "up", "b32", Meeting::Up, 32, &[32, 32, 32]),
    ("shfl", "down", "b32", Meeting::Down, 32, &[32, 32, 32]),
    ("shfl", "bfly", "b32", Meeting::Butterfly, 32, &[32, 32, 32]),
    ("shfl", "idx", "b32", Meeting::Index, 32, &[32, 32, 32]),
    ("vote", "all", "pred", Meeting::All, 1, &[1]),
    ("vote", "any", "pred", Meeting::Any, 1, &[1]),
    ("vote", "uni", "pred", Meeting::Uniform, 1, &[1]),
    ("vote", "ballot", "b32", Meeting::Ballot, 32, &[1]),
    ("match", "any", "b32", Meeting::MatchAny, 32, &[32]),
    ("match", "any", "b64", Meeting::MatchAny, 32, &[64]),
    ("match", "all", "b32", Meeting::MatchAll, 32, &[32]),
    ("match", "all", "b64", Meeting::MatchAll, 32, &[64]),
    ("redux", "add", "u32", Meeting::Sum, 32, &[32]),
    ("redux", "add", "s32", Meeting::Sum, 32, &[32]),
    ("redux", "min", "u32", Meeting::Min(false), 32, &[32]),
    ("redux", "min", "s32", Meeting::Min(true), 32, &[32]),
    ("redux", "max", "u32", Meeting::Max(false), 32, &[32]),
    ("redux", "max", "s32", Meeting::Max(true), 32, &[32]),
    ("redux", "and", "b32", Meeting::And, 32, &[32]),
    ("redux", "or", "b32", Meeting::Or, 32, &[32]),
    ("redux", "xor", "b32", Meeting::Xor, 32, &[32]),
];

impl Decoder<'_> {
    pub fn branch(&mut self, opcode: Opcode, guard: Option<(Operand, bool)>) -> Outcome {
        opcode.finish(&["uni"])?;
        let mut lexer = self.lexer;
        let target = self.reference(&mut lexer)?;
        self.lexer = lexer;
        let (predicate, wanted) = guard.unzip();
        self.emit(Op::Branch(target, wanted.unwrap_or(true)), &[], predicate.as_slice());
        Ok(())
    }

    pub fn switch(&mut self, opcode: Opcode) -> Outcome {
        opcode.finish(&["idx", "uni"])?;
        let index = self.scalar()?;
        let index = self.source(&index, Type::U32)?;
        self.lexer.expect(b',')?;
        let name = self.lexer.name()?;
        let Some((Meaning::Targets(targets), _)) = self.names.find(name) else {
            return self.malformed(format_args!("{name} is not a list of branch targets"));
        };
        self.emit(Op::Switch(targets[..].into()), &[], &[index]);
        Ok(())
    }

    /// Reads operands in parentheses, if there are any.
    fn parenthesised(&mut self) -> Outcome<Option<Vec<Argument>>> {
        if !self.lexer.eat(b'(') {
            return Ok(None);
        }
        let list = self.separated(b')', Self::scalar)?;
        self.lexer.expect(b')')?;
        Ok(Some(list))
    }

    pub fn call(&mut self, opcode: Opcode) -> Outcome {
        opcode.finish(&["uni"])?;
        let results = self.parenthesised()?;
        if results.is_some() {
            self.lexer.expect(b',')?;
        }
        let (target, mut arguments) = (self.scalar()?, Vec::new());
        while self.lexer.eat(b',') {
            match self.parenthesised()? {
                Some(list) => arguments = list,
                // A prototype, or a list of the functions that a pointer may be.
                None => drop(self.lexer.name()?),
            }
        }
        let (function, pointer) = match target {
            Argument::Place(Place::Function(function), 0) => (Some(function), None),
            _ => (None, Some(self.source(&target, Type::U64)?)),
        };
        let callee = function.map(|function| &self.linked.functions[function as usize]);
        let mut site = CallSite { function, arguments: Vec::new(), results: Vec::new() };
        let (frame_end, results) = (self.frame.end, results.unwrap_or_default());
        for (index, argument) in arguments.iter().enumerate() {
            let parameter = callee.and_then(|callee| callee.head.parameters.get(index));
            let (slot, ty) = self.pass(argument, parameter)?;
            if let Some(ty) = ty {
                let input = self.source(argument, ty)?;
                self.emit(Op::FrameStore(slot.offset, stored(ty)), &[], &[input]);
            }
            site.arguments.push(slot);
        }
        let mut loads = Vec::new();
        for result in &results {
            let (slot, ty) = self.pass(result, None)?;
            if let Some(ty) = ty {
                loads.push((Op::FrameLoad(slot.offset, stored(ty)), self.destination(result, ty)?));
            }
            site.results.push(slot);
        }
        self.frame.end = frame_end;
        if let Some(callee) = callee.filter(|callee| !callee.head.fits(&site)) {
            let (name, text) = (&callee.name, &self.linked.texts[callee.text].name);
            return self.malformed(format_args!("this call does not fit {name} as {text} has it"));
        }
        self.emit(Op::Call(site.into()), &[], pointer.as_slice());
        loads.into_iter().for_each(|(load, output)| self.emit(load, &[output], &[]));
        Ok(())
    }

    /// The slot of an argument or a result. One that is not in a slot gets one, and has a type.
    fn pass(
        &mut self,
        argument: &Argument,
        to: Option<&Parameter>,
    ) -> Outcome<(Slot, Option<Type>)> {
        let ty = match (argument, to) {
            (Argument::Place(Place::Frame(slot), 0), _) => return Ok((*slot, None)),
            (Argument::Register(register), _) => Type::unsigned(register.bits),
            (_, Some(Parameter { register: Some(ty), .. })) => *ty,
            (_, Some(Parameter { size: size @ (1 | 2 | 4 | 8), .. })) => {
                Type::unsigned(8 * *size as u8)
            }
            _ => return Err(Problem::Unsupported),
        };
        Ok((self.slot(stored(ty).bytes(), 8), Some(ty)))
    }

    pub fn barrier(&mut self, mut opcode: Opcode) -> Outcome {
        let arrival = opcode.take_one(&[
            ("sync", Arrival::Wait),
            ("arrive", Arrival::Pass),
            ("popc", Arrival::Count),
            ("and", Arrival::All),
            ("or", Arrival::Any),
        ]);
        let arrival = arrival.ok_or(Problem::Unsupported)?;
        opcode.finish(&["cta", "aligned", "red", "u32", "pred"])?;
        let reduces = !matches!(arrival, Arrival::Wait | Arrival::Pass);
        let mut arguments = if reduces { self.between(3, 4)? } else { self.between(1, 2)? };
        let (mut inputs, mut output) = ([self.constant(0); 3], None);
        if reduces {
            let ty = if arrival == Arrival::Count { Type::U32 } else { Type::PREDICATE };
            output = Some(self.destination(&arguments.remove(0), ty)?);
            inputs[2] = self.source(&arguments.remove(arguments.len() - 1), Type::PREDICATE)?;
        }
        for (input, argument) in inputs.iter_mut().zip(&arguments) {
            *input = self.source(argument, Type::U32)?;
        }
        self.emit(Op::Barrier(arrival), output.as_slice(), &inputs);
        Ok(())
    }

    pub fn meet(&mut self, mut opcode: Opcode) -> Outcome {
        let synchronises = opcode.take("sync");
        let found = MEETINGS.iter().find(|&&(name, mode, ty, ..)| {
            let has = |word: &str| word.is_empty() || opcode.words.contains(&word);
            synchronises && name == opcode.name && has(mode) && has(ty)
        });
        let &(_, mode, ty, meeting, result, sources) = found.ok_or(Problem::Unsupported)?;
        opcode.finish(&[mode, ty])?;
        let count = usize::from(result != 0) + sources.len() + 1;
        let arguments = self.between(count, count)?;
        let mut inputs = vec![self.source(&arguments[count - 1], Type::U32)?];
        for (argument, &bits) in arguments[1..].iter().zip(sources) {
            inputs.push(self.source(argument, Type::unsigned(bits))?);
        }
        let mut outputs = Vec::new();
        if result != 0 {
            let [value, predicate] = arguments[0].sides();
            outputs.push(self.destination(value, Type::unsigned(result))?);
            outputs.push(self.destination(predicate, Type::PREDICATE)?);
        }
        self.emit(Op::Meet(meeting), &outputs, &inputs);
        Ok(())
    }

    pub fn miscellaneous(&mut self, mut opcode: Opcode) -> Outcome {
        let ty = opcode.take_type().unwrap_or(Type::U64);
        opcode.words.retain(|word| !word.starts_with("L2"));
        opcode.finish(&["uni", "fractional", "range", "cvt", "global"])?;
        if !matches!(ty.bits, 32 | 64) {
            return Err(Problem::Unsupported);
        }
        let (op, output, input) = match (opcode.name, &self.arguments()?[..]) {
            ("ret", []) => {
                self.leave();
                return Ok(());
            }
            ("exit", []) => (Op::Exit, None, None),
            ("trap", []) => (Op::Trap("the kernel trapped".into()), None, None),
            ("brkpt", []) => (Op::Trap("the kernel hit a breakpoint".into()), None, None),
            ("nanosleep", [time]) => (Op::Sleep, None, Some(time.clone())),
            ("activemask", [to]) => (Op::Get(Value::ActiveMask, 0), Some(to.clone()), None),
            ("stacksave", [to]) => (Op::Get(Value::StackTop, 0), Some(to.clone()), None),
            ("stackrestore", [from]) => (Op::RestoreStack, None, Some(from.clone())),
            ("alloca", [to, size]) => (Op::Allocate(8), Some(to.clone()), Some(size.clone())),
            ("alloca", [to, size, Argument::Number(align)]) => {
                let align = align.integer().unwrap_or(0).clamp(8, 1 << 23);
                (Op::Allocate(align), Some(to.clone()), Some(size.clone()))
            }
            // No instruction looks at a policy, so any value will do.
            ("createpolicy", [to, ..]) => (Op::Get(Value::Warp, 0), Some(to.clone()), None),
            (name, _) => {
                return self.malformed(format_args!("these are not the operands of {name}"));
            }
        };
        let output = output.map(|output| self.destination(&output, ty)).transpose()?;
        let input = input.map(|input| self.source(&input, ty)).transpose()?;
        self.emit(op, output.as_slice(), input.as_slice());
        Ok(())
    }
}
