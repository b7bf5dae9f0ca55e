//! What releases 3.5 to 3.9.1 added to the host library.
//!
//! Each function is looked up when it is first called, so a program that names one still starts on
//! 3.4.5. There the call gives [`Unavailable`].

use std::ffi::{CStr, c_char, c_int, c_uint, c_void};
use std::fmt;
use std::sync::LazyLock;

use crate::{__half, cudaStream_t, nvshmem_team_t, nvshmemx_vendor_get_version_info};

/// The library that is loaded lacks a function.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Unavailable {
    /// Its C name.
    pub function: &'static str,
    /// The first release that has it, as major, minor and patch numbers.
    pub needs: (u32, u32, u32),
    /// The release that is loaded.
    pub library: (u32, u32, u32),
}

impl fmt::Display for Unavailable {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Self { function, needs: (major, minor, _), library: (a, b, c) } = self;
        write!(
            f,
            "`{function}` needs NVSHMEM {major}.{minor} or later, and the library is {a}.{b}.{c}"
        )
    }
}

impl std::error::Error for Unavailable {}

fn look_up(symbol: &'static [u8], minor: u32) -> Result<usize, Unavailable> {
    let symbol = CStr::from_bytes_with_nul(symbol).expect("the macro ends each name");
    let (mut a, mut b, mut c) = (0, 0, 0);
    // SAFETY: the first call only writes three constants, and the second is given a C string.
    let address = unsafe {
        nvshmemx_vendor_get_version_info(&mut a, &mut b, &mut c);
        libc::dlsym(libc::RTLD_DEFAULT, symbol.as_ptr()) as usize
    };
    let (needs, library) = ((3, minor, 0), (a as u32, b as u32, c as u32));
    // A process may hold a second, newer library that has not been started.
    if library >= needs && address != 0 {
        return Ok(address);
    }
    Err(Unavailable { function: symbol.to_str().expect("the names are ASCII"), needs, library })
}

macro_rules! functions {
    ($($(#[$doc:meta])* $minor:literal: fn $name:ident($($argument:ident: $type:ty),*) -> $output:ty;)*) => {$(
        $(#[$doc])*
        ///
        /// # Errors
        #[doc = concat!("[`Unavailable`] before NVSHMEM 3.", $minor, ".")]
        ///
        /// # Safety
        /// The arguments and the library's state must be those that NVIDIA's manual asks for.
        pub unsafe fn $name($($argument: $type),*) -> Result<$output, Unavailable> {
            type Function = unsafe extern "C" fn($($type),*) -> $output;
            static ADDRESS: LazyLock<Result<usize, Unavailable>> =
                LazyLock::new(|| look_up(concat!(stringify!($name), "\0").as_bytes(), $minor));
            // SAFETY: that is the symbol's type in the headers, and the caller vouches for the call.
            ADDRESS.map(|it| unsafe { std::mem::transmute::<usize, Function>(it)($($argument),*) })
        }
    )*};
}

functions! {
    /// Makes queue pairs, on which kernels can order their network traffic apart. Collective.
    5: fn nvshmemx_qp_create(count: c_int, handles: *mut *mut nvshmemx_qp_handle_t) -> c_int;
    /// Maps memory into the heap, at `address` if that is free. Collective.
    6: fn nvshmemx_buffer_register_symmetric_at_preferred_address(memory: *mut c_void, bytes: usize, address: *mut c_void, flags: c_int) -> *mut c_void;
    /// Blocks until the sources of earlier non-blocking puts may be changed.
    7: fn nvshmemx_flush() -> ();
    /// Holds a stream until the sources of its earlier non-blocking puts may be changed.
    7: fn nvshmemx_flush_on_stream(stream: cudaStream_t) -> ();
    /// On the host, only prints an error.
    7: fn nvshmemx_half_atomic_add(target: *mut __half, value: __half, pe: c_int) -> ();
    /// On the host, only prints an error.
    7: fn nvshmemx_half_atomic_fetch_add(target: *mut __half, value: __half, pe: c_int) -> __half;
    /// On the host, only prints an error.
    7: fn nvshmemx_float_atomic_add(target: *mut f32, value: f32, pe: c_int) -> ();
    /// On the host, only prints an error.
    7: fn nvshmemx_float_atomic_fetch_add(target: *mut f32, value: f32, pe: c_int) -> f32;
    /// On the host, only prints an error.
    7: fn nvshmemx_double_atomic_add(target: *mut f64, value: f64, pe: c_int) -> ();
    /// On the host, only prints an error.
    7: fn nvshmemx_double_atomic_fetch_add(target: *mut f64, value: f64, pe: c_int) -> f64;
    /// Launches a kernel of CUDA's runtime with all its blocks resident. Earlier releases have it in
    /// the device library.
    8: fn nvshmemx_collective_launch(kernel: *const c_void, grid: dim3, block: dim3, arguments: *mut *mut c_void, shared_bytes: usize, stream: cudaStream_t) -> c_int;
    /// Launches a kernel of CUDA's runtime with all its blocks resident, and with launch attributes.
    8: fn nvshmemx_collective_launch_attr(launch: *const nvshmemx_collective_launch_attr_t, kernel: *const c_void, arguments: *mut *mut c_void) -> c_int;
    /// Finds the largest grid for a collective launch.
    8: fn nvshmemx_collective_launch_query_gridsize(kernel: *const c_void, block: dim3, arguments: *mut *mut c_void, shared_bytes: usize, blocks: *mut c_int) -> c_int;
    /// Begins a run of calls to which hints apply.
    8: fn nvshmemx_region_start(region: *mut nvshmemx_region_handle_t, attributes: *const nvshmemx_region_attrs_t) -> c_int;
    /// Ends a run of calls to which hints apply.
    8: fn nvshmemx_region_stop(region: nvshmemx_region_handle_t) -> c_int;
    /// Finds out whether a region with these hints has begun.
    8: fn nvshmemx_region_is_active(hints: u32, is_active: *mut c_int) -> c_int;
    /// Sets a signal that counts bytes back to 0.
    8: fn nvshmemx_signal_counted_reset(signal: *mut u64) -> ();
}

/// The PEs that share NVLink multicast with this one. Before 3.7 the number is an ordinary team's.
pub const NVSHMEM_TEAM_MC_SHARED: nvshmem_team_t = 6;
/// The PEs that fabric handles reach. Before 3.9 the number is an ordinary team's.
pub const NVSHMEM_TEAM_CFT_SHARED: nvshmem_team_t = 7;
/// The PEs that a fabric multicast handle reaches. Before 3.9 the number is an ordinary team's.
pub const NVSHMEM_TEAM_CFT_MC_SHARED: nvshmem_team_t = 8;

/// A queue pair.
pub type nvshmemx_qp_handle_t = c_int;
/// A region that has begun.
pub type nvshmemx_region_handle_t = u64;

/// The hint that a region's non-blocking transfers may be sent together.
pub const NVSHMEMX_REGION_HINT_BATCH_RMA: u32 = 1;
/// Attributes with no hint.
pub const NVSHMEMX_REGION_ATTRS_INITIALIZER: nvshmemx_region_attrs_t =
    nvshmemx_region_attrs_t { hints: 0, reserved: [0; 60] };

#[allow(missing_docs, non_snake_case, reason = "the fields are C's")]
mod structures {
    use super::*;

    /// What [`nvshmemx_region_start`] is told.
    #[derive(Clone, Copy, Debug)]
    #[repr(C)]
    pub struct nvshmemx_region_attrs_t {
        pub hints: u32,
        pub reserved: [c_char; 60],
    }

    /// The size of a grid or a block.
    #[derive(Clone, Copy, Debug)]
    #[repr(C)]
    pub struct dim3 {
        pub x: c_uint,
        pub y: c_uint,
        pub z: c_uint,
    }

    /// A launch, as CUDA's runtime describes it. `attrs` points to `cudaLaunchAttribute`s.
    #[derive(Clone, Copy, Debug)]
    #[repr(C)]
    pub struct cudaLaunchConfig_t {
        pub gridDim: dim3,
        pub blockDim: dim3,
        pub dynamicSmemBytes: usize,
        pub stream: cudaStream_t,
        pub attrs: *mut c_void,
        pub numAttrs: c_uint,
    }

    /// What [`nvshmemx_collective_launch_attr`] is told.
    #[derive(Clone, Copy, Debug)]
    #[repr(C)]
    pub struct nvshmemx_collective_launch_attr_t {
        pub cuda_config: cudaLaunchConfig_t,
    }
}

pub use structures::*;
