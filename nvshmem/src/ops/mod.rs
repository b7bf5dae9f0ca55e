//! Operations between two PEs.

mod atomic;
mod blocking;
mod blocking_wait;
mod cancel;
mod completion;
pub(crate) mod counted;
#[cfg(feature = "dlpack")]
mod dlpack_streams;
mod future;
pub(crate) mod issue;
mod queue;
pub(crate) mod signal;
pub(crate) mod strides;
pub(crate) mod table;
pub(crate) mod transfer;
mod transfer_calls;
mod wait;

pub use self::atomic::Atomic;
pub use self::completion::Completion;
pub use self::future::CompletionFuture;
pub use self::queue::{Host, Issuer, Queue, Stream};
pub use self::wait::WaitValue;
pub use nvshmem_device::Strides;
