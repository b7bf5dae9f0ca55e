//! What has been dropped on this PE, until the GPU work that might use it has drained.

use std::collections::{HashMap, VecDeque};
use std::sync::{Arc, Mutex};
use std::time::Duration;

use cudarc::driver::{CudaContext, CudaEvent, CudaStream};

use super::backoff::poll;
use super::driver;
use super::library::lock_watched;
use super::mutex::lock;
use super::uses::Uses;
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

struct Dropped {
    retiree: Retiree,
    uses: Option<Arc<Uses>>,
    /// Events on all the streams that may use it, if those are known.
    ends: Option<Vec<Arc<CudaEvent>>>,
}

impl Dropped {
    fn is_memory(&self) -> bool {
        !matches!(self.retiree, Retiree::Slow(_))
    }

    fn has_ended(&self) -> bool {
        let is_complete = |event: &Arc<CudaEvent>| event.try_is_complete() == Ok(true);
        self.ends.as_ref().is_some_and(|ends| ends.iter().all(is_complete))
    }
}

/// Records where the streams that may use these end now. Without that, the context's event counts.
fn mark_ends(batch: &mut [Dropped]) {
    let mut events = HashMap::new();
    for dropped in batch.iter_mut().filter(|dropped| dropped.is_memory()) {
        let streams = dropped.uses.as_ref().and_then(|uses| uses.pending());
        let mut end = |stream: Arc<CudaStream>| {
            let record = || (stream.record_event(None).ok().map(Arc::new), stream.clone());
            events.entry(Arc::as_ptr(&stream)).or_insert_with(record).0.clone()
        };
        dropped.ends = streams.and_then(|streams| streams.into_iter().map(&mut end).collect());
    }
}

#[derive(Default)]
struct Stages {
    /// Each batch with an event over the whole context.
    draining: VecDeque<(CudaEvent, Vec<Dropped>)>,
    allocations: Vec<u64>,
    slow: Vec<Release>,
}

pub(crate) struct Retired {
    context: Arc<CudaContext>,
    /// Drop takes only this lock, which is never held during a call to anything else.
    dropped: Mutex<Vec<Dropped>>,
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
    pub fn add(&self, retiree: Retiree, uses: Option<Arc<Uses>>) {
        lock(&self.dropped).push(Dropped { retiree, uses, ends: None });
    }

    /// While the result lives, memory whose `Uses` live is not freed.
    pub fn pause(&self) -> impl Sized {
        lock(&self.stages)
    }

    /// Whether a sweep has seen memory that GPU work may still use.
    pub fn is_draining_memory(&self) -> bool {
        lock(&self.stages).draining.iter().any(|(_, batch)| batch.iter().any(Dropped::is_memory))
    }

    /// Moves on what sweeps have already seen.
    pub fn advance(&self) -> Result<()> {
        self.collect(&mut lock(&self.stages))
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
            let mut batch: Vec<_> = lock(&self.dropped).drain(..count).collect();
            mark_ends(&mut batch);
            stages.draining.push_back((event, batch));
        }
        if !grace.is_zero() {
            poll(grace, || self.collect(&mut stages).map(|()| stages.draining.is_empty()))?;
        }
        Ok(())
    }

    fn collect(&self, stages: &mut Stages) -> Result<()> {
        let (mut done, _relaxed) = (Vec::new(), driver::Relaxed::new());
        while let Some((event, _)) = stages.draining.front()
            && event.try_is_complete()?
        {
            done.extend(stages.draining.pop_front().into_iter().flat_map(|(_, batch)| batch));
        }
        stages.draining.retain_mut(|(_, batch)| {
            done.extend(batch.extract_if(.., |dropped| dropped.has_ended()));
            !batch.is_empty()
        });
        for Dropped { retiree, .. } in done {
            match retiree {
                Retiree::Allocation(id) => stages.allocations.push(id),
                Retiree::Quick(release) => release()?,
                Retiree::Slow(release) => stages.slow.push(release),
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
    pub fn drain(&self, wait: impl FnOnce(&CudaEvent) -> Result<()>) -> Result<()> {
        self.sweep(Duration::ZERO)?;
        wait(&driver::record_context(&self.context)?)?;
        self.advance()
    }
}
