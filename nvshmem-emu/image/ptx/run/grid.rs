//! A launch in progress.
//!
//! Blocks are admitted in order, as on a GPU, which programs such as CUB's scans rely on. The seed
//! chooses in which order admitted blocks start. Only a few run at a time unless those wait, which
//! keeps their registers in the processor's cache.

use std::collections::VecDeque;

use super::super::code::WARP;
use super::block::Block;
use super::context::{Context, Random, Round};
use super::fault::{Fault, Result};
use super::host::Host;
use super::idle::Idleness;
use super::launch::{Launch, Setup};
use super::wait::Wait;

/// More than any GPU holds.
const MOST_RESIDENT: usize = 1 << 13;

#[derive(Clone, Debug, PartialEq)]
pub enum Status {
    Finished,
    /// The budget is spent, and there is more to do.
    Progressed,
    /// Like `Stalled`, but some threads count or read a clock as they poll, so they may stop waiting
    /// by themselves. Run it again after a short sleep.
    Polling,
    /// No thread can get further until global memory changes, a pending call completes or a block is
    /// admitted. Threads may have changed memory before they came to this.
    Stalled,
    /// Every later run says the same.
    Fault(Box<Fault>),
}

#[derive(Debug)]
pub struct Grid {
    setup: Setup,
    random: Random,
    epoch: u64,
    blocks: Blocks,
    /// How many steps polling blocks may take in a run. It grows while nothing else happens.
    patience: u64,
    fault: Option<Box<Fault>>,
    steps: u64,
}

#[derive(Debug, Default)]
struct Blocks {
    /// The first that the host has not admitted.
    next: u64,
    unstarted: Vec<u64>,
    /// How many should be awake.
    width: usize,
    awake: Vec<Box<Block>>,
    /// Idle blocks, in the order in which they last ran, and whether each only seems to wait.
    asleep: VecDeque<(Box<Block>, bool)>,
    spare: Vec<Box<Block>>,
}

impl Grid {
    /// Checks a launch. Nothing runs yet.
    pub fn new(launch: Launch) -> std::result::Result<Self, String> {
        let mut random = Random(launch.seed);
        let blocks = Blocks { width: 1 + random.below(4), ..Blocks::default() };
        let setup = Setup::new(launch)?;
        Ok(Self { setup, random, epoch: 0, blocks, patience: 1, fault: None, steps: 0 })
    }

    /// Runs warps for about `budget` instructions, and at most some tens of thousands more. Making
    /// sure that a block still waits is not counted.
    pub fn run(&mut self, host: &mut dyn Host, budget: u64) -> Status {
        if let Some(fault) = &self.fault {
            return Status::Fault(fault.clone());
        }
        // Anything may have happened since the last run.
        self.epoch += 1;
        let mut context = Context {
            setup: &self.setup,
            host,
            random: &mut self.random,
            epoch: &mut self.epoch,
            steps: self.steps,
            round: Round::default(),
            results: [0; WARP],
            addresses: [0; WARP],
            data: [0; WARP],
        };
        let outcome = self.blocks.run(&mut context, budget, self.patience.min(budget));
        self.steps = context.steps;
        let status =
            outcome.unwrap_or_else(|fault| Status::Fault(self.fault.insert(fault).clone()));
        self.patience =
            if status == Status::Polling { (2 * self.patience).min(1 << 16) } else { 1 };
        status
    }

    /// How many instructions its warps have run, each for up to 32 threads.
    pub fn steps(&self) -> u64 {
        self.steps
    }

    /// How many blocks the host has yet to admit.
    pub fn unadmitted(&self) -> u64 {
        self.setup.blocks - self.blocks.next
    }

    /// What the threads of its idle blocks wait for, block by block.
    pub fn waits(&self) -> Vec<Wait> {
        let mut blocks: Vec<_> = self.blocks.asleep.iter().map(|(block, _)| block).collect();
        blocks.sort_unstable_by_key(|block| block.number);
        blocks.iter().flat_map(|block| block.waits(&self.setup)).collect()
    }
}

impl Blocks {
    fn resident(&self) -> usize {
        self.unstarted.len() + self.awake.len() + self.asleep.len()
    }

    fn admit(&mut self, context: &mut Context) {
        while self.next < context.setup.blocks
            && self.resident() < MOST_RESIDENT
            && context.host.admit(self.next)
        {
            self.unstarted.push(self.next);
            self.next += 1;
        }
    }

    fn run(&mut self, context: &mut Context, budget: u64, patience: u64) -> Result<Status> {
        self.admit(context);
        let mut spent = 0;
        while self.wake(context)? {
            if spent > budget {
                return Ok(Status::Progressed);
            }
            let (index, before) = (context.random.below(self.awake.len()), context.steps);
            let (length, patience) = (context.random.length(13), patience / self.resident() as u64);
            let verdict = self.awake[index].run(context, length, patience)?;
            if verdict.changed || verdict.idleness == Idleness::Unknown {
                spent += (context.steps - before).max(1);
            }
            if self.awake[index].live == 0 {
                context.host.retire(self.awake[index].number);
                self.spare.push(self.awake.swap_remove(index));
                self.admit(context);
            } else if verdict.idleness != Idleness::Unknown {
                self.asleep.push_back((
                    self.awake.swap_remove(index),
                    verdict.idleness == Idleness::Polling,
                ));
            }
        }
        Ok(match self.asleep.iter().map(|&(_, polls)| polls).max() {
            None if self.next == context.setup.blocks => Status::Finished,
            Some(true) => Status::Polling,
            _ => Status::Stalled,
        })
    }

    /// Starts or wakes a block if too few are awake, and now and then so that none starves. Says
    /// whether any is awake.
    fn wake(&mut self, context: &mut Context) -> Result<bool> {
        let chance = context.random.below(64);
        if !self.unstarted.is_empty() && (self.awake.len() < self.width || chance == 0) {
            let mut block = self.spare.pop().unwrap_or_default();
            let number = self.unstarted.swap_remove(context.random.below(self.unstarted.len()));
            block.start(context.setup, number)?;
            self.awake.push(block);
        }
        let stale = self.asleep.front().is_some_and(|(block, _)| block.epoch != *context.epoch);
        if stale && (self.awake.is_empty() || chance >= 56) {
            self.awake.extend(self.asleep.pop_front().map(|(block, _)| block));
        }
        Ok(!self.awake.is_empty())
    }
}
