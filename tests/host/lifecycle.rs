//! Applications that start and end the library themselves, or share it with C.

use std::sync::Arc;

use cudarc::driver::CudaContext;
use nvshmem::{Buffer, Config, Outcome, Pe, Sum, Team, UniqueId, Update, attach, init};
use nvshmem_sys as sys;

use crate::memory::Witness;
use crate::support::processes::{Process, in_two_emulated_processes, in_two_processes};

fn context(process: &Process) -> nvshmem::Result<Arc<CudaContext>> {
    Ok(CudaContext::new(process.rank % CudaContext::device_count()? as usize)?)
}

fn start(process: &Process) -> nvshmem::Result<Pe> {
    init(&context(process)?, process.rank, process.size, &process.share_id()?, &Config::new())
}

#[test]
fn handles_outlive_the_job() {
    in_two_processes("lifecycle::handles_outlive_the_job", |process| -> Outcome {
        let pe = start(process)?;
        let (q, signals) = (pe.on(pe.stream())?, pe.signals(1)?);
        let (buffer, (row, _)) = (pe.from_slice(&[process.rank, 7])?, pe.world().split_2d(2)?);
        let (there, mine) = (buffer.element(1)?.at(pe.next()), buffer.element(0)?);
        let plan = pe.batch().put(there, mine)?.prepare()?;
        q.run(&plan)?;
        let completion = q.completion()?;
        pe.clone().finalize()?;

        refused!(q.put(there, mine), NotRunning { call: "put" }, "finalize");
        refused!(pe.get_value(there), NotRunning);
        refused!(q.signal(signals.get(0)?, pe.id(), Update::Add(1)), NotRunning);
        refused!(q.all_reduce(&row, Sum, &buffer, &buffer), NotRunning);
        refused!(q.run(&plan), NotRunning);
        refused!(row.split_2d(1), NotRunning);
        // In C, this would start the library again.
        refused!(pe.zeros::<u8>(1), NotRunning);
        refused!(pe.on(pe.stream()), NotRunning);
        refused!(pe.lock(), NotRunning);
        refused!(pe.clone().finalize(), NotRunning);
        assert!(completion.is_complete()?);
        // cudarc cannot refuse a pointer, so the memory must still be there.
        assert_eq!(pe.stream().clone_dtoh(&buffer)?, [process.rank, 1 - process.rank]);
        refused!(UniqueId::new(&Config::new()), StartUp, "still mapped");
        Ok(())
    });
}

#[test]
fn one_job_follows_another_and_the_last_is_abandoned() {
    let test = "lifecycle::one_job_follows_another_and_the_last_is_abandoned";
    in_two_processes(test, |process| -> Outcome {
        let (context, id, config) = (context(process)?, process.share_id()?, Config::new());
        let (rank, size) = (process.rank, process.size);
        refused!(init(&context, size, size, &id, &config), StartUp, "no rank 2 among 2");
        refused!(init(&context, 0, 0, &id, &config), StartUp);
        let bad = Config::new().set("NVSHMEM_MAX_TEAMS", "many");
        refused!(init(&context, rank, size, &id, &bad), InvalidOption, "many");
        refused!(UniqueId::from_bytes(&id.as_bytes()[1..]), StartUp);

        let first = init(&context, rank, size, &id, &config)?;
        assert_eq!((first.id().index(), first.size()), (rank, size));
        assert!(first.library_version() >= (3, 4, 5));
        refused!(init(&context, rank, size, &id, &config), StartUp, "already running");
        Witness::new(&first)?.check(&first)?;
        let (old_queue, (old_team, _)) = (first.on(first.stream())?, first.world().split_2d(2)?);
        let old_batch = first.batch();
        first.finalize()?;

        // The library would keep its first limit, and our checks would go by the second.
        let more_teams = Config::new().max_teams(200);
        refused!(init(&context, rank, size, &id, &more_teams), InvalidOption, "once in a process");

        let second = start(process)?;
        let (q, buffer) = (second.on(second.stream())?, second.from_slice(&[5u8])?);
        refused!(old_queue.to_vec(&buffer), NotRunning);
        refused!(q.barrier(&old_team), NotRunning);
        refused!(q.run_once(&old_batch), NotRunning);
        Witness::new(&second)?.check(&second)?;
        second.barrier_all()?;

        second.abandon();
        refused!(q.barrier_all(), NotRunning);
        assert_eq!(q.stream().clone_dtoh(&buffer)?, [5]);
        refused!(UniqueId::new(&config), StartUp, "abandoned");
        Ok(())
    });
}

#[test]
fn pes_with_different_options_do_not_start() {
    in_two_processes("lifecycle::pes_with_different_options_do_not_start", |process| -> Outcome {
        let (context, id) = (context(process)?, process.share_id()?);
        let config = Config::new().checked(process.rank == 0);
        let started = init(&context, process.rank, process.size, &id, &config);
        refused!(started, Mismatch, "checked: true", "checked: false");
        Ok(())
    });
}

/// The real library takes long to give up on an id that no longer leads anywhere.
#[test]
fn a_start_up_that_the_library_fails_is_an_error_and_the_last() {
    let test = "lifecycle::a_start_up_that_the_library_fails_is_an_error_and_the_last";
    in_two_emulated_processes(test, |process| -> Outcome {
        let (context, id, config) = (context(process)?, process.share_id()?, Config::new());
        let start = || init(&context, process.rank, process.size, &id, &config);
        start()?.finalize()?;
        refused!(start(), StartUp, "failed with status", "NVSHMEM_DEBUG");
        refused!(start(), StartUp, "Start a new process");
        Ok(())
    });
}

/// What C code would do before it hands over: start up, allocate and make a team.
///
/// # Safety
/// No other thread calls the library, and a context is current.
unsafe fn start_as_in_c(process: &Process, id: &UniqueId) -> (*mut u64, i32) {
    let (mut attributes, id, mut team) = (sys::NVSHMEMX_INIT_ATTR_INITIALIZER, id.as_raw(), -1);
    let (rank, size, flags) =
        (process.rank as i32, process.size as i32, sys::NVSHMEMX_INIT_WITH_UNIQUEID);
    let (world, no_config) = (sys::NVSHMEM_TEAM_WORLD, std::ptr::null());
    // SAFETY: every process makes these calls, in the order that the library's manual gives.
    unsafe {
        sys::nvshmemx_set_attr_uniqueid_args(rank, size, &id, &mut attributes);
        assert_eq!(sys::nvshmemx_hostlib_init_attr(flags as _, &mut attributes), 0);
        assert_eq!(sys::nvshmem_team_split_strided(world, 0, 1, size, no_config, 0, &mut team), 0);
        (sys::nvshmem_malloc(512).cast(), team)
    }
}

#[test]
fn rust_attaches_to_a_library_that_c_started() {
    in_two_processes(
        "lifecycle::rust_attaches_to_a_library_that_c_started",
        |process| -> Outcome {
            let (context, config) = (context(process)?, Config::new());
            let (rank, size) = (process.rank, process.size);
            // SAFETY: only this thread calls the library, and C's calls never overlap the crate's.
            let join = |rank, size| unsafe { attach(&context, rank, size, &config) };
            refused!(join(rank, size), StartUp, "not running");
            let id = process.share_id()?;
            // SAFETY: as above, and making the context made it current.
            let (memory, team) = unsafe { start_as_in_c(process, &id) };
            refused!(init(&context, rank, size, &id, &config), StartUp, "attach");
            refused!(join(1 - rank, size), StartUp, format!("has it as PE {rank} of 2"));
            refused!(join(rank, 3), StartUp);

            let mut next_in_c = Vec::new();
            for round in 1..=2 {
                let pe = join(rank, size)?;
                // SAFETY: both stay until the end of the test.
                let (theirs, team) =
                    unsafe { (Buffer::from_raw(&pe, memory, 1), Team::from_raw(&pe, team)?) };
                let (ours, _row_and_column) = (pe.from_slice(&[round])?, pe.world().split_2d(1)?);
                pe.all_reduce(&team.ok_or("the team is valid")?, Sum, &theirs, &ours)?;
                drop((theirs, ours));
                pe.finalize()?;

                // SAFETY: the library still runs for C, and every process makes these calls.
                unsafe {
                    let mut sum = 0u64;
                    sys::nvshmem_getmem((&raw mut sum).cast(), memory.cast(), 8, rank as i32);
                    assert_eq!(sum, 2 * round);
                    next_in_c.push(sys::nvshmem_malloc(512).addr() - memory.addr());
                    sys::nvshmem_barrier_all();
                }
            }
            assert_eq!(next_in_c, [512, 1024], "detaching gives all the crate's memory back");
            // SAFETY: as above.
            let status = unsafe {
                sys::nvshmemx_hostlib_finalize();
                sys::nvshmemx_init_status()
            };
            assert!(
                status < sys::NVSHMEM_STATUS_IS_INITIALIZED as i32,
                "the crate kept a reference"
            );
            Ok(())
        },
    );
}
