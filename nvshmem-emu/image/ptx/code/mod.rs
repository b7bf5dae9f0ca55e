//! The decoded form of a function, which the reader makes and the interpreter runs.

mod instruction;
mod space;
mod value;

use std::fmt;
use std::sync::Arc;

pub use instruction::{
    Arrival, CallSite, Instruction, Meeting, Op, Operand, Slot, Transfer, Update, Value,
};
pub use space::{
    FIRST_PARAMETER, Order, RESERVED_SHARED, Scope, Space, WINDOW, function_address, function_at,
};
pub use value::{
    Calculation, Form, Format, Kind, LaneFn, Lanes, POISON, Rounding, Type, WARP, lanes, ones,
};

/// A decoded function.
#[derive(Debug, Default)]
pub struct Body {
    /// It ends with a return, so no path runs off its end.
    pub code: Vec<Instruction>,
    pub constants: Vec<Lanes>,
    pub registers: u32,
    pub frame: FrameLayout,
    /// Each source line, with the place into which it was inlined.
    pub places: Vec<(Line, Option<u32>)>,
    /// The shared variables that it names.
    pub shared: Vec<Shared>,
    /// The functions whose addresses it takes.
    pub pointers: Vec<u32>,
    /// The first instruction that cannot be run: its index and its text.
    pub unsupported: Option<(u32, String)>,
}

/// A function's part of local memory: parameters and the arguments of its calls, then variables.
/// Those come last so that running off their end is a fault.
#[derive(Clone, Copy, Debug, Default)]
pub struct FrameLayout {
    pub variables: u64,
    pub size: u64,
    pub align: u64,
}

/// A variable in shared memory, whose address depends on the kernel.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Shared {
    /// The text and the byte at which it is declared.
    pub id: (u32, u32),
    /// `None` if the launch sets it.
    pub size: Option<u64>,
    pub align: u64,
}

/// An instruction of a program. `Program::lines` says where it came from.
#[derive(Clone, Copy, Debug, Eq, Hash, PartialEq)]
pub struct Location {
    pub function: u32,
    pub instruction: u32,
}

/// A line of source, or of PTX where that does not say.
#[derive(Clone, Debug, Eq, Hash, PartialEq)]
pub struct Line {
    pub file: Arc<str>,
    pub number: u32,
}

impl fmt::Display for Line {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}:{}", self.file, self.number)
    }
}
