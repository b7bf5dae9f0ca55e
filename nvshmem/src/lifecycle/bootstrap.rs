//! How the PEs find each other.

use super::unique_id::UniqueId;

#[derive(Clone, Copy, Debug)]
pub(crate) enum Bootstrap<'a> {
    UniqueId(&'a UniqueId),
    /// Whatever `NVSHMEM_BOOTSTRAP` names, which asks the launcher.
    Launcher,
    /// The library's MPI plug-in, given a pointer to the communicator.
    #[cfg(feature = "mpi")]
    Mpi(*mut std::ffi::c_void),
    /// Other code has started the library.
    Attach,
}
