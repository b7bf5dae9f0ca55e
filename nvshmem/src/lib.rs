//! Safe, typed, one-sided communication between GPUs, over NVIDIA's NVSHMEM library.
//!
//! A job is a set of processes, the PEs (processing elements), each with a GPU. They allocate *symmetric* memory together,
//! and any PE can then read or write any other's copy, from the host or from inside a kernel.
//!
//! ```
//! fn main() -> nvshmem::Result<()> {
//!     nvshmem::Job::new().pes(4).emulate_without_gpu(true).launch()?.run(|pe| {
//!         let mine = pe.from_slice(&[pe.id().index() as f32; 256])?;
//!         let inbox = pe.zeros::<f32>(256)?;
//!         let q = pe.on(pe.stream())?;
//!
//!         q.put(inbox.at(pe.next()), &mine)?;
//!         q.all_reduce(pe.world(), nvshmem::Sum, &inbox, &inbox)?;
//!         assert_eq!(q.to_vec(&inbox)?, [6.0; 256]);
//!         Ok(())
//!     })
//! }
//! ```
//!
//! # Where to look
//!
//! | To | Use |
//! |---|---|
//! | Start and end a job | [`Job`]; or [`init`], [`attach`] and [`Pe::finalize`]; [`Config`] |
//! | Allocate | [`Pe::zeros`] and its kin, which give a [`Buffer`] or [`Signals`]; [`View`] |
//! | Communicate on a stream | [`Queue`], from [`Pe::on`] |
//! | Run collectives on any device memory; gather, scatter, scan | [`TeamQueue`], from [`Queue::among`] |
//! | Stream messages; exchange uneven or indexed rows; cut an array | [`Channel`]; [`UnevenExchange`], [`StarForest`]; [`Grid`] |
//! | Communicate and block | [`Pe`] |
//! | Await a stream | [`Queue::completion`] |
//! | See what the machine is like | [`Topology`], from [`Pe::topology`] |
//! | Group PEs | [`Team`], from [`Pe::world`] |
//! | Share the job with other layers or threads | [`Team::duplicate`], [`Pool`] |
//! | Run many small transfers at once | [`Batch`] |
//! | Communicate from your kernels | [`kernels!`] and the `nvshmem-build` crate; [`Module`] and [`Queue::launch`] |
//! | See where the time and the bytes go | `NVSHMEM_RS_TRACE=file.json`; the `nvtx` feature |
//! | Test, with or without a GPU | [`macro@test`] |
//!
//! Searching these pages for a C name finds its Rust form: `nvshmem_double_put`, or the family as
//! NVIDIA's manual spells it, `nvshmem_TYPENAME_put`.
//!
//! # Conventions
//!
//! - The destination comes before the source, and PEs are always [`PeId`]s of the whole job.
//! - A call marked **collective** must be made by every member, in the same order.
//! - Dropping a handle is local and never blocks, but for the owner's deleter of a borrowed tensor.
//! - Without `unsafe`, a program cannot touch memory outside a live allocation, misuse the library's
//!   state, reach one of its exits through an argument, or wait unexplained. It can race, which gives
//!   unspecified values.
//!
//! # Features
//!
//! | Feature | Adds |
//! |---|---|
//! | `dlpack` | Exchanges tensors with PyTorch, CuPy and their kin: `Pe::from_dlpack`, `View::to_dlpack` |
//! | `download` | Fetches NVIDIA's SDK at build time if none is installed |
//! | `emulator` | A CPU stand-in for the GPU, used only on request |
//! | `log` | Sends warnings to the `log` crate, with the target `nvshmem` |
//! | `mpi` | Start-up from an rsmpi communicator |
//! | `nvrtc` | Compiles kernels at run time |
//! | `nvtx` | Shows each call in Nsight, with its size and peer |

mod batch;
mod collective;
mod config;
mod emulator;
mod error;
mod job;
mod kernel;
mod lifecycle;
mod machine;
mod memory;
mod ops;
mod pattern;
mod pe;
mod runtime;
mod shim;
mod team;
mod testing;
mod token;

pub use nvshmem_device::{
    And, AtomicInteger, AtomicValue, Block, Compare, Integer, Max, Min, Number, Or, PeId, Product,
    Reduce, Scope, SignalSpan, Span, Sum, TeamHandle, Thread, Update, Warp, Xor,
};

/// The release of cudarc that this crate's contexts, streams and slices come from.
pub use cudarc;

pub use batch::{Batch, Plan};
pub use collective::{Average, Located, Reduction, TeamQueue};
pub use config::{Algorithm, Config, Races};
pub use error::{Error, Result};
pub use job::{Job, Outcome, emulate_without_gpu, is_emulated, is_replayed};
#[cfg(feature = "nvrtc")]
pub use kernel::CudaSource;
pub use kernel::{Blocks, ConstPointer, Kernel, Launch, Module, MutPointer, Symmetric, kernels};
#[cfg(feature = "mpi")]
pub use lifecycle::{Communicator, init_mpi, init_mpi_native};
pub use lifecycle::{Context, LibraryGuard, UniqueId, attach, init};
pub use machine::{Link, Topology};
#[cfg(feature = "dlpack")]
pub use memory::dlpack::{Dlpack, Tensor};
pub use memory::{
    BlockingDestination, BlockingSource, Buffer, Destination, Held, MulticastView, PeerView, Pool,
    Reclaimed, RegisterError, Registered, Registrable, Remote, Resident, Signal, Signals, Source,
    View,
};
pub use ops::{
    Atomic, Completion, CompletionFuture, Host, Issuer, Queue, Stream, Strides, WaitValue,
};
pub use pattern::{
    Allocator, Channel, Field, Grid, Leaf, StarForest, StartedExchange, UnevenExchange,
};
pub use pe::Pe;
pub use team::Team;
pub use testing::test;

/// For the code that `#[nvshmem::test]` and `kernels!` write. No part of the interface.
#[doc(hidden)]
pub mod __private {
    pub use half::{bf16, f16};
    pub use nvshmem_device::PeId;

    pub use crate::kernel::typed::{Typed, plain_data, same_alignment, same_size};
    pub use crate::testing::{Test, Verdict};
}
