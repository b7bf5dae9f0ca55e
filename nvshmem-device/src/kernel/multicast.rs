//! Loads and stores that reach every member of a team at once.

use bytemuck::{Pod, cast};

use super::memory::{pack, unpack};
use super::{Group, shims};
use crate::{Number, Reduce, Span, TeamHandle, Thread};

#[inline(always)]
#[track_caller]
fn address<T: Pod, const N: usize>(span: Span<T>, index: usize) -> *mut u8 {
    const { assert!(size_of::<[T; N]>() == 16, "a multicast moves 16 bytes") };
    span.wide_address::<N>(index)
}

/// Multicast, of the 16 bytes that [`Span::load_wide`] reads. NVLink does it in one instruction where
/// it can, and otherwise each member gets a put or a get. Neither call synchronises.
///
#[doc = example!("multicast")]
impl Group<Thread> {
    /// Writes the elements on every member. [`quiet`](Self::quiet) or a barrier delivers them.
    #[doc(alias = "multimem", alias = "nvshmemx_mc_ptr")]
    #[cfg_attr(debug_assertions, inline(never))]
    #[track_caller]
    pub fn multicast_store<T: Pod, const N: usize>(
        self,
        team: TeamHandle,
        dst: Span<T>,
        index: usize,
        values: [T; N],
    ) {
        let (address, [low, high]) = (address::<T, N>(dst, index), cast(pack(&values)));
        // SAFETY: the team is live, and the 16 bytes are aligned and symmetric.
        unsafe { shims::multicast_store(team.as_raw(), address, low, high) }
    }

    /// Reads the elements on every member and combines them, in an unspecified order.
    #[cfg_attr(debug_assertions, inline(never))]
    #[track_caller]
    pub fn multicast_load<T: Number, O: Reduce<T>, const N: usize>(
        self,
        team: TeamHandle,
        _operator: O,
        src: Span<T>,
        index: usize,
    ) -> [T; N] {
        let (address, mut word) = (address::<T, N>(src, index), [0; 4]);
        // SAFETY: the team is live, and the 16 bytes are aligned and symmetric.
        unsafe { shims::multicast_load(team.as_raw(), address, T::CODE, O::CODE, &raw mut word) };
        unpack(word)
    }
}
