//! What the threads of a block wait for.

use std::fmt;

use super::super::code::{Line, lanes};
use super::super::read::Callee;
use super::block::Block;
use super::fault::{Cause, Fault};
use super::launch::Setup;
use super::warp::{Poll, State};

#[derive(Clone, Debug, PartialEq)]
pub enum Awaited {
    Barrier(u8),
    /// The lanes of this mask, at a shuffle or the like.
    Lanes(u32),
    /// The rest of their warp or block, to call an import with them.
    Group {
        import: usize,
        name: String,
    },
    /// The host, to finish their call.
    Import {
        import: usize,
        name: String,
    },
    /// They go round a loop, in which the first of them last read this through a generic address.
    Memory {
        address: u64,
        width: usize,
        value: u64,
    },
    /// They go round a loop that has made no volatile or atomic read.
    Loop,
}

/// Threads of one block that wait for the same at the same place.
#[derive(Clone, Debug, PartialEq)]
pub struct Wait {
    pub block: [u32; 3],
    /// The first of them.
    pub thread: [u32; 3],
    pub threads: u32,
    pub awaited: Awaited,
    /// As `Site::lines` gives them.
    pub lines: Vec<Line>,
}

impl fmt::Display for Wait {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self.threads {
            1 => write!(f, "thread {:?} waits ", self.thread)?,
            count => write!(f, "thread {:?} and {} more wait ", self.thread, count - 1)?,
        }
        match &self.awaited {
            Awaited::Barrier(number) => write!(f, "for barrier {number}")?,
            Awaited::Lanes(mask) => write!(f, "for the lanes {mask:#010x}")?,
            Awaited::Group { name, .. } => write!(f, "for the others to call {name}")?,
            Awaited::Import { name, .. } => write!(f, "in {name}")?,
            Awaited::Memory { address, value, .. } => {
                write!(f, "on {address:#x}, which holds {value}")?
            }
            Awaited::Loop => write!(f, "in a loop")?,
        }
        self.lines.iter().take(8).try_for_each(|line| write!(f, ", at {line}"))
    }
}

impl Block {
    pub fn waits(&self, setup: &Setup) -> Vec<Wait> {
        let (program, mut waits) = (setup.program(), Vec::<Wait>::new());
        for (index, warp) in self.warps.iter().enumerate() {
            for lane in lanes(warp.live) {
                let site = self.site(setup, index, warp.path_of(lane));
                let (path, frame) = (site.path, site.path.at);
                if path.lanes.trailing_zeros() as usize != lane {
                    continue;
                }
                let import = |function| match program.callee(function) {
                    (name, Callee::Import(import)) => (import, name.to_owned()),
                    _ => unreachable!("other functions never wait"),
                };
                let awaited = match (path.state, path.poll) {
                    (State::Ready, Some(Poll { address, width, value })) => {
                        Awaited::Memory { address, width, value }
                    }
                    (State::Ready, None) => Awaited::Loop,
                    (State::AtBarrier(number) | State::Arrived(number), _) => {
                        Awaited::Barrier(number)
                    }
                    (State::Meeting(_), _) => {
                        let (body, members) =
                            (program.body(frame.function), frame.instruction(program).inputs[0]);
                        Awaited::Lanes(warp.input(body, &frame, members)[lane] as u32)
                    }
                    (State::Gathering(function), _) => {
                        let (import, name) = import(function);
                        Awaited::Group { import, name }
                    }
                    (State::Pending(function), _) => {
                        let (import, name) = import(function);
                        Awaited::Import { import, name }
                    }
                };
                let (lines, threads): (Vec<_>, _) =
                    (site.lines().cloned().collect(), path.lanes.count_ones());
                let (block, thread) = site.coordinates(lane);
                match waits.iter_mut().find(|wait| wait.awaited == awaited && wait.lines == lines) {
                    Some(wait) => wait.threads += threads,
                    None => waits.push(Wait { block, thread, threads, awaited, lines }),
                }
            }
        }
        waits
    }

    /// The fault of a block whose threads all wait for one another.
    pub fn deadlock(&self, setup: &Setup) -> Box<Fault> {
        let mut message = String::from("the block's threads wait for one another for ever:");
        for wait in self.waits(setup) {
            message += &format!("\n  {wait}");
        }
        let warp = self.live.trailing_zeros() as usize;
        let path = self.warps[warp].path_of(self.warps[warp].live.trailing_zeros() as usize);
        self.site(setup, warp, path).common_fault(Cause::Barrier, message)
    }
}
