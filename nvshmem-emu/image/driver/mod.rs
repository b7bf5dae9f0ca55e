//! The CUDA driver's ABI, under the names of both CUDA 12 and 13. Launches are in `kernel`.

mod abi;
mod allocation;
mod capture;
pub mod context;
pub mod copy;
pub mod device;
pub mod event;
mod graph;
mod image;
mod mapping;
pub mod module;
mod status;
pub mod stream;
mod stubs;
mod work;

pub use abi::{Handle, Out, Text, valid};
use abi::{Table, new_handle};
pub use allocation::{cuMemAlloc_v2, cuMemFree_v2, pin, unpin};
pub use status::{Error, Status};
pub use work::stream::Stream;
