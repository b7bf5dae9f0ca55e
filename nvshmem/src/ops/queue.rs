//! The handle through which operations are queued on a stream.

use std::fmt;
use std::marker::PhantomData;
use std::sync::Arc;
use std::time::Duration;

use bytemuck::Pod;
use cudarc::driver::{CudaStream, result};
use nvshmem_device::Scope;

use super::table::ReusedTable;
use super::transfer::check_len;
use crate::error::{Error, Result, no_host_memory};
use crate::memory::{Destination, Source};
use crate::pe::Pe;
use crate::runtime::watched_stream::WatchedStream;
use crate::runtime::{Runtime, StreamCall, driver};
use crate::token::Token;

mod sealed {
    pub trait Stream {
        fn cudarc(&self, _: super::Token) -> &std::sync::Arc<cudarc::driver::CudaStream>;
    }

    pub trait Issuer {
        /// The code of the scope, if GPU threads issue the operations.
        const SCOPE: Option<u32>;
    }
}

/// A CUDA stream that operations can be queued on: cudarc's `Arc<CudaStream>`.
pub trait Stream: sealed::Stream {}

impl Stream for Arc<CudaStream> {}
impl sealed::Stream for Arc<CudaStream> {
    fn cudarc(&self, _: Token) -> &Arc<CudaStream> {
        self
    }
}

/// Who issues a [`Queue`]'s operations: the [`Host`], or GPU threads in a [`Scope`].
pub trait Issuer: sealed::Issuer + Copy + Send + Sync + 'static {}

/// The CPU, which issues operations as the library's host calls do.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
pub struct Host;

impl Issuer for Host {}
impl sealed::Issuer for Host {
    const SCOPE: Option<u32> = None;
}

impl<S: Scope> Issuer for S {}
impl<S: Scope> sealed::Issuer for S {
    const SCOPE: Option<u32> = Some(S::CODE);
}

/// Queues operations on one stream, in order with its other work. [`Pe::on`] makes one.
///
/// A call checks its arguments and returns without waiting. It may be captured into a graph through
/// cudarc, which then keeps its buffers and teams alive; what cannot be captured fails with
/// [`Error::NotCapturable`] and leaves the capture intact.
///
/// Any call can fail with [`Error::NotRunning`] or [`Error::Driver`].
///
/// ```
/// # nvshmem::Job::new().pes(2).emulate_without_gpu(true).run(|pe| {
/// let q = pe.on(&pe.context().new_stream()?)?;
/// let (inbox, mine) = (pe.zeros::<usize>(1)?, pe.from_slice(&[pe.id().index()])?);
/// q.put(inbox.at(pe.next()), &mine)?;
/// q.barrier_all()?; // every PE's put has landed once the stream is past this
/// assert_eq!(q.to_vec(&inbox)?, [pe.previous().index()]);
/// # Ok(()) }).unwrap();
/// ```
#[derive(Clone)]
pub struct Queue<I = Host> {
    pub(crate) pe: Pe,
    pub(crate) stream: WatchedStream,
    pub(crate) table: Arc<ReusedTable>,
    /// Whether collectives synchronise on entry.
    pub(crate) entry_barrier: bool,
    issuer: PhantomData<I>,
}

impl Pe {
    /// A queue on a stream of this PE's context.
    ///
    /// The stream of the last collective is kept alive until the next one, which must follow it. A
    /// capture that holds collectives must begin on a stream that has been given to this method, so
    /// that its replays can be ordered with the other collectives.
    ///
    /// # Errors
    /// [`Error::WrongContext`], [`Error::NotRunning`].
    pub fn on(&self, stream: &impl Stream) -> Result<Queue> {
        self.queue(stream.cudarc(Token), false)
    }

    /// A queue on a `cudaStream_t` or `CUstream` that other code owns.
    ///
    /// # Safety
    /// The stream belongs to this PE's context, and outlives the queue and all made from it.
    ///
    /// # Errors
    /// [`Error::NotRunning`].
    pub unsafe fn on_raw(&self, stream: *mut std::ffi::c_void) -> Result<Queue> {
        // SAFETY: the caller vouches for the stream, and only the queue holds on to a raw one.
        self.queue(&unsafe { self.context().wrap_borrowed_stream(stream.cast()) }, true)
    }

    fn queue(&self, stream: &Arc<CudaStream>, raw: bool) -> Result<Queue> {
        self.runtime.bind("on")?;
        if stream.context() != self.context() {
            return Err(Error::WrongContext { what: "stream" });
        }
        let stream = self.runtime.streams.adopt(stream, raw);
        Ok(Queue {
            pe: self.clone(),
            stream,
            table: Arc::default(),
            entry_barrier: true,
            issuer: PhantomData,
        })
    }
}

impl Queue {
    /// The same queue, with its operations issued from the GPU by threads, warps or blocks, which
    /// share out each transfer. One group runs a put with a signal, or a collective.
    ///
    /// It has the operations that the device API has in every scope.
    ///
    /// ```
    /// # nvshmem::Job::new().pes(2).emulate_without_gpu(true).run(|pe| {
    /// let by_blocks = pe.on(pe.stream())?.scoped::<nvshmem::Block>();
    /// let (copy, mine) = (pe.zeros::<usize>(999)?, pe.from_slice(&[pe.id().index(); 999])?);
    /// by_blocks.get(&copy, mine.at(pe.next()))?;
    /// assert_eq!(by_blocks.to_vec(&copy)?, [pe.next().index(); 999]);
    /// # Ok(()) }).unwrap();
    /// ```
    pub fn scoped<S: Scope>(&self) -> Queue<S> {
        let Self { pe, stream, table, entry_barrier, .. } = self.clone();
        Queue { pe, stream, table, entry_barrier, issuer: PhantomData }
    }

    /// The same queue, whose collectives may start without waiting for the other members.
    ///
    /// # Safety
    /// Every member uses such a queue for the same calls. When any member's stream reaches one, the
    /// source is filled and the destination is unused on all members.
    pub unsafe fn without_entry_barrier(&self) -> Self {
        Self { entry_barrier: false, ..self.clone() }
    }
}

const WAITS: &str = "it waits for the stream. Make the call after the capture has ended";

impl<I: Issuer> Queue<I> {
    /// The stream.
    pub fn stream(&self) -> &Arc<CudaStream> {
        &self.stream.cuda
    }

    /// The stream as a `cudaStream_t` or `CUstream`, valid while the queue lives.
    pub fn as_raw(&self) -> *mut std::ffi::c_void {
        self.stream.raw()
    }

    /// Blocks until the stream has done all its work. Unlike cudarc's `synchronize`, it says what it
    /// waits for when that takes long, and it observes [`Config::timeout`](crate::Config::timeout).
    ///
    /// # Errors
    /// [`Error::Timeout`], [`Error::NotCapturable`], [`Error::Cancelled`]; [`Error::Mismatch`] if
    /// another PE's collectives differ or come in another order; [`Error::FailedOn`] for what only the
    /// kernel of a channel or an exchange could check.
    #[track_caller]
    pub fn wait(&self) -> Result<()> {
        self.idle("wait", self.runtime().settings.timeout).map(drop)
    }

    /// Like [`wait`](Self::wait), for at most `limit`. The work stays queued after a time-out.
    ///
    /// # Errors
    /// [`Error::Timeout`], [`Error::NotCapturable`], [`Error::Cancelled`], [`Error::Mismatch`],
    /// [`Error::FailedOn`].
    #[track_caller]
    pub fn wait_for(&self, limit: Duration) -> Result<()> {
        self.idle("wait_for", Some(limit)).map(drop)
    }

    /// Waits for the stream, then copies local memory to the host.
    ///
    /// # Errors
    /// [`Error::Timeout`], [`Error::NotCapturable`], [`Error::Cancelled`], [`Error::Mismatch`],
    /// [`Error::FailedOn`]; [`Error::SystemLimit`] if the host has no room.
    #[track_caller]
    pub fn to_vec<T: Pod>(&self, src: impl Source<T>) -> Result<Vec<T>> {
        let call = self.idle("to_vec", self.runtime().settings.timeout)?;
        let _relaxed = driver::Relaxed::new();
        src.lend(&call, |src| {
            let mut values = bytemuck::try_zeroed_vec(src.len)
                .map_err(|()| no_host_memory(src.len * size_of::<T>()))?;
            if src.len > 0 {
                // SAFETY: the source is as long as `values`, which outlive the wait.
                unsafe { result::memcpy_dtoh_async(&mut values, src.address, self.stream.raw()) }?;
            }
            self.stream.wait(call.name, None).map(|()| values)
        })
    }

    /// Waits for the stream, then copies `values` from the host into local memory.
    ///
    /// # Errors
    /// [`Error::LengthMismatch`], [`Error::Timeout`], [`Error::NotCapturable`],
    /// [`Error::Cancelled`], [`Error::Mismatch`], [`Error::FailedOn`].
    #[track_caller]
    pub fn write<T: Pod>(&self, dst: impl Destination<T>, values: &[T]) -> Result<()> {
        let call = self.idle("write", self.runtime().settings.timeout)?;
        let _relaxed = driver::Relaxed::new();
        dst.lend(&call, |dst| {
            check_len(call.name, "destination", values.len(), dst.len)?;
            if dst.len > 0 {
                // SAFETY: the destination is as long as `values`, which outlive the wait.
                unsafe { result::memcpy_htod_async(dst.address, values, self.stream.raw()) }?;
            }
            self.stream.wait(call.name, None)
        })
    }

    #[track_caller]
    fn idle(&self, name: &'static str, limit: Option<Duration>) -> Result<StreamCall<'_>> {
        let call = self.call(name)?;
        call.refuse_capture(WAITS)?;
        call.runtime.profiler.note_host_wait();
        self.stream.wait(name, limit)?;
        Ok(call)
    }

    pub(crate) const SCOPE: Option<u32> = I::SCOPE;

    #[inline]
    pub(crate) fn runtime(&self) -> &'static Runtime {
        self.pe.runtime
    }

    #[inline]
    #[track_caller]
    pub(crate) fn call(&self, name: &'static str) -> Result<StreamCall<'_>> {
        StreamCall::queued(self.runtime(), &self.stream, name)
    }
}

impl<I> fmt::Debug for Queue<I> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let (issuer, stream) = (std::any::type_name::<I>(), self.stream.cuda.cu_stream());
        f.debug_struct("Queue").field("issuer", &issuer).field("stream", &stream).finish()
    }
}
