//! Local memory that the network can reach.

use std::fmt;
use std::mem::{ManuallyDrop, replace};
use std::ops::RangeBounds;
use std::sync::Arc;
use std::time::Duration;

use bytemuck::Pod;
use cudarc::driver::{CudaContext, CudaSlice, result};
use nvshmem_device::Span;
use nvshmem_sys as sys;

use super::allocation::{self, Allocation};
use super::operand::{Local, Operand, Place};
use crate::error::{Error, Result, check};
use crate::machine::path;
use crate::pe::Pe;
use crate::runtime::watched_stream::WatchedStream;
use crate::runtime::{Retiree, Runtime, StreamCall, Watch, driver, library_lock};

/// Memory of this PE alone, registered so that transfers over the network and non-blocking ones can
/// use it. [`Pe::register`] makes one.
///
/// cudarc takes it as a device pointer and as a kernel argument. Once dropped, it is unregistered
/// and freed by a later [`Pe::register`] or [`Pe::reclaim`], after its transfers.
///
/// ```
/// # nvshmem::Job::new().pes(2).emulate_without_gpu(true).run(|pe| {
/// let q = pe.on(pe.stream())?;
/// let (inbox, mine) = (pe.zeros::<usize>(4)?, pe.register(vec![pe.id().index(); 4])?);
/// q.put_nbi(inbox.at(pe.next()), &mine)?;
/// q.barrier_all()?;
/// assert_eq!(q.to_vec(&inbox)?, [pe.previous().index(); 4]);
/// # Ok(()) }).unwrap();
/// ```
#[doc(alias("nvshmemx_buffer_unregister", "nvshmemx_buffer_unregister_all"))]
pub struct Registered<T> {
    pub(crate) owner: Arc<Allocation>,
    pub(crate) span: Span<T>,
}

impl<T: Pod> Registered<T> {
    /// The number of elements.
    pub fn len(&self) -> usize {
        self.span.len()
    }

    /// Whether there are no elements.
    pub fn is_empty(&self) -> bool {
        self.span.is_empty()
    }

    /// Another handle, to the elements in `range`. Nothing is copied.
    ///
    /// # Errors
    /// [`Error::OutOfBounds`].
    pub fn slice(&self, range: impl RangeBounds<usize>) -> Result<Self> {
        Ok(Self { owner: self.owner.clone(), span: allocation::part(self.span, range)? })
    }

    /// The address of the first element, valid on the GPU while the handle lives.
    pub fn as_raw(&self) -> *mut T {
        self.span.as_raw()
    }
}

impl<T> fmt::Debug for Registered<T> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("Registered").field(&self.span).finish()
    }
}

mod sealed {
    use crate::memory::operand::Local;
    use crate::runtime::StreamCall;

    pub trait Sealed<T>: Send + Sync + 'static {
        /// Where it lies, once the call's stream is idle.
        fn locate(&mut self, call: &StreamCall<'_>) -> crate::Result<Local>;
    }
}

/// Memory that can be registered: a cudarc `CudaSlice<T>`, or a `Vec<T>`, which is then page-locked.
pub trait Registrable<T>: sealed::Sealed<T> {}

macro_rules! registrable {
    ($($type:ident),*) => {$(
        impl<T: Pod + Send + Sync> Registrable<T> for $type<T> {}
        impl<T: Pod + Send + Sync> sealed::Sealed<T> for $type<T> {
            fn locate(&mut self, call: &StreamCall<'_>) -> Result<Local> {
                Operand::<T>::lend(self, call, Ok)
            }
        }
    )*};
}

registrable!(CudaSlice, Vec);

/// A failed [`Pe::register`], which gives the memory back. `?` turns it into an [`Error`].
#[derive(thiserror::Error)]
#[error("{error}")]
#[non_exhaustive]
pub struct RegisterError<M> {
    /// What went wrong.
    pub error: Error,
    /// The memory, unchanged.
    pub memory: M,
}

impl<M> fmt::Debug for RegisterError<M> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("RegisterError").field("error", &self.error).finish_non_exhaustive()
    }
}

impl<M> From<RegisterError<M>> for Error {
    fn from(failure: RegisterError<M>) -> Self {
        failure.error
    }
}

impl Pe {
    /// Takes over local memory and registers it with the library. Not collective.
    ///
    /// It waits for the work that uses the memory, and page-locking may wait for the whole GPU.
    /// Where a network transport is up, a `CudaSlice` is moved to memory that the transport accepts.
    ///
    /// # Errors
    /// [`Error::Library`], [`Error::WrongContext`] or [`Error::NotCapturable`], with the memory.
    #[doc(alias = "nvshmemx_buffer_register")]
    #[track_caller]
    pub fn register<T: Pod, M: Registrable<T>>(
        &self,
        mut memory: M,
    ) -> Result<Registered<T>, RegisterError<M>> {
        let runtime = self.runtime;
        let (Local { address, len, .. }, copy) = match register(runtime, &mut memory) {
            Ok(registered) => registered,
            Err(error) => return Err(RegisterError { error, memory }),
        };
        let memory = ManuallyDrop::new((copy.is_none().then_some(memory), copy));
        let release = move || {
            if len > 0 {
                unregister(runtime, address)?;
            }
            drop(ManuallyDrop::into_inner(memory));
            Ok(())
        };
        let owner = Allocation::new(runtime, Some(Retiree::Slow(Box::new(release))));
        Ok(Registered { owner, span: allocation::span(address, len) })
    }
}

const CALL: &str = "register";

/// Gives what it registered, and the copy that holds it if the memory itself would not do.
#[track_caller]
fn register<T>(
    runtime: &'static Runtime,
    memory: &mut impl Registrable<T>,
) -> Result<(Local, Option<Unpooled>)> {
    let mut local = StreamCall::blocking(runtime, CALL, runtime.settings.timeout, |call| {
        runtime.streams.refuse_any_capture(CALL)?;
        memory.locate(call)
    })?;
    runtime.retired.sweep(Duration::ZERO)?;
    runtime.retired.release_slow(CALL)?;
    let bytes = local.len * size_of::<T>();
    if bytes == 0 {
        return Ok((local, None));
    }
    let mut copy = None;
    if local.place == Place::Device && !path::registers_pool_memory(&runtime.machine) {
        StreamCall::blocking(runtime, CALL, None, |call| {
            let to = copy.insert(Unpooled::new(&runtime.context, bytes)?).address;
            // SAFETY: both ranges have that length, and outlive the wait for the stream.
            unsafe { driver::copy(to, replace(&mut local.address, to), bytes, &call.stream.cuda) }
        })?;
    }
    let _library = runtime.library(CALL)?;
    let _watch = Watch::on(CALL, "the driver to page-lock memory");
    // SAFETY: the range is one allocation that we own, so it overlaps no other registration.
    let status = unsafe { sys::nvshmemx_buffer_register(local.address as _, bytes) };
    if status != 0 {
        // SAFETY: as above. The library leaves what it did before it failed, if anything.
        unsafe { sys::nvshmemx_buffer_unregister(local.address as _) };
    }
    check("nvshmemx_buffer_register", status).map(|()| (local, copy))
}

/// Device memory from outside the stream-ordered pool. Dropping it waits for the device.
struct Unpooled {
    context: Arc<CudaContext>,
    address: u64,
}

impl Unpooled {
    fn new(context: &Arc<CudaContext>, bytes: usize) -> Result<Self> {
        // SAFETY: the memory is written before it is read.
        Ok(Self { address: unsafe { result::malloc_sync(bytes) }?, context: context.clone() })
    }
}

impl Drop for Unpooled {
    fn drop(&mut self) {
        let _relaxed = driver::Relaxed::new();
        // SAFETY: it came from `malloc_sync`, and is dropped only once nothing uses it.
        self.context.record_err(unsafe { result::free_sync(self.address) });
    }
}

fn unregister(runtime: &Runtime, address: u64) -> Result<()> {
    let _watch = Watch::on(CALL, "the transfers of dropped registered memory");
    // Its transfers have all been issued, but non-blocking ones may still be on the network.
    let stream = WatchedStream::private(&runtime.context)?.cuda;
    let library = library_lock(CALL)?;
    // SAFETY: retirees are released only while the library runs.
    unsafe { sys::nvshmemx_quiet_on_stream(stream.cu_stream().cast()) };
    drop(library);
    driver::synchronize(&stream)?;
    let _library = library_lock(CALL)?;
    // SAFETY: the address was registered, and nothing uses it any more.
    check("nvshmemx_buffer_unregister", unsafe { sys::nvshmemx_buffer_unregister(address as _) })
}
