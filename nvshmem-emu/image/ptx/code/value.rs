//! Types, and the shapes of the functions that compute with them.

pub const WARP: usize = 32;

/// One register of a whole warp. Bits beyond the register's width are 0, and a predicate has one.
pub type Lanes = [u64; WARP];

/// What memory holds before it is written: a NaN at every width, and a misaligned pointer.
pub const POISON: u64 = 0xfff5_fff5_fff5_fff5;

/// The lanes of a mask, from the lowest.
pub fn lanes(mut mask: u32) -> impl Iterator<Item = usize> {
    std::iter::from_fn(move || {
        let lane = (mask != 0).then(|| mask.trailing_zeros() as usize % WARP);
        mask &= mask.wrapping_sub(1);
        lane
    })
}

/// A mask of the low bits.
pub const fn ones(bits: u32) -> u64 {
    if bits >= 64 { u64::MAX } else { (1 << bits) - 1 }
}

/// A binary floating-point format, by the widths of its fields.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Format {
    pub exponent: u8,
    pub fraction: u8,
}

impl Format {
    pub const E4M3: Self = Self { exponent: 4, fraction: 3 };
    pub const E5M2: Self = Self { exponent: 5, fraction: 2 };
    pub const F16: Self = Self { exponent: 5, fraction: 10 };
    pub const BF16: Self = Self { exponent: 8, fraction: 7 };
    pub const TF32: Self = Self { exponent: 8, fraction: 10 };
    pub const F32: Self = Self { exponent: 8, fraction: 23 };
    pub const F64: Self = Self { exponent: 11, fraction: 52 };
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Kind {
    Unsigned,
    Signed,
    Float(Format),
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Type {
    pub kind: Kind,
    /// The width of the whole.
    pub bits: u8,
    /// Whether it holds two values side by side.
    pub pair: bool,
}

impl Type {
    pub const PREDICATE: Self = Self::unsigned(1);
    pub const U32: Self = Self::unsigned(32);
    pub const U64: Self = Self::unsigned(64);

    pub const fn unsigned(bits: u8) -> Self {
        Self { kind: Kind::Unsigned, bits, pair: false }
    }

    pub fn named(word: &str) -> Option<Self> {
        let single = word.strip_suffix("x2");
        let (kind, bits) = match single.unwrap_or(word) {
            "pred" => (Kind::Unsigned, 1),
            "u2" => (Kind::Unsigned, 2),
            "u4" => (Kind::Unsigned, 4),
            "b8" | "u8" => (Kind::Unsigned, 8),
            "b16" | "u16" => (Kind::Unsigned, 16),
            "b32" | "u32" => (Kind::Unsigned, 32),
            "b64" | "u64" => (Kind::Unsigned, 64),
            "b128" => (Kind::Unsigned, 128),
            "s2" => (Kind::Signed, 2),
            "s4" => (Kind::Signed, 4),
            "s8" => (Kind::Signed, 8),
            "s16" => (Kind::Signed, 16),
            "s32" => (Kind::Signed, 32),
            "s64" => (Kind::Signed, 64),
            "e4m3" => (Kind::Float(Format::E4M3), 8),
            "e5m2" => (Kind::Float(Format::E5M2), 8),
            "f16" => (Kind::Float(Format::F16), 16),
            "bf16" => (Kind::Float(Format::BF16), 16),
            "tf32" => (Kind::Float(Format::TF32), 32),
            "f32" => (Kind::Float(Format::F32), 32),
            "f64" => (Kind::Float(Format::F64), 64),
            _ => return None,
        };
        let pair = single.is_some();
        (!pair || bits == 8 || bits == 16).then(|| Self {
            kind,
            bits: bits << u8::from(pair),
            pair,
        })
    }

    /// The width of one value.
    pub fn width(self) -> u32 {
        u32::from(self.bits >> u8::from(self.pair))
    }

    pub fn bytes(self) -> u64 {
        u64::from(self.bits / 8)
    }

    /// The sign bit of a signed integer, or 0.
    pub fn sign(self) -> u64 {
        u64::from(self.kind == Kind::Signed) << (self.width() - 1).min(63)
    }

    /// Extends the value in the low bits to 64.
    pub fn extend(self, bits: u64) -> u64 {
        ((bits & ones(self.width())) ^ self.sign()).wrapping_sub(self.sign())
    }

    /// The integer in the low bits.
    pub fn integer(self, bits: u64) -> i128 {
        i128::from((bits & ones(self.width())) ^ self.sign()) - i128::from(self.sign())
    }

    /// The nearest integer that this type can hold.
    pub fn saturate(self, value: i128) -> u64 {
        value.clamp(-i128::from(self.sign()), (ones(self.width()) - self.sign()).into()) as u64
    }

    pub fn is_float(self) -> bool {
        matches!(self.kind, Kind::Float(_))
    }

    /// Its format, which for an integer is of no interest.
    pub fn format(self) -> Format {
        if let Kind::Float(format) = self.kind { format } else { Format::F64 }
    }
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Rounding {
    Nearest,
    /// To the nearest, and from a tie away from zero.
    Away,
    Zero,
    Down,
    Up,
}

/// The types and modifiers of a computation.
#[derive(Clone, Copy, Debug)]
pub struct Form {
    pub ty: Type,
    /// The second type, or else the first.
    pub from: Type,
    pub rounding: Rounding,
    /// The outcomes for which a comparison holds: from bit 0, less, equal, greater and unordered.
    pub test: u8,
    pub ftz: bool,
    pub sat: bool,
    pub satfinite: bool,
    pub relu: bool,
    pub nan: bool,
    pub xorsign: bool,
    pub clamp: bool,
    pub high: bool,
    /// Whether the rounding is to a whole number.
    pub integral: bool,
}

/// Computes one lane's result, of which the destination keeps the low bits.
pub type LaneFn = fn(&Form, [u64; 4]) -> u64;

#[derive(Clone, Copy, Debug)]
pub enum Calculation {
    /// Cheap enough to do for idle lanes too, in a loop that the compiler can vectorise.
    Warp(fn(&Form, &mut Lanes, &Lanes, &Lanes, &Lanes)),
    Lane(LaneFn),
}

impl Form {
    pub fn new(ty: Type, from: Type) -> Self {
        Self {
            ty,
            from,
            rounding: Rounding::Nearest,
            test: 0,
            ftz: false,
            sat: false,
            satfinite: false,
            relu: false,
            nan: false,
            xorsign: false,
            clamp: false,
            high: false,
            integral: false,
        }
    }

    /// Calls `function`, once for each half if the sources are pairs.
    pub fn apply(&self, function: LaneFn, inputs: [u64; 4]) -> u64 {
        if !self.from.pair {
            return function(self, inputs);
        }
        let (from, to) = (self.from.width(), u32::from(self.ty.bits / 2));
        let half = |shift: u32| function(self, inputs.map(|x| x >> shift & ones(from))) & ones(to);
        half(from) << to | half(0)
    }
}
