//! The exports that the emulator lacks. Without a stub, a call would reach the real library.

pub fn not_emulated(name: &str) -> ! {
    fail!("{name} is not emulated: it needs a GPU")
}

pub fn no_host_atomics(name: &str) -> ! {
    fail!("{name}: the library's atomics do nothing on the host; they need a kernel")
}

stubs! {
    not_emulated:
    nvshmem_debug_log nvshmem_global_exit nvshmem_team_get_config
    nvshmemx_culibrary_init nvshmemx_culibrary_finalize
    // Added after 3.4.5.
    nvshmemx_buffer_register_symmetric_at_preferred_address nvshmemx_collective_launch
    nvshmemx_collective_launch_attr nvshmemx_collective_launch_query_gridsize nvshmemx_flush
    nvshmemx_qp_create nvshmemx_region_is_active nvshmemx_region_start
    nvshmemx_region_stop nvshmemx_signal_counted_reset
}

stubs! {
    no_host_atomics:
    nvshmemx_half_atomic_add nvshmemx_float_atomic_add nvshmemx_double_atomic_add
    nvshmemx_half_atomic_fetch_add nvshmemx_float_atomic_fetch_add nvshmemx_double_atomic_fetch_add
}
