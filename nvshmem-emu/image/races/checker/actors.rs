//! What each host, stream and thread knows, as streams, events, kernels and barriers pass it on.

use std::collections::{BTreeMap, VecDeque};
use std::rc::Rc;

use super::super::event::{Fence, Gathering, Marked};
use super::super::unit::Unit;
use super::clock::{Clock, Progress};
use super::rules::Views;
use crate::ptx::{Scope, lanes};

#[derive(Default)]
struct Actor {
    /// While it runs a kernel, what every thread starts with.
    known: Rc<Clock>,
    blocking: bool,
    /// What the host knew when it queued each task that has not begun, and the last that has.
    queued: VecDeque<Rc<Clock>>,
    heard: Rc<Clock>,
    submitted: u64,
    ended: u64,
    /// The points that come after so many of its tasks.
    points: VecDeque<(u64, u64)>,
    /// What the retired blocks of its kernel knew.
    retired: Rc<Clock>,
}

/// A block that has learnt something since its kernel began.
struct Block {
    common: Rc<Clock>,
    /// Of its first threads, since its last barrier.
    own: Vec<Rc<Clock>>,
    /// Whether any thread has fenced or synchronised. Until then it has nothing new to release.
    releases: bool,
}

impl Block {
    fn of(&self, thread: usize) -> &Rc<Clock> {
        self.own.get(thread).unwrap_or(&self.common)
    }

    fn of_mut(&mut self, thread: usize) -> &mut Rc<Clock> {
        if self.own.len() <= thread {
            self.own.resize(thread + 1, Rc::clone(&self.common));
        }
        &mut self.own[thread]
    }

    fn pooled(&self, threads: impl Iterator<Item = usize>) -> Rc<Clock> {
        let mut all: Vec<_> = threads.map(|thread| self.of(thread)).collect();
        all.dedup_by(|a, b| Rc::ptr_eq(a, b));
        self.common.pooled_with(&all)
    }
}

#[derive(Default)]
struct Point {
    known: Rc<Clock>,
    /// The actors that have not come to it.
    behind: Vec<Unit>,
}

#[derive(Default)]
pub struct Actors {
    actors: BTreeMap<Unit, Actor>,
    blocks: BTreeMap<Unit, Block>,
    /// By their PE and name.
    points: BTreeMap<(usize, u64), Point>,
}

impl Actors {
    fn actor(&mut self, unit: Unit) -> &mut Actor {
        self.actors.entry(unit.actor()).or_default()
    }

    fn block(&mut self, unit: Unit) -> &mut Block {
        self.blocks.entry(unit.block()).or_insert_with(|| {
            let common = Rc::clone(&self.actors.entry(unit.actor()).or_default().known);
            Block { common, own: Vec::new(), releases: false }
        })
    }

    pub fn known(&mut self, unit: Unit) -> &Rc<Clock> {
        match unit.thread_number() {
            Some(thread) => self.block(unit).of(thread),
            None => &self.actor(unit).known,
        }
    }

    /// What `unit` and its neighbours know.
    pub fn views(&mut self, unit: Unit, now: u64) -> Views<'_> {
        if unit.thread_number().is_none() {
            return Views { now, common: &self.actor(unit).known, own: &[] };
        }
        let Block { common, own, .. } = self.block(unit);
        Views { now, common, own }
    }

    fn known_mut(&mut self, unit: Unit) -> &mut Rc<Clock> {
        let Some(thread) = unit.thread_number() else { return &mut self.actor(unit).known };
        let block = self.block(unit);
        block.releases = true;
        block.of_mut(thread)
    }

    /// What one of CUDA's own atomics or volatile stores passes on.
    pub fn released(&mut self, thread: Unit) -> &Rc<Clock> {
        if self.block(thread).releases { self.known(thread) } else { &self.actor(thread).known }
    }

    /// Notes that a host or a stream has made an access. A thread's clock need not say so.
    pub fn tick(&mut self, unit: Unit, now: u64) {
        if unit.thread_number().is_none() {
            Rc::make_mut(self.known_mut(unit)).raise(unit, Progress::on_stream(now));
        }
    }

    /// A unit learns what someone else has released, and may `acquire` it.
    pub fn learn(&mut self, unit: Unit, lesson: &Rc<Clock>, acquires: bool) {
        let mut known = Rc::clone(self.known(unit));
        if !Rc::ptr_eq(lesson, &self.actor(unit).known) {
            known.join(lesson, false);
        }
        if !Rc::ptr_eq(&known, self.known(unit)) || acquires {
            // The threads of a block share a cache, and have no stale copy of each other's writes.
            Rc::make_mut(&mut known).acquire(unit, acquires || unit.thread_number().is_none());
            if known != *self.known(unit) {
                *self.known_mut(unit) = known;
            }
        }
    }

    pub fn submit(&mut self, unit: Unit, blocking: bool) {
        let host = Rc::clone(self.known(Unit::new(unit.pe(), 0)));
        let actor = self.actor(unit);
        (actor.blocking, actor.submitted) = (blocking, actor.submitted + 1);
        actor.queued.push_back(host);
    }

    pub fn begin(&mut self, unit: Unit) {
        let actor = self.actor(unit);
        if let Some(host) = actor.queued.pop_front().filter(|it| !Rc::ptr_eq(it, &actor.heard)) {
            actor.known.join(&host, true);
            actor.heard = host;
        }
    }

    pub fn end(&mut self, unit: Unit) {
        let actor = self.actors.entry(unit).or_default();
        // A task may have been queued before the job began.
        actor.ended = actor.submitted.min(actor.ended + 1);
        while let Some(&(_, name)) = actor.points.front().filter(|point| point.0 <= actor.ended) {
            actor.points.pop_front();
            if let Some(point) = self.points.get_mut(&(unit.pe(), name)) {
                point.known.join(&actor.known, true);
                point.behind.retain(|&other| other != unit);
            }
        }
    }

    pub fn mark(&mut self, pe: usize, name: u64, after: Marked) {
        let mut point = Point::default();
        let actors = match after {
            Marked::Stream(unit) | Marked::Progress(unit) => self.actors.range_mut(unit..=unit),
            _ => self.actors.range_mut(Unit::new(pe, 1)..=Unit::new(pe, u32::MAX)),
        };
        for (&unit, actor) in actors {
            match after {
                Marked::BlockingStreams if !actor.blocking => {}
                Marked::Progress(_) => point.known.join(&actor.known, true),
                _ if actor.ended == actor.submitted => point.known.join(&actor.known, true),
                _ => {
                    actor.points.push_back((actor.submitted, name));
                    point.behind.push(unit);
                }
            }
        }
        self.points.insert((pe, name), point);
    }

    pub fn follow(&mut self, unit: Unit, name: u64) {
        let Some(point) = self.points.get(&(unit.pe(), name)) else { return };
        let mut known = Rc::clone(&point.known);
        // Only another thread's work, or another context's, can still be under way.
        point.behind.iter().for_each(|other| known.join(&self.actors[other].known, true));
        self.actor(unit).known.join(&known, true);
    }

    pub fn forget(&mut self, pe: usize, name: u64) {
        self.points.remove(&(pe, name));
    }

    pub fn retire(&mut self, unit: Unit) {
        if let Some(block) = self.blocks.remove(&unit).filter(|block| block.releases) {
            self.actor(unit).retired.join(&block.pooled(0..block.own.len()), true);
        }
    }

    /// The end of a kernel is a fence of all its threads, but completes no transfer.
    pub fn land(&mut self, unit: Unit, now: u64) {
        let actor = self.actor(unit);
        actor.known.join(&std::mem::take(&mut actor.retired), true);
        let known = Rc::make_mut(&mut actor.known);
        known.raise(unit, Progress::on_stream(now));
        known.fence(unit, Fence::Cuda(Scope::System));
        known.tidy();
    }

    pub fn gather(&mut self, unit: Unit, who: Gathering, now: u64) {
        let (block, met) = (self.block(unit), Progress::in_block(now));
        let threads = |warps: u32| lanes(warps).flat_map(|warp| 32 * warp..32 * warp + 32);
        let (comers, goers, units): (Vec<_>, Vec<_>, Vec<_>) = match who {
            Gathering::Block => {
                block.common = block.pooled(0..block.own.len());
                block.own.clear();
                return Rc::make_mut(&mut block.common).raise(unit, met);
            }
            Gathering::Warps { arrived, released } => {
                let warps = lanes(arrived).map(|warp| unit.with_warp(warp));
                (threads(arrived).collect(), threads(released).collect(), warps.collect())
            }
            Gathering::Lanes { warp, lanes: mask } => {
                let first = 32 * warp as usize;
                let threads: Vec<_> = lanes(mask).map(|lane| first + lane).collect();
                (threads.clone(), threads, members(unit.with_thread(first), mask))
            }
        };
        let mut pooled = block.pooled(comers.into_iter());
        units.into_iter().for_each(|unit| Rc::make_mut(&mut pooled).raise(unit, met));
        goers.into_iter().rev().for_each(|thread| *block.of_mut(thread) = Rc::clone(&pooled));
    }

    /// A fence by an actor, or by the threads of a mask that starts at `first`.
    pub fn fence(&mut self, first: Unit, mut mask: u32, fence: Fence, now: u64) {
        let Some(start) = first.thread_number() else {
            return Rc::make_mut(self.known_mut(first)).fence(first, fence);
        };
        let block = self.block(first);
        block.releases = true;
        // Threads that know the same go on sharing one clock.
        while mask != 0 {
            let mut known = Rc::clone(block.of(start + mask.trailing_zeros() as usize));
            let alike = lanes(mask).filter(|lane| Rc::ptr_eq(block.of(start + lane), &known));
            let alike = alike.fold(0, |all, lane| all | 1 << lane);
            let clock = Rc::make_mut(&mut known);
            members(first, alike)
                .into_iter()
                .for_each(|it| clock.raise(it, Progress::in_block(now)));
            clock.fence(first, fence);
            lanes(alike).for_each(|lane| *block.of_mut(start + lane) = Rc::clone(&known));
            mask &= !alike;
        }
    }
}

/// The threads of a mask that starts at `first`, or their warp if they are all of it.
fn members(first: Unit, mask: u32) -> Vec<Unit> {
    let start = first.thread_number().expect("it is a thread");
    match mask {
        u32::MAX => vec![first.warp()],
        _ => lanes(mask).map(|lane| first.with_thread(start + lane)).collect(),
    }
}
