//! Votes, shuffles and reductions: what a group's threads tell one another.

use bytemuck::{Pod, bytes_of, bytes_of_mut};

use super::memory::{bits, from_bits};
use super::ptx::ptx;
use super::{Cells, Group};
use crate::{Block, Number, Reduce, Scope, Thread, Warp, shared};

/// Shuffles a value four bytes at a time.
macro_rules! shuffle {
    ($mode:literal, $bound:literal, $value:expr, $lane:expr) => {
        by_words($value, |word| {
            let theirs: u32;
            // SAFETY: it is defined for lanes that have diverged or exited.
            unsafe {
                ptx!(
                    concat!("shfl.sync.", $mode, ".b32 {2}, {0}, {1}, ", $bound, ", 0xffffffff;");
                    in reg32 word, reg32 $lane as u32; out reg32 theirs
                );
            }
            theirs
        })
    };
}

#[inline(always)]
fn by_words<T: Pod>(value: T, change: impl Fn(u32) -> u32) -> T {
    let mut result = value;
    for i in 0..size_of::<T>().div_ceil(4) {
        let (bytes, mut word) = ((size_of::<T>() - 4 * i).min(4), [0; 4]);
        word[..bytes].copy_from_slice(&bytes_of(&value)[4 * i..][..bytes]);
        let word = change(u32::from_ne_bytes(word)).to_ne_bytes();
        bytes_of_mut(&mut result)[4 * i..][..bytes].copy_from_slice(&word[..bytes]);
    }
    result
}

#[inline(always)]
fn ballot(vote: bool) -> u32 {
    let lanes;
    // SAFETY: it is defined for lanes that have diverged or exited.
    unsafe {
        ptx!(
            "{{ .reg .pred p; setp.ne.u32 p, {0}, 0; vote.sync.ballot.b32 {1}, p, 0xffffffff; }}";
            in reg32 u32::from(vote); out reg32 lanes
        );
    }
    lanes
}

/// Combines the values of a warp's first `lanes` lanes in lane 0.
#[inline(always)]
fn reduce_to_first<T: Number, O: Reduce<T>>(mut value: T, lane: usize, lanes: usize) -> T {
    for distance in [16, 8, 4, 2, 1] {
        let theirs = shuffle!("down", 31, value, distance);
        if lane + distance < lanes {
            value = T::__combine::<O>(value, theirs);
        }
    }
    value
}

#[inline(always)]
fn warps_totals() -> Cells<u64> {
    shared![u64; 32]
}

impl Group<Block> {
    /// Meets twice, and counts the threads that say `true` each time.
    ///
    /// Nothing else uses barrier 1, so threads that meet at all are in the same half of a call.
    #[inline(always)]
    pub(super) fn meet_twice(self, first: bool, second: impl FnOnce() -> bool) -> [usize; 2] {
        let count = |vote: bool| {
            let count: u32;
            // SAFETY: this form of the barrier is defined for threads that have diverged or exited.
            unsafe {
                ptx!(
                    "{{ .reg .pred p; setp.ne.u32 p, {0}, 0; barrier.red.popc.u32 {1}, 1, p; }}";
                    in reg32 u32::from(vote); out reg32 count
                );
            }
            count as usize
        };
        [count(first), count(second())]
    }
}

/// Shuffles. A lane is a rank in the warp. Lanes, masks and distances are taken modulo 32, and the
/// value from a lane that has exited is unspecified.
///
#[doc = example!("lanes")]
impl Group<Warp> {
    /// The `value` of `lane`.
    #[doc(alias = "__shfl_sync")]
    #[inline(always)]
    pub fn shuffle<T: Pod>(self, value: T, lane: usize) -> T {
        shuffle!("idx", 31, value, lane)
    }

    /// The `value` of the lane `distance` below this one, or its own if there is none.
    #[doc(alias = "__shfl_up_sync")]
    #[inline(always)]
    pub fn shuffle_up<T: Pod>(self, value: T, distance: usize) -> T {
        shuffle!("up", 0, value, distance)
    }

    /// The `value` of the lane `distance` above this one, or its own if that is above 31.
    #[doc(alias = "__shfl_down_sync")]
    #[inline(always)]
    pub fn shuffle_down<T: Pod>(self, value: T, distance: usize) -> T {
        shuffle!("down", 31, value, distance)
    }

    /// The `value` of the lane that differs from this one in the bits of `mask`.
    #[doc(alias = "__shfl_xor_sync")]
    #[inline(always)]
    pub fn shuffle_xor<T: Pod>(self, value: T, mask: usize) -> T {
        shuffle!("bfly", 31, value, mask)
    }

    /// A bit for each lane that votes `true`.
    #[doc(alias = "__ballot_sync")]
    #[inline(always)]
    pub fn ballot(self, vote: bool) -> u32 {
        ballot(vote)
    }
}

/// Votes and reductions. Every thread gets the same result. A block's also act as
/// [`sync_threads`](Self::sync_threads).
impl<S: Scope> Group<S> {
    /// How many threads vote `true`.
    #[doc(alias = "__syncthreads_count")]
    #[inline(always)]
    pub fn count(self, vote: bool) -> usize {
        match S::CODE {
            Thread::CODE => vote.into(),
            Warp::CODE => ballot(vote).count_ones() as usize,
            _ => Group::block().meet_twice(vote, || false)[0],
        }
    }

    /// Whether any thread votes `true`.
    #[doc(alias = "__any_sync", alias = "__syncthreads_or")]
    #[inline(always)]
    pub fn any(self, vote: bool) -> bool {
        self.count(vote) != 0
    }

    /// Whether no thread votes `false`.
    #[doc(alias = "__all_sync", alias = "__syncthreads_and")]
    #[inline(always)]
    pub fn all(self, vote: bool) -> bool {
        !self.any(!vote)
    }

    /// Combines every thread's `value`, in an order that depends only on the group's size.
    #[inline(always)]
    pub fn reduce<T: Number, O: Reduce<T>>(self, _operator: O, value: T) -> T {
        if S::CODE == Thread::CODE {
            return value;
        }
        let (warp, lane, size) = (self.rank() / 32, self.rank() % 32, self.size());
        let mut total = reduce_to_first::<T, O>(value, lane, (size - 32 * warp).min(32));
        if S::CODE == Warp::CODE {
            return shuffle!("idx", 31, total, 0);
        }

        let totals = warps_totals();
        if lane == 0 {
            totals.store(warp, bits(total));
        }
        self.sync_threads();
        total = from_bits(totals.load(0));
        for warp in 1..size.div_ceil(32) {
            total = T::__combine::<O>(total, from_bits(totals.load(warp)));
        }
        self.sync_threads();
        total
    }
}
