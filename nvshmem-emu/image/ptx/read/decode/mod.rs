//! From the text of a function's body to its decoded form.

mod arithmetic;
mod builder;
mod control;
mod flow;
mod memory;
mod names;
mod operand;

use std::collections::HashMap;

use super::super::code::{Body, Line, Op, Shared, Slot, Type};
use super::super::compute::Opcode;
use super::declaration::Declaration;
use super::lexer::{Lexer, Result, Token};
use super::link::Linked;
use builder::{Decoder, Outcome, Problem, stored};
use names::{Meaning, Place};

/// The place that each file, line and column was last given.
type Places = HashMap<[u32; 3], u32>;

/// Decodes a function. One that is not defined has an empty body.
pub fn decode(linked: &Linked, function: u32) -> Result<Body> {
    let function = &linked.functions[function as usize];
    let Some(start) = function.head.body else { return Ok(Body::default()) };
    let mut decoder = Decoder::new(linked, function, start);
    decoder.prologue();
    decoder.statements()?;
    let Decoder { mut body, labels, registers, frame, .. } = decoder;
    for instruction in &mut body.code {
        flow::targets(&mut instruction.op).iter_mut().for_each(|to| *to = labels[*to as usize]);
    }
    body.frame.variables = frame.most.next_multiple_of(body.frame.align);
    body.frame.size += body.frame.variables;
    flow::finish(&mut body, registers);
    Ok(body)
}

impl<'a> Decoder<'a> {
    fn prologue(&mut self) {
        let head = &self.function.head;
        self.names.open(0);
        if let Some(directive) = &head.cluster {
            self.refuse(directive);
        }
        for (index, parameter) in head.results.iter().chain(&head.parameters).enumerate() {
            let slot = Slot { offset: parameter.offset as u64, size: parameter.size as u64 };
            let meaning = match parameter.register {
                _ if head.is_kernel => Meaning::Place(Place::Argument(slot), 1),
                None => Meaning::Place(Place::Frame(slot), 1),
                Some(ty) => {
                    let register = self.register(ty.bits);
                    if index < head.results.len() {
                        self.results.push((register, slot));
                    } else {
                        self.emit(Op::FrameLoad(slot.offset, stored(ty)), &[register], &[]);
                    }
                    Meaning::Register(register)
                }
            };
            self.names.declare(&parameter.name, meaning);
            self.body.frame.align = self.body.frame.align.max(parameter.align as u64);
        }
        if !head.is_kernel {
            self.slot(head.end as u64, 8);
        }
    }

    /// Reads from the body's opening brace to its closing one.
    fn statements(&mut self) -> Result<()> {
        let (mut depth, mut places) = (0, Places::new());
        loop {
            let start = self.lexer;
            match self.lexer.advance() {
                Token::Mark(b'{') if depth < 64 => {
                    depth += 1;
                    self.names.open(self.frame.end);
                }
                Token::Mark(b'}') => {
                    self.frame.end = self.names.close(&mut self.labels);
                    depth -= 1;
                    if depth == 0 {
                        self.leave();
                        return self.names.finish();
                    }
                }
                Token::Mark(b';') => {}
                Token::Dot("loc") => self.source_line(&mut places)?,
                Token::Dot("pragma") => self.lexer.skip_statement()?,
                Token::Dot(space @ ("reg" | "param" | "local" | "shared" | "global" | "const")) => {
                    self.variables(space)?;
                }
                Token::Name(label) if self.lexer.eat(b':') => self.label(label)?,
                Token::Name(_) | Token::Mark(b'@') => {
                    self.lexer = start;
                    self.guarded()?;
                }
                _ => return Err(start.expected("an instruction or a declaration")),
            }
        }
    }

    fn source_line(&mut self, places: &mut Places) -> Result<()> {
        let triple = |lexer: &mut Lexer| Ok([lexer.count()?, lexer.count()?, lexer.count()?]);
        let (own, mut outer) = (triple(&mut self.lexer)?, None);
        while self.lexer.eat(b',') {
            if self.lexer.eat_name("inlined_at") {
                outer = Some(triple(&mut self.lexer)?);
            } else {
                // The function's name, which only a debugger can look up.
                self.lexer.name()?;
                self.lexer.advance();
                self.lexer.offset()?;
            }
        }
        let mut add = |[file, number, _]: [u32; 3], outer| {
            // Line 0 marks code that the compiler made up. The line before it is the best guess.
            let file = self.text.files.get(&file).filter(|_| number != 0)?.clone();
            self.body.places.push((Line { file, number }, outer));
            Some(self.body.places.len() as u32 - 1)
        };
        let outer =
            outer.and_then(|outer| places.get(&outer).copied().or_else(|| add(outer, None)));
        if let Some(place) = add(own, outer).or(outer) {
            places.insert(own, place);
            self.place = Some(place);
        }
        Ok(())
    }

    fn variables(&mut self, space: &str) -> Result<()> {
        let shape = self.lexer.shape()?;
        loop {
            let id = (self.function.text as u32, self.lexer.position().byte);
            let Declaration { name, size, dimensions, .. } = self.lexer.declaration(shape)?;
            let place = |place| Meaning::Place(place, shape.ty.bytes());
            let meaning = match space {
                "reg" if dimensions.len() == usize::from(shape.elements > 1) => {
                    let mut count = None;
                    if self.lexer.eat(b'<') {
                        count = Some(self.lexer.count()?);
                        self.lexer.expect(b'>')?;
                    }
                    Meaning::Registers { id: id.1, count, shape }
                }
                "param" => place(Place::Frame(self.slot(size, shape.align))),
                "shared" => {
                    place(Place::Shared(Shared { id, size: Some(size), align: shape.align }))
                }
                "local" => {
                    let frame = &mut self.body.frame;
                    let offset = frame.size.next_multiple_of(shape.align);
                    frame.size = (offset + size).min(1 << 40);
                    frame.align = frame.align.max(shape.align);
                    place(Place::Local(offset))
                }
                // Nobody allocates these: the host has been told only of those outside functions.
                _ => {
                    self.names.declare(name, Meaning::Unsupported);
                    return self.lexer.skip_statement();
                }
            };
            self.names.declare(name, meaning);
            if !self.lexer.eat(b',') {
                return self.lexer.expect(b';');
            }
        }
    }

    fn label(&mut self, label: &'a str) -> Result<()> {
        if self.lexer.eat_dot("branchtargets") {
            let mut lexer = self.lexer;
            let targets = lexer.list(b';', |lexer| self.reference(lexer))?;
            self.lexer = lexer;
            self.names.declare(label, Meaning::Targets(targets.into()));
        } else if self.lexer.eat_dot("callprototype") || self.lexer.eat_dot("calltargets") {
            // A call through a pointer is checked against the function that it finds.
            self.lexer.skip_statement()?;
        } else if !self.names.define_label(label, self.body.code.len() as u32) {
            return Err(self.lexer.error(format_args!("the label {label} is defined twice")));
        }
        Ok(())
    }

    /// Reads an instruction, with its guard.
    fn guarded(&mut self) -> Result<()> {
        let (start, length) = (self.lexer, self.body.code.len());
        self.line = start.position().line;
        match self.instruction() {
            Ok(()) => self.lexer.expect(b';'),
            Err(Problem::Malformed(error)) => Err(error),
            Err(Problem::Unsupported) => {
                self.body.code.truncate(length);
                self.lexer = start;
                self.lexer.skip_statement()?;
                let text = self.lexer.since(&start).split(';').next().unwrap_or_default();
                self.refuse(text);
                Ok(())
            }
        }
    }

    fn refuse(&mut self, text: &str) {
        let text = text.split_whitespace().collect::<Vec<_>>().join(" ");
        self.body.unsupported.get_or_insert((self.body.code.len() as u32, text));
        self.emit(Op::Trap("unsupported".into()), &[], &[]);
    }

    fn instruction(&mut self) -> Outcome {
        let mut guard = None;
        if self.lexer.eat(b'@') {
            let (wanted, predicate) = (!self.lexer.eat(b'!'), self.scalar()?);
            guard = Some((self.source(&predicate, Type::PREDICATE)?, wanted));
        }
        let mut opcode = Opcode { name: self.lexer.name()?, words: Vec::new() };
        while let Token::Dot(word) = self.lexer.token {
            opcode.words.push(word);
            self.lexer.advance();
        }
        if opcode.name == "bra" {
            return self.branch(opcode, guard);
        }
        let Some((predicate, wanted)) = guard else { return self.operation(opcode) };
        let after = self.labels.len();
        self.labels.push(0);
        self.emit(Op::Branch(after as u32, !wanted), &[], &[predicate]);
        self.operation(opcode)?;
        self.labels[after] = self.body.code.len() as u32;
        Ok(())
    }

    fn operation(&mut self, opcode: Opcode<'a>) -> Outcome {
        match opcode.name {
            "mov" => self.move_bits(opcode),
            "set" | "setp" => self.compare(opcode),
            "addc" | "subc" | "madc" => self.carry(opcode),
            "add" | "sub" | "mad" if opcode.words.contains(&"cc") => self.carry(opcode),
            "lop3" if opcode.words.len() > 1 => self.look_up_and_test(opcode),
            "ld" | "ldu" | "st" => self.load_or_store(opcode),
            "atom" | "red" => self.atomic(opcode),
            "cvta" => self.convert_address(opcode),
            "isspacep" => self.test_space(opcode),
            "cp" => self.copy(opcode),
            "mbarrier" => self.memory_barrier(opcode),
            "fence" | "membar" => self.fence(opcode),
            "bar" | "barrier" if !opcode.words.contains(&"warp") => self.barrier(opcode),
            "bar" | "shfl" | "vote" | "match" | "redux" | "elect" => self.meet(opcode),
            "brx" => self.switch(opcode),
            "call" => self.call(opcode),
            "ret" | "exit" | "trap" | "brkpt" | "nanosleep" | "activemask" | "alloca"
            | "stacksave" | "stackrestore" | "createpolicy" => self.miscellaneous(opcode),
            // Hints for caches and profilers. And launches never overlap those that they follow.
            "prefetch" | "prefetchu" | "applypriority" | "discard" | "pmevent"
            | "griddepcontrol" => self.arguments().map(drop),
            _ => self.compute(&opcode),
        }
    }
}
