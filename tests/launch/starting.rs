//! What a program that starts itself does and does not run again, and what it gets back.

use std::env;
use std::fs::{self, File};
use std::io::{BufWriter, Write};
use std::path::Path;
use std::process::{self, Command};

use nvshmem::{Error, Job, is_replayed};
use tempfile::TempDir;

use crate::harness::{Ended, program, reserve, run};
use crate::launchers::mpirun;
use crate::programs::{PES, job, rank};

const FILES: [&str; 3] = ["a", "b", "c"];
const WARNING: &str = "repeat the code after the job at tests/launch/starting.rs";

/// The job of a program that starts in the way of that name.
pub fn started(start: &str, job: Job) -> nvshmem::Result<Job> {
    if start == "launch" { job.launch() } else { Ok(job) }
}

/// Processes each file that is there, and then removes it.
pub fn files(start: &str) -> nvshmem::Result<()> {
    let job = started(start, job())?;
    // As a listing of the folder would give them, where a replay finds fewer.
    let files =
        Vec::from_iter(FILES.into_iter().filter(|file| start == "run" || Path::new(file).exists()));
    for file in files {
        job.run(|pe| {
            assert!(!is_replayed());
            println!("{} read {}", pe.id(), fs::read_to_string(file)?);
            Ok(())
        })?;
        if !is_replayed() && rank().unwrap_or(0) == 0 {
            fs::remove_file(file).unwrap();
        }
    }
    Ok(())
}

pub fn writer() -> nvshmem::Result<()> {
    let job = job().launch()?;
    let mut log = BufWriter::new(File::options().create(true).append(true).open("log").unwrap());
    job.run(|pe| Ok(writeln!(log, "PE {}", pe.id())?))
}

pub fn wander(start: &str) -> nvshmem::Result<()> {
    let job = started(start, job())?;
    env::set_current_dir("deeper").unwrap();
    println!("replayed: {}", is_replayed());
    job.run(|_| {
        println!("{}", fs::read_to_string("depth")?);
        Ok(())
    })
}

pub fn launched(ending: &str) -> nvshmem::Result<()> {
    if ending == "late" {
        job().run(|_| Ok(()))?;
    }
    let job = job().pes(if ending == "empty" { 0 } else { PES }).launch()?;
    match (ending, rank()) {
        ("idle", _) => Ok(()),
        ("exit", Some(1)) => process::exit(7),
        _ => job.run(|pe| {
            assert_ne!(pe.id().index(), 2, "on purpose");
            Ok(())
        }),
    }
}

/// Each job builds on the results of the one before.
pub fn gather(start: &str) -> nvshmem::Result<()> {
    let job = started(start, job())?;
    let first = job.gather(|pe| Ok(pe.id().index() as u8 + 1))?;
    if start == "run" {
        let failed = job.gather::<u8>(|_| Err("on purpose".into()));
        assert!(
            matches!(failed, Err(Error::JobFailed { pe: Some(_), status: 1, .. })),
            "{failed:?}"
        );
        assert!(matches!(job.clone().pes(0).gather(|_| Ok(0)), Err(Error::JobNotStarted { .. })));
    }
    if is_replayed() && start == "run" {
        let only_here = job.gather(|_| Ok(0)).unwrap_err().to_string();
        assert!(only_here.contains("the process that started it did not"), "{only_here}");
    }
    let second = job.gather(|pe| Ok([f64::from(first[pe.next().index()]) / 2.0; 128]))?;
    println!("{first:?} {:?}", Vec::from_iter(second.iter().map(|row| row[127])));
    Ok(())
}

/// Runs a program in a folder of its own, which holds [`FILES`] and folders of each depth.
fn run_in_folder(mut command: Command) -> (Ended, TempDir) {
    let (_reservation, folder) = (reserve(usize::MAX), tempfile::tempdir().unwrap());
    fs::create_dir_all(folder.path().join("deeper/deeper")).unwrap();
    let depths = [("deeper/depth", "once"), ("deeper/deeper/depth", "twice")];
    for (file, text) in FILES.map(|file| (file, file)).into_iter().chain(depths) {
        fs::write(folder.path().join(file), text).unwrap();
    }
    (run(command.current_dir(&folder)), folder)
}

#[track_caller]
fn check_files(command: Command, warnings: usize) {
    let (ended, folder) = run_in_folder(command);
    let lines = FILES.map(|file| [0, 1, 2].map(|pe| format!("{pe} read {file}"))).concat();
    ended.printed(&Vec::from_iter(lines.iter().map(String::as_str)));
    assert!(!FILES.iter().any(|file| folder.path().join(file).exists()));
    assert_eq!(ended.err.matches(WARNING).count(), warnings, "{ended}");
}

#[track_caller]
fn check_writer(command: Command) {
    let (ended, folder) = run_in_folder(command);
    ended.printed(&[]);
    let out = fs::read_to_string(folder.path().join("log")).unwrap();
    Ended { out, ..ended }.printed(&["PE 0", "PE 1", "PE 2"]);
}

const WANDERED: [&str; 2] = ["replayed: false", "once"];
const GATHERED: &str = "[1, 2, 3] [1.0, 1.5, 0.5]";

#[test]
fn after_launch_each_file_is_processed_before_it_is_removed() {
    check_files(program("files launch"), 0);
}

#[test]
fn without_launch_a_second_job_warns_once_and_the_program_can_skip_what_is_replayed() {
    check_files(program("files run"), 1);
}

#[test]
fn after_launch_a_buffered_writer_loses_nothing() {
    check_writer(program("writer"));
}

#[test]
fn a_change_of_folder_is_made_once() {
    run_in_folder(program("wander launch")).0.printed(&WANDERED.repeat(PES));
    let (replayed, _) = run_in_folder(program("wander run"));
    replayed.printed(&[&["replayed: true", "once"].repeat(PES)[..], &WANDERED[..1]].concat());
    assert!(!replayed.err.contains(WARNING), "{replayed}");
}

#[test]
fn a_process_that_moves_to_the_emulator_replays_only_without_launch() {
    for (words, replays) in [("wander launch", &[][..]), ("wander run", &["replayed: true"])] {
        let mut command = program(words);
        command.envs([("PMI_RANK", "0"), ("PMI_SIZE", "1"), ("NVSHMEM_RS_EMULATE", "1")]);
        command.env_remove("NVSHMEM_RS_REQUIRE_GPU");
        run_in_folder(command).0.printed(&[&WANDERED, replays].concat());
    }
}

#[test]
fn the_launcher_exits_as_its_job_ends() {
    let _reservation = reserve(PES);
    run(&mut program("launched idle")).printed(&[]);
    for (ending, status, report) in [
        ("exit", 7, "nvshmem: PE 1 exited with status 7 before joining"),
        ("panic", 101, "nvshmem: PE 2 panicked at"),
        ("empty", 1, "error [launch]: a job has 1 to 1024 local PEs"),
        ("late", 1, "came before `launch`"),
    ] {
        let ended = run(&mut program(&format!("launched {ending}")));
        ended.failed(&[report]);
        assert_eq!(ended.status, Some(status), "{ended}");
    }
}

#[test]
fn each_pes_value_comes_back_in_order() {
    let _reservation = reserve(PES);
    run(&mut program("gather run")).printed(&[GATHERED]);
    run(&mut program("gather launch")).printed(&[GATHERED; PES]);
}

#[test]
#[cfg_attr(not(feature = "mpi"), ignore = "needs Open MPI: pass `--features mpi`")]
fn under_mpirun_a_program_that_launches_does_the_same() {
    check_files(mpirun(PES, "files launch"), 0);
    check_writer(mpirun(PES, "writer"));
    run_in_folder(mpirun(PES, "wander launch")).0.printed(&WANDERED.repeat(PES));
    run_in_folder(mpirun(PES, "gather launch")).0.printed(&[GATHERED; PES]);
}
