//! The operations into which PTX's instructions are taken apart.
//!
//! Only a branch has a guard: any other guarded instruction is branched round.

use super::space::{Order, Scope, Space};
use super::value::{Calculation, Form, LaneFn, Type};

#[derive(Debug)]
pub struct Instruction {
    pub op: Op,
    pub outputs: Box<[Operand]>,
    pub inputs: Box<[Operand]>,
    /// Of a warp's divergent paths, that with the lowest rank runs first, so that they meet again.
    pub rank: u32,
    /// An index into the body's places.
    pub place: u32,
}

/// A register, or one of the body's constants.
#[derive(Clone, Copy, Debug)]
pub struct Operand {
    pub index: u32,
    /// The register's width, or 0 for a constant.
    pub bits: u8,
}

impl Operand {
    pub fn is_register(self) -> bool {
        self.bits != 0
    }
}

#[derive(Debug)]
pub enum Op {
    Compute(Calculation, Form),
    /// Gives a value that no register holds, plus an offset.
    Get(Value, u64),
    /// Says whether a generic address lies in a space.
    IsIn(Space),
    /// Reads a kernel's parameters at an offset.
    Argument(u64, Type),
    /// Reads or writes the function's frame at an offset.
    FrameLoad(u64, Type),
    FrameStore(u64, Type),
    /// The first input of these is the address. The other operands are the elements.
    Load(Transfer),
    Store(Transfer),
    Atomic(Transfer, Update),
    /// A load of only as many bytes as the second input says, and zeros after them.
    LoadPrefix(Transfer),
    Fence(Order, Scope),
    /// The inputs are the barrier's number, its count or 0, and a predicate.
    Barrier(Arrival),
    /// The inputs are the members' mask and three values; the outputs a value and a predicate.
    Meet(Meeting),
    /// Taken if it has no input, or if that predicate is as given.
    Branch(u32, bool),
    Switch(Box<[u32]>),
    /// The input, if any, is a function's address.
    Call(Box<CallSite>),
    Return,
    Exit,
    /// A fault, with its message.
    Trap(Box<str>),
    Sleep,
    /// Grows the stack by the input, at an alignment.
    Allocate(u64),
    RestoreStack,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Value {
    /// These four take an axis.
    Thread(usize),
    Threads(usize),
    Block(usize),
    Blocks(usize),
    Lane,
    Warp,
    /// The lanes below this one, itself, and those above it, as bits 0, 1 and 2 say.
    LaneMask(u8),
    ActiveMask,
    Multiprocessor,
    Multiprocessors,
    /// These two take a shift.
    Clock(u8),
    Workspace(u8),
    DynamicSharedSize,
    SharedSize,
    ReservedShared,
    /// The rest are addresses, each in its own space.
    Variable(u32),
    Shared((u32, u32)),
    Frame,
    FrameVariables,
    StackTop,
}

/// How an instruction reaches memory.
#[derive(Clone, Copy, Debug)]
pub struct Transfer {
    /// `None` for a generic address.
    pub space: Option<Space>,
    pub offset: u64,
    /// At most 64 bits.
    pub element: Type,
    /// Of all elements together: 1, 2, 4, 8 or 16 bytes.
    pub width: usize,
    pub order: Order,
    pub scope: Scope,
}

#[derive(Clone, Copy, Debug)]
pub enum Update {
    Swap,
    CompareAndSwap,
    /// A function of each old element and its operand.
    Apply(LaneFn, Form),
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Arrival {
    Wait,
    Pass,
    Count,
    All,
    Any,
}

/// What lanes do once all that a mask names have come.
#[derive(Clone, Copy, Debug, Eq, Hash, PartialEq)]
pub enum Meeting {
    Sync,
    Up,
    Down,
    Butterfly,
    Index,
    All,
    Any,
    Uniform,
    Ballot,
    MatchAny,
    MatchAll,
    Elect,
    Sum,
    /// These two say whether the values are signed.
    Min(bool),
    Max(bool),
    And,
    Or,
    Xor,
}

#[derive(Debug)]
pub struct CallSite {
    /// `None` for a call through a pointer.
    pub function: Option<u32>,
    pub arguments: Vec<Slot>,
    pub results: Vec<Slot>,
}

/// Bytes of a frame. They start at a multiple of 8, and no other slot shares their last word.
#[derive(Clone, Copy, Debug)]
pub struct Slot {
    pub offset: u64,
    pub size: u64,
}
