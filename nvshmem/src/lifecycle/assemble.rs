//! Builds this crate's state on a library that has just started.

use std::sync::atomic::{AtomicBool, AtomicUsize};
use std::sync::{Arc, Mutex, OnceLock};

use cudarc::driver::sys::CUdevice_attribute::{
    CU_DEVICE_ATTRIBUTE_CAN_FLUSH_REMOTE_WRITES, CU_DEVICE_ATTRIBUTE_MULTIPROCESSOR_COUNT,
};
use cudarc::driver::{CudaContext, result};
use nvshmem_device::PeId;
use nvshmem_sys as sys;

use crate::error::{Error, Result};
use crate::kernel::version;
use crate::ops::put_signal;
use crate::pe::{Pe, Predefined};
use crate::runtime::agreement::Tally;
use crate::runtime::driver::Pinned;
use crate::runtime::group::Group;
use crate::runtime::lane::Lane;
use crate::runtime::ledger::GRAIN;
use crate::runtime::mailbox::Mailbox;
use crate::runtime::sequence::Order;
use crate::runtime::settings::Settings;
use crate::runtime::streams::{COUNTERS_BYTES, KnownStreams};
use crate::runtime::{
    Areas, BOUNCE_BYTES, Collectives, Runtime, STAGING_BYTES, Scratch, Turn, Watch, library_lock,
    library_version, private_stream,
};
use crate::shim::{Shims, abi};
use crate::team::Team;

pub(super) fn assemble(
    context: &Arc<CudaContext>,
    settings: Settings,
    attached: bool,
) -> Result<Pe> {
    let (runtime, bytes) = build(context, settings, attached)?;
    let runtime: &'static Runtime = Box::leak(Box::new(runtime));
    let mut turn = runtime.turn("init")?;
    crate::memory::note_allocation(&mut turn, runtime.areas.staging, bytes);

    let Settings { checked, algorithm, heap_size, max_teams, .. } = runtime.settings;
    let options = (checked, algorithm, heap_size, max_teams, runtime.settings.reduce_scatter_bytes);
    let shown = format!(
        "checked: {checked}, algorithm: {algorithm:?}, heap_size: {heap_size:?}, max_teams: {max_teams}"
    );
    turn.agree(
        &runtime.world,
        (("init", options), &shown),
        attach_static_kernels(&turn),
        Tally::default(),
    )?;

    let mut predefined = |raw| Team::predefined(runtime, &mut turn, raw);
    let teams = Predefined {
        world: predefined(sys::NVSHMEM_TEAM_WORLD)?,
        node: predefined(sys::NVSHMEMX_TEAM_NODE)?,
        shared: predefined(sys::NVSHMEM_TEAM_SHARED)?,
    };
    let gpu = context.uuid()?.bytes;
    let gpus = turn.all_gather(teams.node.group(), &[gpu])?;
    let here = |pe| teams.node.rank_of(PeId::new(pe)).is_some_and(|rank| gpus[rank] == gpu);
    runtime.on_this_gpu.get_or_init(|| (0..runtime.size()).map(here).collect());
    drop(turn);

    let pe = Pe { runtime, teams: Arc::new(teams) };
    super::warm_up::run(&pe)?;
    Ok(pe)
}

/// Sets up the device state of kernels that are linked into the executable.
fn attach_static_kernels(turn: &Turn<'_>) -> Result<()> {
    if !super::has_static_kernels() {
        return Ok(());
    }
    version::warn_about_teams(version::BUILT);
    // SAFETY: the library is running, its context is current, and `together` holds the lock.
    turn.together(|| unsafe { sys::static_state::attach() })?
        .map_err(|reason| Error::StartUp { reason })
}

/// The runtime, and the size of its symmetric areas.
fn build(
    context: &Arc<CudaContext>,
    settings: Settings,
    attached: bool,
) -> Result<(Runtime, usize)> {
    // cudarc's first stream waits for the whole context, which is harmless only now.
    let stream = context.new_stream()?;
    let lane = Lane::private(private_stream(context)?);

    let _library = library_lock("init")?;
    let _watch = Watch::on("init", "the other PEs, inside the library");
    // SAFETY: the library is running, and the lock is held for this and every call below.
    let (id, size, neighbours, status) = unsafe {
        let neighbours = sys::nvshmem_team_n_pes(sys::NVSHMEMX_TEAM_NODE);
        (sys::nvshmem_my_pe(), sys::nvshmem_n_pes(), neighbours, sys::nvshmemx_init_status())
    };
    let (id, size) = (PeId::new(id as usize), size as usize);
    // SAFETY: as above, and the context is current.
    let shims = unsafe { Shims::load() }?;

    let direct_bytes = abi::SLOT_HEADER_BYTES + neighbours as usize * abi::SLOT_BYTES;
    let sizes =
        [2 * STAGING_BYTES, BOUNCE_BYTES, direct_bytes, COUNTERS_BYTES, Mailbox::bytes(size)]
            .map(|bytes| bytes.next_multiple_of(GRAIN));
    let bytes: usize = sizes.iter().sum();
    // SAFETY: every PE is here and asks for the same size, since all nodes have equally many PEs.
    let base = unsafe { sys::nvshmem_malloc(bytes) } as u64;
    if base == 0 {
        let reason = format!(
            "the heap has no room for the crate's own {bytes} bytes. Raise `Config::heap_size`"
        );
        return Err(Error::StartUp { reason });
    }
    let [staging, bounce, direct, counters, slots] =
        std::array::from_fn(|area| base + sizes[..area].iter().sum::<usize>() as u64);
    // SAFETY: the range was just allocated.
    unsafe { result::memset_d8_async(base, 0, bytes, lane.raw()) }?;
    lane.stream.synchronize()?;
    // SAFETY: every PE is here. After this, no PE's zeroing can wipe another's first message.
    unsafe { sys::nvshmem_barrier_all() };

    let offset = |pe: usize| {
        // SAFETY: the address is symmetric and the PE exists.
        let mapped = unsafe { sys::nvshmem_ptr(base as _, pe as i32) } as u64;
        (mapped != 0).then(|| mapped.wrapping_sub(base))
    };
    let offsets: Box<[_]> = (0..size).map(offset).collect();
    let world = Group::new(0, (0..size).map(PeId::new).collect(), id, !attached);
    let collectives = Collectives {
        mailbox: Mailbox::new(private_stream(context)?, slots, size)?,
        lane,
        ledger: Default::default(),
        room: Default::default(),
        teams: Vec::new(),
        out_of_step: None,
    };
    let limited = status == sys::NVSHMEM_STATUS_LIMITED_MPG as i32;
    let networked = !settings.no_network || offsets.contains(&None);
    let runtime = Runtime {
        id,
        context: context.clone(),
        stream,
        settings,
        offsets,
        limited,
        attached,
        shims_know_teams: version::shims_know_teams(),
        networked,
        launches_barriers: !networked && !limited && version::shims_know_barriers(),
        quiet_only_joins: !networked && version::knows_quiet(),
        lent: AtomicBool::new(attached),
        driver_waits: context.attribute(CU_DEVICE_ATTRIBUTE_CAN_FLUSH_REMOTE_WRITES)? != 0,
        multiprocessors: context.attribute(CU_DEVICE_ATTRIBUTE_MULTIPROCESSOR_COUNT)?.max(1) as u32,
        copy_signal_blocks: put_signal::most_blocks(library_version()),
        on_this_gpu: OnceLock::new(),
        world: Arc::new(world.expect("the world holds every PE")),
        areas: Areas { staging, direct },
        shims,
        running: AtomicBool::new(true),
        holds: AtomicUsize::new(0),
        collectives: Mutex::new(collectives),
        sequence: Order::new(context)?,
        scratch: Mutex::new(Scratch { bounce, word: Pinned::zeroed(size_of::<u64>())? }),
        spare_lanes: Mutex::default(),
        streams: KnownStreams::new(counters),
        graphs: Default::default(),
        retired: Default::default(),
        modules: Mutex::default(),
    };
    runtime.streams.adopt(&runtime.stream, false);
    Ok((runtime, bytes))
}
