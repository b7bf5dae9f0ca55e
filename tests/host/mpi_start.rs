//! Starting from an MPI communicator, under mpirun.

use std::path::Path;
use std::process::Command;
use std::sync::Arc;

use cudarc::driver::CudaContext;
use mpi::topology::{Color, Communicator, SimpleCommunicator};
use nvshmem::{Config, Outcome, Pe, Sum};

use crate::examples::example;
use crate::memory::Witness;
use crate::support::processes::{only, output_of, room_for};

fn mpirun(processes: usize, program: &Path, arguments: &[&str]) -> String {
    // Without MPS, jobs that share a GPU must not start at the same time.
    let _room = room_for(usize::MAX);
    let mut command = Command::new("mpirun");
    command.args([
        "--allow-run-as-root",
        "--oversubscribe",
        "--bind-to",
        "none",
        "--timeout",
        "40",
    ]);
    command.args(["--mca", "btl", "self,vader", "-n"]).arg(processes.to_string());
    command.env("NVSHMEM_BOOTSTRAP_UID_SOCK_IFNAME", "lo").env("NVSHMEM_REMOTE_TRANSPORT", "none");
    output_of(command.arg(program).args(arguments))
}

/// Runs `body` in the processes of an MPI job, each of which runs `test` again.
fn under_mpirun(
    processes: usize,
    test: &str,
    body: fn(&Arc<CudaContext>, &SimpleCommunicator) -> Outcome,
) {
    if std::env::var_os("OMPI_COMM_WORLD_RANK").is_none() {
        let output = mpirun(processes, &std::env::current_exe().unwrap(), &only(test));
        return assert_eq!(output.matches("1 passed").count(), processes, "{output}");
    }
    nvshmem::emulate_without_gpu().unwrap();
    let universe = std::mem::ManuallyDrop::new(mpi::initialize().unwrap());
    let gpu = universe.world().rank() % CudaContext::device_count().unwrap();
    body(&CudaContext::new(gpu as usize).unwrap(), &universe.world()).unwrap();
    // After a failure, finalizing would wait for the other processes.
    drop(std::mem::ManuallyDrop::into_inner(universe));
}

/// Checks that the PEs are the communicator's processes, and ends the job.
fn check(pe: Pe, communicator: &SimpleCommunicator) -> Outcome {
    let (rank, size) = (communicator.rank() as usize, communicator.size() as usize);
    assert_eq!((pe.id().index(), pe.size()), (rank, size));
    Witness::new(&pe)?.check(&pe)?;
    if !pe.is_limited() {
        let ranks = pe.from_slice(&[rank])?;
        pe.all_reduce(pe.world(), Sum, &ranks, &ranks)?;
        assert_eq!(pe.get_value(ranks.at(pe.id()))?, (0..size).sum::<usize>());
    }
    Ok(pe.finalize()?)
}

#[test]
fn the_world_and_then_a_part_of_it() {
    under_mpirun(3, "mpi_start::the_world_and_then_a_part_of_it", |context, world| {
        check(nvshmem::init_mpi(context, world, &Config::new())?, world)?;
        // Ranks 2 and 1, in that order.
        let color = if world.rank() > 0 { Color::with_value(0) } else { Color::undefined() };
        match world.split_by_color_with_key(color, -world.rank()) {
            Some(part) => check(nvshmem::init_mpi(context, &part, &Config::new())?, &part),
            None => Ok(()),
        }
    });
}

#[test]
fn the_librarys_own_bootstrap() {
    under_mpirun(2, "mpi_start::the_librarys_own_bootstrap", |context, world| {
        // SAFETY: this is Open MPI, which outlives the job, and the process starts no other.
        check(unsafe { nvshmem::init_mpi_native(context, world, &Config::new()) }?, world)
    });
}

#[test]
fn the_mpi_ring_example() {
    let output = mpirun(3, &example("mpi_ring"), &[]);
    for (pe, received) in [(0, 2), (1, 0), (2, 1)] {
        assert!(output.contains(&format!("PE {pe} received {received}\n")), "{output}");
    }
}

#[test]
fn the_ported_example() {
    let output = mpirun(2, &example("port_mpi"), &[]);
    assert!(output.contains("energy after 200 steps: 292639221.8\n"), "{output}");
}
