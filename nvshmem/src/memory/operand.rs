//! The local side of a transfer.
//!
//! cudarc's `DevicePtr` is safe to implement, so it proves nothing about an address. These traits
//! are sealed instead.

use std::sync::Arc;

use bytemuck::Pod;
use cudarc::driver::{
    CudaSlice, CudaStream, CudaView, CudaViewMut, DevicePtr, DevicePtrMut, DeviceSlice,
};
use nvshmem_device::Span;

use super::{Allocation, Buffer, Registered, View};
use crate::error::{Error, Result};
use crate::runtime::{StreamCall, driver};
use crate::token::Token;

/// Memory that a stream can read: any [`Resident`] memory, or a reference to a cudarc slice or view.
///
/// A cudarc slice can go only to PEs that this GPU maps, and not into a captured graph. If it was
/// allocated on another stream, that stream waits for the transfer, so that it cannot free the slice
/// too early.
///
/// ```
/// # nvshmem::Job::new().pes(1).emulate_without_gpu(true).run(|pe| {
/// fn send(q: &nvshmem::Queue, to: nvshmem::Remote<f32>, from: impl nvshmem::Source<f32>) {
///     q.put(to, from).unwrap();
/// }
/// let (q, values) = (pe.on(pe.stream())?, pe.zeros::<f32>(2)?);
/// send(&q, values.element(0)?.at(pe.id()), &pe.stream().clone_htod(&[1.0])?);
/// send(&q, values.element(1)?.at(pe.id()), values.element(0)?);
/// assert_eq!(q.to_vec(&values)?, [1.0, 1.0]);
/// # Ok(()) }).unwrap();
/// ```
#[diagnostic::on_unimplemented(
    message = "`{Self}` is not a source of `{T}` elements on a stream",
    note = "pass a buffer, a view or a cudarc slice of the same element type; \
            host slices go to the blocking calls of `Pe`"
)]
pub trait Source<T>: BlockingSource<T> + sealed::Source<T> {}

/// Memory that a stream can write: any [`Resident`] memory, or `&mut` of a cudarc slice or view,
/// with the limits that [`Source`] gives.
#[diagnostic::on_unimplemented(
    message = "`{Self}` is not a destination for `{T}` elements on a stream",
    note = "pass a buffer, a view or `&mut` of a cudarc slice of the same element type; \
            host slices go to the blocking calls of `Pe`"
)]
pub trait Destination<T>: BlockingDestination<T> + sealed::Destination<T> {}

/// Memory that a blocking call can read: any [`Source`], or a reference to a host slice, array or
/// vector.
pub trait BlockingSource<T>: Operand<T> + sealed::BlockingSource<T> {}

/// Memory that a blocking call can write: any [`Destination`], or `&mut` of a host slice, array or
/// vector.
pub trait BlockingDestination<T>: Operand<T> + sealed::BlockingDestination<T> {}

/// Symmetric or registered memory: a [`View`], or a reference to a view, a [`Buffer`] or a
/// [`Registered`]. The network can reach it, and it is not freed before its transfers are complete.
#[diagnostic::on_unimplemented(
    message = "`{Self}` is not symmetric or registered memory of `{T}` elements",
    note = "this call may outlast a borrow, so allocate with `Pe::zeros` or use `Pe::register`"
)]
pub trait Resident<T>: Source<T> + Destination<T> + Owned<T> {}

/// A seal for each trait. With a common one, a crate could make a shared slice of its own element
/// type a destination.
mod sealed {
    pub trait Source<T> {}
    pub trait Destination<T> {}
    pub trait BlockingSource<T> {}
    pub trait BlockingDestination<T> {}
}

/// Gives a type one of the four roles.
macro_rules! role {
    (<$($n:ident)?> $role:ident for $type:ty) => {
        impl<T: Pod $(, const $n: usize)?> sealed::$role<T> for $type {}
        impl<T: Pod $(, const $n: usize)?> $role<T> for $type {}
    };
}

/// Where a local operand lies.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Place {
    /// Symmetric or registered memory.
    Resident,
    /// A cudarc slice, or a borrowed tensor.
    Device,
    /// Pageable memory.
    Host,
}

/// A local operand that is valid until the call's stream has passed what is being queued.
#[derive(Clone, Copy, Debug)]
pub struct Local {
    pub(crate) address: u64,
    pub(crate) len: usize,
    pub(crate) place: Place,
}

impl Local {
    #[inline]
    pub(crate) fn resident<T>(span: Span<T>) -> Self {
        Self { address: span.as_raw() as u64, len: span.len(), place: Place::Resident }
    }
}

pub trait Operand<T> {
    /// Lends the memory to `queue`, which may use it on the call's stream.
    fn lend<R>(self, call: &StreamCall<'_>, queue: impl FnOnce(Local) -> Result<R>) -> Result<R>;

    /// Its owner, if it is symmetric. It is no method, which could clash with a user's.
    fn symmetric(_: &Self) -> Option<&Arc<Allocation>> {
        None
    }
}

pub trait Owned<T> {
    fn parts(&self, _: Token) -> (&Arc<Allocation>, Span<T>);
}

macro_rules! resident {
    ($($type:ty: $symmetric:literal),*) => {$(
        impl<T: Pod> Owned<T> for $type {
            #[inline]
            fn parts(&self, _: Token) -> (&Arc<Allocation>, Span<T>) {
                (&self.owner, self.span)
            }
        }

        impl<T: Pod> Operand<T> for $type {
            #[inline]
            fn lend<R>(self, call: &StreamCall<'_>, queue: impl FnOnce(Local) -> Result<R>) -> Result<R> {
                self.owner.admit(call)?;
                queue(Local::resident(self.span))
            }

            #[inline]
            fn symmetric(this: &Self) -> Option<&Arc<Allocation>> {
                $symmetric.then_some(&this.owner)
            }
        }

        role!(<> BlockingSource for $type);
        role!(<> BlockingDestination for $type);
        role!(<> Source for $type);
        role!(<> Destination for $type);
        impl<T: Pod> Resident<T> for $type {}
    )*};
}

resident!(View<'_, T>: true, &View<'_, T>: true, &Buffer<T>: true, &Registered<T>: false);

/// Runs `queue` on a cudarc slice whose stream is `home`, and keeps it from being freed too early.
fn lend_slice<R>(
    call: &StreamCall<'_>,
    home: &CudaStream,
    queue: impl FnOnce() -> Result<R>,
) -> Result<R> {
    if *home.context() != call.runtime.context {
        return Err(Error::WrongContext { what: "slice" });
    }
    call.refuse_capture(
        "a graph cannot keep a cudarc slice alive. Use symmetric or registered memory",
    )?;
    let stream = &call.stream.cuda;
    if home.cu_stream() == stream.cu_stream() && !call.stream.fleeting {
        return queue();
    }
    if driver::capture_of(home)?.is_some() {
        let reason = "the slice's own stream is being captured. Use symmetric or registered memory";
        return Err(Error::NotCapturable { call: call.name, reason });
    }
    if ![home, stream].iter().all(|s| s.context().is_managing_stream_synchronization()) {
        driver::join(stream, home)?;
    }
    let outcome = queue();
    // cudarc's own tracking forgets all reads but the last, and may be off by the time of the free.
    if !call.blocking {
        driver::join(home, stream)?;
    }
    outcome
}

macro_rules! cudarc_slices {
    ($($type:ty => $pointer:ident, $blocking:ident, $queued:ident;)*) => {$(
        impl<T: Pod> Operand<T> for $type {
            fn lend<R>(self, call: &StreamCall<'_>, queue: impl FnOnce(Local) -> Result<R>) -> Result<R> {
                let (home, len) = (DeviceSlice::stream(&*self).clone(), self.len());
                lend_slice(call, &home, || {
                    let (address, _record) = self.$pointer(&call.stream.cuda);
                    call.stream.cuda.context().check_err()?;
                    queue(Local { address, len, place: Place::Device })
                })
            }
        }

        role!(<> $blocking for $type);
        role!(<> $queued for $type);
    )*};
}

cudarc_slices! {
    &CudaSlice<T> => device_ptr, BlockingSource, Source;
    &CudaView<'_, T> => device_ptr, BlockingSource, Source;
    &CudaViewMut<'_, T> => device_ptr, BlockingSource, Source;
    &mut CudaSlice<T> => device_ptr_mut, BlockingDestination, Destination;
    &mut CudaViewMut<'_, T> => device_ptr_mut, BlockingDestination, Destination;
}

#[cfg(feature = "dlpack")]
const _: () = {
    use super::dlpack::Tensor;

    role!(<> BlockingSource for &Tensor<T>);
    role!(<> Source for &Tensor<T>);
    role!(<> BlockingDestination for &mut Tensor<T>);
    role!(<> Destination for &mut Tensor<T>);
};

macro_rules! host_slices {
    ($(<$($n:ident)?> $type:ty => $pointer:ident, $blocking:ident;)*) => {$(
        impl<T: Pod $(, const $n: usize)?> Operand<T> for $type {
            #[inline]
            fn lend<R>(self, call: &StreamCall<'_>, queue: impl FnOnce(Local) -> Result<R>) -> Result<R> {
                debug_assert!(call.blocking, "the borrow must outlast the stream's work");
                queue(Local { address: self.$pointer() as u64, len: self.len(), place: Place::Host })
            }
        }

        role!(<$($n)?> $blocking for $type);
    )*};
}

host_slices! {
    <> &[T] => as_ptr, BlockingSource;
    <> &Vec<T> => as_ptr, BlockingSource;
    <N> &[T; N] => as_ptr, BlockingSource;
    <> &mut [T] => as_mut_ptr, BlockingDestination;
    <> &mut Vec<T> => as_mut_ptr, BlockingDestination;
    <N> &mut [T; N] => as_mut_ptr, BlockingDestination;
}
