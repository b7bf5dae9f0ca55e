//! State spaces, where they lie among generic addresses, and how accesses are ordered.

use std::fmt;
use std::ops::Range;

/// The generic addresses of shared memory, local memory, kernels' parameters and functions. No
/// process has memory there. All other addresses are global.
pub const WINDOW: Range<u64> = 0xffff_f000_0000_0000..0xffff_f001_0000_0000;

/// The size of each space's part of the window. The parts differ in their low 32 bits, so a pointer
/// that is converted to the wrong space is out of bounds there.
const PART: u64 = 1 << 28;
const FUNCTIONS: u64 = WINDOW.start + 4 * PART;

/// The address of a kernel's first parameter. Lower ones are functions' parameters, which are local.
pub const FIRST_PARAMETER: u64 = PART / 2;

/// As on a GPU, shared variables come after this many bytes that cooperative groups may use.
pub const RESERVED_SHARED: u64 = 1024;

/// A state space. The host allocates both global and constant variables.
#[derive(Clone, Copy, Debug, Eq, PartialEq)]
pub enum Space {
    Global,
    Shared,
    Local,
    Parameter,
    Constant,
}

impl Space {
    pub fn named(word: &str) -> Option<Self> {
        Some(match word {
            "global" => Self::Global,
            // Every block is a cluster of its own.
            "shared" | "shared::cta" | "shared::cluster" => Self::Shared,
            "local" => Self::Local,
            "param" | "param::entry" | "param::func" => Self::Parameter,
            "const" => Self::Constant,
            _ => return None,
        })
    }

    /// The generic address of this space's address 0.
    pub fn base(self) -> u64 {
        match self {
            Self::Global | Self::Constant => 0,
            Self::Shared => WINDOW.start + PART,
            Self::Local => WINDOW.start + 2 * PART,
            Self::Parameter => WINDOW.start + 3 * PART,
        }
    }

    /// The space that holds a generic address, counting constants as global.
    pub fn of(address: u64) -> Self {
        match address.wrapping_sub(WINDOW.start) / PART {
            1 => Self::Shared,
            2 => Self::Local,
            3 => Self::Parameter,
            _ => Self::Global,
        }
    }
}

impl fmt::Display for Space {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(["global", "shared", "local", "parameter", "constant"][*self as usize])
    }
}

pub fn function_address(function: u32) -> u64 {
    FUNCTIONS + 16 * u64::from(function)
}

/// The inverse of `function_address`. The program may have no such function.
pub fn function_at(address: u64) -> Option<u32> {
    let offset = address.checked_sub(FUNCTIONS).filter(|offset| offset % 16 == 0)?;
    (offset / 16).try_into().ok()
}

/// What an access or a fence promises.
#[derive(Clone, Copy, Debug, Eq, PartialEq)]
pub enum Order {
    Plain,
    Volatile,
    Relaxed,
    Acquire,
    Release,
    AcquireRelease,
    /// Only fences: `fence.sc` and `membar`.
    Sequential,
}

/// The threads to which it promises that. A cluster is a block.
#[derive(Clone, Copy, Debug, Eq, Ord, PartialEq, PartialOrd)]
pub enum Scope {
    Block,
    Device,
    System,
}
