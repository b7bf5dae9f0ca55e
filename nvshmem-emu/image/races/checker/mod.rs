//! Judges a job's events.
//!
//! It keeps each PE's own order, but holds a PE back at a wait until it has heard all that it can
//! from the others. It then knows every update that could have ended the wait in some other run.

mod actors;
mod clock;
mod memory;
mod report;
mod rules;
mod shadow;
mod word;

use std::collections::{HashMap, VecDeque};
use std::rc::Rc;

use super::event::{Access, BufferId, Condition, Effect, Event, Fence};
use crate::ptx::Scope;
use actors::Actors;
use clock::Clock;
use memory::Memory;

/// The most events that are held back.
const BACKLOG: usize = 1 << 15;

/// One round of a team.
#[derive(Default)]
struct Meeting {
    known: Rc<Clock>,
    /// The members that are yet to arrive, and those that have and will leave.
    absent: usize,
    staying: usize,
}

#[derive(Default)]
pub struct Checker {
    /// Each PE's events that have not been judged, with their numbers.
    held: Vec<VecDeque<(u64, Event)>>,
    now: u64,
    actors: Actors,
    memory: Memory,
    meetings: HashMap<(usize, u64), Meeting>,
}

impl Checker {
    pub fn new(pes: usize) -> Self {
        Self { held: vec![VecDeque::new(); pes], ..Self::default() }
    }

    pub fn take(&mut self, number: u64, pe: usize, event: Event) {
        self.held[pe].push_back((number, event));
    }

    /// The races that have been found since the last call.
    pub fn reports(&mut self) -> Vec<String> {
        std::mem::take(&mut self.memory.reports)
    }

    /// Judges what it is sure of or, if it `settles`, everything. It calls `beat` as it goes.
    pub fn advance(&mut self, settles: bool, beat: impl Fn()) {
        loop {
            let before = self.now;
            for pe in 0..self.held.len() {
                while self.held[pe].front().is_some_and(|(_, event)| self.is_ready(event)) {
                    self.judge_next(pe);
                    beat();
                }
            }
            if self.now != before {
                continue;
            }
            // All that came before the earliest event has been judged, so that one can be.
            let heads = self.held.iter().enumerate();
            let heads = heads.filter_map(|(pe, held)| Some((held.front()?, pe)));
            let Some(((_, event), pe)) = heads.min_by_key(|((number, _), _)| number) else {
                return;
            };
            let is_exact = matches!(
                event,
                Event::Access(Access { effect: Effect::Observe { condition: None, .. }, .. })
            );
            let may_hear_more = self.held.iter().any(VecDeque::is_empty)
                && self.held.iter().map(VecDeque::len).sum::<usize>() < BACKLOG;
            if may_hear_more && !is_exact && !settles {
                return;
            }
            self.judge_next(pe);
        }
    }

    /// Whether nothing that other PEs have yet to tell can bear on it.
    fn is_ready(&self, event: &Event) -> bool {
        match event {
            Event::Leave { meeting, .. } => {
                self.meetings.get(meeting).is_none_or(|it| it.absent == 0)
            }
            Event::Access(access @ Access { effect: Effect::Observe { condition, .. }, .. }) => {
                match *condition {
                    _ if !matches!(access.buffer.id, BufferId::Symmetric { .. }) => true,
                    Some(Condition { is_unique: true, value, .. }) => {
                        self.memory.word(access).is_some_and(|word| word.is_set_to(value))
                    }
                    _ => false,
                }
            }
            _ => true,
        }
    }

    fn judge_next(&mut self, pe: usize) {
        let (number, event) = self.held[pe].pop_front().expect("it has one");
        self.now += 1;
        let Self { now, ref mut actors, ref mut memory, ref mut meetings, .. } = *self;
        match event {
            Event::Text { len, bytes } => {
                memory.texts.append(pe, &bytes[..len.into()], usize::from(len) < bytes.len());
            }
            Event::Submit { actor, blocking } => actors.submit(actor, blocking),
            Event::Begin(actor) => actors.begin(actor),
            Event::End(actor) => actors.end(actor),
            Event::Mark { point, after } => actors.mark(pe, point, after),
            Event::Follow { actor, point } => actors.follow(actor, point),
            Event::Forget { point } => actors.forget(pe, point),
            Event::Retire(block) => {
                actors.retire(block);
                memory.free(BufferId::Shared(block));
            }
            Event::Land(actor) => actors.land(actor, now),
            Event::Gather { block, who } => actors.gather(block, who, now),
            Event::Fence { by, lanes, fence } => actors.fence(by, lanes, fence, now),
            Event::Arrive { by, meeting: name, members, stays } => {
                actors.fence(by, 1, Fence::Cuda(Scope::System), now);
                let new = || Meeting { absent: members, ..Meeting::default() };
                let meeting = meetings.entry(name).or_insert_with(new);
                meeting.known.join(actors.known(by), true);
                meeting.absent -= 1;
                meeting.staying += usize::from(stays);
                if meeting.absent + meeting.staying == 0 {
                    meetings.remove(&name);
                }
            }
            Event::Leave { by, meeting: name } => {
                let Some(meeting) = meetings.get_mut(&name) else { return };
                actors.learn(by, &meeting.known, true);
                meeting.staying -= 1;
                if meeting.absent + meeting.staying == 0 {
                    meetings.remove(&name);
                }
            }
            Event::Access(access) => memory.access(actors, &access, number, now),
            Event::Free(buffer) => memory.free(buffer),
            Event::AllocateAtOnce(sites) => memory.allocate_at_once(pe, sites),
        }
    }
}
