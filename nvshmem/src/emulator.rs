//! What this crate tells the emulator, which is all absent on a GPU.

/// Whether this process runs on the emulator.
pub(crate) fn is_loaded() -> bool {
    // SAFETY: the name is a C string.
    !unsafe { libc::dlsym(libc::RTLD_DEFAULT, c"nvshmem_rs_emulator".as_ptr()) }.is_null()
}
