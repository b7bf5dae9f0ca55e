//! Puts a batch on the GPU and runs it.

use std::fmt;
use std::sync::{Arc, Mutex};
use std::time::Duration;

use cudarc::driver::{CudaStream, result};

use super::Batch;
use crate::error::Result;
use crate::memory::Allocation;
use crate::ops::Queue;
use crate::runtime::{Retiree, Runtime, Site, Watch, driver, lock_watched};
use crate::shim::BLOCK_THREADS;
use crate::shim::abi::{BatchCall, Piece, PieceKind};

#[cfg(doc)]
use crate::Error;

/// The most pageable memory that the driver takes in without waiting for the stream.
const QUEUED_COPY_BYTES: usize = 64 << 10;

/// Device memory for a batch's pieces, freed in the order of its stream.
#[derive(Debug)]
struct Table {
    address: u64,
    capacity: usize,
    stream: Arc<CudaStream>,
}

impl Table {
    fn new(stream: &Arc<CudaStream>, capacity: usize) -> Result<Self> {
        // SAFETY: the stream is live, and the memory is written before it is read.
        let address =
            unsafe { result::malloc_async(stream.cu_stream(), capacity * size_of::<Piece>()) }?;
        Ok(Self { address, capacity, stream: stream.clone() })
    }

    /// Queues the copy of a batch that fits.
    fn fill(&self, call: &'static str, batch: &Batch) -> Result<BatchCall> {
        // The counter that follows the pieces starts at zero.
        let counter = Piece { dst: 0, src: 0, pe: 0, bytes: 0, kind: PieceKind::Copy };
        let mut pieces = [&batch.transfers[..], &batch.signals[..], &[counter]].concat();
        // The kernel keeps one PE's updates in order if they are neighbours.
        pieces[batch.transfers.len()..][..batch.signals.len()].sort_by_key(|signal| signal.pe);
        assert!(pieces.len() <= self.capacity);
        let _watch = Watch::on(call, "its stream to take the batch");
        // SAFETY: the table has room, and a copy from pageable memory has read it when it returns.
        unsafe { result::memcpy_htod_async(self.address, &pieces, self.stream.cu_stream()) }?;
        Ok(BatchCall {
            pieces: self.address,
            transfers: batch.transfers.len() as u32,
            signals: batch.signals.len() as u32,
            networked: batch.networked.into(),
            settle: batch.runtime.networked.into(),
        })
    }
}

impl Drop for Table {
    fn drop(&mut self) {
        let context = self.stream.context();
        context.record_err(context.bind_to_thread());
        // A free that was captured would run at every replay, so such a table is leaked.
        if let Ok(None) = driver::capture_of(&self.stream) {
            let _relaxed = driver::Relaxed::new();
            // SAFETY: every use of the table has drained, or is earlier on this stream.
            context
                .record_err(unsafe { result::free_async(self.address, self.stream.cu_stream()) });
        }
    }
}

/// The table of a queue's one-off batches. The stream's order makes it safe to overwrite.
#[derive(Debug, Default)]
pub(crate) struct ReusedTable(Mutex<Option<Table>>);

/// A [`Batch`] on the GPU, ready to be run any number of times by [`Queue::run`], or captured.
///
/// It keeps the batch's memory alive. Dropping it never blocks, even while it runs.
#[derive(Clone)]
pub struct Plan(Arc<Prepared>);

struct Prepared {
    call: BatchCall,
    table: Arc<Allocation>,
    _owners: Vec<Arc<Allocation>>,
}

impl fmt::Debug for Plan {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Plan").finish_non_exhaustive()
    }
}

impl Batch {
    fn capacity(&self) -> usize {
        self.transfers.len() + self.signals.len() + 1
    }

    /// Copies the batch to the GPU. Not collective, and it waits for no other work.
    ///
    /// # Errors
    /// [`Error::NotCapturable`], [`Error::NotRunning`], [`Error::Driver`].
    pub fn prepare(&self) -> Result<Plan> {
        let runtime = self.runtime;
        let (table, call) = runtime.blocking("prepare", None, |site| {
            runtime.refuse_any_capture(site.call)?;
            runtime.sweep(Duration::ZERO)?;
            let table = Table::new(&site.lane.stream, self.capacity())?;
            table.fill(site.call, self).map(|call| (table, call))
        })?;
        let table = std::mem::ManuallyDrop::new(table);
        let release = move |_: &Runtime| {
            drop(std::mem::ManuallyDrop::into_inner(table));
            Ok(())
        };
        let table = Allocation::new(runtime, Some(Retiree::Quick(Box::new(release))));
        Ok(Plan(Arc::new(Prepared {
            call,
            table,
            _owners: self.owners.values().cloned().collect(),
        })))
    }
}

impl Site<'_> {
    fn launch_batch(&self, call: &BatchCall) -> Result<()> {
        if call.transfers == 0 && call.signals == 0 {
            return Ok(());
        }
        let blocks = self.blocks_for(32 * call.transfers as usize);
        let _library = self.library()?;
        // SAFETY: every piece was checked, and its memory is freed only after this launch has drained.
        unsafe { self.runtime.shims.batch.launch(&self.lane.stream, blocks, BLOCK_THREADS, call) }
    }
}

impl Queue {
    /// Runs a plan as one kernel. Its transfers are complete, and its signals sent, once the stream
    /// passes it. Two runs of a plan with signals must not overlap, or these may come early.
    ///
    /// # Errors
    /// Only those of any call on a [`Queue`].
    pub fn run(&self, plan: &Plan) -> Result<()> {
        let site = self.site("run")?;
        site.check_job(plan.0.table.runtime())?;
        site.pin(&plan.0);
        site.launch_batch(&plan.0.call)
    }

    /// Like [`run`](Self::run), for a batch that will not be run again unchanged.
    ///
    /// # Errors
    /// [`Error::NotCapturable`].
    pub fn run_once(&self, batch: &Batch) -> Result<()> {
        let site = self.site("run_once")?;
        site.check_job(batch.runtime)?;
        site.refuse_capture(
            "a graph needs a plan. Call `Batch::prepare` before the capture, and `run` in it",
        )?;
        if batch.capacity() * size_of::<Piece>() > QUEUED_COPY_BYTES {
            return self.run(&batch.prepare()?);
        }
        let _relaxed = driver::Relaxed::new();
        let mut reused = lock_watched(&self.table.0, site.call)?;
        let table = match reused.take().filter(|table| table.capacity >= batch.capacity()) {
            Some(table) => table,
            None => Table::new(&self.lane.stream, batch.capacity().next_power_of_two())?,
        };
        let outcome = table.fill(site.call, batch).and_then(|call| site.launch_batch(&call));
        *reused = Some(table).filter(|_| !self.lane.fleeting);
        outcome
    }
}
