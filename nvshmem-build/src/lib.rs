//! Finds the NVSHMEM SDK and compiles kernels against it, for build scripts.
//!
//! ```no_run
//! // build.rs
//! nvshmem_build::Kernels::new().file("src/stencil.cu").module("stencil");
//! ```
//!
//! The program embeds the result with `nvshmem::kernels!(struct Stencil = "stencil")`.
//!
//! | Variable | Effect |
//! |---|---|
//! | `NVSHMEM_HOME`, `CUDA_HOME` | The NVSHMEM and the CUDA toolkit to use. A wrong one is an error. |
//! | `NVSHMEM_RS_DOWNLOAD_DIR` | Where the `download` feature keeps wheels; by default `~/.cache/nvshmem-rs`. |
//! | `NVSHMEM_RS_CUDA_ARCHS` | The default architectures, such as `90` or `80,90`. |
//! | `NVSHMEM_RS_KERNEL_CACHE` | A folder in which builds share compiled kernels. |

mod cargo;
mod error;
mod kernels;
mod lock;
mod process;
mod sdk;

pub use error::Error;
pub use kernels::{Kernels, RustKernels};
#[doc(hidden)]
pub use kernels::{emulated, signature};
pub use sdk::{Nvshmem, Origin, Place, Sdk, Survey, Toolkit, Version};

type Result<T, E = Error> = std::result::Result<T, E>;
