//! What the code of [`kernels!`](crate::kernels) calls. No part of the interface.

use std::ffi::c_void;
use std::marker::PhantomData;
use std::sync::Arc;

use bytemuck::Pod;
use cudarc::driver::{LaunchConfig, result};
use nvshmem_device::{SignalSpan, Span, TeamHandle};

use super::blocks::Blocks;
use super::module::{Kernel, Module};
use super::parameter::{ConstPointer, Symmetric};
use crate::error::Result;
use crate::memory::{Destination, Signals};
use crate::ops::Queue;
use crate::pe::Pe;
use crate::runtime::StreamCall;
use crate::team::Team;
use crate::token::Token;

/// A kernel's symbol, whether its launches are always collective, and its threads or 0 for any.
pub type Entry = (&'static str, bool, u32);

/// The kernels of the struct `K`. The parameter keeps two such structs from trading theirs.
#[derive(Clone, Debug)]
pub struct Typed<K> {
    kernels: Arc<[(Kernel, Entry)]>,
    module: Module,
    owner: PhantomData<fn(K) -> K>,
}

impl<K> Typed<K> {
    /// # Safety
    /// The methods of `K` were written for these kernels of this image.
    pub unsafe fn load(pe: &Pe, image: &[u8], entries: &[Entry]) -> Result<Self> {
        let module = Module::load(pe, image)?;
        let kernels = entries.iter().map(|&entry| Ok((module.kernel(entry.0)?, entry)));
        Ok(Self { kernels: kernels.collect::<Result<_>>()?, module, owner: PhantomData })
    }

    /// The module that holds them.
    pub fn module(&self) -> &Module {
        &self.module
    }

    /// Begins a launch of the kernel at `index`.
    #[inline]
    #[track_caller]
    pub fn begin<'a>(&'a self, index: usize, queue: &'a Queue, blocks: Blocks) -> Result<Call<'a>> {
        let (kernel, (_, collective, threads)) = &self.kernels[index];
        if ![0, blocks.threads()].contains(threads) {
            let asked = blocks.threads();
            let reason =
                format!("a block of {asked} threads was asked for, and it takes {threads}");
            return Err(kernel.invalid(reason));
        }
        let blocks = if *collective { blocks.collective() } else { blocks };
        let mut call = queue.call("launch")?;
        call.exposes = true;
        Ok(Call { call, kernel, blocks })
    }
}

/// A launch that is gathering its arguments.
#[derive(Debug)]
pub struct Call<'a> {
    call: StreamCall<'a>,
    kernel: &'a Kernel,
    blocks: Blocks,
}

impl Call<'_> {
    #[inline]
    pub fn span<T>(&self, memory: &impl Symmetric<T>) -> Result<Span<T>> {
        let (owner, span) = memory.parts(Token);
        owner.admit(&self.call).map(|()| span)
    }

    #[inline]
    pub fn signals(&self, signals: &Signals) -> Result<SignalSpan> {
        self.span(&&signals.0).map(|_| signals.span())
    }

    #[inline]
    pub fn team(&self, team: &Team) -> Result<TeamHandle> {
        self.call.admit(team.shared.runtime, &team.shared).map(|()| team.shared.handle)
    }

    #[inline]
    pub fn pointer<T>(
        &self,
        memory: impl ConstPointer<T>,
        rest: impl FnOnce(u64) -> Result<()>,
    ) -> Result<()> {
        memory.point(&self.call, rest)
    }

    #[inline]
    pub fn cells<T>(
        &self,
        memory: impl Destination<T>,
        rest: impl FnOnce([u64; 2]) -> Result<()>,
    ) -> Result<()> {
        memory.lend(&self.call, |local| rest([local.address, local.len as u64]))
    }

    /// # Safety
    /// Each of `arguments` leads to a value of its parameter's type, and the kernel is sound with
    /// them.
    pub unsafe fn finish(&self, arguments: &mut [*mut c_void]) -> Result<()> {
        let Self { call, kernel, blocks } = self;
        let launch = if blocks.collective {
            result::launch_cooperative_kernel
        } else {
            result::launch_kernel
        };
        let (function, stream) = (kernel.function().cu_function(), call.stream.cuda.cu_stream());
        kernel.start(call, *blocks, |LaunchConfig { grid_dim, block_dim, shared_mem_bytes }| {
            // SAFETY: the caller vouches for the kernel, and its module is registered.
            Ok(unsafe {
                launch(function, grid_dim, block_dim, shared_mem_bytes, stream, arguments)
            }?)
        })
    }
}

#[diagnostic::on_unimplemented(
    message = "`{Self}` has {RUST} bytes in Rust, but {KERNEL} in the kernels",
    label = "the kernels take this type",
    note = "give it `#[repr(C)]`, and the same fields in the same order on both sides"
)]
pub trait SameSize<const RUST: usize, const KERNEL: usize> {}
#[diagnostic::do_not_recommend]
impl<T, const N: usize> SameSize<N, N> for T {}

#[diagnostic::on_unimplemented(
    message = "`{Self}` is aligned to {RUST} bytes in Rust, but to {KERNEL} in the kernels",
    label = "the kernels take this type",
    note = "give it the same fields on both sides, and `#[repr(C, align({KERNEL}))]`"
)]
pub trait SameAlignment<const RUST: usize, const KERNEL: usize> {}
#[diagnostic::do_not_recommend]
impl<T, const N: usize> SameAlignment<N, N> for T {}

/// Compiles only if the two sizes are equal.
pub const fn same_size<T: SameSize<RUST, KERNEL> + Copy, const RUST: usize, const KERNEL: usize>() {
}

/// Compiles only if the two alignments are equal.
pub const fn same_alignment<
    T: SameAlignment<RUST, KERNEL>,
    const RUST: usize,
    const KERNEL: usize,
>() {
}

/// Compiles only if any bits are a `T`.
pub const fn plain_data<T: Pod>() {}
