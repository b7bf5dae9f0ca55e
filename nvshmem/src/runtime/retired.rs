//! What has been dropped on this PE, until the GPU work that might use it has drained.

use std::collections::VecDeque;
use std::sync::Mutex;
use std::time::Duration;

use cudarc::driver::CudaEvent;

use super::patience::poll;
use super::{Runtime, driver, lock, lock_watched};
use crate::error::{Error, Result};

/// Frees a resource of this PE alone. It must leak the resource if it is dropped without being run.
pub(crate) type Release = Box<dyn FnOnce(&Runtime) -> Result<()> + Send + Sync>;

pub(crate) enum Retiree {
    /// A symmetric allocation, which an agreement frees.
    Allocation(u64),
    /// Released at the first chance.
    Quick(Release),
    /// Released only by calls that may wait for the whole device.
    Slow(Release),
}

#[derive(Default)]
struct Stages {
    draining: VecDeque<(CudaEvent, Vec<Retiree>)>,
    allocations: Vec<u64>,
    slow: Vec<Release>,
}

#[derive(Default)]
pub(crate) struct Retired {
    /// Drop takes only this lock, which is never held during a call to anything else.
    dropped: Mutex<Vec<Retiree>>,
    stages: Mutex<Stages>,
    /// Held while slow retirees are released, and true once the library may be gone.
    closed: Mutex<bool>,
}

impl std::fmt::Debug for Retired {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.debug_struct("Retired").finish_non_exhaustive()
    }
}

impl Runtime {
    /// Neither blocks nor calls CUDA, so it is fit for `Drop`.
    pub fn retire(&self, retiree: Retiree) {
        lock(&self.retired.dropped).push(retiree);
    }

    /// Refuses a call that would spoil a capture on any stream that the crate knows.
    pub fn refuse_any_capture(&self, call: &'static str) -> Result<()> {
        if self.streams.capturing()?.is_empty() {
            return Ok(());
        }
        let reason = "it needs the whole context. Make the call before the capture begins";
        Err(Error::NotCapturable { call, reason })
    }

    /// Moves retirees on as far as the GPU's progress allows within `grace`, and releases the quick
    /// ones. No capture may be under way.
    pub fn sweep(&self, grace: Duration) -> Result<()> {
        let (mut stages, _relaxed) = (lock(&self.retired.stages), driver::Relaxed::new());
        // Without grace, what starts draining now is left for the next sweep on every PE alike,
        // which keeps their sets equal and so cheap to compare.
        self.collect(&mut stages)?;
        let count = lock(&self.retired.dropped).len();
        if count > 0 {
            // The event covers only what was dropped before it was recorded.
            let event = driver::record_context(&self.context)?;
            let batch = lock(&self.retired.dropped).drain(..count).collect();
            stages.draining.push_back((event, batch));
        }
        if let Some((latest, _)) = stages.draining.back().filter(|_| !grace.is_zero()) {
            poll(grace, || Ok(latest.try_is_complete()?))?;
            self.collect(&mut stages)?;
        }
        Ok(())
    }

    fn collect(&self, stages: &mut Stages) -> Result<()> {
        while let Some((event, _)) = stages.draining.front()
            && event.try_is_complete()?
        {
            for retiree in stages.draining.pop_front().into_iter().flat_map(|(_, batch)| batch) {
                match retiree {
                    Retiree::Allocation(id) => stages.allocations.push(id),
                    Retiree::Quick(release) => release(self)?,
                    Retiree::Slow(release) => stages.slow.push(release),
                }
            }
        }
        Ok(())
    }

    /// Takes the allocations that sweeps have found drained.
    pub fn take_drained(&self) -> Vec<u64> {
        std::mem::take(&mut lock(&self.retired.stages).allocations)
    }

    /// Releases the slow retirees that sweeps have found drained.
    pub fn release_slow(&self, call: &'static str) -> Result<()> {
        let closed = lock_watched(&self.retired.closed, call)?;
        if *closed { Ok(()) } else { self.release_now() }
    }

    /// The last release, which shut-down makes while the library still runs.
    pub fn release_last(&self, call: &'static str) -> Result<()> {
        let mut closed = lock_watched(&self.retired.closed, call)?;
        *closed = true;
        self.release_now()
    }

    fn release_now(&self) -> Result<()> {
        let slow = std::mem::take(&mut lock(&self.retired.stages).slow);
        slow.into_iter().try_for_each(|release| release(self))
    }

    /// Blocks until all work now queued in the context is done, and sweeps what was dropped before.
    pub fn drain(&self, call: &'static str) -> Result<()> {
        self.sweep(Duration::ZERO)?;
        let awaited = super::Awaited::Fixed("all work on this PE's streams to finish");
        let event = driver::record_context(&self.context)?;
        super::lane::wait_event(call, &event, awaited, self.settings.timeout)?;
        self.collect(&mut lock(&self.retired.stages))
    }
}
