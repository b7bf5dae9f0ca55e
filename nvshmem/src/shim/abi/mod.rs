//! The arguments of the crate's own kernels. Each kernel takes one of these structs by value.
//!
//! `cuda/shims/` declares the same layouts which a test compares. Addresses are device addresses.
//!
//! Between two kernels of a stream, the first one's stores become visible to every GPU. A graph does
//! not promise that, so a captured launch sets `fence` to 1, and the kernel sees to it: for its own
//! stores if it is a transfer, and for earlier kernels' if it tells a peer something.

mod collective;
mod direct;
mod pattern;

pub(crate) use nvshmem_device::codes::{AtomicKind, CollectiveKind};

pub(crate) use self::collective::*;
pub(crate) use self::direct::*;
pub(crate) use self::pattern::*;

/// For `nvshmem_rs_transfer_{thread,warp,block}`: `rows` runs of `row_bytes`, moved by the library's
/// device calls and shared among all the groups of the grid.
///
/// The remote side is a symmetric address. With a `signal` (puts of one row only), the grid is one
/// group, which updates the signal on `pe` after the data.
#[derive(Clone, Copy, Debug)]
#[repr(C)]
pub(crate) struct Transfer {
    pub dst: u64,
    pub src: u64,
    pub rows: u64,
    pub row_bytes: u64,
    pub dst_pitch: u64,
    pub src_pitch: u64,
    /// A symmetric address, or 0.
    pub signal: u64,
    pub signal_value: u64,
    pub signal_op: i32,
    pub pe: i32,
    /// 1 for a get, 0 for a put.
    pub get: u32,
    /// 1 if the transfer is complete when the kernel ends, 0 if it needs a later quiet.
    pub complete: u32,
    pub fence: u32,
}

/// For `nvshmem_rs_copy_rows`: a strided copy between addresses that this GPU can load and store.
#[derive(Clone, Copy, Debug)]
#[repr(C)]
pub(crate) struct CopyRows {
    pub dst: u64,
    pub src: u64,
    pub rows: u64,
    pub row_bytes: u64,
    pub dst_pitch: u64,
    pub src_pitch: u64,
    pub fence: u32,
}

/// For `nvshmem_rs_atomic`: one thread changes one word, and the change is complete when it ends.
#[derive(Clone, Copy, Debug)]
#[repr(C)]
pub(crate) struct AtomicCall {
    /// A symmetric address.
    pub target: u64,
    /// Local device or pinned memory that receives the old value, or 0 for the non-fetching form.
    pub old: u64,
    pub operand: u64,
    pub expected: u64,
    pub kind: AtomicKind,
    /// 4 or 8.
    pub bytes: u32,
    pub pe: i32,
    pub fence: u32,
}

/// For `nvshmem_rs_signal`: one thread updates a signal.
#[derive(Clone, Copy, Debug)]
#[repr(C)]
pub(crate) struct SignalCall {
    /// A symmetric address.
    pub signal: u64,
    pub value: u64,
    pub operator: i32,
    pub pe: i32,
    pub fence: u32,
    /// 1 if the update must have crossed the network when the kernel ends.
    pub complete: u32,
}

/// How a piece of a batch moves.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[repr(u16)]
pub(crate) enum PieceKind {
    /// Both addresses can be loaded and stored by this GPU.
    Copy = 0,
    /// `dst` is symmetric, on `pe`.
    Put = 1,
    /// `src` is symmetric, on `pe`.
    Get = 2,
    /// `dst` is a signal on `pe` and `src` is its new value.
    SignalSet = 3,
    /// `dst` is a signal on `pe` and `src` is added to it.
    SignalAdd = 4,
}

/// One warp's work in a batch.
#[derive(Clone, Copy, Debug)]
#[repr(C)]
pub(crate) struct Piece {
    pub dst: u64,
    pub src: u64,
    pub pe: i32,
    pub bytes: u16,
    pub kind: PieceKind,
}

/// For `nvshmem_rs_batch`: moves the transfers, completes them, then updates the signals in order.
#[derive(Clone, Copy, Debug)]
#[repr(C)]
pub(crate) struct BatchCall {
    /// Device memory: `transfers` pieces, then `signals` pieces, then a `u32` that starts at 0 and
    /// counts the blocks that have finished.
    pub pieces: u64,
    pub transfers: u32,
    pub signals: u32,
    /// 1 if any piece is a `Put` or a `Get`.
    pub networked: u32,
    /// 1 if a transport carries any signal, which a later update could then overtake.
    pub posts_signals: u32,
    pub fence: u32,
}
