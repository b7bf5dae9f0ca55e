//! NVSHMEM inside Rust kernels, and the types that host and device share.
//!
//! A kernel is an `extern "ptx-kernel"` function in a `no_std` crate, which `nvshmem-build` compiles
//! into a module. It receives [`Span`]s, [`SignalSpan`]s and [`TeamHandle`]s from the host and
//! communicates through a [`kernel::Group`]:
//!
//! ```
//! use nvshmem_device::kernel::{Group, next_pe};
//! use nvshmem_device::{Block, Span};
//!
//! fn shift(inbox: Span<f32>, mine: Span<f32>) {
//!     // SAFETY: all threads of the block make the calls below, with the same arguments.
//!     let block = unsafe { Group::<Block>::new() };
//!     block.put(inbox.at(next_pe()), mine);
//!     block.barrier_all();
//! }
//! ```
#![no_std]
#![cfg_attr(target_arch = "nvptx64", feature(asm_experimental_arch))]

#[doc(hidden)]
pub mod codes;
mod element;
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
pub use pe_id::PeId;
pub use scope::{Block, Scope, Thread, Warp};
pub use signal::{Compare, Update};
pub use span::{SignalSpan, Span, TeamHandle};
pub use strides::Strides;

mod sealed {
    pub trait Sealed {}
}
