//! NVSHMEM inside Rust kernels, and the types that host and device share.
//!
//! A kernel is a [`#[kernel]`](macro@kernel) function in a `no_std` crate, which `nvshmem-build`
//! compiles into a module. It receives [`Span`]s, [`SignalSpan`]s and [`TeamHandle`]s from the host
//! and communicates through a [`kernel::Group`]:
//!
//! ```
//! #![forbid(unsafe_code)]
//! use nvshmem_device::kernel::{Group, next_pe};
//! use nvshmem_device::{Span, kernel};
//!
//! #[kernel]
//! fn shift(inbox: Span<f32>, mine: Span<f32>) {
//!     let block = Group::block();
//!     block.put(inbox.at(next_pe()), mine);
//!     block.barrier_all();
//! }
//! # fn main() {}
//! ```
#![no_std]
#![cfg_attr(target_arch = "nvptx64", feature(allow_internal_unstable, asm_experimental_arch))]
#![cfg_attr(target_arch = "nvptx64", allow(internal_features))]

/// A kernel of `doc/`, as an example. The workspace's tests launch them all.
macro_rules! example {
    ($name:literal) => {
        concat!(
            "```\n",
            include_str!(concat!(env!("CARGO_MANIFEST_DIR"), "/doc/", $name, ".rs")),
            "# fn main() {}\n```"
        )
    };
}

#[doc(hidden)]
pub mod codes;
mod element;
#[doc(hidden)]
pub mod entry;
pub mod kernel;
#[cfg(feature = "cudarc")]
mod kernel_argument;
mod pe_id;
mod scope;
mod signal;
mod span;
mod strides;

pub use element::{
    And, AtomicInteger, AtomicValue, Integer, Max, Min, Number, Or, Product, Reduce, Sum, Xor,
};
/// Prints a line from a kernel, through CUDA's `printf`. It appears when the host next waits.
///
/// It takes up to 32 [`Number`]s or [`PeId`]s, in `{}` or `{name}`. After a colon may come a width,
/// then `x` for an integer, or a precision and `e` for a float. Floats print as in C.
///
/// ```no_run
/// # use nvshmem_device::kernel::my_pe;
/// let (step, change) = (7, 0.25);
/// nvshmem_device::device_println!("PE {}: step {step:04} changed {change:.3}", my_pe());
/// ```
pub use nvshmem_macros::device_println;
/// Makes a function a kernel, under its own name. If it is not `unsafe`, neither is its launch.
///
/// Its parameters are [`Span`]s, [`Cells`](kernel::Cells), [`SignalSpan`]s, [`TeamHandle`]s,
/// [`PeId`]s, `bool`s and [`Pod`](bytemuck::Pod) values. An `unsafe fn` may take anything.
///
/// | Option | Meaning |
/// |---|---|
/// | `threads = 256` | A launch with another number of threads in a block is refused. |
/// | `collective` | Every launch keeps all blocks resident, as a kernel needs whose blocks wait for one another. |
///
/// Other code can still call it as a plain function. A reference is no parameter:
///
/// ```compile_fail,E0277
/// #[nvshmem_device::kernel]
/// fn scale(factor: &'static f32) {}
/// # fn main() {}
/// ```
pub use nvshmem_macros::kernel;
pub use pe_id::PeId;
pub use scope::{Block, Scope, Thread, Warp};
pub use signal::{Compare, Update};
pub use span::{SignalSpan, Span, TeamHandle};
pub use strides::Strides;

mod sealed {
    pub trait Sealed {}
}
