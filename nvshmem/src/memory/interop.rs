//! Lets cudarc take this crate's memory as device pointers and kernel arguments.

use std::sync::Arc;

use bytemuck::Pod;
use cudarc::driver::sys::CUdeviceptr;
use cudarc::driver::{
    CudaStream, DevicePtr, DevicePtrMut, DeviceSlice, LaunchArgs, PushKernelArg, SyncOnDrop,
};

use super::{Allocation, Buffer, MulticastView, PeerView, Registered, Signal, Signals, View};
use crate::runtime::{driver, lent};

/// Makes sure that the memory outlives whatever cudarc is about to queue on `stream`.
fn lend<'a>(owner: &Arc<Allocation>, stream: &'a CudaStream) -> SyncOnDrop<'a> {
    let runtime = owner.runtime();
    owner.uses.expose();
    if *stream.context() != runtime.context {
        // Freeing waits only for the PE's own context.
        return SyncOnDrop::Sync(Some(stream));
    }
    stream.context().record_err(stream.context().bind_to_thread());
    if let Ok(Some(capture)) = driver::capture_of(stream) {
        match runtime.heap_users.graph(capture) {
            Ok(pins) => pins.add(owner),
            // This call cannot fail, so memory that cannot be pinned is never freed.
            Err(_) => std::mem::forget(owner.clone()),
        }
    }
    SyncOnDrop::Sync(None)
}

macro_rules! device_pointers {
    ($($type:ty => ($($field:tt).*);)*) => {$(
        impl<T: Pod> DeviceSlice<T> for $type {
            fn len(&self) -> usize {
                self$(.$field)*.span.len()
            }

            fn stream(&self) -> &Arc<CudaStream> {
                &self$(.$field)*.owner.runtime().streams.offered
            }
        }

        impl<T: Pod> DevicePtr<T> for $type {
            fn device_ptr<'a>(&'a self, stream: &'a CudaStream) -> (CUdeviceptr, SyncOnDrop<'a>) {
                (self$(.$field)*.span.as_raw() as CUdeviceptr, lend(&self$(.$field)*.owner, stream))
            }
        }

        impl<T: Pod> DevicePtrMut<T> for $type {
            fn device_ptr_mut<'a>(&'a mut self, stream: &'a CudaStream) -> (CUdeviceptr, SyncOnDrop<'a>) {
                self.device_ptr(stream)
            }
        }
    )*};
}

device_pointers! {
    Buffer<T> => ();
    View<'_, T> => ();
    PeerView<'_, T> => (0);
    Registered<T> => ();
}

macro_rules! kernel_arguments {
    ($(<$($generic:ident)?> $type:ty => ($($field:tt).*);)*) => {$(
        // SAFETY: the argument is a span inside the handle, which the launch borrows. The driver
        // copies as much of it as the kernel's parameter takes, and it begins with the address.
        unsafe impl<'a, 'b: 'a $(, $generic: Pod)?> PushKernelArg<&'b $type> for LaunchArgs<'a> {
            #[inline]
            fn arg(&mut self, handle: &'b $type) -> &mut Self {
                let owner: &Arc<Allocation> = &handle$(.$field)*.owner;
                lent::note(owner.runtime(), owner);
                self.arg(owner.expose(&handle$(.$field)*.span))
            }
        }

        // SAFETY: as for the shared reference.
        unsafe impl<'a, 'b: 'a $(, $generic: Pod)?> PushKernelArg<&'b mut $type> for LaunchArgs<'a> {
            #[inline]
            fn arg(&mut self, handle: &'b mut $type) -> &mut Self {
                self.arg(&*handle)
            }
        }
    )*};
}

kernel_arguments! {
    <T> Buffer<T> => ();
    <T> View<'_, T> => ();
    <T> PeerView<'_, T> => (0);
    <T> MulticastView<'_, T> => (0);
    <T> Registered<T> => ();
    <> Signals => (0);
    <> Signal<'_> => (0);
}
