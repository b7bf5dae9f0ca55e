//! A body under construction.

use std::collections::HashMap;
use std::fmt::Display;

use super::super::super::code::{
    Body, Calculation, Form, Instruction, LaneFn, Line, Op, Operand, Slot, Type, Value, WARP,
};
use super::super::super::compute::{self, Opcode};
use super::super::lexer::{Error, Lexer, Position, Result};
use super::super::link::{Function, Linked, Text};
use super::names::Names;

pub enum Problem {
    Malformed(Error),
    /// It may well be PTX, but the interpreter does not have it.
    Unsupported,
}

impl From<Error> for Problem {
    fn from(error: Error) -> Self {
        Self::Malformed(error)
    }
}

pub type Outcome<T = ()> = Result<T, Problem>;

/// How much of the frame holds parameters and arguments: now, and at most.
#[derive(Default)]
pub struct Slots {
    pub end: u64,
    pub most: u64,
}

pub struct Decoder<'a> {
    pub linked: &'a Linked,
    pub function: &'a Function,
    pub text: &'a Text,
    pub lexer: Lexer<'a>,
    pub names: Names<'a>,
    pub body: Body,
    /// The target of each use of a label. Until the end, a branch holds an index into this.
    pub labels: Vec<u32>,
    /// How many there are, before those that are never live together share one.
    pub registers: u32,
    /// The first register of each declaration and number that has been used.
    pub numbers: HashMap<(u32, u32), u32>,
    pub carry: Operand,
    /// Results that are declared as registers, and their slots.
    pub results: Vec<(Operand, Slot)>,
    pub frame: Slots,
    /// The latest `.loc`, and the line of PTX, which serves where there is none.
    pub place: Option<u32>,
    pub line: u32,
    constants: HashMap<u64, u32>,
}

/// The type in which a register lies in a slot.
pub fn stored(ty: Type) -> Type {
    Type::unsigned(ty.bits.max(8))
}

impl<'a> Decoder<'a> {
    pub fn new(linked: &'a Linked, function: &'a Function, start: Position) -> Self {
        let text = &linked.texts[function.text];
        let mut body = Body::default();
        body.frame.align = 16;
        Self {
            linked,
            function,
            text,
            lexer: text.lexer(start),
            names: Names::default(),
            body,
            labels: Vec::new(),
            registers: 1,
            numbers: HashMap::new(),
            carry: Operand { index: 0, bits: 1 },
            results: Vec::new(),
            frame: Slots::default(),
            place: None,
            line: start.line,
            constants: HashMap::new(),
        }
    }

    pub fn malformed<T>(&self, message: impl Display) -> Outcome<T> {
        Err(Error { line: self.line, ..self.lexer.error(message) }.into())
    }

    pub fn emit(&mut self, op: Op, outputs: &[Operand], inputs: &[Operand]) {
        let place = self.place.unwrap_or_else(|| {
            let line = Line { file: self.text.name.clone(), number: self.line };
            self.body.places.push((line, None));
            self.body.places.len() as u32 - 1
        });
        let (outputs, inputs) = (outputs.into(), inputs.into());
        self.body.code.push(Instruction { op, outputs, inputs, rank: 0, place });
    }

    pub fn register(&mut self, bits: u8) -> Operand {
        self.registers += 1;
        Operand { index: self.registers - 1, bits }
    }

    pub fn constant(&mut self, value: u64) -> Operand {
        let index = *self.constants.entry(value).or_insert_with(|| {
            self.body.constants.push([value; WARP]);
            self.body.constants.len() as u32 - 1
        });
        Operand { index, bits: 0 }
    }

    /// Room in the frame, until the block ends.
    pub fn slot(&mut self, size: u64, align: u64) -> Slot {
        let offset = self.frame.end.next_multiple_of(align.max(8));
        self.frame.end = (offset + size).min(1 << 40);
        self.frame.most = self.frame.most.max(self.frame.end);
        self.body.frame.align = self.body.frame.align.max(align);
        Slot { offset, size }
    }

    /// Reads the name of a label, and returns the number of this use.
    pub fn reference(&mut self, lexer: &mut Lexer<'a>) -> Result<u32> {
        let (at, number) = (*lexer, self.labels.len() as u32);
        self.names.use_label(lexer.name()?, number, at);
        self.labels.push(0);
        Ok(number)
    }

    /// Emits an operation with a new register for its result.
    pub fn fresh(&mut self, op: Op, bits: u8, inputs: &[Operand]) -> Operand {
        let result = self.register(bits);
        self.emit(op, &[result], inputs);
        result
    }

    pub fn get(&mut self, value: Value, offset: u64, bits: u8) -> Operand {
        self.fresh(Op::Get(value, offset), bits, &[])
    }

    /// Emits an instruction of the table as a step of another.
    pub fn step(&mut self, spelling: &str, output: Operand, inputs: &[Operand]) -> Operand {
        let mut words = spelling.split('.');
        let opcode = Opcode { name: words.next().unwrap_or_default(), words: words.collect() };
        let (row, form) = compute::find(&opcode).expect("the table has it");
        self.emit(Op::Compute(row.calculation, form), &[output], inputs);
        output
    }

    /// Like `step`, into a new register.
    pub fn apply(&mut self, spelling: &str, bits: u8, inputs: &[Operand]) -> Operand {
        let output = self.register(bits);
        self.step(spelling, output, inputs)
    }

    pub fn assign(&mut self, output: Operand, input: Operand) {
        self.step("mov.b64", output, &[input]);
    }

    /// Emits a step that the table does not have, into a new register.
    pub fn derive(&mut self, ty: Type, inputs: &[Operand], function: LaneFn) -> Operand {
        self.fresh(Op::Compute(Calculation::Lane(function), Form::new(ty, ty)), ty.bits, inputs)
    }

    /// Emits a return.
    pub fn leave(&mut self) {
        for (register, slot) in self.results.clone() {
            let ty = stored(Type::unsigned(register.bits));
            self.emit(Op::FrameStore(slot.offset, ty), &[], &[register]);
        }
        self.emit(if self.function.head.is_kernel { Op::Exit } else { Op::Return }, &[], &[]);
    }
}

/// A decoder takes the modifiers that it knows. Any that is left makes the instruction unsupported.
impl<'a> Opcode<'a> {
    pub fn take(&mut self, word: &str) -> bool {
        self.take_with(|own| (own == word).then_some(())).is_some()
    }

    pub fn take_with<T>(&mut self, meaning: impl Fn(&'a str) -> Option<T>) -> Option<T> {
        let mut words = self.words.iter().enumerate();
        let (index, found) = words.find_map(|(index, word)| Some((index, meaning(word)?)))?;
        self.words.remove(index);
        Some(found)
    }

    pub fn take_one<T: Copy>(&mut self, choices: &[(&str, T)]) -> Option<T> {
        self.take_with(|word| choices.iter().find(|choice| choice.0 == word).map(|choice| choice.1))
    }

    pub fn take_any(&mut self, words: &[&str]) -> Option<&'a str> {
        self.take_with(|word| words.contains(&word).then_some(word))
    }

    pub fn take_type(&mut self) -> Outcome<Type> {
        let ty = self.take_with(Type::named);
        ty.filter(|ty| ty.bits == 1 || ty.bits >= 8).ok_or(Problem::Unsupported)
    }

    /// Takes the length of a vector.
    pub fn take_length(&mut self) -> usize {
        self.take_one(&[("v2", 2), ("v4", 4), ("v8", 8)]).unwrap_or(1)
    }

    /// Drops modifiers that make no difference here, and requires that none is left.
    pub fn finish(&self, idle: &[&str]) -> Outcome {
        let done = self.words.iter().all(|word| idle.contains(word));
        if done { Ok(()) } else { Err(Problem::Unsupported) }
    }
}
