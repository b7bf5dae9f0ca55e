//! Modules and launches. An image is never read: a kernel is known by its name alone.

use std::collections::BTreeMap;
use std::ffi::{CStr, CString, OsStr, c_char, c_int, c_uint, c_void};
use std::os::unix::ffi::OsStrExt;
use std::path::Path;
use std::sync::atomic::{AtomicBool, Ordering::SeqCst};
use std::sync::{Arc, Mutex};

use super::device::{MULTIPROCESSORS, THREADS_PER_BLOCK, THREADS_PER_MULTIPROCESSOR};
use super::stream::Stream;
use super::{Error, Handle, Out, Status, Table, context, valid};
use crate::memory::{self, Kind, Physical, Place, Region};
use crate::os::lock;
use crate::{kernel, library, machine};

static MODULES: Table<Arc<Module>> = Table::new();
/// Each function's module and name.
static FUNCTIONS: Table<(Handle, Arc<CStr>)> = Table::new();

#[derive(Default)]
pub struct Module {
    context: Handle,
    /// Whether the library has put its state into it, and holds its address.
    pub registered: AtomicBool,
    functions: Mutex<BTreeMap<CString, Handle>>,
    globals: Mutex<BTreeMap<CString, Arc<Region>>>,
}

pub fn find(module: Handle) -> Status<Arc<Module>> {
    MODULES.get(module)
}

/// A C string that a caller passed.
#[repr(transparent)]
struct Text(*const c_char);

impl Text {
    fn get(&self) -> Status<&CStr> {
        valid(!self.0.is_null())?;
        // SAFETY: a `Text` only ever comes from a caller, who promises a C string.
        Ok(unsafe { CStr::from_ptr(self.0) })
    }
}

/// Loading code waits for the whole context, so it hangs behind a wait for a peer.
#[unsafe(no_mangle)]
extern "C" fn cuModuleLoadData(module: Out<Handle>, image: *const c_void) -> Status {
    valid(!image.is_null())?;
    let context = context::current()?;
    context::drain(context);
    module.give(MODULES.add(Arc::new(Module { context, ..Module::default() })))
}

#[unsafe(no_mangle)]
extern "C" fn cuModuleLoad(module: Out<Handle>, path: Text) -> Status {
    if !Path::new(OsStr::from_bytes(path.get()?.to_bytes())).is_file() {
        return Err(Error::FILE_NOT_FOUND);
    }
    cuModuleLoadData(module, path.0.cast())
}

#[unsafe(no_mangle)]
extern "C" fn cuModuleUnload(module: Handle) -> Status {
    let module = MODULES.remove(module)?;
    require!(
        !module.registered.load(SeqCst),
        "cuModuleUnload: the library still holds this module; call nvshmemx_cumodule_finalize first"
    );
    context::drain(module.context);
    lock(&module.globals).values().for_each(|global| global.free());
    lock(&module.functions).values().try_for_each(|&function| FUNCTIONS.remove(function).map(drop))
}

#[unsafe(no_mangle)]
extern "C" fn cuModuleGetFunction(function: Out<Handle>, module: Handle, name: Text) -> Status {
    let (found, name) = (find(module)?, name.get()?);
    let add = || FUNCTIONS.add((module, name.into()));
    function.give(*lock(&found.functions).entry(name.into()).or_insert_with(add))
}

impl Module {
    /// Every module has the two globals that show it to be linked with the device library.
    pub fn global(&self, name: &CStr) -> Status<Place> {
        let contents = match name.to_bytes() {
            b"nvshmemi_device_lib_version_d" => machine::release().map(c_int::to_ne_bytes).concat(),
            b"nvshmemi_device_state_d" => vec![0; library::device_state::BYTES],
            other if other.starts_with(b"nvshmemi_") => return Err(Error::NOT_FOUND),
            _ => return Err(Error::unsupported(format_args!("the global {name:?} needs a GPU"))),
        };
        let physical = Physical::new(contents.len()).ok_or(Error::OUT_OF_MEMORY)?;
        let mut globals = lock(&self.globals);
        let global = globals.entry(name.into()).or_insert_with(|| {
            let start = memory::fresh_addresses(contents.len(), 512);
            let global = Region::add(start, contents.len(), Kind::Device(physical));
            Place::any("cuModuleGetGlobal", start, contents.len()).write(&contents);
            global
        });
        Ok(Place::any("cuModuleGetGlobal", global.start, global.len))
    }
}

#[unsafe(no_mangle)]
extern "C" fn cuModuleGetGlobal_v2(
    address: Out<usize>,
    len: Out<usize>,
    module: Handle,
    name: Text,
) -> Status {
    let global = find(module)?.global(name.get()?)?;
    address.set(global.address);
    len.set(global.len);
    Ok(())
}

#[unsafe(no_mangle)]
extern "C" fn cuFuncLoad(function: Handle) -> Status {
    FUNCTIONS.get(function).map(drop)
}

#[unsafe(no_mangle)]
extern "C" fn cuFuncGetModule(module: Out<Handle>, function: Handle) -> Status {
    module.give(FUNCTIONS.get(function)?.0)
}

/// Only the first attribute, the most threads in a block, is not 0.
#[unsafe(no_mangle)]
extern "C" fn cuFuncGetAttribute(value: Out<c_int>, attribute: c_uint, function: Handle) -> Status {
    FUNCTIONS.get(function)?;
    value.give(if attribute == 0 { THREADS_PER_BLOCK } else { 0 })
}

#[unsafe(no_mangle)]
extern "C" fn cuOccupancyMaxActiveBlocksPerMultiprocessor(
    blocks: Out<c_int>,
    function: Handle,
    threads: c_int,
    _shared_bytes: usize,
) -> Status {
    FUNCTIONS.get(function)?;
    valid(threads > 0)?;
    blocks.give(THREADS_PER_MULTIPROCESSOR / threads.max(64))
}

#[unsafe(no_mangle)]
extern "C" fn cuOccupancyMaxPotentialBlockSize(
    blocks: Out<c_int>,
    threads: Out<c_int>,
    function: Handle,
    _shared_bytes_for: *const c_void,
    _shared_bytes: usize,
    limit: c_int,
) -> Status {
    FUNCTIONS.get(function)?;
    let most = if limit > 0 { limit.min(THREADS_PER_BLOCK) } else { THREADS_PER_BLOCK };
    threads.give(most)?;
    blocks.give(MULTIPROCESSORS * (THREADS_PER_MULTIPROCESSOR / most.max(64)))
}

#[unsafe(no_mangle)]
extern "C" fn cuLaunchKernel(
    function: Handle,
    grid_x: c_uint,
    grid_y: c_uint,
    grid_z: c_uint,
    block_x: c_uint,
    block_y: c_uint,
    block_z: c_uint,
    _shared_bytes: c_uint,
    stream: Handle,
    arguments: Option<&kernel::Argument>,
) -> Status {
    let ((module, name), stream) = (FUNCTIONS.get(function)?, Stream::find(stream)?);
    let module = find(module)?;
    let threads = block_x.saturating_mul(block_y).saturating_mul(block_z);
    valid((1..=THREADS_PER_BLOCK as c_uint).contains(&threads))?;
    valid(
        (1..1 << 31).contains(&grid_x) && [grid_y, grid_z].iter().all(|n| (1..1 << 16).contains(n)),
    )?;
    if module.context != stream.context() {
        return Err(Error::INVALID_HANDLE);
    }
    let blocks = u64::from(grid_x) * u64::from(grid_y * grid_z);
    let registered = module.registered.load(SeqCst);
    let launch = kernel::Launch { stream: &stream, registered, blocks, threads, arguments };
    launch.start(&name.to_string_lossy())
}

#[unsafe(no_mangle)]
extern "C" fn cuLaunchCooperativeKernel(
    function: Handle,
    gx: c_uint,
    gy: c_uint,
    gz: c_uint,
    bx: c_uint,
    by: c_uint,
    bz: c_uint,
    shared_bytes: c_uint,
    stream: Handle,
    arguments: Option<&kernel::Argument>,
) -> Status {
    cuLaunchKernel(function, gx, gy, gz, bx, by, bz, shared_bytes, stream, arguments)
}
