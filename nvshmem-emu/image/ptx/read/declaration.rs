//! Declarations of variables, registers and parameters, and initial values.

use super::super::code::Type;
use super::expression::DEEPEST;
use super::lexer::{Lexer, Result, Token};

/// No variable is larger, so sums of sizes do not overflow.
const LARGEST: u64 = 1 << 38;

/// What comes between a state space and a name.
#[derive(Clone, Copy)]
pub struct Shape {
    pub ty: Type,
    /// The length of a vector, or 1.
    pub elements: u32,
    pub align: u64,
}

/// A named variable.
pub struct Declaration<'a> {
    pub name: &'a str,
    pub shape: Shape,
    /// From the outermost. The first is 0 if it is left open.
    pub dimensions: Vec<u64>,
    pub size: u64,
}

/// A parameter or a result.
#[derive(Clone, Debug, PartialEq)]
pub struct Parameter {
    pub name: String,
    pub size: usize,
    pub align: usize,
    /// Its place among a kernel's arguments, or in a function's frame.
    pub offset: usize,
    /// Its type, if the function has it in a register.
    pub(super) register: Option<Type>,
}

/// The bytes of a variable that are not left 0.
#[derive(Debug, Default)]
pub struct Initialiser {
    pub runs: Vec<(u64, Vec<u8>)>,
    pub addresses: Vec<Address>,
}

/// Part of an initial value that is, or is a byte of, an address.
#[derive(Debug)]
pub struct Address {
    pub at: u64,
    pub bytes: usize,
    pub name: String,
    pub offset: u64,
    pub shift: u32,
    pub line: u32,
}

impl<'a> Lexer<'a> {
    pub fn shape(&mut self) -> Result<Shape> {
        let (mut ty, mut elements, mut align, mut pointer) = (None, 1, None, false);
        while let Token::Dot(word) = self.token {
            let start = *self;
            self.advance();
            match word {
                "align" => {
                    let bytes = self.count()?;
                    if !bytes.is_power_of_two() {
                        return Err(start.error(format_args!("{bytes} is not an alignment")));
                    }
                    // After `.ptr`, it is that of what is pointed at.
                    align = if pointer { align } else { Some(bytes.into()) };
                }
                "ptr" => pointer = true,
                "global" | "const" | "shared" | "local" if pointer => {}
                "v2" => elements = 2,
                "v4" => elements = 4,
                "attribute" => self.skip_attribute()?,
                "texref" | "samplerref" | "surfref" => ty = Some(Type::U64),
                _ => {
                    let named = Type::named(word).filter(|ty| ty.bits == 1 || ty.bits >= 8);
                    ty = Some(named.ok_or_else(|| start.expected("a type"))?);
                }
            }
        }
        let ty = ty.ok_or_else(|| self.expected("a type"))?;
        let natural = ty.bytes().max(1) * u64::from(elements);
        Ok(Shape { ty, elements, align: align.unwrap_or(natural) })
    }

    /// Moves past what follows `.attribute`. Managed memory is like any other here.
    pub fn skip_attribute(&mut self) -> Result<()> {
        self.expect(b'(')?;
        self.list(b')', |lexer| match lexer.advance() {
            Token::Dot("managed") => Ok(()),
            Token::Dot("unified") if lexer.eat(b'(') => lexer.list(b')', Self::integer).map(drop),
            _ => Err(lexer.error("this attribute is unknown")),
        })?;
        Ok(())
    }

    pub fn declaration(&mut self, shape: Shape) -> Result<Declaration<'a>> {
        let name = self.name()?;
        let mut dimensions = Vec::new();
        while self.eat(b'[') {
            let open = dimensions.is_empty() && self.token == Token::Mark(b']');
            dimensions.push(if open { 0 } else { self.integer()? });
            self.expect(b']')?;
        }
        dimensions.extend((shape.elements > 1).then_some(u64::from(shape.elements)));
        let bound = dimensions.iter().try_fold(shape.ty.bytes().max(1), |size, &length| {
            size.checked_mul(length.max(1)).filter(|&size| size <= LARGEST)
        });
        match bound {
            Some(size) if dimensions.len() <= DEEPEST => {
                let size = if dimensions.contains(&0) { 0 } else { size };
                Ok(Declaration { name, shape, dimensions, size })
            }
            _ => Err(self.error(format_args!("{name} is too large"))),
        }
    }

    /// A list of parameters in parentheses, if there is one, each at the next multiple of its
    /// alignment and of `least` from `end`.
    pub fn parameters(&mut self, end: &mut usize, least: usize) -> Result<Vec<Parameter>> {
        if !self.eat(b'(') {
            return Ok(Vec::new());
        }
        self.list(b')', |lexer| {
            let in_register = lexer.eat_dot("reg");
            if !in_register && !lexer.eat_dot("param") {
                return Err(lexer.expected("`.param`"));
            }
            let shape = lexer.shape()?;
            let Declaration { name, size, dimensions, .. } = lexer.declaration(shape)?;
            let (size, align) = (size as usize, shape.align as usize);
            let offset = end.next_multiple_of(align.max(least));
            *end = offset + size;
            if *end > 1 << 20 || in_register && (size > 8 || !dimensions.is_empty()) {
                return Err(lexer.error(format_args!("the parameter {name} is too large")));
            }
            let register = in_register.then_some(shape.ty);
            Ok(Parameter { name: name.into(), size, align, offset, register })
        })
    }

    /// Reads what follows `=`, and settles the size of an open array.
    pub fn initialiser(&mut self, variable: &mut Declaration) -> Result<Initialiser> {
        let (ty, mut initialiser) = (variable.shape.ty, Initialiser::default());
        if !(8..=64).contains(&ty.bits) {
            return Err(self.error(format_args!("{} cannot have a value", variable.name)));
        }
        let end = self.values(ty, &variable.dimensions, 0, &mut initialiser)?;
        variable.size = variable.size.max(end);
        Ok(initialiser)
    }

    /// Reads the values of an array that starts at byte `at`, and returns where they end.
    fn values(&mut self, ty: Type, shape: &[u64], at: u64, into: &mut Initialiser) -> Result<u64> {
        let Some((&length, inner)) = shape.split_first() else {
            self.value(ty, at, into)?;
            return Ok(at + ty.bytes());
        };
        let stride = inner.iter().map(|&length| length.max(1)).product::<u64>() * ty.bytes();
        let (mut next, end) = (at, if length == 0 { LARGEST } else { at + length * stride });
        self.expect(b'{')?;
        self.list(b'}', |lexer| {
            if next + stride > end || inner.contains(&0) {
                return Err(lexer.error("there are more values than elements"));
            }
            lexer.values(ty, inner, next, into)?;
            next += stride;
            Ok(())
        })?;
        Ok(next)
    }

    fn value(&mut self, ty: Type, at: u64, into: &mut Initialiser) -> Result<()> {
        let (start, mut ahead) = (*self, *self);
        // As in `0xff00(x)`, which is the second byte of `x`.
        let masked = matches!(ahead.advance(), Token::Number(_)) && ahead.eat(b'(');
        let (mut shift, mut bytes) = (0, ty.bytes() as usize);
        if masked {
            let mask = self.integer()?;
            (shift, bytes, *self) = (mask.trailing_zeros() % 64, 1, ahead);
            if mask >> shift != 0xff {
                return Err(start.expected("the mask of a byte"));
            }
        }
        if matches!(self.token, Token::Name(name) if name != "WARP_SZ") {
            // Global and constant addresses are generic as they are.
            let mut name = self.name()?;
            if name == "generic" && self.eat(b'(') {
                name = self.name()?;
                self.expect(b')')?;
            }
            let (name, offset, line) = (name.into(), self.offset()?, start.position().line);
            into.addresses.push(Address { at, bytes, name, offset, shift, line });
        } else {
            let bits = self.expression()?.bits(if masked { Type::U64 } else { ty });
            let bits = bits.ok_or_else(|| start.expected("an integer"))? >> shift;
            let new = &bits.to_le_bytes()[..bytes];
            match into.runs.last_mut() {
                Some((first, run)) if *first + run.len() as u64 == at => run.extend(new),
                _ => into.runs.push((at, new.to_vec())),
            }
        }
        if masked { self.expect(b')') } else { Ok(()) }
    }
}
