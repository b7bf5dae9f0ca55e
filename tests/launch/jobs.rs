//! A program that starts its own job.

use std::fs;
use std::os::unix::fs::MetadataExt;
use std::process::Command;

use crate::harness::{EVENTUALLY, PROMPTLY, Run, program, reserve, run};
use crate::programs::PES;

pub const RING: [&str; PES] = ["0 of 3 got 2", "1 of 3 got 0", "2 of 3 got 1"];

/// The program on a machine that shows no GPU, with no wish about the emulator.
fn without_gpu(words: &str) -> Command {
    let mut command = program(words);
    command.env("CUDA_VISIBLE_DEVICES", "");
    command.env_remove("NVSHMEM_RS_EMULATE").env_remove("NVSHMEM_RS_REQUIRE_GPU");
    command
}

#[test]
fn two_jobs_at_once_do_not_meet() {
    let _reservation = reserve(2 * PES);
    let [first, second] = ["ring", "ring 100"].map(|words| Run::start(&mut program(words)));
    first.finish(EVENTUALLY).printed(&RING);
    second.finish(EVENTUALLY).printed(&["0 of 3 got 102", "1 of 3 got 100", "2 of 3 got 101"]);
}

#[test]
fn two_jobs_without_mps_do_not_meet() {
    let _reservation = reserve(usize::MAX);
    let runs = [(); 2].map(|()| Run::start(program("ring").env("NVSHMEM_RS_MPS", "0")));
    runs.into_iter().for_each(|run| run.finish(EVENTUALLY).printed(&RING));
}

#[test]
fn each_call_of_run_is_a_job_and_the_code_after_runs_once() {
    let _reservation = reserve(2);
    let ended = run(&mut program("several"));
    let rings = ["0 of 2 got 11", "1 of 2 got 10", "0 of 2 got 21", "1 of 2 got 20"];
    ended.printed(&[&rings[..], &["0 of 1 got 30", "after"]].concat());
}

#[test]
fn the_emulator_is_used_only_on_request_and_says_so_once() {
    run(&mut without_gpu("gpu-only")).failed(&["error [missing]", "NVSHMEM_RS_EMULATE=1"]);
    run(without_gpu("ring").env("NVSHMEM_RS_REQUIRE_GPU", "1")).failed(&["error [missing]"]);
    run(without_gpu("ring").env("NVSHMEM_RS_EMULATE", " Off")).failed(&["error [missing]"]);
    run(without_gpu("ring").env("NVSHMEM_RS_EMULATE", "maybe"))
        .failed(&["NVSHMEM_RS_EMULATE is \"maybe\"; it must be 0 or 1"]);

    let requested = run(without_gpu("gpu-only").env("NVSHMEM_RS_EMULATE", "Yes\n"));
    let fallen_back = run(without_gpu("ring").env("NVSHMEM_RS_EMULATE", " "));
    requested.printed(&[]);
    fallen_back.printed(&RING);
    for ended in [requested, fallen_back] {
        let is_one_line = ended.err.lines().count() == 1;
        assert!(is_one_line && ended.err.contains("running on the CPU emulator"), "{ended}");
    }
}

#[test]
fn the_seed_is_read_as_people_write_it() {
    let with_seed = |seed| run(without_gpu("ring").env("NVSHMEM_RS_SEED", seed));
    let padded = with_seed(" 42\r\n");
    padded.printed(&RING);
    assert!(padded.err.contains("(NVSHMEM_RS_SEED=42)"), "{padded}");
    with_seed(" ").printed(&RING);
    with_seed("lucky").failed(&["NVSHMEM_RS_SEED is \"lucky\"; it must be a whole number"]);
}

#[test]
fn a_preload_that_is_lost_is_an_error() {
    let mut command = without_gpu("ring");
    command.envs([("NVSHMEM_RS_PRELOADED", "1"), ("PMI_RANK", "0"), ("PMI_SIZE", "1")]);
    run(&mut command).failed(&["error [launch]", "the emulator was asked for and did not load"]);
}

#[test]
fn pretend_nodes_hold_equal_shares() {
    run(&mut program("nodes")).printed(&["2 true"; 4]);
}

#[test]
fn what_cannot_start_is_a_typed_error() {
    run(&mut program("bad-option")).failed(&["error [option]", "PATH"]);
    run(&mut program("no-pes")).failed(&["error [launch]", "not 0"]);
}

#[test]
fn a_pe_cannot_start_a_job() {
    let _reservation = reserve(PES);
    run(&mut program("nested")).failed(&["this process is already a PE"]);
}

#[test]
fn pes_that_never_reach_run_are_a_failure() {
    run(&mut program("strays")).failed(&["exited with status 0 before joining the job"]);
}

#[test]
fn a_job_shows_other_users_nothing() {
    let _reservation = reserve(PES);
    let run = Run::start(&mut program("hold"));
    run.await_output("holding", PES);

    // Of a process, only its command line is public, and the PEs' is the program's own.
    let public = fs::read(format!("/proc/{}/cmdline", run.child.id())).unwrap();
    let alike = |process: &_| fs::read(process).is_ok_and(|line| line == public);
    let processes = run.processes();
    assert_eq!(processes.iter().map(|dir| dir.join("cmdline")).filter(alike).count(), PES + 1);

    // Its files are closed to others.
    for entry in fs::read_dir(run.temp()).unwrap().flatten() {
        assert_eq!(entry.metadata().unwrap().mode() & 0o077, 0, "{entry:?}");
    }
    // So is any shared memory that has a name.
    for process in &processes {
        let maps = fs::read_to_string(process.join("maps")).unwrap_or_default();
        let is_named = |line: &&str| line.contains("/dev/shm/") && !line.ends_with("(deleted)");
        for line in maps.lines().filter(is_named) {
            let mode = fs::metadata(&line[line.find("/dev/shm/").unwrap()..]).unwrap().mode();
            assert_eq!(mode & 0o077, 0, "{line}");
        }
    }

    run.signal(libc::SIGTERM);
    run.finish(PROMPTLY);
}
