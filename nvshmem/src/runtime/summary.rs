//! A collective call in the bits of one word, for members' kernels to compare.

use std::fmt;
use std::sync::atomic::{AtomicU64, Ordering};

use nvshmem_device::PeId;

use crate::error::Error;
use crate::shim::abi::{CollectiveKind, DIGEST_BITS, Difference, Element, Operator};

const LEN_BITS: u32 = 34;
const REST_BITS: u32 = 16;
const _: () = assert!(3 * 4 + LEN_BITS + REST_BITS == DIGEST_BITS as u32);

/// From the top: the kind, the element and the operator in 4 bits each, the length, and the rest.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct Summary(pub u64);

impl Summary {
    /// `rest` stands for whatever else must agree. Any difference in its low bits is found.
    pub fn new(
        kind: CollectiveKind,
        (element, operator): (Element, Operator),
        len: usize,
        rest: u64,
    ) -> Self {
        let codes = (kind as u64) << 8 | (element as u64) << 4 | operator as u64;
        let rest = rest.wrapping_add(len as u64 >> LEN_BITS) % (1 << REST_BITS);
        Self((codes << LEN_BITS | (len as u64 % (1 << LEN_BITS))) << REST_BITS | rest)
    }

    fn field(self, shift: u32, bits: u32) -> usize {
        (self.0 >> shift) as usize % (1 << bits)
    }

    /// The error for what a kernel has reported, if one has.
    ///
    /// # Safety
    /// `address` is live pinned memory, with room for a `Difference`.
    #[inline]
    pub unsafe fn reported(address: u64, me: PeId) -> Option<Error> {
        const _: () = assert!(size_of::<Difference>() == size_of::<[AtomicU64; 3]>());
        // SAFETY: the caller vouches for the memory, and kernels write it a word at a time.
        let [ours, theirs, pe] = unsafe { &*(address as *const [AtomicU64; 3]) };
        let theirs = Some(theirs.load(Ordering::Acquire)).filter(|&word| word != 0)?;
        let [ours, pe] = [ours, pe].map(|word| word.load(Ordering::Relaxed));
        Some(Self(ours).mismatch(me, Self(theirs % (1 << DIGEST_BITS)), PeId::new(pe as usize)))
    }

    #[cold]
    fn mismatch(self, me: PeId, theirs: Self, other: PeId) -> Error {
        let there = if self == theirs {
            "the same, but a third PE did not".into()
        } else if self.0 >> REST_BITS == theirs.0 >> REST_BITS {
            "that with another team, root, element, buffer or algorithm \
             (NVSHMEM_RS_CHECKED=1 shows which)"
                .into()
        } else {
            theirs.to_string()
        };
        Error::Mismatch { calls: vec![(vec![me], self.to_string()), (vec![other], there)] }
    }
}

impl fmt::Display for Summary {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        use CollectiveKind::*;
        const KINDS: [(CollectiveKind, &str, bool); 10] = [
            (Broadcast, "broadcast", false),
            (AllGather, "all_gather", false),
            (AllToAll, "all_to_all", false),
            (Gather, "gather", false),
            (Scatter, "scatter", false),
            (AllReduce, "all_reduce", true),
            (ReduceScatter, "reduce_scatter", true),
            (Reduce, "reduce", true),
            (InclusiveScan, "inclusive_scan", true),
            (ExclusiveScan, "exclusive_scan", true),
        ];
        let len = self.field(REST_BITS, LEN_BITS);
        let [kind, element, operator] =
            [8, 4, 0].map(|at| self.field(REST_BITS + LEN_BITS + at, 4));
        let known = KINDS.iter().find(|it| it.0 as usize == kind);
        match (known, Element::ALL.get(element), Operator::ALL.get(operator)) {
            (Some((_, name, true)), Some(element), Some(operator)) => {
                let element = format!("{element:?}").to_lowercase();
                write!(f, "`{name}({operator:?}, {len} x {element} a member)`")
            }
            _ => write!(f, "`{}({len} elements a member)`", known.map_or("?", |it| it.1)),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_mismatch_gives_what_the_words_hold() {
        let sum = |len, rest| {
            Summary::new(CollectiveKind::AllReduce, (Element::Bf16, Operator::Sum), len, rest)
        };
        let gather = Summary::new(CollectiveKind::Gather, (Element::U8, Operator::Sum), 1 << 33, 9);
        for (theirs, expected) in [
            (sum(99_000, 7), "`all_reduce(Sum, 99000 x bf16 a member)`"),
            (gather, "`gather(8589934592 elements a member)`"),
            (sum(100_000, 8), "that with another team, root"),
            (sum(100_000 + (1 << LEN_BITS), 7), "that with another"),
            (sum(100_000, 7), "the same, but a third"),
        ] {
            let text = sum(100_000, 7).mismatch(PeId::new(0), theirs, PeId::new(2)).to_string();
            let ours = "PE 0 called `all_reduce(Sum, 100000 x bf16 a member)`";
            assert!(text.contains(&format!("{ours}; PE 2 called {expected}")), "{text}");
        }
    }
}
