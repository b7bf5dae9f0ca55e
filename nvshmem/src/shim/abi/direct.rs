//! How the members of a collective greet each other, and the protocols of the direct ones.

use super::collective::Collective;

/// The most members that a direct collective serves.
pub(crate) const MAX_DIRECT_MEMBERS: usize = 32;
/// The most threads in one of its blocks.
pub(crate) const DIRECT_THREADS: usize = 512;
/// The same for `push_words`, whose threads hold twice as much.
pub(crate) const WORD_THREADS: usize = 256;
/// The bits of a greeting that lie below its tag.
pub(crate) const DIGEST_BITS: usize = 62;

/// The start of a sequence's state, which is symmetric and starts zeroed. A `PeerRecord` for each PE
/// of the job follows.
#[derive(Clone, Copy, Debug)]
#[repr(C)]
pub(crate) struct SequenceState {
    /// What a gate that holds its stream waits for.
    pub never: u64,
    /// 1 once a call has differed. From then on the kernels do nothing.
    pub broken: u32,
    /// Counts the blocks of one grid.
    pub blocks: u32,
}

/// What a PE keeps about another. Counting by pairs lets any teams follow each other.
#[derive(Clone, Copy, Debug)]
#[repr(C)]
pub(crate) struct PeerRecord {
    /// Signals that the other sets in turn.
    pub greetings: [u64; 2],
    pub sent: u64,
    pub received: u64,
}

/// Pinned memory in which a kernel tells the host of a call that differs. `theirs` is written last.
#[derive(Clone, Copy, Debug)]
#[repr(C)]
pub(crate) struct Difference {
    pub ours: u64,
    pub theirs: u64,
    pub pe: u64,
}

/// How every collective that moves data begins.
///
/// A member's `n`th greeting to another sets that one's signal `n % 2` to the digest, under a tag of
/// `1 + n / 2 % 2`. No call ends before all its members have begun it, so two signals are enough. A
/// member that hears another digest greets again under the tag 3, so that no one waits on for it,
/// reports the difference and writes no destination.
#[derive(Clone, Copy, Debug)]
#[repr(C)]
pub(crate) struct Greeting {
    pub state: u64,
    pub difference: u64,
    pub digest: u64,
    /// This PE.
    pub pe: i32,
    pub fence: u32,
}

/// For `nvshmem_rs_gate`: one warp, whose lane `i` greets `to[i]` and hears `from[i]`, unless those
/// are this PE.
#[derive(Clone, Copy, Debug)]
#[repr(C)]
pub(crate) struct Gate {
    pub greeting: Greeting,
    /// How many lanes take turns, each after the last has heard its answer; or 0 for all at once.
    pub turns: u32,
    /// 1 to complete this PE's transfers first, and never to end if the calls differ.
    pub holds: u32,
    pub to: [i32; MAX_DIRECT_MEMBERS],
    pub from: [i32; MAX_DIRECT_MEMBERS],
}

/// One member of a direct collective.
#[derive(Clone, Copy, Debug, Default)]
#[repr(C)]
pub(crate) struct Member {
    /// Added (wrapping) to a symmetric address, gives the member's copy as this GPU maps it.
    pub offset: u64,
    pub pe: i32,
    /// The member's index among the PEs that it maps.
    pub slot: u32,
}

#[derive(Clone, Copy, Debug, Default)]
#[repr(C)]
pub(crate) struct Ranks {
    pub first: u32,
    pub end: u32,
}

impl From<std::ops::Range<u64>> for Ranks {
    fn from(ranks: std::ops::Range<u64>) -> Self {
        Self { first: ranks.start as u32, end: ranks.end as u32 }
    }
}

/// What one member pushes and takes.
#[derive(Clone, Copy, Debug, Default)]
#[repr(C)]
pub(crate) struct Flow {
    /// From one rank's part of the source to the next's.
    pub src_pitch: u64,
    pub dst_pitch: u64,
    /// Eight bytes of the result of no parts.
    pub identity: u64,
    pub part_bytes: u32,
    pub to: Ranks,
    /// Whose parts it combines, in order of rank.
    pub from: Ranks,
    /// Who gets that result, if it is shared.
    pub served: Ranks,
    /// Whose parts it stores, each in a place of its own.
    pub collected: Ranks,
    /// 1 if it combines any, even none.
    pub folds: u32,
    /// 1 if each member combines one share of the operand, and a second phase pushes the results.
    pub shared: u32,
}

/// For `nvshmem_rs_push_{words,blocks}` and `nvshmem_rs_pull_{copy,reduce}`.
///
/// Each PE has a slot for every PE that it maps, which that one writes. Except for words, it begins
/// with a flag for each block of threads. A block raises its flag at every member to twice the count of its
/// greetings to that member plus the phase, after its writes, and waits for theirs.
///
/// Pushes go to the one of two areas that this count's parity picks, so a member may push for its next
/// call while another still reads this one's. `push_blocks` then raises the flags. `push_words`
/// sends each 32 bits as 64, with bit 32 set, and the receiver polls and empties them.
///
/// A member has read and emptied an area in a kernel that ended before it greeted for the next call,
/// and so before any peer writes that area again.
///
/// The pulling kernels work on the members' operands between the greetings and the flags.
#[derive(Clone, Copy, Debug)]
#[repr(C)]
pub(crate) struct DirectCollective {
    pub call: Collective,
    pub greeting: Greeting,
    pub flow: Flow,
    pub slots: u64,
    pub slot_bytes: u32,
    /// Where in a slot the first area begins.
    pub area: u32,
    pub area_bytes: u32,
    pub rank: u32,
    pub size: u32,
    /// 0 if a gate has greeted for it. Then only its last block waits, so the grid may be any size.
    pub greets: u32,
    /// 1 to read the source only when every member has come.
    pub waits_first: u32,
    pub members: [Member; MAX_DIRECT_MEMBERS],
}
