//! Start-up, shut-down, versions and the registration of modules.

use std::ffi::{c_char, c_int, c_uint};
use std::hash::{BuildHasher, BuildHasherDefault, DefaultHasher};
use std::sync::atomic::{AtomicBool, AtomicUsize, Ordering::SeqCst};
use std::sync::{Arc, Mutex};

use super::bootstrap::{Seat, UniqueId};
use super::device_state::DeviceState;
use super::heap::Heap;
use super::team::{Teams, WORLD};
use super::transport::Transport;
use super::{Call, Entry, INTERNAL, INVALID_VALUE, JOB, Job, collective, registration};
use crate::driver::module::{self, Module};
use crate::driver::{Handle, Out, Stream, context};
use crate::machine::{self, Machine};
use crate::memory::Rows;
use crate::memory::segment::Segment;
use crate::os::{self, lock};
use crate::{deadlock, engine, races, report};

const WITH_MPI: c_uint = 2;
const WITH_UNIQUE_ID: c_uint = 8;

/// Starts less finalizes. A failed start counts, as in the library.
static REFERENCES: AtomicUsize = AtomicUsize::new(0);
static MODULES: Mutex<Vec<Arc<Module>>> = Mutex::new(Vec::new());

/// The start of `nvshmemx_init_attr_t`.
#[repr(C)]
struct Attributes {
    version: c_int,
    communicator: *const usize,
    args_version: c_int,
    id_args: IdArguments,
}

#[repr(C)]
struct IdArguments {
    version: c_int,
    id: *const UniqueId,
    rank: c_int,
    size: c_int,
}

fn seat(flags: c_uint, attributes: Option<&Attributes>) -> Result<Seat, &'static str> {
    match flags {
        0 => Ok(Seat::by_launcher()),
        WITH_MPI => {
            // SAFETY: the caller promises that it is null or points to a communicator.
            let given = attributes.and_then(|given| unsafe { given.communicator.as_ref() });
            Ok(Seat::by_mpi(given.copied()))
        }
        WITH_UNIQUE_ID => {
            let given = attributes.map(|given| &given.id_args).filter(|given| !given.id.is_null());
            let given = given.ok_or("the attributes hold no unique id")?;
            // SAFETY: the caller promises that the id is still live.
            Seat::by_id(&unsafe { given.id.read_unaligned() }, given.rank, given.size)
        }
        _ => fail!("start-up with flags {flags} is not emulated"),
    }
}

fn start(seat: &Seat) -> std::io::Result<Job> {
    report::PE.store(seat.rank as i32, SeqCst);
    let context = context::current().unwrap_or_else(|error| fail!("start-up: {error}"));
    context::drain(context);
    let machine = Machine::new(seat.size);
    let (limited, digest) =
        (machine.limited, BuildHasherDefault::<DefaultHasher>::new().hash_one(&machine) | 1);
    let sharers = machine.pes.iter().filter(|pe| pe.gpu == 0).count();
    require!(!limited || sharers <= 48, "start-up: over 48 PEs share a GPU without MPS");
    let uses_gdrcopy = machine.has_transport() && machine.gdrcopy;

    let file = seat.meet()?;
    let segment = Segment::open(&file, seat.rank, machine)?;
    let taken = segment.desk(seat.rank).machine.swap(digest, SeqCst) != 0;
    require!(!taken, "start-up: two processes claim to be PE {}", seat.rank);
    let (teams, log) = (Teams::new(&segment), &segment.control.log);
    if seat.rank == 0 {
        log.open(seat.size);
    }
    engine::block_on(teams.get("start-up", WORLD).sync("start-up"));
    require!(
        segment.desk(0).machine.load(SeqCst) == digest,
        "start-up: NVSHMEM_RS_MACHINE, NVSHMEM_RS_EMULATE_NODES or one of the library's options \
         differs from PE 0's"
    );
    Rows::forget_news();
    log.join();
    deadlock::watch(&segment);
    Ok(Job {
        context,
        limited,
        _gdrcopy: uses_gdrcopy.then(|| os::memory_file(c"gdrdrv", 0)).transpose()?,
        device_state: DeviceState::new(&segment),
        own_stream: Stream::apart(context),
        transport: Transport::new(&segment, context),
        heap: Mutex::new(Heap::new(&segment, teams.limit)),
        registered: registration::Registered::default(),
        teams,
        segment,
    })
}

#[unsafe(no_mangle)]
extern "C" fn nvshmemx_hostlib_init_attr(flags: c_uint, attributes: Option<&Attributes>) -> c_int {
    let _entry = Entry::take("nvshmemx_hostlib_init_attr");
    REFERENCES.fetch_add(1, SeqCst);
    if lock(&JOB).is_some() {
        return 0;
    }
    let seat = match seat(flags, attributes) {
        Ok(seat) => seat,
        Err(problem) => {
            report::say(format_args!("start-up: {problem}"));
            return INTERNAL;
        }
    };
    let job = start(&seat).unwrap_or_else(|error| fail!("start-up: {error}"));
    *lock(&JOB) = Some(Arc::new(job));
    os::atexit(unload_bootstrap);
    0
}

/// The library's exit handler, of which each start-up adds one.
extern "C" fn unload_bootstrap() {
    static UNLOADED: AtomicBool = AtomicBool::new(false);
    require!(
        lock(&JOB).is_none() || !UNLOADED.swap(true, SeqCst),
        "exit: the library crashes if the process has started it twice and leaves it running"
    );
}

#[unsafe(no_mangle)]
extern "C" fn nvshmemx_hostlib_finalize() {
    const NAME: &str = "nvshmemx_hostlib_finalize";
    let references = REFERENCES.fetch_sub(1, SeqCst);
    require!(references > 0, "{NAME}: no start-up matches it");
    if references > 1 || lock(&JOB).is_none() {
        return;
    }
    let call = Call::enter(NAME);
    collective::barrier_all(&call, NAME);
    call.cuda(context::synchronize(call.context));
    engine::finish(&engine::ends(|lane| lane.context == 0));
    engine::block_on(call.team(WORLD).sync(NAME));
    races::settle();
    engine::block_on(call.team(WORLD).sync(NAME));
    call.segment.control.log.leave();
    lock(&MODULES).drain(..).for_each(|module| module.registered.store(false, SeqCst));
    registration::release_all(&call);
    lock(&call.heap).close();
    call.segment.close();
    *lock(&JOB) = None;
}

#[unsafe(no_mangle)]
extern "C" fn nvshmemx_init_status() -> c_int {
    let status = |job: &Job| {
        if job.limited {
            3
        } else if job.segment.machine.shares_gpus() {
            4
        } else {
            2
        }
    };
    lock(&JOB).as_deref().map_or(0, status)
}

#[unsafe(no_mangle)]
extern "C" fn nvshmemx_get_uniqueid(id: Out<UniqueId>) -> c_int {
    id.give(UniqueId::new()).map_or(INVALID_VALUE, |()| 0)
}

#[unsafe(no_mangle)]
extern "C" fn nvshmemx_set_attr_uniqueid_args(
    rank: c_int,
    size: c_int,
    id: *const UniqueId,
    attributes: &mut Attributes,
) -> c_int {
    attributes.id_args = IdArguments { id, rank, size, ..attributes.id_args };
    0
}

#[unsafe(no_mangle)]
extern "C" fn nvshmemx_set_attr_mpi_comm_args(
    communicator: *const usize,
    attributes: &mut Attributes,
) -> c_int {
    attributes.communicator = communicator;
    0
}

#[unsafe(no_mangle)]
extern "C" fn nvshmem_my_pe() -> c_int {
    Job::running("nvshmem_my_pe").segment.me as c_int
}

#[unsafe(no_mangle)]
extern "C" fn nvshmem_n_pes() -> c_int {
    Job::running("nvshmem_n_pes").segment.pes as c_int
}

#[unsafe(no_mangle)]
extern "C" fn nvshmem_query_thread(level: Out<c_int>) {
    const SERIALIZED: c_int = 2;
    level.set(SERIALIZED);
}

/// The version of OpenSHMEM.
pub const OPENSHMEM: [c_int; 2] = [1, 3];

pub fn vendor_name() -> String {
    let [major, minor, patch] = machine::release();
    format!("NVSHMEM v{major}.{minor}.{patch} (emulated)")
}

#[unsafe(no_mangle)]
extern "C" fn nvshmem_info_get_version(major: Out<c_int>, minor: Out<c_int>) {
    major.set(OPENSHMEM[0]);
    minor.set(OPENSHMEM[1]);
}

#[unsafe(no_mangle)]
extern "C" fn nvshmem_info_get_name(name: Out<c_char>) {
    let given = name.give_text(256, &vendor_name());
    require!(given.is_ok(), "nvshmem_info_get_name: the buffer is null");
}

#[unsafe(no_mangle)]
extern "C" fn nvshmemx_vendor_get_version_info(
    major: Out<c_int>,
    minor: Out<c_int>,
    patch: Out<c_int>,
) {
    [major, minor, patch].iter().zip(machine::release()).for_each(|(out, part)| out.set(part));
}

#[unsafe(no_mangle)]
extern "C" fn nvshmemx_cumodule_init(module: Handle) -> c_int {
    let (true, Ok(module)) = (nvshmemx_init_status() >= 2, module::find(module)) else {
        return INVALID_VALUE;
    };
    let call = Call::enter("nvshmemx_cumodule_init");
    module.registered.store(true, SeqCst);
    call.cuda(module.variable(module::STATE))
        .part(0, module::STATE_BYTES)
        .write(&call.device_state.bytes);
    lock(&MODULES).push(module);
    context::synchronize(call.context).map_or(INTERNAL, |()| 0)
}

#[unsafe(no_mangle)]
extern "C" fn nvshmemx_cumodule_finalize(module: Handle) -> c_int {
    let _entry = Entry::take("nvshmemx_cumodule_finalize");
    let Ok(module) = module::find(module) else { return INVALID_VALUE };
    lock(&MODULES).retain(|other| !Arc::ptr_eq(other, &module));
    if module.registered.swap(false, SeqCst) { 0 } else { INTERNAL }
}

/// The way in for the device library that is linked into a program. `find_state` gives the address
/// of that program's device state.
#[unsafe(no_mangle)]
extern "C" fn nvshmemid_hostlib_init_attr(
    _threads: c_int,
    provided: Out<c_int>,
    flags: c_uint,
    attributes: Option<&Attributes>,
    _version: Version,
    find_state: Option<extern "C" fn(&mut usize, &mut usize)>,
) -> c_int {
    let status = nvshmemx_hostlib_init_attr(flags, attributes);
    nvshmem_query_thread(provided);
    let Some(find_state) = find_state.filter(|_| status == 0) else { return status };
    let (mut state, mut transport_state) = (0, 0);
    find_state(&mut state, &mut transport_state);
    module::holding(state).map_or(INTERNAL, |module| nvshmemx_cumodule_init(module))
}

#[repr(C)]
struct Version([c_int; 3]);

#[unsafe(no_mangle)]
extern "C" fn nvshmemid_hostlib_finalize(state: usize, _transport_state: usize) {
    if let Some(module) = module::holding(state) {
        nvshmemx_cumodule_finalize(module);
    }
    nvshmemx_hostlib_finalize();
}

#[unsafe(no_mangle)]
extern "C" fn nvshmemid_init_status() -> c_int {
    nvshmemx_init_status()
}
