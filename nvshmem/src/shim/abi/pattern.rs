//! The arguments of the kernels behind channels, grids and exchanges of rows.

use bytemuck::{Pod, Zeroable};

use super::collective::{Element, Operator};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[repr(u32)]
pub(crate) enum FaultCode {
    None,
    /// The PE made another call.
    Differs,
    /// Its counts add up to `value` rows, which it does not have.
    Counts,
    /// It has the index `value`, for which it has no row.
    Index,
    /// It would receive `value` rows, and has room for `limit`.
    Room,
    /// The message is in slot `value`, where the host expected `limit`.
    Slot,
}

/// Pinned memory in which a kernel tells the host why it moved nothing. `code` is written last.
#[derive(Clone, Copy, Debug)]
#[repr(C)]
pub(crate) struct Fault {
    pub value: u64,
    pub limit: u64,
    pub pe: i32,
    pub code: FaultCode,
}

/// Stands for the offset of a PE that this GPU does not map.
pub(crate) const UNMAPPED: u64 = 1;

/// For `nvshmem_rs_step`: copies a message, then counts it, tells `pe` and waits. Each part is left out
/// if its `bytes`, `theirs` or `own` is 0.
#[derive(Clone, Copy, Debug, Default)]
#[repr(C)]
pub(crate) struct Step {
    /// One of the two is the first slot: `dst` if it `sends`.
    pub dst: u64,
    pub src: u64,
    pub bytes: u64,
    /// Leads to the memory of `pe`.
    pub offset: u64,
    /// The word that counts the steps.
    pub count: u64,
    /// The signal that must reach the count.
    pub own: u64,
    /// The signal on `pe` that is set to the count plus `lead`.
    pub theirs: u64,
    pub lead: u64,
    /// A `u32` that counts the grid's blocks.
    pub blocks: u64,
    /// A `Fault` for a message that is not in `slot`, or 0.
    pub fault: u64,
    pub slots: u32,
    pub slot: u32,
    pub pe: i32,
    pub sends: u32,
}

/// `counts[0]` planes of `counts[1]` rows, which go to or come from `pe`.
#[derive(Clone, Copy, Debug, Default)]
#[repr(C)]
pub(crate) struct CopyBox {
    /// The remote side is a symmetric address.
    pub dst: u64,
    pub src: u64,
    pub offset: u64,
    pub row_bytes: u64,
    pub counts: [u64; 2],
    pub dst_pitches: [u64; 2],
    pub src_pitches: [u64; 2],
    pub pe: i32,
}

pub(crate) const MOST_BOXES: usize = 8;

/// For `nvshmem_rs_copy_boxes`, whose blocks are a multiple of `count`. All are complete when it ends.
#[derive(Clone, Copy, Debug, Default)]
#[repr(C)]
pub(crate) struct CopyBoxes {
    pub boxes: [CopyBox; MOST_BOXES],
    pub count: u32,
    pub get: u32,
    pub fence: u32,
}

/// Where a run of the rows that a PE sends goes. It begins where the last route's run ends.
#[derive(Clone, Copy, Debug)]
#[repr(C)]
pub(crate) struct Route {
    pub offset: u64,
    pub end: u32,
    /// Added (wrapping) to a row's number, gives its number on `pe`.
    pub shift: u32,
    pub pe: i32,
    pub rank: u32,
}

// SAFETY: nothing but integers, with no padding.
unsafe impl Zeroable for Route {}
// SAFETY: as above.
unsafe impl Pod for Route {}

/// What an exchange keeps between launches. It is symmetric and starts zeroed, and three signals for
/// each rank follow it.
#[derive(Clone, Copy, Debug)]
#[repr(C)]
pub(crate) struct Progress {
    pub calls: u64,
    /// The number of the last call whose routes are known.
    pub planned: u64,
    pub sent_blocks: u32,
    pub done_blocks: u32,
}

/// What the two exchanges of rows share. Each has two phases, and a launch runs either or both.
#[derive(Clone, Copy, Debug, Default)]
#[repr(C)]
pub(crate) struct Rows {
    pub dst: u64,
    pub src: u64,
    pub row_bytes: u64,
    /// A `u32` for each row that is sent, which picks it from `src`; or 0.
    pub indices: u64,
    pub routes: u64,
    pub progress: u64,
    pub fault: u64,
    pub route_count: u32,
    pub rank: u32,
    /// 1 if any route is `UNMAPPED`.
    pub networked: u32,
    pub first_phase: u32,
    pub second_phase: u32,
}

/// For `nvshmem_rs_forest`. The first phase packs rows into the neighbours' areas and signals them. The
/// second waits for theirs, and unpacks.
///
/// Neighbours signal each other in every call, so none is two calls ahead. Two areas and two signals,
/// taken in turn, then need no round on entry. A signal holds twice the call's number, plus 1 if it
/// combines. A third area holds what waits for the network.
#[derive(Clone, Copy, Debug)]
#[repr(C)]
pub(crate) struct ForestCall {
    pub rows: Rows,
    pub areas: u64,
    pub area_bytes: u64,
    /// The `u32` indices of the rows of `dst` that are written.
    pub targets: u64,
    /// 0 if target `i` becomes row `i` of the area. Otherwise it is combined with those whose numbers are
    /// `sources[starts[i]..starts[i + 1]]`, in that order.
    pub starts: u64,
    pub sources: u64,
    pub target_count: u32,
    pub element: Element,
    pub operator: Operator,
}

/// For `nvshmem_rs_uneven`, which has a route for each rank.
///
/// In the first phase one block tells each member how many rows it has for it, and each answers where
/// they go. Either word can carry a fault instead, which so reaches all members before any row moves.
/// The second phase stores the rows there, then signals and waits for every member.
#[derive(Clone, Copy, Debug, Default)]
#[repr(C)]
pub(crate) struct UnevenCall {
    pub rows: Rows,
    /// A `u32` for each rank, or only one if it `gathers`.
    pub counts: u64,
    /// Gets a `u32` count for each rank, then their offsets and their total; or is 0.
    pub received: u64,
    pub dst_rows: u32,
    pub src_rows: u32,
    /// The most rows that the counts may add up to.
    pub most: u32,
    /// 1 if every member gets the same rows.
    pub gathers: u32,
    pub digest: u32,
}
