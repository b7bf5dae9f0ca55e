//! The token through which threads communicate.

use core::marker::PhantomData;

use super::check::check;
use super::place::{block_dim, thread_idx};
use super::ptx::ptx;
use crate::{Block, Scope, Thread, Warp};

/// The threads of one [`Thread`], [`Warp`] or [`Block`], acting together.
///
/// When one thread of a warp or a block calls a method that transfers, synchronises or combines, all
/// must. A transfer or a collective traps unless they pass the same arguments. Threads that part ways
/// otherwise get unspecified values or hang, which the host reports; they never leave their memory.
///
/// Every scope has transfers, collectives, votes and reductions. Single values, atomics, signals and
/// waits belong to `Group<Thread>` alone:
///
/// ```compile_fail,E0599
/// # use nvshmem_device::{Block, Span, kernel::{Group, next_pe}};
/// fn count(block: Group<Block>, counters: Span<u32>) {
///     block.atomic_add(counters.at(next_pe()), 0, 1);
/// }
/// ```
#[derive(Clone, Copy, Debug)]
pub struct Group<S>(PhantomData<(S, *const ())>);

impl Group<Thread> {
    /// The calling thread on its own.
    #[inline(always)]
    pub fn thread() -> Self {
        Self(PhantomData)
    }
}

impl Group<Warp> {
    /// The calling thread's warp, which must be full unless it is the whole block.
    #[inline(always)]
    #[track_caller]
    pub fn warp() -> Self {
        let (rank, size) = (Group::block().rank(), Group::block().size());
        let full = size < 32 || rank | 31 < size;
        check!(full, "the last warp of a block of %lu threads is not full", size);
        Self(PhantomData)
    }
}

impl Group<Block> {
    /// The calling thread's block.
    #[inline(always)]
    pub fn block() -> Self {
        Self(PhantomData)
    }
}

impl<S: Scope> Group<S> {
    /// [`thread`](Group::thread), [`warp`](Group::warp) or [`block`](Group::block), by its scope.
    ///
    /// # Safety
    /// Nothing is required. Those three are safe.
    #[inline(always)]
    #[track_caller]
    pub unsafe fn new() -> Self {
        if S::CODE == Warp::CODE {
            Group::warp();
        }
        Self(PhantomData)
    }

    /// The number of threads.
    #[inline(always)]
    pub fn size(self) -> usize {
        let dim = block_dim();
        let block = (dim.x * dim.y * dim.z) as usize;
        match S::CODE {
            Thread::CODE => 1,
            Warp::CODE => block.min(32),
            _ => block,
        }
    }

    /// The calling thread's number in the group.
    #[inline(always)]
    pub fn rank(self) -> usize {
        let (at, dim) = (thread_idx(), block_dim());
        let in_block = (at.x + dim.x * (at.y + dim.y * at.z)) as usize;
        match S::CODE {
            Thread::CODE => 0,
            Warp::CODE => in_block % 32,
            _ => in_block,
        }
    }

    /// Waits for the group's threads, and makes their earlier writes visible to one another.
    #[doc(alias = "__syncthreads", alias = "__syncwarp")]
    #[inline(always)]
    pub fn sync_threads(self) {
        // SAFETY: these forms of the barriers are defined for threads that have diverged or exited.
        unsafe {
            match S::CODE {
                Thread::CODE => {}
                Warp::CODE => ptx!("bar.warp.sync 0xffffffff;"),
                _ => ptx!("barrier.sync 0;"),
            }
        }
    }
}
