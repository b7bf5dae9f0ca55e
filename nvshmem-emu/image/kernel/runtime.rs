//! As much of CUDA's runtime as launchers use, for the code that `link_static` puts in a program.
//!
//! That code asks for each function by name before `main`. Handles and error codes are the driver's.

use std::cell::{Cell, RefCell};
use std::collections::BTreeMap;
use std::ffi::{CStr, c_char, c_int, c_uint};
use std::sync::{Mutex, OnceLock};

use super::launch::{self, Arguments, Config, Extra};
use super::shape;
use crate::driver::device::{self, cuGetErrorName, cuGetErrorString};
use crate::driver::{
    self, Error, Handle, Out, Status, Text, context, copy, event, module, stream, valid,
};
use crate::memory::Place;
use crate::os::lock;

/// The address of the program's fatbin.
static IMAGE: OnceLock<usize> = OnceLock::new();
static MODULE: Mutex<Option<Handle>> = Mutex::new(None);
/// The name on the device of each kernel and variable, by its address on the host.
static NAMES: Mutex<BTreeMap<usize, String>> = Mutex::new(BTreeMap::new());
/// The functions that the program holds calls to, and that are not here.
static LACKING: Mutex<Vec<String>> = Mutex::new(Vec::new());

thread_local! {
    static LAST_ERROR: Cell<Status> = const { Cell::new(Ok(())) };
    static CONFIGS: RefCell<Vec<Config>> = const { RefCell::new(Vec::new()) };
}

#[derive(Clone, Copy)]
#[repr(C)]
struct Dim3(c_uint, c_uint, c_uint);

fn config(grid: Dim3, block: Dim3, shared_bytes: usize, stream: Handle) -> Config {
    let [grid, block] = [grid, block].map(|Dim3(x, y, z)| [x, y, z]);
    Config { grid, block, shared_bytes: shared_bytes.try_into().unwrap_or(c_uint::MAX), stream }
}

fn loaded() -> Status<Handle> {
    let mut module = lock(&MODULE);
    if module.is_none() {
        // SAFETY: the program gave a whole fatbin with its first question.
        *module = Some(unsafe { module::load(*IMAGE.get().expect("it has asked") as _) }?);
    }
    Ok(module.expect("it is loaded"))
}

/// A name without what differs from one compilation of a file to the next. nvcc gives whatever is
/// private to a file the prefix `__nv_static_<length>_<id>`, where the id holds the file's name
/// between two hashes.
fn steady(name: &str) -> String {
    let parts = || {
        let (len, rest) = name.strip_prefix("__nv_static_")?.split_once('_')?;
        let (id, rest) = rest.split_at_checked(len.parse().ok()?)?;
        let (len, file) = id.get(10..)?.split_once('_')?;
        let rest =
            rest.replace(id, "").replace(|c: char| c.is_ascii_digit() && rest.contains(id), "");
        Some(format!("{} {rest}", file.get(..len.parse().ok()?)?))
    };
    parts().unwrap_or_else(|| name.into())
}

/// The index among `names` of what has this address on the host.
fn position(address: usize, names: &[&str]) -> Status<usize> {
    let wanted = lock(&NAMES).get(&address).cloned().ok_or(Error::INVALID_VALUE)?;
    let exact = names.iter().position(|name| *name == wanted);
    exact.or_else(|| names.iter().position(|name| steady(name) == steady(&wanted))).ok_or_else(
        || {
            Error::NO_BINARY_FOR_GPU.because(format_args!(
                "`{wanted}` was not compiled for the emulator. Turn on the `emulator` feature of \
             nvshmem, and name an archive's sources with `Kernels::archive_source`"
            ))
        },
    )
}

fn function(address: usize) -> Status<Handle> {
    let module = module::find(loaded()?)?;
    let names: Vec<_> = module.program.kernels().iter().map(|kernel| &*kernel.name).collect();
    let index = position(address, &names)?;
    Ok(module.functions()?[index])
}

fn variable(address: usize) -> Status<Place> {
    let module = module::find(loaded()?)?;
    let names: Vec<_> = module.variable_names().collect();
    module.variable(names[position(address, &names)?])
}

fn within(symbol: usize, len: usize, offset: usize) -> Status<usize> {
    let variable = variable(symbol)?;
    valid(offset.saturating_add(len) <= variable.len).map(|()| variable.address + offset)
}

/// Runs a call as the runtime does: in some context, and remembering its error.
fn run(call: impl FnOnce() -> Status) -> Status {
    let status = context::current_or_primary().and_then(|_| call());
    if status.is_err_and(|error| error != Error::NOT_READY) {
        LAST_ERROR.set(status);
    }
    status
}

extern "C" fn register(_binary: usize, address: usize, _: usize, name: Text) {
    if let Ok(name) = name.get() {
        lock(&NAMES).insert(address, name.to_string_lossy().into());
    }
}

/// It gives registration a handle, which nothing follows.
extern "C" fn register_binary() -> *const usize {
    &0
}

extern "C" fn not_emulated() -> Status {
    let names = lock(&LACKING).join(", ");
    run(|| {
        Err(Error::unsupported(format_args!("linked code called one of {names}, which need a GPU")))
    })
}

extern "C" fn last_error() -> Status {
    LAST_ERROR.replace(Ok(()))
}

extern "C" fn peek_at_last_error() -> Status {
    LAST_ERROR.get()
}

fn text_of(code: u32, ask: extern "C" fn(u32, Out<*const c_char>) -> Status) -> *const c_char {
    let mut text = c"".as_ptr();
    let _ = ask(code, Out::to(&mut text));
    text
}

extern "C" fn error_name(code: u32) -> *const c_char {
    text_of(code, cuGetErrorName)
}

extern "C" fn error_string(code: u32) -> *const c_char {
    text_of(code, cuGetErrorString)
}

/// The function for each name. Those with a body return a status, and go through `run`.
macro_rules! functions {
    ($name:ident; $($($plain:literal)|+ => $function:ident,)*;
     $($($names:literal)|+ ($($argument:ident: $type:ty),*) $body:block)*) => {
        match $name {
            $($($plain)|+ => Some($function as *const ()),)*
            $($($names)|+ => {
                extern "C" fn call($($argument: $type),*) -> Status {
                    run(|| $body)
                }
                Some(call as *const ())
            })*
            _ => None,
        }
    };
}

fn find(name: &str) -> Option<*const ()> {
    functions! {
        name;
        "__cudaRegisterFatBinary" | "__cudaRegisterFatBinaryEnd" | "__cudaUnregisterFatBinary"
            | "__cudaInitModule" => register_binary,
        "__cudaRegisterFunction" | "__cudaRegisterVar" => register,
        "cudaGetLastError" => last_error,
        "cudaPeekAtLastError" => peek_at_last_error,
        "cudaGetErrorName" => error_name,
        "cudaGetErrorString" => error_string,
        ;
        "__cudaPushCallConfiguration" (grid: Dim3, block: Dim3, shared: usize, on: Handle) {
            CONFIGS.with_borrow_mut(|configs| configs.push(config(grid, block, shared, on)));
            Ok(())
        }
        "__cudaPopCallConfiguration"
        (grid: Out<[c_uint; 3]>, block: Out<[c_uint; 3]>, shared: Out<usize>, on: Out<Handle>) {
            let config = CONFIGS.with_borrow_mut(Vec::pop).ok_or(Error::INVALID_VALUE)?;
            grid.set(config.grid);
            block.set(config.block);
            shared.set(config.shared_bytes as usize);
            on.give(config.stream)
        }
        "__cudaGetKernel" (kernel: Out<usize>, address: usize) { kernel.give(address) }
        "__cudaLaunchKernel" | "cudaLaunchKernel"
        (kernel: usize, grid: Dim3, block: Dim3, arguments: Arguments, shared: usize, on: Handle) {
            launch::launch(function(kernel)?, config(grid, block, shared, on), (arguments, Extra::NONE), false)
        }
        "cudaLaunchCooperativeKernel"
        (kernel: usize, grid: Dim3, block: Dim3, arguments: Arguments, shared: usize, on: Handle) {
            launch::launch(function(kernel)?, config(grid, block, shared, on), (arguments, Extra::NONE), true)
        }
        "cudaLaunchKernelExC" (full: Option<&launch::FullConfig>, kernel: usize, arguments: Arguments) {
            launch::cuLaunchKernelEx(full, function(kernel)?, arguments, Extra::NONE)
        }
        "cudaOccupancyMaxActiveBlocksPerMultiprocessor"
            | "cudaOccupancyMaxActiveBlocksPerMultiprocessorWithFlags"
        (blocks: Out<c_int>, kernel: usize, threads: c_int, shared: usize) {
            shape::cuOccupancyMaxActiveBlocksPerMultiprocessor(blocks, function(kernel)?, threads, shared)
        }
        "cudaFuncSetAttribute" (kernel: usize, attribute: c_uint, value: c_int) {
            shape::cuFuncSetAttribute(function(kernel)?, attribute, value)
        }
        "cudaGetSymbolAddress" (address: Out<usize>, symbol: usize) {
            address.give(variable(symbol)?.address)
        }
        "cudaMemcpyToSymbol" (symbol: usize, src: usize, len: usize, offset: usize) {
            copy::cuMemcpy(within(symbol, len, offset)?, src, len)
        }
        "cudaMemcpyFromSymbol" (dst: usize, symbol: usize, len: usize, offset: usize) {
            copy::cuMemcpy(dst, within(symbol, len, offset)?, len)
        }
        "cudaMalloc" (address: Out<usize>, len: usize) {
            if len == 0 { address.give(0) } else { driver::cuMemAlloc_v2(address, len) }
        }
        "cudaFree" (address: usize) { driver::cuMemFree_v2(address) }
        "cudaMemcpy" (dst: usize, src: usize, len: usize) { copy::cuMemcpy(dst, src, len) }
        "cudaMemcpyAsync" (dst: usize, src: usize, len: usize, _kind: c_uint, on: Handle) {
            copy::cuMemcpyAsync(dst, src, len, on)
        }
        "cudaMemset" (dst: usize, value: c_int, len: usize) { copy::cuMemsetD8_v2(dst, value as u8, len) }
        "cudaMemsetAsync" (dst: usize, value: c_int, len: usize, on: Handle) {
            copy::cuMemsetD8Async(dst, value as u8, len, on)
        }
        "cudaGetDevice" (device: Out<c_int>) { device.give(0) }
        "cudaSetDevice" (device: c_int) { device::check(device) }
        "cudaGetDeviceCount" (count: Out<c_int>) { device::cuDeviceGetCount(count) }
        "cudaDeviceGetAttribute" (value: Out<c_int>, attribute: c_uint, device: c_int) {
            device::cuDeviceGetAttribute(value, attribute, device)
        }
        "cudaDeviceGetStreamPriorityRange" (least: Out<c_int>, greatest: Out<c_int>) {
            context::cuCtxGetStreamPriorityRange(least, greatest)
        }
        "cudaDeviceSynchronize" () { context::synchronize(context::current()?) }
        "cudaStreamCreate" (new: Out<Handle>) { stream::cuStreamCreate(new, 0) }
        "cudaStreamCreateWithFlags" | "cudaStreamCreateWithPriority" (new: Out<Handle>, flags: c_uint) {
            stream::cuStreamCreate(new, flags)
        }
        "cudaStreamDestroy" (on: Handle) { stream::cuStreamDestroy_v2(on) }
        "cudaStreamSynchronize" (on: Handle) { stream::cuStreamSynchronize(on) }
        "cudaStreamQuery" (on: Handle) { stream::cuStreamQuery(on) }
        "cudaStreamWaitEvent" (on: Handle, awaited: Handle, flags: c_uint) {
            event::cuStreamWaitEvent(on, awaited, flags)
        }
        "cudaEventCreate" | "cudaEventCreateWithFlags" (new: Out<Handle>) { event::cuEventCreate(new, 0) }
        "cudaEventDestroy" (old: Handle) { event::cuEventDestroy_v2(old) }
        "cudaEventRecord" (recorded: Handle, on: Handle) { event::cuEventRecord(recorded, on) }
        "cudaEventSynchronize" (awaited: Handle) { event::cuEventSynchronize(awaited) }
        "cudaEventQuery" (awaited: Handle) { event::cuEventQuery(awaited) }
    }
}

/// What stands in for the runtime's function of this name. `image` holds the program's kernels.
#[unsafe(no_mangle)]
extern "C" fn nvshmem_rs_emulator_runtime(name: Text, image: usize) -> *const () {
    IMAGE.get_or_init(|| image);
    let name = name.get().map_or("".into(), CStr::to_string_lossy);
    find(&name).unwrap_or_else(|| {
        lock(&LACKING).push(name.into());
        not_emulated as *const ()
    })
}

#[cfg(test)]
mod tests {
    use super::steady;

    #[test]
    fn private_names_match_whatever_their_hashes() {
        let plain = |id: &str| steady(&format!("__nv_static_{}_{id}__Z2k1Pi", id.len()));
        let unnamed = |id: &str| {
            let (len, inner) = (id.len(), id.len() + 11);
            steady(&format!("__nv_static_{len}_{id}__ZN{inner}_GLOBAL__N_{id}2k2EPi"))
        };
        for name in [&plain as &dyn Fn(&str) -> String, &unnamed] {
            assert_eq!(name("_27a12bb2_4_a_cu_go"), name("_0badf00d_4_a_cu_ea67d0bd_2318205"));
            assert_ne!(name("_27a12bb2_4_a_cu_go"), name("_27a12bb2_4_b_cu_go"));
        }
        assert_eq!(steady("_Z2k1Pi"), "_Z2k1Pi");
    }
}
