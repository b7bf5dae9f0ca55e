//! A program that joins the job of a launcher.

use std::env;
use std::process::{self, Command};

use nvshmem_launch::{Launch, Output, Target, Transcript};

use crate::harness::{EVENTUALLY, PROMPTLY, Run, program, reserve, run, target};
use crate::programs::{PES, PROGRAM};

pub fn mpirun(pes: usize, words: &str) -> Command {
    let mut command = Command::new("mpirun");
    command.args(["--allow-run-as-root", "--oversubscribe", "--bind-to", "none", "-n"]);
    command.arg(pes.to_string()).arg(env::current_exe().unwrap()).env(PROGRAM, words);
    command
}

/// Does what `nvshmem run -n 2` does, and returns each PE's output.
fn nvshmem_run(target: Target, program: impl Fn() -> Command) -> [String; 2] {
    let transcript = Transcript::default();
    let launch = Launch {
        output: Output::Collected(transcript.clone()),
        timeout: Some(EVENTUALLY),
        ..Launch::new(2, target)
    };
    let result = launch.run(program);
    let output = [0, 1].map(|pe| transcript.of(pe));
    assert!(result.is_ok(), "{}\n{}", result.unwrap_err(), output.concat());
    output
}

#[test]
fn under_nvshmem_run_every_pe_runs_every_job_and_the_code_after() {
    let _reservation = reserve(2);
    let output = nvshmem_run(target(), || {
        let mut command = program("several");
        command.env("LAUNCH_TEST_NO_FAILURE", "1");
        command
    });
    assert_eq!(output[0], "0 of 2 got 11\n0 of 2 got 21\nafter\n");
    assert_eq!(output[1], "1 of 2 got 10\n1 of 2 got 20\nafter\n");
}

#[test]
fn under_nvshmem_run_a_wrapped_program_falls_back_on_its_own_emulator() {
    let output = nvshmem_run(Target::Gpus(0), || {
        let mut command = Command::new("sh");
        command.args(["-c", "\"$0\" && echo wrapped"]).arg(env::current_exe().unwrap());
        command.envs([(PROGRAM, "ring"), ("CUDA_VISIBLE_DEVICES", "")]);
        command.env_remove("NVSHMEM_RS_REQUIRE_GPU");
        command
    });
    for expected in ["on the CPU emulator", "the launcher's 2 PEs, not the program's 3", "got 1"] {
        assert!(output[0].contains(expected), "{output:?}");
    }
    assert_eq!(output[1], "1 of 2 got 0\nwrapped\n");
}

#[test]
fn under_torchrun_on_one_node() {
    let _reservation = reserve(usize::MAX);
    let runs = ["0", "1"].map(|rank| {
        let mut command = program("ring");
        command.envs([("RANK", rank), ("LOCAL_RANK", rank), ("WORLD_SIZE", "2")]);
        command.env("LOCAL_WORLD_SIZE", "2").env("MASTER_PORT", process::id().to_string());
        Run::start(&mut command)
    });
    for (run, line) in runs.into_iter().zip(["0 of 2 got 1", "1 of 2 got 0"]) {
        run.finish(EVENTUALLY).printed(&[line]);
    }
}

#[test]
fn a_launcher_with_no_way_to_meet_starts_no_second_job() {
    let step =
        [("SLURM_PROCID", "0"), ("SLURM_STEP_NUM_TASKS", "2"), ("SLURM_STEP_NUM_NODES", "2")];
    let ended = run(program("ring").envs(step));
    ended.failed(&["error [launch]", "--mpi=pmi2"]);
    assert_eq!(ended.out, "");
}

#[test]
#[cfg_attr(not(feature = "mpi"), ignore = "needs Open MPI: pass `--features mpi`")]
fn under_mpirun() {
    let _reservation = reserve(usize::MAX);
    let lines = ["0 of 2 got 1", "1 of 2 got 0"];
    run(&mut mpirun(2, "ring")).printed(&lines);
    run(mpirun(2, "ring").env("NVSHMEM_BOOTSTRAP", "UID")).printed(&lines);
    // Through a plugin, as a job across nodes meets.
    let plugin = match target() {
        Target::Gpus(_) => [("NVSHMEM_BOOTSTRAP", "MPI")].as_slice(),
        Target::Emulator { .. } => {
            &[("NVSHMEM_BOOTSTRAP", "PMI"), ("NVSHMEM_BOOTSTRAP_PMI", "PMIX")]
        }
    };
    run(mpirun(2, "ring").envs(plugin.iter().copied())).printed(&lines);
    // A plugin that does not suit the launcher would make each process a job of its own.
    let unsuited = run(mpirun(2, "ring").env("NVSHMEM_BOOTSTRAP", "PMI"));
    unsuited.failed(&["of 2, but the library has it as PE 0 of 1"]);
}

#[test]
#[cfg_attr(not(feature = "mpi"), ignore = "needs Open MPI: pass `--features mpi`")]
fn under_mpirun_a_failing_pe_ends_the_job() {
    let _reservation = reserve(usize::MAX);
    let run = Run::start(&mut mpirun(PES, "fault errs shut-down"));
    run.await_output("fault", 1);
    run.finish(PROMPTLY).failed(&["nvshmem: PE 1 failed: on purpose"]);
}
