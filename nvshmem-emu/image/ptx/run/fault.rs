//! Where threads are, and what goes wrong there.

use std::fmt;

use super::super::code::{Line, Location, WARP};
use super::super::read::Program;
use super::launch::{Setup, coordinates};
use super::warp::Path;

/// Some lanes of a warp, at an instruction.
#[derive(Clone, Copy)]
pub struct Site<'a> {
    /// Blocks, and the threads of a block, are numbered with `x` running fastest.
    pub block: u64,
    pub warp: u32,
    pub(super) setup: &'a Setup,
    pub(super) path: &'a Path,
}

impl<'a> Site<'a> {
    pub fn program(self) -> &'a Program {
        self.setup.program()
    }

    /// The instruction, then each call that led to it.
    pub fn stack(self) -> impl Iterator<Item = Location> + 'a {
        self.path.callers.iter().chain([&self.path.at]).rev().map(|frame| frame.location())
    }

    /// The source lines of the whole stack, from the innermost, with those that were inlined.
    pub fn lines(self) -> impl Iterator<Item = &'a Line> {
        self.stack().flat_map(move |location| self.program().lines(location))
    }

    /// The coordinates of the block, and of a lane's thread in it.
    pub fn coordinates(self, lane: usize) -> ([u32; 3], [u32; 3]) {
        let thread = u64::from(self.warp) * WARP as u64 + lane as u64;
        let launch = &self.setup.launch;
        (coordinates(self.block, launch.grid), coordinates(thread, launch.block))
    }

    pub(super) fn fault(self, lane: usize, cause: Cause, message: impl Into<String>) -> Box<Fault> {
        let (block, thread) = self.coordinates(lane);
        let (kernel, lines) = (self.setup.kernel().name.clone(), self.lines().cloned().collect());
        Box::new(Fault { kernel, block, thread, cause, message: message.into(), lines })
    }

    /// A fault of all its lanes, in the name of the first.
    pub(super) fn common_fault(self, cause: Cause, message: impl Into<String>) -> Box<Fault> {
        self.fault(self.path.lanes.trailing_zeros() as usize, cause, message)
    }
}

#[derive(Clone, Copy, Debug, Eq, PartialEq)]
pub enum Cause {
    /// An access that is out of bounds, or that the host refused.
    Address,
    Misaligned,
    /// A call or a branch to nowhere.
    Target,
    Stack,
    Trap,
    Assertion,
    /// A barrier or the like that is misused, or can never complete.
    Barrier,
    /// A call that the host refused.
    Import,
}

/// What ended a grid early.
#[derive(Clone, Debug, PartialEq)]
pub struct Fault {
    pub kernel: String,
    pub block: [u32; 3],
    pub thread: [u32; 3],
    pub cause: Cause,
    pub message: String,
    /// As `Site::lines` gives them.
    pub lines: Vec<Line>,
}

pub type Result<T = ()> = std::result::Result<T, Box<Fault>>;

impl fmt::Display for Fault {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Self { kernel, block, thread, message, lines, .. } = self;
        write!(f, "{kernel}, block {block:?}, thread {thread:?}: {message}")?;
        // Endless recursion makes thousands.
        lines.iter().take(32).try_for_each(|line| write!(f, "\n    at {line}"))
    }
}
