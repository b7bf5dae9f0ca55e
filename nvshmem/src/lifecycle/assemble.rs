//! Builds this crate's state on a library that has just started.

use std::sync::atomic::AtomicBool;
use std::sync::{Arc, Mutex};

use cudarc::driver::{CudaContext, result};
use nvshmem_device::PeId;
use nvshmem_launch::topology::{self, Placement, Queries};
use nvshmem_sys as sys;

use crate::emulator::Announced;
use crate::error::{Error, Result};
use crate::kernel::version;
use crate::machine::protocol::WAITING_BLOCKS;
use crate::machine::{Machine, Quirks, TeamSlots, Topology, share};
use crate::pe::{Pe, Predefined};
use crate::runtime::agreement::{Agreements, Tally};
use crate::runtime::driver::{self, Pinned};
use crate::runtime::fault::FaultCells;
use crate::runtime::group::Group;
use crate::runtime::ledger::GRAIN;
use crate::runtime::mailbox::Mailbox;
use crate::runtime::order::CollectiveOrder;
use crate::runtime::peers::PeerOffsets;
use crate::runtime::retired::Retired;
use crate::runtime::sequence::{SequenceLayout, Sequences};
use crate::runtime::settings::Settings;
use crate::runtime::streams::Streams;
use crate::runtime::watched_stream::WatchedStream;
use crate::runtime::{
    Areas, BOUNCE_BYTES, CollectiveCall, Collectives, Runtime, Scratch, Watch, library_lock,
    library_version,
};
use crate::shim::Shims;
use crate::team::Team;

const CALL: &str = "init";

pub(super) fn assemble(context: &Arc<CudaContext>, settings: Settings) -> Result<Pe> {
    let _announced = Announced::call(CALL);
    let (runtime, allocations) = build(context, settings)?;
    let runtime: &'static Runtime = Box::leak(Box::new(runtime));
    let mut call = CollectiveCall::new(runtime, CALL)?;
    for (address, bytes) in allocations {
        crate::memory::note_allocation(&mut call, address, bytes);
    }
    call.confirm(&runtime.world, attach_static_kernels(&call), Tally::default())?;
    drop(call);

    let predefined = |raw| Team::predefined(runtime, raw);
    let teams = Predefined {
        world: predefined(sys::NVSHMEM_TEAM_WORLD)?,
        node: predefined(sys::NVSHMEMX_TEAM_NODE)?,
        shared: predefined(sys::NVSHMEM_TEAM_SHARED)?,
    };
    let pe = Pe { runtime, teams: Arc::new(teams) };
    super::warm_up::run(&pe)?;
    runtime.profiler.start(super::trace::start(runtime)?);
    Ok(pe)
}

/// Sets up the device state of kernels that are linked into the executable.
fn attach_static_kernels(call: &CollectiveCall) -> Result<()> {
    if !sys::static_state::is_linked() {
        return Ok(());
    }
    version::warn_about_teams(version::BUILT);
    call.runtime.sequences.ignore_barriers();
    // SAFETY: the library is running, its context is current, and `together` holds the lock.
    call.together(|| unsafe { sys::static_state::attach() })?
        .map_err(|reason| Error::StartUp { reason })
}

/// The runtime, and the addresses and sizes of its symmetric allocations.
fn build(context: &Arc<CudaContext>, settings: Settings) -> Result<(Runtime, [(u64, usize); 2])> {
    // cudarc's first stream waits for the whole context, which is harmless only now.
    let streams = Streams::new(context)?;
    let stream = WatchedStream::private(context)?;
    // SAFETY: the library is running and its context is current, for this and every call below.
    let (me, size) = locked(|| Ok(unsafe { (sys::nvshmem_my_pe(), sys::nvshmem_n_pes()) }))?;
    let (me, size) = (PeId::new(me as usize), size as usize);
    // SAFETY: as above.
    let shims = locked(|| unsafe { Shims::load(context) })?;

    let mailbox_bytes = Mailbox::bytes(size).next_multiple_of(GRAIN);
    let slots = allocate_zeroed(mailbox_bytes, &stream)?;
    let offset = |pe: usize| {
        // SAFETY: the address is symmetric and the PE exists.
        let mapped = unsafe { sys::nvshmem_ptr(slots as _, pe as i32) } as u64;
        (mapped != 0).then(|| mapped.wrapping_sub(slots))
    };
    let offsets = PeerOffsets(locked(|| Ok((0..size).map(offset).collect()))?);
    let world = Group::new(0, (0..size).map(PeId::new).collect(), me, !settings.attached);
    let world = Arc::new(world.expect("the world holds every PE"));
    let mailbox_stream = WatchedStream::private(context)?.cuda;
    let mut agreements =
        Agreements::new(Mailbox::new(mailbox_stream, slots, offsets.clone(), &settings)?);

    let placement = locked(|| observe(&shims, slots));
    let machine = agree_on_machine(&mut agreements, &world, &settings, placement)?;
    machine.check_placement()?;

    let slots_each = machine.topology.0.pes.iter().map(|pe| pe.mapped_pes).max().unwrap_or(1);
    // Two such blocks fit a multiprocessor.
    let room = 2 * share::multiprocessors(&machine, shims.multiprocessors);
    let least = Tally::of([!u64::from(room.min(WAITING_BLOCKS))]);
    let ((), least) = agreements.agree(CALL, &world, (CALL, &""), Ok(()), least)?;
    let waiting_blocks = !least.greatest[0] as u32;
    let layout = SequenceLayout { pes: size, slots: slots_each, waiting_blocks };
    let bytes = BOUNCE_BYTES + layout.bytes();
    let bounce = allocate_zeroed(bytes, &stream)?;
    let scratch = Mutex::new(Scratch { bounce, word: Pinned::zeroed(size_of::<u64>())? });
    let order = CollectiveOrder::new(context, settings.timeout)?;

    let runtime = Runtime {
        context: context.clone(),
        sequences: Sequences::new(me, bounce + BOUNCE_BYTES as u64, layout, agreements, order)?,
        settings,
        machine,
        world,
        offsets,
        running: AtomicBool::new(true),
        profiler: Default::default(),
        areas: Areas { base: bounce, scratch, faults: FaultCells::new()? },
        shims,
        streams,
        collectives: Mutex::new(Collectives::new(stream)),
        heap_users: Default::default(),
        retired: Retired::new(context.clone()),
        modules: Mutex::default(),
    };
    Ok((runtime, [(slots, mailbox_bytes), (bounce, bytes)]))
}

fn locked<T>(c_calls: impl FnOnce() -> Result<T>) -> Result<T> {
    let _library = library_lock(CALL)?;
    let _watch = Watch::on(CALL, "the other PEs, inside the library");
    c_calls()
}

/// Collective. Every PE gives the same size.
fn allocate_zeroed(bytes: usize, stream: &WatchedStream) -> Result<u64> {
    locked(|| {
        // SAFETY: every PE is here and asks for the same size.
        let address = unsafe { sys::nvshmem_malloc(bytes) } as u64;
        if address == 0 {
            let reason = format!(
                "the heap has no room for the crate's own {bytes} bytes. Raise `Config::heap_size`"
            );
            return Err(Error::StartUp { reason });
        }
        // SAFETY: the range was just allocated.
        unsafe { result::memset_d8_async(address, 0, bytes, stream.raw()) }?;
        stream.cuda.synchronize()?;
        // SAFETY: every PE is here. After this, no PE's zeroing can wipe another's first write.
        unsafe { sys::nvshmem_barrier_all() };
        Ok(address)
    })
}

/// The caller holds the library's lock.
fn observe(shims: &Shims, symmetric: u64) -> Result<Placement> {
    let queries = Queries {
        nvshmem_n_pes: sys::nvshmem_n_pes,
        nvshmemx_init_status: sys::nvshmemx_init_status,
        nvshmem_team_translate_pe: sys::nvshmem_team_translate_pe,
        nvshmem_ptr: sys::nvshmem_ptr,
        nvshmemx_mc_ptr: sys::nvshmemx_mc_ptr,
    };
    // SAFETY: the library is running, its context is current, and the shims are registered.
    unsafe { Placement::observe(queries, shims.module.cast(), symmetric) }
        .map_err(|error| Error::StartUp { reason: format!("cannot survey the machine: {error}") })
}

/// Also checks that the PEs have the same options. A fault of any PE's library counts for all.
fn agree_on_machine(
    agreements: &mut Agreements,
    world: &Group,
    settings: &Settings,
    placement: Result<Placement>,
) -> Result<Machine> {
    let Settings { checked, algorithm, heap_size, max_teams, .. } = *settings;
    let Settings { reduce_scatter_bytes, blocks_overridden, .. } = *settings;
    let traced = settings.trace.is_some();
    let options =
        (checked, algorithm, heap_size, max_teams, reduce_scatter_bytes, blocks_overridden, traced);
    let shown = format!(
        "checked: {checked}, algorithm: {algorithm:?}, heap_size: {heap_size:?}, max_teams: {max_teams:?}{}",
        if traced { ", NVSHMEM_RS_TRACE" } else { "" }
    );
    let mut tally = Tally::default();
    tally.common[0] = !Quirks::of(library_version(), version::BUILT, driver::version()).0;
    let (placement, tally) =
        agreements.agree(CALL, world, ((CALL, options), &shown), placement, tally)?;
    let topology = topology::Topology::new(agreements.all_gather(CALL, world, &[placement])?);
    Ok(Machine {
        me: world.me(),
        quirks: Quirks(!tally.common[0]),
        team_slots: TeamSlots::of(library_version(), topology.has(Placement::MULTICAST), max_teams),
        reduce_scatter_bytes: reduce_scatter_bytes as u64,
        blocks_overridden,
        topology: Topology(topology),
    })
}
