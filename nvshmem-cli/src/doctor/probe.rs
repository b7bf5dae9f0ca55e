//! What `doctor` does in child processes, since a broken library can exit, hang or crash.

use std::error::Error;
use std::ffi::{CStr, c_char, c_int, c_uint, c_void};
use std::path::Path;
use std::process::ExitCode;
use std::{mem, ptr};

use libloading::os::unix::{Library, RTLD_GLOBAL, RTLD_NOW};
use nvshmem_launch::topology::{Placement, Queries};
use nvshmem_launch::{Driver, Member, Phase, this_program};

use super::{ask, gpus};

/// What a PE of the trial job prints before the words of its placement.
const PLACEMENT: &str = "placement:";

/// A module with nothing but what the library looks for. Its state tells what the library has found.
const MODULE: &CStr = c".version 7.0\n.target sm_70\n.address_size 64
.visible .const .align 8 .b8 nvshmemi_device_state_d[8192];
.visible .const .align 4 .u32 nvshmemi_device_lib_version_d[3] = {3, 4, 5};\n";

const INIT_WITH_UNIQUEID: c_uint = 8;
const STATUS_BOOTSTRAPPED: c_int = 1;

type Result<T, E = Box<dyn Error>> = std::result::Result<T, E>;

/// Loads a library in a child. The answer is its version if it is NVSHMEM's host library.
pub(super) fn load(library: &Path) -> Result<String, String> {
    ask(this_program().map_err(|error| error.to_string())?().arg("probe-library").arg(library))
}

/// The child of [`load`].
pub(crate) fn library(path: &Path) -> ExitCode {
    type GetVersion = unsafe extern "C" fn(*mut c_int, *mut c_int, *mut c_int);
    if let Err(error) = open(path) {
        eprintln!("{error}");
        return ExitCode::FAILURE;
    }
    // SAFETY: that is the function's signature, and it only writes the three numbers.
    unsafe {
        if let Ok(get) = function::<GetVersion>("nvshmemx_vendor_get_version_info") {
            let (mut major, mut minor, mut patch) = (0, 0, 0);
            get(&raw mut major, &raw mut minor, &raw mut patch);
            println!("{major}.{minor}.{patch}");
        }
    }
    ExitCode::SUCCESS
}

/// One PE of the trial job.
pub(crate) fn job(library: &Path) -> ExitCode {
    match Member::connect(|| None) {
        Ok(member) => match take_part(&member, library) {
            Ok(()) => ExitCode::SUCCESS,
            Err(error) => member.fail(1, format!("failed: {error}")),
        },
        Err(error) => {
            eprintln!("{error}");
            ExitCode::FAILURE
        }
    }
}

fn take_part(member: &Member, library: &Path) -> Result<()> {
    type GetId = unsafe extern "C" fn(*mut u8) -> c_int;
    type SetId = unsafe extern "C" fn(c_int, c_int, *const u8, *mut u8) -> c_int;
    type Init = unsafe extern "C" fn(c_uint, *mut u8) -> c_int;
    type Status = unsafe extern "C" fn() -> c_int;
    type Malloc = unsafe extern "C" fn(usize) -> *mut c_void;
    type Action = unsafe extern "C" fn();
    let check = |name, status| match status {
        0 => Ok(()),
        _ => Err(format!("{name} returned {status}")),
    };

    member.enter(Phase::Starting);
    open(library)?;
    bind_gpu(member.rank)?;
    let mut id = Versioned::<128>::new(&[(0, 128)]);
    // The attributes hold the arguments, which hold the unique id's arguments.
    let mut attributes = Versioned::<144>::new(&[(0, 144), (16, 128), (24, 24)]);
    let (id_at, attributes_at) = (id.0.as_mut_ptr(), attributes.0.as_mut_ptr());

    // SAFETY: these are the functions' signatures and their structures' layouts. Both structures
    // outlive start-up, and the calls come in the order that the library asks for.
    unsafe {
        if member.rank == 0 {
            check("nvshmemx_get_uniqueid", function::<GetId>("nvshmemx_get_uniqueid")?(id_at))?;
            member.send_id(&*id_at.cast::<[u8; 128]>());
        } else {
            id_at.cast::<[u8; 128]>().write(member.receive_id()[..].try_into()?);
        }
        let set_id = function::<SetId>("nvshmemx_set_attr_uniqueid_args")?;
        set_id(member.rank as c_int, member.size as c_int, id_at, attributes_at);
        let init = function::<Init>("nvshmemx_hostlib_init_attr")?;
        check("nvshmemx_hostlib_init_attr", init(INIT_WITH_UNIQUEID, attributes_at))?;
        if function::<Status>("nvshmemx_init_status")?() <= STATUS_BOOTSTRAPPED {
            return Err("NVSHMEM could not set the GPU up".into());
        }

        member.enter(Phase::Running);
        let symmetric = function::<Malloc>("nvshmem_malloc")?(1 << 20);
        if symmetric.is_null() {
            return Err("nvshmem_malloc found no room for 1 MiB".into());
        }
        let placement = [observe(symmetric)?];
        let words = bytemuck::cast_slice::<_, u64>(&placement).iter().map(u64::to_string);
        println!("{PLACEMENT} {}", words.collect::<Vec<_>>().join(" "));
        function::<Action>("nvshmem_barrier_all")?();
        member.enter(Phase::Finishing);
        function::<Action>("nvshmemx_hostlib_finalize")?();
    }
    member.enter(Phase::Finished);
    Ok(())
}

/// # Safety
/// The library is running, and the address is in its heap.
unsafe fn observe(symmetric: *mut c_void) -> Result<Placement> {
    type Load = unsafe extern "C" fn(*mut *mut c_void, *const c_char) -> c_int;
    type Register = unsafe extern "C" fn(*mut c_void) -> c_int;
    let mut module = ptr::null_mut();
    // SAFETY: these are the functions' signatures, and the module is never unloaded.
    unsafe {
        Driver::load()?.call("cuModuleLoadData", |f: Load| f(&raw mut module, MODULE.as_ptr()))?;
        if function::<Register>("nvshmemx_cumodule_init")?(module) != 0 {
            return Err("NVSHMEM refused a module".into());
        }
        let queries = Queries {
            nvshmem_n_pes: function("nvshmem_n_pes")?,
            nvshmemx_init_status: function("nvshmemx_init_status")?,
            nvshmem_team_translate_pe: function("nvshmem_team_translate_pe")?,
            nvshmem_ptr: function("nvshmem_ptr")?,
            nvshmemx_mc_ptr: function("nvshmemx_mc_ptr")?,
        };
        let placement = Placement::observe(queries, module, symmetric as u64);
        function::<Register>("nvshmemx_cumodule_finalize")?(module);
        Ok(placement?)
    }
}

/// What a PE of the trial job has observed, from its output.
pub(super) fn placement(output: &str) -> Option<Placement> {
    let words = output.lines().find_map(|line| line.strip_prefix(PLACEMENT))?.split_whitespace();
    let words: Vec<u64> = words.map(str::parse).collect::<Result<_, _>>().ok()?;
    bytemuck::try_cast_slice(&words).ok()?.first().copied()
}

fn bind_gpu(rank: usize) -> Result<()> {
    type Retain = unsafe extern "C" fn(*mut *mut c_void, c_int) -> c_int;
    type Bind = unsafe extern "C" fn(*mut c_void) -> c_int;
    let driver = Driver::load()?;
    let gpu = gpus::handle(driver, (rank % driver.gpus()?) as c_int)?;
    let mut context = ptr::null_mut();
    // SAFETY: these are the functions' signatures, and the context is never released.
    unsafe {
        driver.call("cuDevicePrimaryCtxRetain", |f: Retain| f(&raw mut context, gpu))?;
        driver.call("cuCtxSetCurrent", |f: Bind| f(context))?;
    }
    Ok(())
}

/// One of NVSHMEM's structures: zeros, but for a version and a size at the start of each part.
#[repr(C, align(8))]
struct Versioned<const SIZE: usize>([u8; SIZE]);

impl<const SIZE: usize> Versioned<SIZE> {
    fn new(parts: &[(usize, c_int)]) -> Self {
        let mut bytes = [0; SIZE];
        for &(offset, size) in parts {
            bytes[offset..][..4].copy_from_slice(&((1 << 16) + size).to_ne_bytes());
        }
        Self(bytes)
    }
}

/// Loads a library for good.
fn open(path: &Path) -> Result<()> {
    // SAFETY: running the library's initialisers is what this process is for.
    let library = unsafe { Library::open(Some(path), RTLD_NOW | RTLD_GLOBAL) };
    library.map(mem::forget).map_err(|error| error.source().unwrap_or(&error).to_string().into())
}

/// Looks a function up as the loader would, so that a preloaded emulator wins.
///
/// # Safety
/// `F` must be the function's type.
unsafe fn function<F: Copy>(name: &str) -> Result<F> {
    // SAFETY: the caller vouches for the type, and no library is ever unloaded.
    let function = unsafe { Library::this().get::<F>(name) };
    Ok(*function.map_err(|_| format!("the library has no {name}"))?)
}
