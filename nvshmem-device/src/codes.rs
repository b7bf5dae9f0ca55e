//! The codes that the host and Rust kernels give the shims, as `abi.cuh` declares them.

#![allow(missing_docs, reason = "no part of the interface")]

/// An operation on one word.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[repr(u32)]
pub enum AtomicKind {
    Fetch = 0,
    Swap = 1,
    CompareSwap = 2,
    Add = 3,
    And = 4,
    Or = 5,
    Xor = 6,
    /// A plain, non-atomic store, the only kind that also takes 1 or 2 bytes.
    Store = 7,
    /// An addition of floats, which only the host asks for.
    AddFloat = 8,
}

/// A collective. Kernels have those up to `ReduceScatter`.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[repr(u32)]
pub enum CollectiveKind {
    Barrier = 0,
    Sync = 1,
    Broadcast = 2,
    AllGather = 3,
    AllToAll = 4,
    AllReduce = 5,
    ReduceScatter = 6,
    Reduce = 7,
    Gather = 8,
    Scatter = 9,
    InclusiveScan = 10,
    ExclusiveScan = 11,
}

/// A wait or a test.
#[derive(Clone, Copy, Debug)]
#[repr(u32)]
pub enum Watch {
    WaitAll,
    WaitAny,
    TestAll,
    TestAny,
    WaitSome,
    TestSome,
}

/// What the library cannot do on this machine, as bits of a module's `nvshmem_rs_refused`.
#[derive(Clone, Copy, Debug)]
#[repr(u32)]
pub enum Refused {
    /// Any atomic, and an addition to another GPU's signal.
    Atomics = 1,
    /// Any atomic but a 64-bit addition that fetches nothing.
    AllButPlainAdd = 2,
}

/// The signals of a channel's state.
#[derive(Clone, Copy, Debug)]
#[repr(u32)]
pub enum ChannelWord {
    /// The messages that the sender has delivered here.
    Arrived,
    /// The receives that this PE has begun.
    Taken,
    /// The receives that this PE's receiver has begun, plus the capacity.
    Credit,
    /// The messages that this PE has sent.
    Sent,
    /// The elements of a message.
    Length,
    /// The receiver, or the number of PEs.
    To,
    /// The sender, likewise.
    From,
}
