//! The record of symmetric allocations, and of where the heap is known to have free.

use std::collections::{BTreeMap, BTreeSet};
use std::ops::Range;

use super::agreement::SET_WORDS;
use super::group::digest;

/// The library rounds every allocation up to this, and aligns it so.
pub(crate) const GRAIN: usize = 512;

/// One allocation as the library knows it.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Block {
    pub address: u64,
    pub bytes: usize,
    /// Whether it is a user's memory, mapped into the heap.
    pub adopted: bool,
    /// What it was allocated as, for reports.
    pub element: &'static str,
}

/// Every allocation that has not been freed. Ids count up alike on all PEs.
#[derive(Debug, Default)]
pub(crate) struct Ledger {
    pub blocks: BTreeMap<u64, Block>,
    next_id: u64,
    /// The bytes of the blocks that the library allocated.
    pub bytes: usize,
    /// The bytes of the others.
    pub adopted_bytes: usize,
    /// The addresses that those have ever had. The library keeps the gaps for later ones.
    adopted_span: Option<Range<u64>>,
    /// Adopted blocks that are drained, but left mapped until a call that may wait for the device.
    pub parked: Vec<u64>,
    /// The blocks that this PE has dropped and no longer uses.
    drained: BTreeSet<u64>,
    /// The sum of their digests, which stands for the set in a comparison.
    drained_digest: u64,
    /// Whether the set has grown since it was last compared in full.
    pub grown: bool,
}

impl Ledger {
    pub fn add(&mut self, block: Block) -> u64 {
        self.next_id += 1;
        self.blocks.insert(self.next_id, block);
        *self.total_for(block) += block.bytes;
        if block.adopted {
            let end = block.address + block.bytes as u64;
            let span = self.adopted_span.get_or_insert(block.address..end);
            *span = span.start.min(block.address)..span.end.max(end);
        }
        self.next_id
    }

    /// How much of the heap's address range is taken for adopted blocks.
    pub fn adopted_extent(&self) -> usize {
        self.adopted_span.as_ref().map_or(0, |span| (span.end - span.start) as usize)
    }

    fn total_for(&mut self, block: Block) -> &mut usize {
        if block.adopted { &mut self.adopted_bytes } else { &mut self.bytes }
    }

    /// Whether freeing the drained blocks would leave a gap of so many bytes.
    pub fn would_free(&self, bytes: usize) -> bool {
        let mut drained = self.drained.iter().map(|id| self.blocks[id]);
        drained.any(|block| !block.adopted && block.bytes >= bytes)
    }

    pub fn mark_drained(&mut self, id: u64) {
        self.drained.insert(id);
        self.drained_digest = self.drained_digest.wrapping_add(digest(&id));
        self.grown = true;
    }

    /// Takes out a drained block.
    pub fn remove(&mut self, id: u64) -> Block {
        assert!(self.drained.remove(&id), "allocation {id} is still in use");
        self.drained_digest = self.drained_digest.wrapping_sub(digest(&id));
        let block = self.blocks.remove(&id).expect("a drained block is on record");
        *self.total_for(block) -= block.bytes;
        block
    }

    pub fn drained(&self) -> &BTreeSet<u64> {
        &self.drained
    }

    pub fn drained_digest(&self) -> u64 {
        self.drained_digest
    }

    /// The first drained id from `start` on, or `u64::MAX`.
    pub fn next_drained(&self, start: u64) -> u64 {
        self.drained.range(start..).next().copied().unwrap_or(u64::MAX)
    }

    /// The drained ids among the `WINDOW` from `start` on, as bits.
    pub fn window(&self, start: u64) -> [u64; SET_WORDS] {
        let mut bits = [0; SET_WORDS];
        for offset in self.drained.range(start..start + WINDOW).map(|id| id - start) {
            bits[offset as usize / 64] |= 1 << (offset % 64);
        }
        bits
    }
}

/// How many ids one agreement can compare.
pub(crate) const WINDOW: u64 = 64 * SET_WORDS as u64;

/// Ranges of the heap that are mapped and free. An allocation that fits in one cannot make the heap
/// grow, which is the step that can fail fatally.
#[derive(Debug, Default)]
pub(crate) struct FreeRanges {
    /// From start to end.
    free: BTreeMap<u64, u64>,
    /// The same ranges as length and start, to find the longest.
    by_length: BTreeSet<(u64, u64)>,
    /// The part of the heap that is known to be mapped.
    pub mapped: Range<u64>,
    /// The address beyond which it is known not to be.
    pub furthest: u64,
}

impl FreeRanges {
    pub fn longest(&self) -> usize {
        self.by_length.last().map_or(0, |&(length, _)| length as usize)
    }

    /// The lowest start from `from` on of so many free bytes.
    pub fn first_fit(&self, from: u64, bytes: u64) -> Option<u64> {
        let mut ranges = self.free.iter().map(|(&start, &end)| (start.max(from), end));
        ranges.find(|&(start, end)| end.saturating_sub(start) >= bytes).map(|(start, _)| start)
    }

    /// Drops all knowledge of free ranges, because other code may allocate.
    pub fn forget(&mut self) {
        self.free.clear();
        self.by_length.clear();
    }

    pub fn give(&mut self, Range { mut start, mut end }: Range<u64>) {
        for neighbour in self.remove_touching(start..end) {
            (start, end) = (start.min(neighbour.start), end.max(neighbour.end));
        }
        self.insert(start..end);
    }

    pub fn take(&mut self, taken: Range<u64>) {
        for free in self.remove_touching(taken.clone()) {
            self.insert(free.start..free.end.min(taken.start));
            self.insert(free.start.max(taken.end)..free.end);
        }
    }

    fn insert(&mut self, range: Range<u64>) {
        if !range.is_empty() {
            self.free.insert(range.start, range.end);
            self.by_length.insert((range.end - range.start, range.start));
        }
    }

    fn remove_touching(&mut self, range: Range<u64>) -> Vec<Range<u64>> {
        let before = self.free.range(..=range.end).rev().map(|(&start, &end)| start..end);
        let touching: Vec<_> = before.take_while(|free| free.end >= range.start).collect();
        for free in &touching {
            self.free.remove(&free.start);
            self.by_length.remove(&(free.end - free.start, free.start));
        }
        touching
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn free_ranges_split_and_merge() {
        let mut free = FreeRanges::default();
        free.give(0..100);
        free.take(10..40);
        free.take(40..90);
        assert_eq!(free.longest(), 10);
        free.give(40..90);
        assert_eq!(free.longest(), 60);
        let fits = [(0, 10), (1, 10), (45, 55), (45, 56)].map(|it| free.first_fit(it.0, it.1));
        assert_eq!(fits, [Some(0), Some(40), Some(45), None]);
        free.give(10..40);
        assert_eq!(free.longest(), 100);
        free.take(80..300);
        assert_eq!(free.longest(), 80);
    }

    #[test]
    fn the_digest_depends_on_the_set_alone() {
        let ledger = |drained: &[u64]| {
            let mut ledger = Ledger::default();
            for _ in 0..2000 {
                ledger.add(Block { address: 0, bytes: GRAIN, adopted: false, element: "u8" });
            }
            drained.iter().for_each(|&id| ledger.mark_drained(id));
            ledger
        };
        let (mut a, b) = (ledger(&[3, 70, 1500, 5]), ledger(&[1500, 70, 3]));
        assert_ne!(a.drained_digest(), b.drained_digest());
        a.remove(5);
        assert_eq!(a.drained_digest(), b.drained_digest());
        assert_eq!(a.window(3)[..3], [1, 1 << 3, 0]);
        assert_eq!((a.next_drained(71), a.next_drained(1501)), (1500, u64::MAX));
        assert_eq!(a.bytes, 1999 * GRAIN);
        assert!(a.would_free(GRAIN) && !a.would_free(GRAIN + 1) && !ledger(&[]).would_free(1));
    }
}
