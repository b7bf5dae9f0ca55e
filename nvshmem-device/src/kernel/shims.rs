//! The functions of `rust_shims.cu`.

macro_rules! shims {
    ($(fn $name:ident($($argument:ident: $type:ty),*) $(-> $result:ty)?;)*) => {$(
        #[cfg(target_arch = "nvptx64")]
        unsafe extern "C" {
            #[link_name = concat!("nvshmem_rs_device_", stringify!($name))]
            pub(in crate::kernel) fn $name($($argument: $type),*) $(-> $result)?;
        }

        #[cfg(not(target_arch = "nvptx64"))]
        #[allow(clippy::too_many_arguments)]
        pub(in crate::kernel) unsafe fn $name($(_: $type),*) $(-> $result)? {
            // SAFETY: it only panics.
            unsafe { crate::kernel::ptx::on_host() }
        }
    )*};
}

pub(super) use shims;

/// Declares a shim's three forms, and a function that picks one by scope.
macro_rules! scoped {
    ($($name:ident = $thread:ident, $warp:ident, $block:ident($($argument:ident: $type:ty),*);)*) => {$(
        shims! {
            fn $thread($($argument: $type),*);
            fn $warp($($argument: $type),*);
            fn $block($($argument: $type),*);
        }

        #[inline(always)]
        #[allow(clippy::too_many_arguments)]
        pub(super) unsafe fn $name<S: Scope>($($argument: $type),*) {
            // SAFETY: the caller's promise is the shim's.
            unsafe {
                match S::CODE {
                    Thread::CODE => $thread($($argument),*),
                    Warp::CODE => $warp($($argument),*),
                    _ => $block($($argument),*),
                }
            }
        }
    )*};
}

use crate::{Scope, Thread, Warp};

shims! {
    fn fail(
        file: *const u8, file_len: u32, line: u32, format: *const u8,
        text: *const u8, text_len: u32, a: usize, b: usize, c: usize
    ) -> !;
    fn global_exit(status: i32) -> !;
    fn refused() -> u32;
    fn dynamic_shared() -> *mut u8;
    fn my_pe() -> i32;
    fn n_pes() -> i32;
    fn team_size(team: i32) -> i32;
    fn team_rank(team: i32) -> i32;
    fn team_pe(team: i32, rank: i32) -> i32;
    fn team_rank_of(team: i32, pe: i32) -> i32;
    fn peer_pointer(address: *mut u8, pe: i32) -> *mut u8;
    fn fence();
    fn quiet();
    fn put_word(dst: *mut u8, word: u64, bytes: u32, pe: i32);
    fn get_word(src: *mut u8, bytes: u32, pe: i32) -> u64;
    fn atomic(
        kind: u32, fetch: u32, target: *mut u8, bytes: u32, operand: u64, expected: u64, pe: i32
    ) -> u64;
    fn add_float(element: u32, fetch: u32, target: *mut u8, operand: u64, pe: i32) -> u64;
    fn multicast_store(team: i32, dst: *mut u8, low: u64, high: u64);
    fn multicast_load(team: i32, src: *mut u8, element: u32, op: u32, total: *mut [u32; 4]);
    fn signal(word: *mut u64, op: i32, value: u64, pe: i32);
    fn fetch_signal(word: *mut u64) -> u64;
    fn wait_signal(word: *mut u64, how: i32, value: u64);
    fn watch(kind: u32, element: u32, at: *mut u8, count: usize, how: i32, value: u64) -> usize;
    fn watch_set(
        kind: u32, element: u32, at: *mut u8, count: usize, how: i32, value: u64,
        values: *mut u8, skipped: *mut u8, indices: *mut u8
    ) -> usize;
}

scoped! {
    put = put_thread, put_warp, put_block(dst: *mut u8, src: *mut u8, bytes: usize, pe: i32);
    get = get_thread, get_warp, get_block(dst: *mut u8, src: *mut u8, bytes: usize, pe: i32);
    put_nbi = put_nbi_thread, put_nbi_warp, put_nbi_block(
        dst: *mut u8, src: *mut u8, bytes: usize, pe: i32
    );
    get_nbi = get_nbi_thread, get_nbi_warp, get_nbi_block(
        dst: *mut u8, src: *mut u8, bytes: usize, pe: i32
    );
    put_signal = put_signal_thread, put_signal_warp, put_signal_block(
        dst: *mut u8, src: *mut u8, bytes: usize, pe: i32, word: *mut u64, op: i32, value: u64
    );
    put_signal_nbi = put_signal_nbi_thread, put_signal_nbi_warp, put_signal_nbi_block(
        dst: *mut u8, src: *mut u8, bytes: usize, pe: i32, word: *mut u64, op: i32, value: u64
    );
    flush = flush_thread, flush_warp, flush_block();
    collective_maxloc = collective_maxloc_thread, collective_maxloc_warp, collective_maxloc_block(
        team: i32, dst: *mut u8, src: *mut u8, bytes: usize
    );
    barrier = barrier_thread, barrier_warp, barrier_block(team: i32);
    sync = sync_thread, sync_warp, sync_block(team: i32);
    collective = collective_thread, collective_warp, collective_block(
        team: i32, kind: u32, dst: *mut u8, src: *mut u8, bytes: usize,
        element: u32, op: u32, root: u32
    );
}

#[cfg(target_arch = "nvptx64")]
unsafe extern "C" {
    /// CUDA's own, which takes the values packed.
    pub(super) fn vprintf(format: *const u8, words: *const u64) -> i32;
}

#[cfg(not(target_arch = "nvptx64"))]
pub(super) unsafe fn vprintf(_: *const u8, _: *const u64) -> i32 {
    // SAFETY: it only panics.
    unsafe { super::ptx::on_host() }
}

/// Whether the SDK's release is this one of 3 or a later one. `nvshmem-build` says which it is.
pub(super) const fn sdk_has(minor: u32) -> bool {
    match option_env!("NVSHMEM_RS_SDK_MINOR") {
        Some(text) => matches!(u32::from_str_radix(text, 10), Ok(found) if found >= minor),
        None => true,
    }
}
