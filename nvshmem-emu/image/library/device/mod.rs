//! NVSHMEM's device functions, which the kernels' PTX leaves as calls.
//!
//! Each reads its arguments, and then does what the host's form of the operation does.

mod calls;
mod collective;
mod names;
mod query;
mod request;
mod transfer;
mod watch;

pub use calls::Calls;
pub use names::Function;
