//! What `#[kernel]` expands to.

use bytemuck::Pod;

use crate::kernel::Cells;
use crate::{PeId, SignalSpan, Span, TeamHandle};

/// A parameter of a safe kernel. `Kind` only keeps the implementations apart.
///
/// # Safety
/// Any bytes are a value of the type, or a safe launch makes a valid one.
#[diagnostic::on_unimplemented(
    message = "a safe kernel cannot take `{Self}`",
    note = "it takes `Span<T>`, `Cells<T>`, `SignalSpan`, `TeamHandle`, `PeId`, `bool` and plain data",
    note = "a struct is plain data with `#[derive(Clone, Copy, Pod, Zeroable)]` and `#[repr(C)]`"
)]
pub unsafe trait Parameter<Kind> {}

// SAFETY: any bytes are a `Pod`.
unsafe impl<T: Pod> Parameter<u8> for T {}
// SAFETY: a safe launch makes it from memory that it borrows.
unsafe impl<T: Pod> Parameter<()> for Span<T> {}
// SAFETY: as above.
unsafe impl<T: Pod> Parameter<()> for Cells<T> {}
// SAFETY: as above.
unsafe impl Parameter<()> for SignalSpan {}
// SAFETY: a safe launch makes it from a team that it borrows.
unsafe impl Parameter<()> for TeamHandle {}
// SAFETY: every use checks the number.
unsafe impl Parameter<()> for PeId {}
// SAFETY: a safe launch takes a `bool`.
unsafe impl Parameter<()> for bool {}

/// Compiles if a safe kernel can take a `T`.
pub const fn check<T: Parameter<Kind>, Kind>() {
    assert!(size_of::<T>() > 0, "a kernel's parameter cannot be zero-sized");
}

/// Declares the entry that the driver launches, and beside it the facts that the build reads.
#[cfg(target_arch = "nvptx64")]
#[doc(hidden)]
#[macro_export]
#[allow_internal_unstable(abi_ptx)]
macro_rules! kernel_entry {
    ([$($unsafe:tt)?] $name:ident($($parameter:ident: $type:ty),*), $facts:ident = $values:expr) => {
        #[unsafe(no_mangle)]
        #[allow(improper_ctypes_definitions)]
        extern "ptx-kernel" fn $name($($parameter: $type),*) {
            // SAFETY: if the function is `unsafe`, so is its launch.
            $($unsafe)? { self::$name($($parameter),*) }
        }

        #[used]
        #[unsafe(no_mangle)]
        #[allow(non_upper_case_globals)]
        pub static $facts: [u32; 3] = $values;
    };
}

/// On the host, a kernel is only checked.
#[cfg(not(target_arch = "nvptx64"))]
#[doc(hidden)]
#[macro_export]
macro_rules! kernel_entry {
    ([$($unsafe:tt)?] $name:ident($($parameter:ident: $type:ty),*), $facts:ident = $values:expr) => {
        let _: [u32; 3] = $values;
        let _ = self::$name;
    };
}
