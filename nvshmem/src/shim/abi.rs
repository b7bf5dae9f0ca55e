//! The arguments of the crate's own kernels. Each kernel takes one of these structs by value.
//!
//! `cuda/shims/` declares the same layouts which a test compares. Addresses are device addresses.
//!
//! Between two kernels of a stream, the first one's stores become visible to every GPU. A graph does
//! not promise that, so a captured launch sets `fence` to 1, and the kernel sees to it: for its own
//! stores if it is a transfer, and for earlier kernels' if it tells a peer something.

pub(crate) use nvshmem_device::codes::{AtomicKind, CollectiveKind};
use nvshmem_device::{Number, Reduce};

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

/// The type of a reduction's elements. The order is that of `Number::CODE`.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[repr(u32)]
pub(crate) enum Element {
    I8,
    I16,
    I32,
    I64,
    U8,
    U16,
    U32,
    U64,
    F16,
    Bf16,
    F32,
    F64,
}

impl Element {
    pub const fn of<T: Number>() -> Self {
        use Element::*;
        [I8, I16, I32, I64, U8, U16, U32, U64, F16, Bf16, F32, F64][T::CODE as usize]
    }

    pub fn size(self) -> u64 {
        [1, 2, 4, 8, 1, 2, 4, 8, 2, 2, 4, 8][self as usize]
    }
}

/// A reduction's operator. The order is that of `Reduce::CODE`.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[repr(u32)]
pub(crate) enum Operator {
    Sum,
    Product,
    Min,
    Max,
    And,
    Or,
    Xor,
}

impl Operator {
    pub const fn of<T: Number, R: Reduce<T>>() -> Self {
        use Operator::*;
        [Sum, Product, Min, Max, And, Or, Xor][R::CODE as usize]
    }

    pub fn is_bitwise(self) -> bool {
        matches!(self, Self::And | Self::Or | Self::Xor)
    }
}

/// One collective's operands, which may be in place but do not otherwise overlap.
///
/// In place means `dst == src`, except that all-gather's source is this member's block of `dst`
/// and reduce-scatter's destination is this member's block of `src`.
#[derive(Clone, Copy, Debug)]
#[repr(C)]
pub(crate) struct Collective {
    pub dst: u64,
    pub src: u64,
    /// The size of one member's block, which is the whole for broadcast and all-reduce.
    pub bytes: u64,
    pub kind: CollectiveKind,
    pub element: Element,
    pub operator: Operator,
    /// The root's rank in the team.
    pub root: u32,
}

impl Collective {
    /// Whether it is in place, on the member with this rank.
    pub fn is_in_place(&self, rank: usize) -> bool {
        let own = rank as u64 * self.bytes;
        match self.kind {
            CollectiveKind::AllGather => self.src == self.dst + own,
            CollectiveKind::ReduceScatter => self.dst == self.src + own,
            _ => self.dst == self.src,
        }
    }
}

/// For `nvshmem_rs_collective_{thread,warp,block}`: one group runs the device header's collective,
/// which synchronises the team on entry.
#[derive(Clone, Copy, Debug)]
#[repr(C)]
pub(crate) struct ScopedCollective {
    pub call: Collective,
    pub team: i32,
}

/// The most members that a direct collective serves.
pub(crate) const MAX_DIRECT_MEMBERS: usize = 32;
/// The most bytes that `nvshmem_rs_direct_small` reduces.
pub(crate) const SMALL_BYTES: usize = 4096;
/// The most that its operands may take together, each rounded up to 16 bytes.
pub(crate) const SMALL_TOTAL_BYTES: usize = 32768;
/// The size of a slot's header, and of the header that precedes the slots.
pub(crate) const SLOT_HEADER_BYTES: usize = 128;
/// The size of one slot: its header, then two areas with a signal for each word of `SMALL_BYTES`.
pub(crate) const SLOT_BYTES: usize = SLOT_HEADER_BYTES + 4 * SMALL_BYTES;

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

/// For `nvshmem_rs_direct_copy` (broadcast, all-gather, all-to-all), `nvshmem_rs_direct_reduce`
/// (all-reduce, reduce-scatter) and `nvshmem_rs_direct_small` (all-reduce).
///
/// `state` is symmetric and starts zeroed: a header, then a slot for each PE that this one maps. A slot
/// begins with three `u64`s: the signal that its PE sets here, the count of rounds held with that
/// PE, and the count of small reductions with it. Reductions go in order of rank.
///
/// The first two kernels hold the rounds that `enter` and `leave` ask for, and take `bytes == 0`. In
/// a round, each member raises its count for every other, sets its own slot's signal there to that
/// count, and waits until the other's signal here has reached it.
///
/// The third sends each 32-bit word, with bit 32 set, as a signal in the area that its count's parity
/// picks. The receiver clears it. Two areas are enough, since no call ends before all have begun it.
///
/// Both kinds of signal also carry `team`: in the 16 bits below a count, and from bit 33 up. A member
/// never passes one of another team, so PEs that take two teams in opposite orders mix no data.
#[derive(Clone, Copy, Debug)]
#[repr(C)]
pub(crate) struct DirectCollective {
    pub call: Collective,
    pub state: u64,
    /// The library's handle, which is below 2¹⁶ and the same on every member.
    pub team: u32,
    pub rank: u32,
    pub size: u32,
    /// 1 to hold a round before touching a peer's memory.
    pub enter: u32,
    /// 1 to hold a round when this member's share is done.
    pub leave: u32,
    pub fence: u32,
    pub members: [Member; MAX_DIRECT_MEMBERS],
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
