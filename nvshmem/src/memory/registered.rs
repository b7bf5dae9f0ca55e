//! Local memory that the network can reach.

use std::fmt;
use std::mem::ManuallyDrop;
use std::ops::RangeBounds;
use std::sync::Arc;
use std::time::Duration;

use bytemuck::Pod;
use cudarc::driver::CudaSlice;
use nvshmem_device::Span;
use nvshmem_sys as sys;

use super::allocation::{self, Allocation};
use super::operand::{Local, Operand, Place};
use crate::error::{Error, Result, check};
use crate::pe::Pe;
use crate::runtime::{Retiree, Runtime, Watch, library_lock};

/// Memory of this PE alone, registered so that transfers over the network and non-blocking ones can
/// use it. [`Pe::register`] makes one.
///
/// cudarc takes it as a device pointer and as a kernel argument. Once dropped, it is unregistered
/// and freed by a later [`Pe::register`] or [`Pe::reclaim`], after its transfers.
#[doc(alias("nvshmemx_buffer_unregister", "nvshmemx_buffer_unregister_all"))]
pub struct Registered<T> {
    pub(crate) owner: Arc<Allocation>,
    pub(crate) span: Span<T>,
    pub(crate) place: Place,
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
        Ok(Self {
            owner: self.owner.clone(),
            span: allocation::part(self.span, range)?,
            place: self.place,
        })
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
    use crate::runtime::Site;

    pub trait Sealed<T>: Send + Sync + 'static {
        /// Where it lies, once the site's stream is idle.
        fn locate(&mut self, site: &Site<'_>) -> crate::Result<Local>;
    }
}

/// Memory that can be registered: a cudarc `CudaSlice<T>`, or a `Vec<T>`, which is then page-locked.
pub trait Registrable<T>: sealed::Sealed<T> {}

macro_rules! registrable {
    ($($type:ident),*) => {$(
        impl<T: Pod + Send + Sync> Registrable<T> for $type<T> {}
        impl<T: Pod + Send + Sync> sealed::Sealed<T> for $type<T> {
            fn locate(&mut self, site: &crate::runtime::Site<'_>) -> Result<Local> {
                Operand::<T>::lend(self, site, Ok)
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
    ///
    /// # Errors
    /// [`Error::Library`], [`Error::WrongContext`] or [`Error::NotCapturable`], with the memory.
    #[doc(alias = "nvshmemx_buffer_register")]
    pub fn register<T: Pod, M: Registrable<T>>(
        &self,
        mut memory: M,
    ) -> Result<Registered<T>, RegisterError<M>> {
        let Local { address, len, place } = match register(self.runtime, &mut memory) {
            Ok(local) => local,
            Err(error) => return Err(RegisterError { error, memory }),
        };
        let memory = ManuallyDrop::new(memory);
        let release = move |runtime: &Runtime| {
            if len > 0 {
                unregister(runtime, address)?;
            }
            drop(ManuallyDrop::into_inner(memory));
            Ok(())
        };
        let owner = Allocation::new(self.runtime, Some(Retiree::Slow(Box::new(release))));
        let place = if place == Place::Host { Place::Pinned } else { Place::Resident };
        Ok(Registered { owner, span: allocation::span(address, len), place })
    }
}

const CALL: &str = "register";

fn register<T>(runtime: &'static Runtime, memory: &mut impl Registrable<T>) -> Result<Local> {
    let local @ Local { address, len, .. } =
        runtime.blocking(CALL, runtime.settings.timeout, |site| {
            runtime.refuse_any_capture(CALL)?;
            memory.locate(site)
        })?;
    runtime.sweep(Duration::ZERO)?;
    runtime.release_slow(CALL)?;
    if len > 0 {
        let _library = runtime.library(CALL)?;
        let _watch = Watch::on(CALL, "the driver to page-lock memory");
        // SAFETY: the range is one allocation that we own, so it overlaps no other registration.
        let status = unsafe { sys::nvshmemx_buffer_register(address as _, len * size_of::<T>()) };
        check("nvshmemx_buffer_register", status)?;
    }
    Ok(local)
}

fn unregister(runtime: &Runtime, address: u64) -> Result<()> {
    let _watch = Watch::on(CALL, "the transfers of dropped registered memory");
    // Its transfers have all been issued, but non-blocking ones may still be on the network.
    let stream = crate::runtime::private_stream(&runtime.context)?;
    let library = library_lock(CALL)?;
    // SAFETY: retirees are released only while the library runs.
    unsafe { sys::nvshmemx_quiet_on_stream(stream.cu_stream().cast()) };
    drop(library);
    crate::runtime::driver::synchronize(&stream)?;
    let _library = library_lock(CALL)?;
    // SAFETY: the address was registered, and nothing uses it any more.
    check("nvshmemx_buffer_unregister", unsafe { sys::nvshmemx_buffer_unregister(address as _) })
}
