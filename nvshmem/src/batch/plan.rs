//! Puts a batch on the GPU and runs it.

use std::fmt;
use std::sync::Arc;
use std::time::Duration;

use cudarc::driver::result;

use super::entries::Batch;
use crate::error::Result;
use crate::memory::Allocation;
use crate::ops::Queue;
use crate::ops::table::Table;
use crate::runtime::profile::Flows;
use crate::runtime::{Retiree, StreamCall, Watch, driver, lock_watched};
use crate::shim::BLOCK_THREADS;
use crate::shim::abi::{BatchCall, Piece, PieceKind};

#[cfg(doc)]
use crate::Error;

/// The most pageable memory that the driver takes in without waiting for the stream.
const QUEUED_COPY_BYTES: usize = 64 << 10;

/// Queues the copy of a batch into a table that it fits.
fn fill(table: &Table, call: &'static str, batch: &Batch) -> Result<BatchCall> {
    // The counter that follows the pieces starts at zero.
    let counter = Piece { dst: 0, src: 0, pe: 0, bytes: 0, kind: PieceKind::Copy };
    let mut pieces = [&batch.transfers[..], &batch.signals[..], &[counter]].concat();
    // The kernel keeps one PE's updates in order if they are neighbours.
    pieces[batch.transfers.len()..][..batch.signals.len()].sort_by_key(|signal| signal.pe);
    assert!(pieces.len() <= table.capacity);
    let _watch = Watch::on(call, "its stream to take the batch");
    // SAFETY: the table has room, and a copy from pageable memory has read it when it returns.
    unsafe { result::memcpy_htod_async(table.address, &pieces, table.stream.cu_stream()) }?;
    Ok(BatchCall {
        pieces: table.address,
        transfers: batch.transfers.len() as u32,
        signals: batch.signals.len() as u32,
        networked: batch.networked.into(),
        posts_signals: batch.posts_signals.into(),
        fence: 0,
    })
}

/// A [`Batch`] on the GPU, ready to be run any number of times by [`Queue::run`], or captured.
///
/// It keeps the batch's memory alive. Dropping it never blocks, even while it runs.
///
/// ```
/// # nvshmem::Job::new().pes(2).emulate_without_gpu(true).run(|pe| {
/// let (q, steps) = (pe.on(pe.stream())?, pe.signals(1)?);
/// let plan = pe.batch().signal(steps.get(0)?, pe.next(), nvshmem::Update::Add(1))?.prepare()?;
/// (0..5).try_for_each(|_| q.run(&plan))?;
/// q.barrier_all()?;
/// q.wait()?;
/// assert_eq!(pe.fetch_signal(steps.get(0)?)?, 5);
/// # Ok(()) }).unwrap();
/// ```
#[derive(Clone)]
pub struct Plan(Arc<Prepared>);

struct Prepared {
    call: BatchCall,
    table: Arc<Allocation>,
    owners: Vec<Arc<Allocation>>,
    flows: Flows,
}

impl Drop for Prepared {
    fn drop(&mut self) {
        self.owners.iter().for_each(|owner| owner.uses.inherit(&self.table.uses));
    }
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
    #[track_caller]
    pub fn prepare(&self) -> Result<Plan> {
        let runtime = self.runtime;
        let (table, call) = StreamCall::blocking(runtime, "prepare", None, |call| {
            runtime.streams.refuse_any_capture(call.name)?;
            runtime.retired.sweep(Duration::ZERO)?;
            let table = Table::new(&call.stream.cuda, self.capacity())?;
            fill(&table, call.name, self).map(|call| (table, call))
        })?;
        let table = std::mem::ManuallyDrop::new(table);
        let release = move || {
            drop(std::mem::ManuallyDrop::into_inner(table));
            Ok(())
        };
        let table = Allocation::new(runtime, Some(Retiree::Quick(Box::new(release))));
        Ok(Plan(Arc::new(Prepared {
            call,
            table,
            owners: self.owners.values().cloned().collect(),
            flows: self.flows.clone(),
        })))
    }
}

fn launch(call: &StreamCall<'_>, batch: BatchCall) -> Result<()> {
    if batch.transfers == 0 && batch.signals == 0 {
        return Ok(());
    }
    let batch = BatchCall { fence: call.capture.is_some().into(), ..batch };
    let shims = &call.runtime.shims;
    let blocks = shims.blocks_for(32 * batch.transfers as usize);
    let _library = call.library()?;
    // SAFETY: every piece was checked, and its memory is freed only after this launch has drained.
    unsafe { shims.batch.launch(&call.stream.cuda, blocks, BLOCK_THREADS, &batch) }
}

impl Queue {
    /// Runs a plan as one kernel. Its transfers are complete, and its signals sent, once the stream
    /// passes it. Two runs of a plan with signals must not overlap, or these may come early.
    ///
    /// # Errors
    /// Only those of any call on a [`Queue`].
    #[track_caller]
    pub fn run(&self, plan: &Plan) -> Result<()> {
        let call = self.call("run")?;
        call.admit(plan.0.table.runtime(), &plan.0)?;
        call.note_use(&plan.0.table.uses);
        call.note_flows(|_| plan.0.flows.0.clone());
        launch(&call, plan.0.call)
    }

    /// Like [`run`](Self::run), for a batch that will not be run again unchanged.
    ///
    /// # Errors
    /// [`Error::NotCapturable`].
    #[track_caller]
    pub fn run_once(&self, batch: &Batch) -> Result<()> {
        let call = self.call("run_once")?;
        call.runtime.check_job(call.name, batch.runtime)?;
        call.refuse_capture(
            "a graph needs a plan. Call `Batch::prepare` before the capture, and `run` in it",
        )?;
        if batch.capacity() * size_of::<Piece>() > QUEUED_COPY_BYTES {
            return self.run(&batch.prepare()?);
        }
        batch.owners.values().for_each(|owner| call.note_use(&owner.uses));
        call.note_flows(|_| batch.flows.0.clone());
        let _relaxed = driver::Relaxed::new();
        let mut reused = lock_watched(&self.table.0, call.name)?;
        let table = match reused.take().filter(|table| table.capacity >= batch.capacity()) {
            Some(table) => table,
            None => Table::new(&self.stream.cuda, batch.capacity().next_power_of_two())?,
        };
        let outcome = fill(&table, call.name, batch).and_then(|batch| launch(&call, batch));
        *reused = Some(table).filter(|_| !self.stream.fleeting);
        outcome
    }
}
