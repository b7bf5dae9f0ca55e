//! Barriers and syncs that the host issues.
//!
//! Without a network, the library's barrier joins its internal streams and then syncs in one warp.
//! Those are `quiet` and a device call, so this crate can do the same with a quicker launch, and
//! still match a member that calls the library.

use nvshmem_sys as sys;

use crate::error::{Result, check};
use crate::runtime::Site;
use crate::team::Team;

/// The threads with which the library syncs a team of up to that many other members.
const WARP: usize = 32;

impl Site<'_> {
    /// Queues a sync, after completing this PE's transfers if `complete`.
    #[inline]
    pub(super) fn meet(&self, team: &Team, complete: bool) -> Result<()> {
        // In a graph `quiet` is a kernel of its own.
        if !self.runtime.launches_barriers || self.capture.is_some() || team.size() > WARP + 1 {
            return self.meet_in_library(team, complete);
        }
        let _library = self.library()?;
        if complete {
            // SAFETY: the stream is live and belongs to the library's context.
            unsafe { sys::nvshmemx_quiet_on_stream(self.lane.raw()) };
        }
        // SAFETY: the team is live.
        unsafe { self.runtime.shims.sync.launch(&self.lane.stream, 1, WARP as u32, &team.as_raw()) }
    }

    pub(crate) fn meet_in_library(&self, team: &Team, complete: bool) -> Result<()> {
        let (raw, stream) = (team.as_raw(), self.lane.raw());
        let _library = self.library()?;
        // SAFETY: the team and the stream are live. Only the world's forms exist without MPS.
        unsafe {
            match (team.is_world(), complete) {
                (true, true) => sys::nvshmemx_barrier_all_on_stream(stream),
                (true, false) => sys::nvshmemx_sync_all_on_stream(stream),
                (false, true) => check(self.call, sys::nvshmemx_barrier_on_stream(raw, stream))?,
                (false, false) => check(self.call, sys::nvshmemx_team_sync_on_stream(raw, stream))?,
            }
        }
        Ok(())
    }
}
