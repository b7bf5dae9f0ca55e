//! Judges each access by the history of its bytes.

use std::collections::{BTreeMap, HashMap, HashSet};
use std::ops::Range;
use std::rc::Rc;

use super::super::event::{Access, BufferId, Class, Completion, Effect};
use super::super::text::Text;
use super::actors::Actors;
use super::report::{Race, allocations, missing_step};
use super::rules::{Record, Spread, View, Witnesses};
use super::shadow::{Shadow, remember};
use super::word::{Update, Word};

struct Tracked {
    shadow: Shadow,
    /// By their offsets.
    words: BTreeMap<usize, Word>,
}

/// The texts of all PEs. Those that read the same are one.
#[derive(Default)]
pub struct Texts {
    all: Vec<String>,
    known: HashMap<String, u32>,
    /// Each PE's, with the start of its next.
    of_pe: HashMap<usize, (Vec<u32>, Vec<u8>)>,
}

impl Texts {
    pub fn append(&mut self, pe: usize, piece: &[u8], ends: bool) {
        let (indices, next) = self.of_pe.entry(pe).or_default();
        next.extend(piece);
        if ends {
            let text = String::from_utf8_lossy(&std::mem::take(next)).into_owned();
            indices.push(*self.known.entry(text).or_insert_with_key(|text| {
                self.all.push(text.clone());
                self.all.len() as u32 - 1
            }));
        }
    }

    fn index(&self, pe: usize, text: Text) -> u32 {
        self.of_pe[&pe].0[text.0 as usize]
    }
}

#[derive(Default)]
pub struct Memory {
    pub texts: Texts,
    buffers: HashMap<BufferId, Tracked>,
    /// The puts whose signals are yet to come, by their PE and pair.
    unsignalled: HashMap<(usize, u32), Rc<Witnesses>>,
    /// The two sites of each race so far.
    reported: HashSet<[u32; 2]>,
    pub reports: Vec<String>,
}

impl Memory {
    pub fn free(&mut self, buffer: BufferId) {
        self.buffers.remove(&buffer);
    }

    pub fn allocate_at_once(&mut self, pe: usize, sites: [Text; 2]) {
        let mut sites = sites.map(|site| self.texts.index(pe, site));
        sites.sort_unstable();
        if self.reported.insert(sites) {
            self.reports.push(allocations(pe, sites.map(|it| &self.texts.all[it as usize][..])));
        }
    }

    pub fn word(&self, access: &Access) -> Option<&Word> {
        self.buffers.get(&access.buffer.id)?.words.get(&access.offset)
    }

    fn witnesses(&mut self, access: &Access) -> Option<Rc<Witnesses>> {
        let key = (access.by.pe(), access.pair);
        match access.class {
            Class::Library if access.pair != 0 => {
                Some(self.unsignalled.remove(&key).unwrap_or_default())
            }
            _ if access.pair == 0 => None,
            _ => {
                let shared = self.unsignalled.entry(key);
                Some(Rc::clone(shared.or_insert_with(|| Rc::new(Witnesses::of_a_put()))))
            }
        }
    }

    /// Judges the event with this number at the time `now`.
    pub fn access(&mut self, actors: &mut Actors, access: &Access, number: u64, now: u64) {
        let Access { by, buffer, bytes, class, effect, completion, .. } = *access;
        let writes = matches!(effect, Effect::Write | Effect::Change { .. });
        let (site, width) = (self.texts.index(by.pe(), access.site), bytes.min(128) as u8);
        let mut witnesses = self.witnesses(access);
        if matches!(effect, Effect::Change { .. }) && !matches!(class, Class::Cuda(_)) {
            witnesses.get_or_insert_default();
        }
        // Runs that touch are one, unless each is a word of its own. So are a warp's loads with gaps.
        let is_data = matches!(
            (class, effect),
            (Class::Plain | Class::Cuda(_), Effect::Read | Effect::Write)
        );
        let is_warps = access.across_threads && access.count > 1 && is_data;
        let step = u8::try_from(access.stride).ok().filter(|&step| {
            is_warps && bytes == width.into() && (step == width || step > width && !writes)
        });
        let spread = step.map(|step| Spread { start: access.offset as u16, step });
        let is_dense = matches!(class, Class::Plain | Class::Transfer)
            && !access.across_threads
            && access.stride == bytes as isize;
        let mut new =
            Record { by, time: now, site, class, writes, completion, width, spread, witnesses };
        let (pe, len) = (buffer.id.pe(), buffer.len);
        let tracked = self.buffers.entry(buffer.id);
        let Tracked { shadow, words } =
            tracked.or_insert_with(|| Tracked { shadow: Shadow::new(len), words: BTreeMap::new() });
        actors.tick(by, now);

        let mut races = Vec::<Race>::new();
        let (count, bytes) = match is_dense || spread.is_some() {
            true => (1, access.stride as usize * (access.count - 1) + bytes),
            false => (access.count, bytes),
        };
        // Of the threads that load one value, the first and the last stand for the rest.
        let step =
            if access.stride == 0 && class == Class::Plain && !writes { count - 1 } else { 1 };
        for run in (0..count).step_by(step.max(1)) {
            let start = access.offset.wrapping_add_signed(run as isize * access.stride);
            let range = start..start + bytes;
            if let Some(first) = by.thread_number().filter(|_| access.across_threads) {
                new.by = by.with_thread(first + run);
            }
            synchronise(actors, words, &new, access, number, &range);

            let views = actors.views(new.by, now);
            let sees_all = matches!(effect, Effect::Observe { condition: None, .. });
            shadow.visit(&range, writes && !new.is_atomic(), |part, history| {
                for old in history.iter_mut() {
                    if !old.conflicts_with(&new) {
                        if sees_all
                            && old.writes
                            && old.completion == Completion::Now
                            && old.by != new.by
                        {
                            old.witnesses.get_or_insert_default().add(views.of(new.by));
                        }
                    } else if !buffer.allows_races {
                        for (old, new, bytes) in views.unordered((old, &new), part.clone(), pe) {
                            let sites = [old.site.min(site), old.site.max(site)];
                            if let Some(race) = races.iter_mut().find(|it| it.old.site == old.site)
                            {
                                race.bytes = race.bytes.start.min(bytes.start)
                                    ..race.bytes.end.max(bytes.end);
                            } else if self.reported.insert(sites) {
                                let missing = missing_step(&old, &new, views.of(new.by), buffer.id);
                                races.push(Race { old, new, bytes, missing });
                            }
                        }
                    }
                }
                remember(history, &new, |old| {
                    views.unordered((old, &new), part.clone(), pe).next().is_none()
                });
            });
        }
        for race in races {
            let name = &self.texts.all[self.texts.index(by.pe(), buffer.name) as usize];
            self.reports.push(race.describe(&buffer, name, &self.texts.all));
        }
    }
}

/// Passes on what one run of an access releases or acquires.
fn synchronise(
    actors: &mut Actors,
    words: &mut BTreeMap<usize, Word>,
    record: &Record,
    access: &Access,
    number: u64,
    range: &Range<usize>,
) {
    let new_word = || Word::new(access.buffer.id.pe(), range.len());
    match access.effect {
        Effect::Read => {}
        Effect::Write => {
            while let Some((&offset, _)) = words.range(range.clone()).next() {
                words.remove(&offset);
            }
        }
        Effect::Change { change, old } => {
            let known = Rc::clone(match record.class {
                Class::Cuda(_) => actors.released(record.by),
                _ => actors.known(record.by),
            });
            let update = Update { number, change, record: record.clone(), known };
            words.entry(range.start).or_insert_with(new_word).push(update, old);
        }
        Effect::Observe { condition, acquires } => {
            if let Some(word) = words.get_mut(&range.start) {
                let view =
                    View { unit: record.by, now: record.time, known: actors.known(record.by) };
                let lesson = word.observe(number, condition, record, view);
                actors.learn(record.by, &lesson, acquires);
            }
        }
    }
}
