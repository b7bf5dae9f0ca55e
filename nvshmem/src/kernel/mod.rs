//! Users' kernels: loading them, compiling them at run time and launching them.

mod image;
mod launch;
mod module;
mod probe;
mod refusals;
mod share;
#[cfg(feature = "nvrtc")]
mod source;
pub(crate) mod version;

pub use self::launch::Launch;
pub use self::module::{Kernel, Module};
#[cfg(feature = "nvrtc")]
pub use self::source::CudaSource;

/// The bytes of a module that this package's build script made with `nvshmem-build`, for
/// [`Module::load`].
///
/// ```ignore
/// // build.rs: nvshmem_build::Kernels::new().file("src/stencil.cu").module("stencil");
/// let module = nvshmem::Module::load(&pe, nvshmem::include_module!("stencil"))?;
/// ```
#[macro_export]
macro_rules! include_module {
    ($name:literal) => {
        ::core::include_bytes!(::core::concat!(::core::env!("OUT_DIR"), "/", $name, ".fatbin"))
            .as_slice()
    };
}
