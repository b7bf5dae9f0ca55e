//! The compiled C loops that our calls are timed against.

use std::ffi::c_void;

use nvshmem::Queue;

use crate::harness::Contender;

#[derive(Clone, Copy)]
#[repr(C)]
pub struct Operands {
    pub dst: *mut f32,
    pub src: *mut f32,
    pub signal: *mut u64,
    /// Of a transfer, or of one member's block in a collective.
    pub bytes: usize,
    pub stream: *mut c_void,
    pub pe: i32,
}

pub type Loop = unsafe extern "C" fn(&Operands, usize);

macro_rules! loops {
    ($($name:ident)*) => {
        unsafe extern "C" {
            $(pub fn $name(operands: &Operands, times: usize);)*
        }
    };
}

loops! {
    c_put c_get c_put_nbi c_get_nbi c_put_blocking c_get_blocking c_put_column c_get_column
    c_put_value c_put_value_blocking c_get_value_blocking c_idle_quiet
    c_put_signal c_put_signal_nbi c_signal_set c_signal_add c_fetch_signal
    c_wait_signal c_wait_until c_wait_until_all c_wait_until_each
    c_barrier c_team_barrier c_sync c_barrier_blocking c_sync_blocking
    c_allocate c_many_puts
    c_bare_all_reduce c_all_reduce c_reduce_scatter c_all_gather c_all_to_all c_broadcast
}

/// A contender that runs one of the loops while it holds the library's lock.
///
/// # Safety
/// The operands are what the loop's C call needs, for as long as the contender lives.
pub unsafe fn c_loop<'a>(queue: &'a Queue, run: Loop, operands: Operands) -> Contender<'a> {
    // SAFETY: the caller vouches for the operands, and the harness holds the lock.
    Contender::foreign(queue, move |times| unsafe { run(&operands, times) })
}
