//! What has been dropped on this PE, until the GPU work that might use it has drained.

use std::collections::VecDeque;
use std::sync::{Arc, Mutex};
use std::time::Duration;

use cudarc::driver::{CudaContext, CudaEvent};

use super::backoff::poll;
use super::driver;
use super::library::lock_watched;
use super::mutex::lock;
use super::watchdog::Awaited;
use super::watched_stream::wait_event;
use crate::error::Result;

/// Frees a resource of this PE alone. It must leak the resource if it is dropped without being run.
pub(crate) type Release = Box<dyn FnOnce() -> Result<()> + Send + Sync>;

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

pub(crate) struct Retired {
    context: Arc<CudaContext>,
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

impl Retired {
    pub fn new(context: Arc<CudaContext>) -> Self {
        let (dropped, stages, closed) = Default::default();
        Self { context, dropped, stages, closed }
    }

    /// Neither blocks nor calls CUDA, so it is fit for `Drop`.
    pub fn add(&self, retiree: Retiree) {
        lock(&self.dropped).push(retiree);
    }

    /// Moves retirees on as far as the GPU's progress allows within `grace`, and releases the quick
    /// ones. No capture may be under way.
    pub fn sweep(&self, grace: Duration) -> Result<()> {
        let (mut stages, _relaxed) = (lock(&self.stages), driver::Relaxed::new());
        // Without grace, what starts draining now is left for the next sweep on every PE alike,
        // which keeps their sets equal and so cheap to compare.
        self.collect(&mut stages)?;
        let count = lock(&self.dropped).len();
        if count > 0 {
            // The event covers only what was dropped before it was recorded.
            let event = driver::record_context(&self.context)?;
            let batch = lock(&self.dropped).drain(..count).collect();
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
                    Retiree::Quick(release) => release()?,
                    Retiree::Slow(release) => stages.slow.push(release),
                }
            }
        }
        Ok(())
    }

    /// Takes the allocations that sweeps have found drained.
    pub fn take_drained(&self) -> Vec<u64> {
        std::mem::take(&mut lock(&self.stages).allocations)
    }

    /// Releases the slow retirees that sweeps have found drained.
    pub fn release_slow(&self, call: &'static str) -> Result<()> {
        let closed = lock_watched(&self.closed, call)?;
        if *closed { Ok(()) } else { self.release_now() }
    }

    /// The last release, which shut-down makes while the library still runs.
    pub fn release_last(&self, call: &'static str) -> Result<()> {
        let mut closed = lock_watched(&self.closed, call)?;
        *closed = true;
        self.release_now()
    }

    fn release_now(&self) -> Result<()> {
        let slow = std::mem::take(&mut lock(&self.stages).slow);
        slow.into_iter().try_for_each(|release| release())
    }

    /// Blocks until all work now queued in the context is done, and sweeps what was dropped before.
    pub fn drain(&self, call: &'static str, limit: Option<Duration>) -> Result<()> {
        self.sweep(Duration::ZERO)?;
        let awaited = Awaited::Fixed("all work on this PE's streams to finish");
        let event = driver::record_context(&self.context)?;
        wait_event(call, &event, awaited, limit)?;
        self.collect(&mut lock(&self.stages))
    }
}
