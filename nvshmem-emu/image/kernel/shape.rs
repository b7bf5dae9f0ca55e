//! What a kernel asks of the GPU: its parameters, its limits and its occupancy.

use std::ffi::{c_int, c_uint, c_void};
use std::sync::Arc;
use std::sync::atomic::Ordering::SeqCst;

use crate::driver::device::{
    BLOCKS_PER_MULTIPROCESSOR, MULTIPROCESSORS, SHARED_PER_BLOCK, SHARED_PER_MULTIPROCESSOR,
    SHARED_RESERVED, THREADS_PER_BLOCK, THREADS_PER_MULTIPROCESSOR,
};
use crate::driver::module::{Function, Module};
use crate::driver::{Error, Handle, Out, Status, valid};
use crate::ptx::{self, Needs};

const MOST_DYNAMIC_SHARED: c_uint = 8;

/// A kernel whose code has been read.
pub struct Kernel {
    function: Arc<Function>,
    pub module: Arc<Module>,
    pub index: usize,
    pub needs: Arc<Needs>,
}

impl Kernel {
    pub fn find(function: Handle) -> Status<Self> {
        let function = Function::find(function)?;
        let (module, index) = function.code()?;
        let needs =
            module.program.needs(index).map_err(|error| Error::INVALID_PTX.because(error))?;
        Ok(Self { function, module, index, needs })
    }

    pub fn head(&self) -> &ptx::Kernel {
        &self.module.program.kernels()[self.index]
    }

    fn most_threads(&self) -> c_int {
        let bound = self.head().required_threads.or(self.head().max_threads);
        let product = |sizes: [u32; 3]| sizes.into_iter().fold(1, u32::saturating_mul);
        bound.map_or(u32::MAX, product).min(THREADS_PER_BLOCK as u32) as c_int
    }

    fn static_shared(&self) -> c_int {
        self.needs.shared_bytes.min(1 << 30) as c_int
    }

    fn most_dynamic_shared(&self) -> c_int {
        match self.function.shared_allowed.load(SeqCst) {
            -1 => SHARED_PER_BLOCK - self.static_shared(),
            allowed => allowed,
        }
    }

    /// How many such blocks a multiprocessor holds. Registers set no limit here.
    pub fn blocks_each(&self, threads: u32, dynamic_shared: usize) -> c_int {
        let threads = c_int::try_from(threads).unwrap_or(c_int::MAX);
        let dynamic = c_int::try_from(dynamic_shared).unwrap_or(c_int::MAX);
        if !(1..=self.most_threads()).contains(&threads) || dynamic > self.most_dynamic_shared() {
            return 0;
        }
        let by_threads = THREADS_PER_MULTIPROCESSOR / ((threads + 31) / 32 * 32);
        let by_shared =
            SHARED_PER_MULTIPROCESSOR / (self.static_shared() + dynamic + SHARED_RESERVED);
        by_threads.min(by_shared).min(BLOCKS_PER_MULTIPROCESSOR)
    }
}

/// What is not listed is 0.
#[unsafe(no_mangle)]
extern "C" fn cuFuncGetAttribute(value: Out<c_int>, attribute: c_uint, function: Handle) -> Status {
    let kernel = Kernel::find(function)?;
    value.give(match attribute {
        0 => kernel.most_threads(),
        1 => kernel.static_shared(),
        MOST_DYNAMIC_SHARED => kernel.most_dynamic_shared(),
        _ => 0,
    })
}

/// The other attributes are hints, or concern clusters, which a launch refuses.
#[unsafe(no_mangle)]
pub extern "C" fn cuFuncSetAttribute(function: Handle, attribute: c_uint, value: c_int) -> Status {
    let kernel = Kernel::find(function)?;
    if attribute == MOST_DYNAMIC_SHARED {
        let room = SHARED_PER_MULTIPROCESSOR - SHARED_RESERVED - kernel.static_shared();
        valid((0..=room).contains(&value))?;
        kernel.function.shared_allowed.store(value, SeqCst);
    }
    Ok(())
}

#[unsafe(no_mangle)]
extern "C" fn cuFuncSetCacheConfig(function: Handle, _hint: c_uint) -> Status {
    Function::find(function).map(drop)
}

#[unsafe(no_mangle)]
extern "C" fn cuFuncGetParamInfo(
    function: Handle,
    index: usize,
    offset: Out<usize>,
    size: Out<usize>,
) -> Status {
    let (module, kernel) = Function::find(function)?.code()?;
    let parameters = &module.program.kernels()[kernel].parameters;
    let parameter = parameters.get(index).ok_or(Error::INVALID_VALUE)?;
    size.set(parameter.size);
    offset.give(parameter.offset)
}

#[unsafe(no_mangle)]
pub extern "C" fn cuOccupancyMaxActiveBlocksPerMultiprocessor(
    blocks: Out<c_int>,
    function: Handle,
    threads: c_int,
    shared_bytes: usize,
) -> Status {
    valid(threads > 0)?;
    blocks.give(Kernel::find(function)?.blocks_each(threads as u32, shared_bytes))
}

#[unsafe(no_mangle)]
extern "C" fn cuOccupancyMaxActiveBlocksPerMultiprocessorWithFlags(
    blocks: Out<c_int>,
    function: Handle,
    threads: c_int,
    shared_bytes: usize,
    _flags: c_uint,
) -> Status {
    cuOccupancyMaxActiveBlocksPerMultiprocessor(blocks, function, threads, shared_bytes)
}

#[unsafe(no_mangle)]
extern "C" fn cuOccupancyMaxPotentialBlockSize(
    blocks: Out<c_int>,
    threads: Out<c_int>,
    function: Handle,
    shared_bytes_for: *const c_void,
    shared_bytes: usize,
    limit: c_int,
) -> Status {
    let kernel = Kernel::find(function)?;
    let most = kernel.most_threads().min(if limit > 0 { limit } else { c_int::MAX });
    // SAFETY: the caller promises null or a function of this type.
    let callback: Option<extern "C" fn(c_int) -> usize> =
        unsafe { std::mem::transmute(shared_bytes_for) };
    let shared_bytes = callback.map_or(shared_bytes, |callback| callback(most));
    threads.give(most)?;
    blocks.give(MULTIPROCESSORS * kernel.blocks_each(most as u32, shared_bytes))
}
