//! Modules: their PTX, their variables and their kernels.

use std::ffi::{CStr, CString, OsStr, c_char, c_int, c_uint, c_void};
use std::os::unix::ffi::OsStrExt;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, AtomicI32, Ordering::SeqCst};

use super::{Error, Handle, Out, Status, Table, Text, context, image, new_handle, valid};
use crate::machine;
use crate::memory::{self, Kind, Physical, Place, Region};
use crate::ptx::Program;

/// The variables by which a module shows that it is linked with the device library.
pub const STATE: &str = "nvshmemi_device_state_d";
const VERSION: &str = "nvshmemi_device_lib_version_d";
const TRANSPORT_STATE: &str = "nvshmemi_ibgda_device_state_d";
/// The size of the state in the oldest release, which later ones only add to.
pub const STATE_BYTES: usize = 776;

static MODULES: Table<Arc<Module>> = Table::new();
static FUNCTIONS: Table<Arc<Function>> = Table::new();

pub struct Module {
    pub context: Handle,
    /// Whether the library has put its state into it, and holds its address.
    pub registered: AtomicBool,
    pub program: Arc<Program>,
    /// The address of each of the program's variables.
    pub addresses: Arc<[u64]>,
    /// Those variables, then the library's.
    variables: Vec<(String, Arc<Region>)>,
    /// By the kernels' indices. A module that has no PTX has `None`, and fails only when it is used.
    functions: Option<Vec<Handle>>,
}

pub struct Function {
    pub module: Handle,
    pub name: CString,
    /// An index into the program's kernels, if there is a program.
    kernel: Option<usize>,
    /// The dynamic shared memory that the program has allowed it, or -1.
    pub shared_allowed: AtomicI32,
}

impl Function {
    pub fn find(function: Handle) -> Status<Arc<Self>> {
        FUNCTIONS.get(function)
    }

    fn add(module: Handle, name: &str, kernel: Option<usize>) -> Handle {
        let name = CString::new(name).expect("names come from C strings");
        FUNCTIONS.add(Arc::new(Self { module, name, kernel, shared_allowed: AtomicI32::new(-1) }))
    }

    /// Its module, and its index among that module's kernels.
    pub fn code(&self) -> Status<(Arc<Module>, usize)> {
        Ok((find(self.module)?, self.kernel.ok_or_else(no_ptx)?))
    }
}

fn no_ptx() -> Error {
    Error::NO_BINARY_FOR_GPU.because(image::REMEDY)
}

pub fn find(module: Handle) -> Status<Arc<Module>> {
    MODULES.get(module)
}

/// The module whose device state is at this address.
pub fn holding(state: usize) -> Option<Handle> {
    MODULES.position(|module| module.variable(STATE).is_ok_and(|place| place.address == state))
}

fn allocate(name: &str, len: usize, align: usize) -> Status<(String, Arc<Region>)> {
    let physical = Physical::new(len.max(1)).ok_or(Error::OUT_OF_MEMORY)?;
    let start = memory::fresh_addresses(len, align.max(512));
    Ok((name.into(), Region::add(start, len.max(1), Kind::Variable(physical, name.into()))))
}

impl Module {
    fn new(handle: Handle, context: Handle, texts: &[&[u8]]) -> Status<Self> {
        let texts: Vec<_> = texts.iter().map(|text| String::from_utf8_lossy(text)).collect();
        let named: Vec<_> = texts.iter().map(|text| ("PTX", &**text)).collect();
        let program = Program::link(&named).map_err(|error| Error::INVALID_PTX.because(error))?;

        let declared = program.variables();
        let own = declared.iter().map(|it| allocate(&it.name, it.size as usize, it.align as usize));
        let mut variables = own.collect::<Status<Vec<_>>>()?;
        let addresses: Arc<[_]> = variables.iter().map(|(_, region)| region.start as u64).collect();
        let place = |region: &Region| Place::any("cuModuleLoad", region.start, region.len);
        for (variable, (_, region)) in declared.iter().zip(&variables) {
            place(region).modify(|bytes| variable.initialise(bytes, &addresses));
        }
        let release = machine::release().map(c_int::to_ne_bytes).concat();
        for (name, contents) in
            [(VERSION, release), (STATE, vec![0; STATE_BYTES]), (TRANSPORT_STATE, vec![0])]
        {
            variables.push(allocate(name, contents.len(), 8)?);
            place(&variables[variables.len() - 1].1).write(&contents);
        }

        let kernels = program.kernels().iter().enumerate();
        let functions = kernels.map(|(index, it)| Function::add(handle, &it.name, Some(index)));
        let functions = (!texts.is_empty()).then(|| functions.collect());
        let (program, registered) = (Arc::new(program), AtomicBool::new(false));
        Ok(Self { context, registered, program, addresses, variables, functions })
    }

    pub fn variable_names(&self) -> impl Iterator<Item = &str> {
        self.variables.iter().map(|(name, _)| &**name)
    }

    pub fn variable(&self, name: &str) -> Status<Place> {
        match self.variables.iter().find(|(known, _)| known == name) {
            Some((_, region)) => Ok(Place::any("cuModuleGetGlobal", region.start, region.len)),
            None if self.functions.is_none() && !name.starts_with("nvshmemi_") => Err(no_ptx()),
            None => Err(Error::NOT_FOUND),
        }
    }

    pub fn functions(&self) -> Status<&[Handle]> {
        self.functions.as_deref().ok_or_else(no_ptx)
    }
}

/// Loading code waits for the whole context, so it hangs behind a wait for a peer.
///
/// # Safety
/// `image` is a C string, a cubin or a whole fatbin.
pub unsafe fn load(image: *const u8) -> Status<Handle> {
    valid(!image.is_null())?;
    let (context, handle) = (context::current()?, new_handle());
    context::drain(context);
    // SAFETY: the caller's promise.
    let texts = unsafe { image::texts(image) };
    MODULES.insert(handle, Arc::new(Module::new(handle, context, &texts)?));
    Ok(handle)
}

#[unsafe(no_mangle)]
extern "C" fn cuModuleLoadData(module: Out<Handle>, image: *const u8) -> Status {
    // SAFETY: the caller promises an image.
    module.give(unsafe { load(image) }?)
}

/// The options steer a compiler, and there is none.
#[unsafe(no_mangle)]
extern "C" fn cuModuleLoadDataEx(
    module: Out<Handle>,
    image: *const u8,
    _count: c_uint,
    _options: *const c_void,
    _values: *const c_void,
) -> Status {
    cuModuleLoadData(module, image)
}

#[unsafe(no_mangle)]
extern "C" fn cuModuleLoadFatBinary(module: Out<Handle>, image: *const u8) -> Status {
    cuModuleLoadData(module, image)
}

#[unsafe(no_mangle)]
extern "C" fn cuModuleLoad(module: Out<Handle>, path: Text) -> Status {
    let path = OsStr::from_bytes(path.get()?.to_bytes());
    let mut image = std::fs::read(path).map_err(|_| Error::FILE_NOT_FOUND)?;
    valid(image::is_whole(&image))?;
    image.push(0);
    cuModuleLoadData(module, image.as_ptr())
}

#[unsafe(no_mangle)]
extern "C" fn cuModuleUnload(module: Handle) -> Status {
    let module = MODULES.remove(module)?;
    require!(
        !module.registered.load(SeqCst),
        "cuModuleUnload: the library still holds this module; call nvshmemx_cumodule_finalize first"
    );
    context::drain(module.context);
    module.variables.iter().for_each(|(_, region)| region.free());
    module.functions.iter().flatten().try_for_each(|&function| FUNCTIONS.remove(function).map(drop))
}

#[unsafe(no_mangle)]
extern "C" fn cuModuleGetFunction(function: Out<Handle>, module: Handle, name: Text) -> Status {
    let (found, name) = (find(module)?, name.get()?.to_string_lossy());
    let Some(functions) = &found.functions else {
        return function.give(Function::add(module, &name, None));
    };
    let index = found.program.kernels().iter().position(|kernel| kernel.name == name);
    function.give(functions[index.ok_or(Error::NOT_FOUND)?])
}

#[unsafe(no_mangle)]
extern "C" fn cuModuleGetFunctionCount(count: Out<c_uint>, module: Handle) -> Status {
    count.give(find(module)?.functions()?.len() as c_uint)
}

#[unsafe(no_mangle)]
extern "C" fn cuModuleEnumerateFunctions(
    list: Out<Handle>,
    room: c_uint,
    module: Handle,
) -> Status {
    let module = find(module)?;
    let functions = module.functions()?.iter().take(room as usize).enumerate();
    functions.into_iter().try_for_each(|(index, &function)| list.element(index).give(function))
}

#[unsafe(no_mangle)]
extern "C" fn cuModuleGetGlobal_v2(
    address: Out<usize>,
    len: Out<usize>,
    module: Handle,
    name: Text,
) -> Status {
    let variable = find(module)?.variable(&name.get()?.to_string_lossy())?;
    address.set(variable.address);
    len.set(variable.len);
    Ok(())
}

#[unsafe(no_mangle)]
extern "C" fn cuFuncLoad(function: Handle) -> Status {
    FUNCTIONS.get(function).map(drop)
}

#[unsafe(no_mangle)]
extern "C" fn cuFuncGetModule(module: Out<Handle>, function: Handle) -> Status {
    module.give(FUNCTIONS.get(function)?.module)
}

#[unsafe(no_mangle)]
extern "C" fn cuFuncGetName(name: Out<*const c_char>, function: Handle) -> Status {
    name.give(CStr::as_ptr(&FUNCTIONS.get(function)?.name))
}
