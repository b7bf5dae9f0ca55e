//! The accesses that each byte of a buffer has had, as a tree that is only as fine as they were.

use std::ops::Range;

use super::rules::Record;

/// How many accesses of one actor a range remembers, besides its last plain write.
const RECORDS_OF_AN_ACTOR: usize = 3;
/// Nodes up to this size are split again too soon to be worth merging.
const SMALL_SHIFT: u32 = 4;

#[derive(Clone)]
enum Node {
    Alike(Vec<Record>),
    Split(Box<[Node]>),
}

pub struct Shadow {
    root: Node,
    len: usize,
}

/// One walk over a range.
struct Walk<'a, F> {
    range: &'a Range<usize>,
    len: usize,
    levels: bool,
    visit: F,
}

impl<F: FnMut(Range<usize>, &mut Vec<Record>)> Walk<'_, F> {
    /// `node` has the 2 to the `shift` bytes from `start`.
    fn enter(&mut self, node: &mut Node, start: usize, shift: u32) {
        let end = self.len.min(start + (1 << shift));
        let whole = self.range.start <= start && end <= self.range.end;
        let inner = shift.saturating_sub(2);
        if let Node::Alike(records) = node {
            if whole {
                return (self.visit)(start..end, records);
            }
            *node = Node::Split(vec![node.clone(); (end - start).div_ceil(1 << inner)].into());
        }
        let Node::Split(parts) = node else { unreachable!("it has been split") };
        let first = (self.range.start.max(start) - start) >> inner;
        let last = (self.range.end.min(end) - 1 - start) >> inner;
        for index in first..=last {
            self.enter(&mut parts[index], start + (index << inner), inner);
        }
        if whole && self.levels && shift > SMALL_SHIFT {
            let mut first = &mut parts[0];
            while let Node::Split(parts) = first {
                first = &mut parts[0];
            }
            *node = first.clone();
        }
    }
}

impl Shadow {
    pub fn new(len: usize) -> Self {
        Self { root: Node::Alike(Vec::new()), len }
    }

    /// Visits each part of `range` that has a history of its own. A visit that `levels` leaves all
    /// with the same.
    pub fn visit(
        &mut self,
        range: &Range<usize>,
        levels: bool,
        visit: impl FnMut(Range<usize>, &mut Vec<Record>),
    ) {
        if range.start < range.end.min(self.len) {
            let shift = self.len.next_power_of_two().ilog2().next_multiple_of(2);
            Walk { range, len: self.len, levels, visit }.enter(&mut self.root, 0, shift);
        }
    }
}

/// Adds to a history. A plain write stands for all before it, and any other access for those of its
/// kind that `is_over`.
pub fn remember(history: &mut Vec<Record>, new: &Record, is_over: impl Fn(&Record) -> bool) {
    if new.writes && !new.is_atomic() {
        history.clear();
    }
    let is_alike = |old: &Record| old.writes == new.writes && old.is_atomic() == new.is_atomic();
    history.retain(|old| !(is_alike(old) && new.covers(old) && is_over(old)));
    let is_rival = |old: &Record| is_alike(old) && old.by.actor() == new.by.actor();
    if history.len() >= RECORDS_OF_AN_ACTOR
        && history.iter().filter(|old| is_rival(old)).count() >= RECORDS_OF_AN_ACTOR
    {
        // One of the same block says least that the new one does not.
        let neighbour =
            history.iter().position(|it| is_rival(it) && it.by.block() == new.by.block());
        history
            .remove(neighbour.or_else(|| history.iter().position(is_rival)).expect("it has some"));
    }
    history.reserve_exact(1);
    history.push(new.clone());
}

#[cfg(test)]
mod tests {
    use super::super::super::event::{Class, Completion};
    use super::super::super::unit::Unit;
    use super::*;

    #[test]
    fn each_byte_has_its_last_write() {
        let mut random = fastrand::Rng::with_seed(1);
        for len in [1, 5, 16, 17, 300, 4097] {
            let (mut shadow, mut model) = (Shadow::new(len), vec![0; len]);
            for time in 1..200 {
                let start = random.usize(..len);
                let range = start..random.usize(start + 1..=len);
                let write = Record {
                    by: Unit::new(0, 0),
                    time,
                    site: 0,
                    class: Class::Transfer,
                    writes: true,
                    completion: Completion::Now,
                    width: 0,
                    spread: None,
                    witnesses: None,
                };
                let mut next = range.start;
                shadow.visit(&range, true, |part, history| {
                    let last = history.first().map_or(0, |old| old.time);
                    assert!(part.start == next && model[part.clone()].iter().all(|&it| it == last));
                    next = part.end;
                    remember(history, &write, |_| true);
                });
                assert_eq!(next, range.end);
                model[range].fill(time);
            }
        }
    }
}
