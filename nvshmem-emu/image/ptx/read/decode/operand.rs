//! Operands as they are written, and how they become registers and constants.

use super::super::super::code::{
    FIRST_PARAMETER, Operand, RESERVED_SHARED, Space, Type, Value, function_address, ones,
};
use super::super::expression::Number;
use super::super::lexer::Token;
use super::super::link::Symbol;
use super::builder::{Decoder, Outcome, Problem};
use super::names::{Meaning, Place};

#[derive(Clone, Debug)]
pub enum Argument {
    Register(Operand),
    Number(Number),
    Special(Value),
    /// A place, and an offset into it.
    Place(Place, u64),
    /// `_`
    Sink,
    /// `!p`
    Not(Box<Self>),
    /// `{a, b}`, a vector register, or the halves of one of 128 bits.
    Vector(Vec<Self>),
    /// `d|p`
    Both(Box<[Self; 2]>),
    /// `[base + offset]`
    Address(Box<Self>, u64),
}

/// A special register. Every block is a cluster of its own.
fn special(name: &str, axis: usize) -> Option<Argument> {
    let constant = |value| Some(Argument::Number(Number::Unsigned(value)));
    Some(Argument::Special(match name.strip_prefix('%')? {
        "tid" => Value::Thread(axis),
        "ntid" => Value::Threads(axis),
        "ctaid" | "clusterid" => Value::Block(axis),
        "nctaid" | "nclusterid" => Value::Blocks(axis),
        "laneid" => Value::Lane,
        "warpid" => Value::Warp,
        "lanemask_lt" => Value::LaneMask(0b001),
        "lanemask_eq" => Value::LaneMask(0b010),
        "lanemask_le" => Value::LaneMask(0b011),
        "lanemask_gt" => Value::LaneMask(0b100),
        "lanemask_ge" => Value::LaneMask(0b110),
        "smid" => Value::Multiprocessor,
        "nsmid" => Value::Multiprocessors,
        "clock" | "clock64" | "globaltimer" | "globaltimer_lo" => Value::Clock(0),
        "clock_hi" | "globaltimer_hi" => Value::Clock(32),
        "envreg1" => Value::Workspace(32),
        "envreg2" => Value::Workspace(0),
        "dynamic_smem_size" => Value::DynamicSharedSize,
        "total_smem_size" => Value::SharedSize,
        "reserved_smem_offset_begin" | "reserved_smem_offset_0" | "reserved_smem_offset_1" => {
            Value::ReservedShared
        }
        "reserved_smem_offset_end" | "reserved_smem_offset_cap" => {
            return constant(RESERVED_SHARED);
        }
        "nwarpid" => return constant(64),
        "gridid" | "cluster_nctaid" | "cluster_nctarank" => return constant(1),
        "cluster_ctaid" | "cluster_ctarank" | "is_explicit_cluster" | "current_graph_exec" => {
            return constant(0);
        }
        other => {
            let number = other.strip_prefix("envreg").or_else(|| other.strip_prefix("pm"))?;
            return number.trim_end_matches("_64").parse::<u8>().ok().and(constant(0));
        }
    }))
}

impl Argument {
    /// The two sides of `d|p`, of which the second may be missing.
    pub fn sides(&self) -> [&Self; 2] {
        if let Self::Both(both) = self { [&both[0], &both[1]] } else { [self, &Self::Sink] }
    }

    /// The elements of a vector, or else itself.
    pub fn parts(&self) -> &[Self] {
        if let Self::Vector(parts) = self { parts } else { std::slice::from_ref(self) }
    }
}

impl Place {
    /// The space of its address, where a function's counts as global.
    pub fn space(self) -> Space {
        match self {
            Self::Argument(_) => Space::Parameter,
            Self::Frame(_) | Self::Local(_) => Space::Local,
            Self::Shared(_) => Space::Shared,
            Self::Variable(_) | Self::Function(_) => Space::Global,
        }
    }
}

impl Decoder<'_> {
    /// Reads operands up to the `;`.
    pub fn arguments(&mut self) -> Outcome<Vec<Argument>> {
        self.separated(b';', Self::argument)
    }

    /// Reads so many operands.
    pub fn exactly<const N: usize>(&mut self) -> Outcome<[Argument; N]> {
        self.between(N, N).map(|arguments| std::array::from_fn(|i| arguments[i].clone()))
    }

    pub fn between(&mut self, least: usize, most: usize) -> Outcome<Vec<Argument>> {
        let arguments = self.arguments()?;
        match arguments.len() {
            found if found < least => {
                self.malformed(format_args!("expected {least} operands, found {found}"))
            }
            found if found > most => {
                self.malformed(format_args!("expected {most} operands, found {found}"))
            }
            _ => Ok(arguments),
        }
    }

    /// Reads operands with commas between them, unless `end` comes at once.
    pub fn separated(
        &mut self,
        end: u8,
        read: fn(&mut Self) -> Outcome<Argument>,
    ) -> Outcome<Vec<Argument>> {
        let mut arguments = Vec::new();
        while if arguments.is_empty() {
            self.lexer.token != Token::Mark(end)
        } else {
            self.lexer.eat(b',')
        } {
            arguments.push(read(self)?);
        }
        Ok(arguments)
    }

    fn argument(&mut self) -> Outcome<Argument> {
        if self.lexer.eat(b'{') {
            let parts = self.separated(b'}', Self::scalar)?;
            self.lexer.expect(b'}')?;
            return Ok(Argument::Vector(parts));
        }
        if self.lexer.eat(b'[') {
            let (base, offset) = (self.scalar()?, self.lexer.offset()?);
            self.lexer.expect(b']')?;
            return Ok(Argument::Address(base.into(), offset));
        }
        if self.lexer.eat(b'!') {
            return Ok(Argument::Not(self.scalar()?.into()));
        }
        let first = self.scalar()?;
        Ok(if self.lexer.eat(b'|') {
            Argument::Both([first, self.scalar()?].into())
        } else {
            first
        })
    }

    /// Reads a name or a constant.
    pub fn scalar(&mut self) -> Outcome<Argument> {
        let name = match self.lexer.token {
            Token::Name(name) if name != "WARP_SZ" => name,
            _ => return Ok(Argument::Number(self.lexer.expression()?)),
        };
        self.lexer.advance();
        let mut element = None;
        if let Token::Dot(word) = self.lexer.token {
            let names = ["x", "y", "z", "w", "r", "g", "b", "a"];
            element =
                Some(names.iter().position(|&own| own == word).ok_or(Problem::Unsupported)? % 4);
            self.lexer.advance();
        }
        let found = self.names.find(name).or_else(|| {
            let &(symbol, stride) = self.text.symbols.get(name)?;
            let place = match symbol {
                Symbol::Function(function) => Place::Function(function),
                Symbol::Variable(variable) => Place::Variable(variable),
                Symbol::Shared(shared) => Place::Shared(shared),
            };
            Some((Meaning::Place(place, stride), 0))
        });
        match (found, element) {
            (Some((Meaning::Register(register), _)), None) => Ok(Argument::Register(register)),
            (Some((Meaning::Registers { id, shape, .. }, number)), _) => {
                let count = shape.elements * u32::from(shape.ty.bits).div_ceil(64);
                let first = *self.numbers.entry((id, number)).or_insert_with(|| {
                    self.registers += count;
                    self.registers - count
                });
                let bits = shape.ty.bits.min(64);
                let part = |index| Argument::Register(Operand { index: first + index, bits });
                match element {
                    None if count == 1 => Ok(part(0)),
                    None => Ok(Argument::Vector((0..count).map(part).collect())),
                    Some(index) if (index as u32) < count => Ok(part(index as u32)),
                    Some(_) => self.malformed(format_args!("{name} has no such element")),
                }
            }
            (Some((Meaning::Place(place, stride), _)), None) => {
                let mut offset = 0;
                if self.lexer.eat(b'[') {
                    offset =
                        self.lexer.integer().or(Err(Problem::Unsupported))?.wrapping_mul(stride);
                    self.lexer.expect(b']')?;
                }
                Ok(Argument::Place(place, offset.wrapping_add(self.lexer.offset()?)))
            }
            (Some(_), _) => Err(Problem::Unsupported),
            (None, _) if name == "_" => Ok(Argument::Sink),
            (None, _) => special(name, element.unwrap_or(0).min(2))
                .map_or_else(|| self.malformed(format_args!("{name} is not declared")), Ok),
        }
    }

    fn check_width(&self, register: Operand, ty: Type, wider: bool) -> Outcome<Operand> {
        let (found, wanted) = (register.bits, ty.bits);
        if found == wanted || wider && found > wanted {
            return Ok(register);
        }
        self.malformed(format_args!("expected a register of {wanted} bits, found one of {found}"))
    }

    /// A value of a type, which with `wider` may be in a larger register.
    pub fn input(&mut self, argument: &Argument, ty: Type, wider: bool) -> Outcome<Operand> {
        match argument {
            Argument::Register(register) => self.check_width(*register, ty, wider),
            Argument::Number(number) => match number.bits(ty) {
                Some(bits) => Ok(self.constant(bits)),
                None => self.malformed("expected an integer"),
            },
            Argument::Special(value) => Ok(self.get(*value, 0, ty.bits)),
            // The host's addresses do not fit fewer bits.
            Argument::Place(place, _) if place.space() == Space::Global && ty.bits < 64 => {
                Err(Problem::Unsupported)
            }
            Argument::Place(place, offset) => Ok(self.address_of(*place, *offset, ty.bits)),
            Argument::Not(predicate) if ty.bits == 1 => {
                let predicate = self.source(predicate, ty)?;
                Ok(self.apply("not.pred", 1, &[predicate]))
            }
            _ => self.malformed("expected a register or a constant"),
        }
    }

    pub fn source(&mut self, argument: &Argument, ty: Type) -> Outcome<Operand> {
        self.input(argument, ty, false)
    }

    pub fn output(&mut self, argument: &Argument, ty: Type, wider: bool) -> Outcome<Operand> {
        match argument {
            Argument::Register(register) => self.check_width(*register, ty, wider),
            Argument::Sink => Ok(self.register(ty.bits)),
            _ => self.malformed("expected a register for the result"),
        }
    }

    pub fn destination(&mut self, argument: &Argument, ty: Type) -> Outcome<Operand> {
        self.output(argument, ty, false)
    }

    /// The address of a place in its own space.
    pub fn address_of(&mut self, place: Place, offset: u64, bits: u8) -> Operand {
        let (value, start) = match place {
            Place::Argument(slot) => {
                return self.constant(
                    offset.wrapping_add(FIRST_PARAMETER + slot.offset) & ones(bits.into()),
                );
            }
            Place::Function(function) => {
                self.body.pointers.push(function);
                return self.constant(function_address(function).wrapping_add(offset));
            }
            Place::Frame(slot) => (Value::Frame, slot.offset),
            Place::Local(start) => (Value::FrameVariables, start),
            Place::Variable(variable) => (Value::Variable(variable), 0),
            Place::Shared(shared) => {
                self.body.shared.push(shared);
                (Value::Shared(shared.id), 0)
            }
        };
        self.get(value, offset.wrapping_add(start), bits)
    }
}
