//! Raw declarations of NVIDIA's NVSHMEM host library, under their C names.
//!
//! They cover what `libnvshmem_host.so.3` of release 3.4.5 declares and exports, and they suit later
//! releases too. The `bindgen` feature generates them from the SDK found instead. [`newer`] has what
//! later releases added, and the `nvshmem` crate is the safe interface.
//!
//! C's `nvshmem_init`, `nvshmemx_init_attr` and `nvshmem_finalize` are inline calls into the static
//! device library. Use [`nvshmemx_hostlib_init_attr`], with [`NVSHMEMX_INIT_ATTR_INITIALIZER`], and
//! [`nvshmemx_hostlib_finalize`]. The host atomics are exported, but only print an error.
//!
//! # Linking
//!
//! An executable records the library's absolute path, and runs with no variable set. One built with
//! `NVSHMEM_RS_PORTABLE=1` records only its name, and finds it through `LD_LIBRARY_PATH`.
//!
//! The build script of a package that depends on this one directly is given:
//!
//! | Variable | Value |
//! |---|---|
//! | `DEP_NVSHMEM_INCLUDE`, `DEP_NVSHMEM_LIB` | NVSHMEM's folders |
//! | `DEP_NVSHMEM_VERSION`, `DEP_NVSHMEM_CUDA_VERSION` | Releases, such as `3.4.5` and `13.0.88` |
//! | `DEP_NVSHMEM_NVCC` | The path of nvcc |
//! | `DEP_NVSHMEM_CUDA_INCLUDE` | CUDA's header folders, joined as in `PATH` |
//! | `DEP_NVSHMEM_CUDA_LIB` | CUDA's library folder |
//!
//! Under `DOCS_RS` no SDK is needed, and only `DEP_NVSHMEM_VERSION` is set.
#![allow(non_camel_case_types)]

#[allow(
    missing_docs,
    non_snake_case,
    non_upper_case_globals,
    clippy::all,
    clippy::undocumented_unsafe_blocks
)]
mod bindings {
    use std::ffi;

    use crate::cuda::*;

    // Private, so that a glob import does not clash with the `half` crate.
    type half = __half;

    #[cfg(generated)]
    include!(concat!(env!("OUT_DIR"), "/bindings.rs"));
    #[cfg(not(generated))]
    include!("bindings.rs");
}
mod cuda;
mod initializers;
pub mod newer;
#[doc(hidden)]
pub mod static_state;

pub use bindings::*;
pub use cuda::*;
pub use initializers::*;
