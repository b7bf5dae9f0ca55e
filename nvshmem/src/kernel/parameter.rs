//! What the methods of [`kernels!`](crate::kernels) take for spans and pointers.

use bytemuck::Pod;
use cudarc::driver::{CudaSlice, CudaView, CudaViewMut};

use crate::error::Result;
use crate::memory::operand::Operand;
use crate::memory::{Buffer, MulticastView, PeerView, Registered, Resident, Signal, Signals, View};
use crate::runtime::StreamCall;

/// What a kernel's `Span<T>` takes: a [`View`], or a reference to a view or a [`Buffer`].
#[diagnostic::on_unimplemented(
    message = "the kernel takes a span of `{T}` here, and `{Self}` is not one",
    label = "expected `&Buffer<{T}>` or a view of one",
    note = "a span is symmetric memory, from `Pe::zeros` or its kin; other memory needs a pointer \
            parameter"
)]
pub trait Symmetric<T>: sealed::Symmetric<T> {}

/// What a kernel's `const T*` takes: any [`MutPointer`], a reference to a cudarc slice or view, or a
/// device address as a `*const T`.
#[diagnostic::on_unimplemented(
    message = "the kernel reads `{T}` elements here, and `{Self}` is not GPU memory of that type",
    label = "expected `&Buffer<{T}>`, `&CudaSlice<{T}>` or a view"
)]
pub trait ConstPointer<T>: sealed::Pointer<T> {}

/// What a kernel's `T*` takes: any [`Destination`](crate::Destination), a [`PeerView`], a
/// [`MulticastView`], signals if `T` is `u64`, or a device address as a `*mut T`.
///
/// A graph cannot capture a launch that takes a cudarc slice.
#[diagnostic::on_unimplemented(
    message = "the kernel may write `{T}` elements here, and `{Self}` is not writable GPU memory of \
               that type",
    label = "expected `&Buffer<{T}>`, `&mut CudaSlice<{T}>` or a view",
    note = "if the kernel only reads them, declare its parameter `const`"
)]
pub trait MutPointer<T>: ConstPointer<T> + sealed::Writable<T> {}

pub(super) mod sealed {
    use super::{Resident, Result, StreamCall};

    pub trait Symmetric<T>: Resident<T> {}

    pub trait Writable<T> {}

    pub trait Pointer<T> {
        /// Lends the memory's address to `queue`, which may use it on the call's stream.
        fn point(self, call: &StreamCall<'_>, queue: impl FnOnce(u64) -> Result<()>) -> Result<()>;
    }
}

macro_rules! symmetric {
    ($($type:ty),*) => {$(
        impl<T: Pod> sealed::Symmetric<T> for $type {}
        #[diagnostic::do_not_recommend]
        impl<T: Pod> Symmetric<T> for $type {}
    )*};
}

symmetric!(View<'_, T>, &View<'_, T>, &Buffer<T>);

macro_rules! pointers {
    ($(<$($generic:ident)?> $element:ty: $type:ty, $access:ident => ($($operand:tt)*);)*) => {$(
        impl<$($generic: Pod)?> sealed::Pointer<$element> for $type {
            #[inline]
            fn point(self, call: &StreamCall<'_>, queue: impl FnOnce(u64) -> Result<()>) -> Result<()> {
                pointers!(@lend self, call, queue, $($operand)*)
            }
        }

        #[diagnostic::do_not_recommend]
        impl<$($generic: Pod)?> ConstPointer<$element> for $type {}
        pointers!(@$access <$($generic)?> $element: $type);
    )*};
    (@lend $self:ident, $call:ident, $queue:ident, raw) => {{
        let _ = $call;
        $queue($self as u64)
    }};
    (@lend $self:ident, $call:ident, $queue:ident, $(.$field:tt)*) => {
        Operand::lend(pointers!(@operand $self $(.$field)*), $call, |local| $queue(local.address))
    };
    (@operand $self:ident) => { $self };
    (@operand $self:ident .$field:tt) => { &$self.$field };
    (@read $($rest:tt)*) => {};
    (@write <$($generic:ident)?> $element:ty: $type:ty) => {
        impl<$($generic: Pod)?> sealed::Writable<$element> for $type {}
        #[diagnostic::do_not_recommend]
        impl<$($generic: Pod)?> MutPointer<$element> for $type {}
    };
}

pointers! {
    <T> T: View<'_, T>, write => ();
    <T> T: &View<'_, T>, write => ();
    <T> T: &Buffer<T>, write => ();
    <T> T: &Registered<T>, write => ();
    <T> T: PeerView<'_, T>, write => (.0);
    <T> T: &PeerView<'_, T>, write => (.0);
    <T> T: MulticastView<'_, T>, write => (.0);
    <T> T: &MulticastView<'_, T>, write => (.0);
    <> u64: &Signals, write => (.0);
    <> u64: Signal<'_>, write => (.0);
    <T> T: &CudaSlice<T>, read => ();
    <T> T: &CudaView<'_, T>, read => ();
    <T> T: &CudaViewMut<'_, T>, read => ();
    <T> T: &mut CudaSlice<T>, write => ();
    <T> T: &mut CudaViewMut<'_, T>, write => ();
    <T> T: *const T, read => (raw);
    <T> T: *mut T, write => (raw);
}

#[cfg(feature = "dlpack")]
pointers! {
    <T> T: &crate::Tensor<T>, read => ();
    <T> T: &mut crate::Tensor<T>, write => ();
}
