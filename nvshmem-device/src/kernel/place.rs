//! Where a thread is: in its block, its grid, its job and a team.

use super::check::check;
use super::ptx::ptx;
use super::shims;
use crate::{PeId, TeamHandle};

/// An index or a size in three dimensions.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Dim3 {
    /// The dimension that varies fastest.
    pub x: u32,
    /// The second dimension.
    pub y: u32,
    /// The third dimension.
    pub z: u32,
}

macro_rules! registers {
    ($($(#[$doc:meta])* $name:ident = $register:literal;)*) => {$(
        $(#[$doc])*
        #[inline(always)]
        pub fn $name() -> Dim3 {
            let (x, y, z): (u32, u32, u32);
            // SAFETY: reading these registers has no effect.
            unsafe {
                ptx!(concat!("mov.u32 {}, %", $register, ".x;"); out reg32 x; with pure, nomem);
                ptx!(concat!("mov.u32 {}, %", $register, ".y;"); out reg32 y; with pure, nomem);
                ptx!(concat!("mov.u32 {}, %", $register, ".z;"); out reg32 z; with pure, nomem);
            }
            Dim3 { x, y, z }
        }
    )*};
}

registers! {
    /// This thread's index in its block.
    #[doc(alias = "threadIdx")]
    thread_idx = "tid";
    /// The size of a block.
    #[doc(alias = "blockDim")]
    block_dim = "ntid";
    /// This block's index in the grid.
    #[doc(alias = "blockIdx")]
    block_idx = "ctaid";
    /// The size of the grid, in blocks.
    #[doc(alias = "gridDim")]
    grid_dim = "nctaid";
}

/// This PE.
#[doc(alias = "nvshmem_my_pe")]
#[inline]
pub fn my_pe() -> PeId {
    // SAFETY: it reads a constant.
    PeId::new(unsafe { shims::my_pe() } as usize)
}

/// The number of PEs in the job.
#[doc(alias = "nvshmem_n_pes")]
#[inline]
pub fn n_pes() -> usize {
    // SAFETY: it reads a constant.
    unsafe { shims::n_pes() as usize }
}

/// The PE after this one in the ring of all PEs.
#[inline]
pub fn next_pe() -> PeId {
    let next = my_pe().index() + 1;
    PeId::new(if next == n_pes() { 0 } else { next })
}

/// The PE before this one in the ring of all PEs.
#[inline]
pub fn previous_pe() -> PeId {
    PeId::new(my_pe().index().checked_sub(1).unwrap_or_else(|| n_pes() - 1))
}

#[inline(always)]
#[track_caller]
pub(super) fn check_pe(pe: PeId) {
    let size = n_pes();
    check!(pe.index() < size, "there is no PE %lu in a job of %lu", pe.index(), size);
}

/// Inside a kernel.
impl TeamHandle {
    /// The team of all PEs.
    // SAFETY: `NVSHMEM_TEAM_WORLD` lives as long as the job and includes every PE.
    pub const WORLD: Self = unsafe { Self::from_raw(0) };

    /// The number of members.
    #[inline]
    pub fn size(self) -> usize {
        // SAFETY: a handle names a live team.
        unsafe { shims::team_size(self.as_raw()) as usize }
    }

    /// This PE's rank.
    #[inline]
    pub fn rank(self) -> usize {
        // SAFETY: a handle names a live team that includes this PE.
        unsafe { shims::team_rank(self.as_raw()) as usize }
    }

    /// The member with this rank.
    #[inline]
    #[track_caller]
    pub fn pe(self, rank: usize) -> PeId {
        let size = self.size();
        check!(rank < size, "there is no rank %lu in a team of %lu", rank, size);
        // SAFETY: the team is live and has that rank.
        PeId::new(unsafe { shims::team_pe(self.as_raw(), rank as i32) } as usize)
    }

    /// The rank of `pe`, if it is a member.
    #[inline]
    #[track_caller]
    pub fn rank_of(self, pe: PeId) -> Option<usize> {
        check_pe(pe);
        // SAFETY: the team is live and the job has that PE.
        usize::try_from(unsafe { shims::team_rank_of(self.as_raw(), pe.as_raw()) }).ok()
    }
}
