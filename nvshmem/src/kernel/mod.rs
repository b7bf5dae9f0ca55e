//! Users' kernels: loading them, compiling them at run time and launching them.

mod argument;
mod blocks;
#[cfg(feature = "nvrtc")]
mod cache;
mod image;
#[cfg(feature = "nvrtc")]
mod includes;
mod launch;
mod module;
mod names;
mod parameter;
mod probe;
mod refusals;
#[cfg(feature = "nvrtc")]
mod source;
mod start;
pub(crate) mod typed;
pub(crate) mod version;

/// Defines a struct with a method for each kernel of a module that this package's build script made.
///
/// ```ignore
/// // build.rs: nvshmem_build::Kernels::new().file("src/stencil.cu").module("stencil");
/// // stencil.cu: __global__ void scale(Span<float> cells, float factor) { .. }
/// nvshmem::kernels!(pub struct Stencil = "stencil");
///
/// let stencil = Stencil::load(pe)?;
/// // SAFETY: the kernel stays within its span.
/// unsafe { stencil.scale(&q, Blocks::covering(cells.len(), 256), &cells, 1.5) }?;
/// ```
///
/// `load` is as [`Module::load`], and the struct dereferences to that [`Module`]. A method takes a
/// [`Queue`](crate::Queue), the [`Blocks`], and then the kernel's own parameters:
///
/// | In the kernel | In the method |
/// |---|---|
/// | `Span<T>`, `Span<const T>` | [`Symmetric<T>`] |
/// | `const T*`, `T*` | [`ConstPointer<T>`], [`MutPointer<T>`] |
/// | `SignalSpan` | [`&Signals`](crate::Signals) |
/// | `TeamHandle`, `nvshmem_team_t` | [`&Team`](crate::Team) |
/// | A number, `bool`, or one of CUDA's vectors | The same, or an array |
/// | Any other type | The type of that name where the macro stands, which must have the same layout |
///
/// A method is `unsafe` unless its kernel is a safe Rust function. A graph that captures a launch
/// keeps its kernel, buffers, signals and teams alive.
///
/// The method for `app::step<float, 4>` is `app_step_float_4`. To have only some kernels, list their
/// methods: `kernels!(struct Stencil = "stencil" { scale, shift })`.
///
pub use nvshmem_macros::kernels;

pub use self::blocks::Blocks;
pub use self::launch::Launch;
pub use self::module::{Kernel, Module};
pub use self::parameter::{ConstPointer, MutPointer, Symmetric};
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
