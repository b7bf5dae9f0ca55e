//! Stand-ins for the safe crate's own kernels. `abi.rs` repeats that crate's specification.

#[allow(dead_code, reason = "the safe crate makes these values, and they are only read here")]
mod abi;
mod collective;
mod signal;
mod transfer;

use std::ffi::c_void;
use std::sync::Arc;

use crate::driver::stream::Stream;
use crate::driver::{Error, Status};
use crate::library::Job;

/// The first entry of a launch's array of arguments.
#[repr(transparent)]
pub struct Argument(*const c_void);

pub struct Launch<'a> {
    pub stream: &'a Stream,
    /// Whether the kernel's module has the library's state.
    pub registered: bool,
    pub blocks: u64,
    /// The threads of each block.
    pub threads: u32,
    pub arguments: Option<&'a Argument>,
}

/// The threads of one group, or `None` for a whole block.
type Scope = Option<u32>;

type Kernel = fn(&Launch, &'static str, Scope) -> Status;

const KERNELS: [(&str, Kernel, Scope); 13] = [
    ("nvshmem_rs_transfer_thread", transfer::scoped, Some(1)),
    ("nvshmem_rs_transfer_warp", transfer::scoped, Some(32)),
    ("nvshmem_rs_transfer_block", transfer::scoped, None),
    ("nvshmem_rs_copy_rows", transfer::copy_rows, None),
    ("nvshmem_rs_atomic", transfer::atomic, Some(1)),
    ("nvshmem_rs_signal", signal::signal, Some(1)),
    ("nvshmem_rs_batch", transfer::batch, Some(32)),
    ("nvshmem_rs_collective_thread", collective::scoped, Some(1)),
    ("nvshmem_rs_collective_warp", collective::scoped, Some(32)),
    ("nvshmem_rs_collective_block", collective::scoped, None),
    ("nvshmem_rs_direct_copy", collective::direct_copy, None),
    ("nvshmem_rs_direct_reduce", collective::direct_reduce, None),
    ("nvshmem_rs_direct_small", collective::direct_small, None),
];

impl Launch<'_> {
    pub fn start(&self, name: &str) -> Status {
        let Some(&(name, kernel, scope)) = KERNELS.iter().find(|(known, ..)| *known == name) else {
            return Err(Error::unsupported(format_args!("the kernel `{name}` needs a GPU")));
        };
        let whole = self.threads.is_multiple_of(scope.unwrap_or(1));
        require!(whole, "{name}: a block of {} threads is not whole warps", self.threads);
        kernel(self, name, scope)
    }

    /// # Safety
    /// `A` is what `abi` says that the kernel takes.
    unsafe fn argument<A: Copy>(&self) -> Status<A> {
        let argument = self.arguments.filter(|it| !it.0.is_null()).ok_or(Error::INVALID_VALUE)?;
        // SAFETY: whoever launches a kernel promises that its arguments are of the right types.
        Ok(unsafe { argument.0.cast::<A>().read_unaligned() })
    }

    fn job(&self, name: &str) -> Arc<Job> {
        require!(self.registered, "{name}: its module was not given to nvshmemx_cumodule_init");
        Job::running(name)
    }

    /// For work that would be done once by each group.
    fn require_one_group(&self, name: &str, scope: Scope) {
        let groups = self.blocks * u64::from(self.threads / scope.unwrap_or(self.threads));
        require!(groups == 1, "{name}: this launch must have one group of threads, not {groups}");
    }
}
