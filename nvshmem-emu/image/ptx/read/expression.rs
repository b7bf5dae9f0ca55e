//! Constant expressions.

use super::super::code::{Format, Kind, Type, WARP, ones};
use super::lexer::{Lexer, Result, Token};

/// How deep parentheses, braces and signs may be nested.
pub const DEEPEST: usize = 64;

#[derive(Clone, Copy, Debug)]
pub enum Number {
    Signed(i64),
    Unsigned(u64),
    /// The bits of an `f32`, which a wider type could not keep if they are a NaN's.
    Single(u32),
    Double(f64),
}

use Number::*;

/// C's binary operators and how tightly they bind, each before any that it starts with.
#[rustfmt::skip]
const OPERATORS: [(&str, u8); 18] = [
    ("||", 1), ("&&", 2), ("==", 6), ("!=", 6), ("<=", 7), (">=", 7), ("<<", 8), (">>", 8), ("|", 3),
    ("^", 4), ("&", 5), ("<", 7), (">", 7), ("+", 9), ("-", 9), ("*", 10), ("/", 10), ("%", 10),
];

impl Number {
    fn parse(text: &str) -> Option<Self> {
        let integer = |digits: &str, radix| {
            let bare = digits.strip_suffix(['U', 'u']);
            let value = u64::from_str_radix(bare.unwrap_or(digits), radix).ok()?;
            Some(
                i64::try_from(value)
                    .ok()
                    .filter(|_| bare.is_none())
                    .map_or(Unsigned(value), Signed),
            )
        };
        let bits =
            |digits| u64::from_str_radix(&text[2..], 16).ok().filter(|_| text.len() == digits);
        match text.as_bytes() {
            [b'0', b'x' | b'X', ..] => integer(&text[2..], 16),
            [b'0', b'b' | b'B', ..] => integer(&text[2..], 2),
            [b'0', b'f' | b'F', ..] => bits(10).map(|bits| Single(bits as u32)),
            [b'0', b'd' | b'D', ..] => bits(18).map(|bits| Double(f64::from_bits(bits))),
            _ if text.contains(['.', 'e', 'E']) => text.parse().ok().map(Double),
            [b'0', ..] => integer(text, 8),
            _ => integer(text, 10),
        }
    }

    pub fn integer(self) -> Option<u64> {
        match self {
            Signed(value) => Some(value as u64),
            Unsigned(value) => Some(value),
            _ => None,
        }
    }

    fn real(self) -> f64 {
        match self {
            Signed(value) => value as f64,
            Unsigned(value) => value as f64,
            Single(bits) => f32::from_bits(bits).into(),
            Double(value) => value,
        }
    }

    /// Its bits as a value of a type, if it can be one.
    pub fn bits(self, ty: Type) -> Option<u64> {
        match (self, ty.kind, ty.bits) {
            (Single(bits), _, 32) => Some(bits.into()),
            (_, Kind::Float(Format::F32), _) | (Double(_), Kind::Unsigned, 32) => {
                Some((self.real() as f32).to_bits().into())
            }
            (_, Kind::Float(Format::F64), _) | (Double(_), Kind::Unsigned, 64) => {
                Some(self.real().to_bits())
            }
            (_, _, 1) => Some((self.integer()? != 0).into()),
            _ => Some(self.integer()? & ones(ty.bits.into())),
        }
    }

    fn combine(self, operator: &str, other: Self) -> Option<Self> {
        let (Some(a), Some(b)) = (self.integer(), other.integer()) else {
            let (a, b) = (self.real(), other.real());
            let result = [("+", a + b), ("-", a - b), ("*", a * b), ("/", a / b)];
            return result.iter().find(|(own, _)| *own == operator).map(|found| Double(found.1));
        };
        let shifts = matches!(operator, "<<" | ">>");
        let signed = matches!(self, Signed(_)) && (shifts || matches!(other, Signed(_)));
        let widen = |x: u64| if signed { i128::from(x as i64) } else { x.into() };
        let (a, b) = (widen(a), widen(b));
        let value = match operator {
            "+" => a + b,
            "-" => a - b,
            "*" => a.wrapping_mul(b),
            "/" => a.checked_div(b)?,
            "%" => (a as u64).checked_rem(b as u64)?.into(),
            "|" => a | b,
            "^" => a ^ b,
            "&" => a & b,
            "<<" => a.unbounded_shl(b as u32),
            ">>" => a.unbounded_shr(b as u32),
            "||" => return Some(Signed((a != 0 || b != 0).into())),
            "&&" => return Some(Signed((a != 0 && b != 0).into())),
            "!=" => return Some(Signed((a != b).into())),
            _ => {
                let order = ['<', '=', '>'][(a.cmp(&b) as i8 + 1) as usize];
                return Some(Signed(operator.contains(order).into()));
            }
        };
        Some(if signed { Signed(value as i64) } else { Unsigned(value as u64) })
    }
}

impl Lexer<'_> {
    pub fn expression(&mut self) -> Result<Number> {
        self.conditional(0)
    }

    pub fn integer(&mut self) -> Result<u64> {
        let start = *self;
        self.expression()?.integer().ok_or_else(|| start.expected("an integer"))
    }

    /// An integer that fits 32 bits and is one token, so that another may follow it.
    pub fn count(&mut self) -> Result<u32> {
        let Token::Number(text) = self.token else { return Err(self.expected("a number")) };
        let count = Number::parse(text).and_then(|number| number.integer()?.try_into().ok());
        let count = count.ok_or_else(|| self.expected("an integer of 32 bits"))?;
        self.advance();
        Ok(count)
    }

    /// What is added to a name: `+8`, `+-8`, `-8` or nothing.
    pub fn offset(&mut self) -> Result<u64> {
        if matches!(self.token, Token::Mark(b'+' | b'-')) { self.integer() } else { Ok(0) }
    }

    fn conditional(&mut self, depth: usize) -> Result<Number> {
        let condition = self.binary(0, depth)?;
        if !self.eat(b'?') {
            return Ok(condition);
        }
        let first = self.conditional(depth + 1)?;
        self.expect(b':')?;
        let second = self.conditional(depth + 1)?;
        Ok(if condition.real() != 0.0 { first } else { second })
    }

    fn binary(&mut self, looser: u8, depth: usize) -> Result<Number> {
        let mut left = self.unary(depth)?;
        while !matches!(self.token, Token::Mark(b',' | b';' | b']')) {
            let found = OPERATORS.iter().find(|(own, _)| self.rest().starts_with(own.as_bytes()));
            let Some(&(operator, binding)) = found.filter(|found| found.1 > looser) else { break };
            for mark in operator.bytes() {
                self.expect(mark)?;
            }
            let result = left.combine(operator, self.binary(binding, depth + 1)?);
            left =
                result.ok_or_else(|| self.error(format_args!("this `{operator}` has no value")))?;
        }
        Ok(left)
    }

    fn unary(&mut self, depth: usize) -> Result<Number> {
        if depth > DEEPEST {
            return Err(self.error("this expression is nested too deeply"));
        }
        let start = *self;
        let value = match self.advance() {
            Token::Number(text) => Number::parse(text),
            Token::Name("WARP_SZ") => Some(Signed(WARP as i64)),
            Token::Mark(b'+') => Some(self.unary(depth + 1)?),
            Token::Mark(b'-') => match self.unary(depth + 1)? {
                Single(bits) => Some(Single(bits ^ 1 << 31)),
                value => value.combine("*", Signed(-1)),
            },
            Token::Mark(b'!') => self.unary(depth + 1)?.combine("==", Signed(0)),
            Token::Mark(b'~') => self.unary(depth + 1)?.integer().map(|value| Unsigned(!value)),
            Token::Mark(b'(') if matches!(self.token, Token::Dot("s64" | "u64")) => {
                let signed = self.advance() == Token::Dot("s64");
                self.expect(b')')?;
                let value = self.unary(depth + 1)?.integer();
                value.map(|value| if signed { Signed(value as i64) } else { Unsigned(value) })
            }
            Token::Mark(b'(') => {
                let value = self.conditional(depth + 1)?;
                self.expect(b')')?;
                Some(value)
            }
            _ => None,
        };
        value.ok_or_else(|| start.expected("a number"))
    }
}
