//! A limit of the system is an error that names it.

use std::fs::File;
use std::os::unix::process::CommandExt;
use std::process::Command;
use std::{fs, io};

use cudarc::driver::CudaContext;
use nvshmem::{Config, CudaSource, Error, Outcome, Pe, UniqueId};
use nvshmem_launch::{Launch, Target};

use crate::harness::{Ended, program, reserve, run};
use crate::jobs::RING;
use crate::programs::{PES, PROGRAM, job};

type Resource = libc::__rlimit_resource_t;

fn limit(resource: Resource, most: u64) -> io::Result<()> {
    let mut limit = libc::rlimit { rlim_cur: 0, rlim_max: 0 };
    // SAFETY: both calls are given a live structure, and are async-signal-safe.
    let status = unsafe {
        libc::getrlimit(resource, &raw mut limit);
        libc::setrlimit(resource, &libc::rlimit { rlim_cur: most, ..limit })
    };
    if status == 0 { Ok(()) } else { Err(io::Error::last_os_error()) }
}

fn run_within(resource: Resource, most: u64, command: &mut Command) -> Ended {
    // SAFETY: the closure makes only async-signal-safe calls.
    run(unsafe { command.pre_exec(move || limit(libc::RLIMIT_CORE, 0).and(limit(resource, most))) })
}

/// Leaves this process so much more address space than it has.
fn leave_room(bytes: u64) {
    let status = fs::read_to_string("/proc/self/status").unwrap();
    let kib = status.split_once("VmSize:").unwrap().1.split_whitespace().next().unwrap();
    limit(libc::RLIMIT_AS, kib.parse::<u64>().unwrap() * 1024 + bytes).unwrap();
}

/// Uses something up. The files that it returns are all that may be open.
fn exhaust(what: &str) -> Vec<File> {
    match what {
        "files" => {
            // The hard limit too, up to which the CUDA driver raises the other.
            let most = libc::rlimit { rlim_cur: 256, rlim_max: 256 };
            // SAFETY: it is given a live structure.
            assert_eq!(unsafe { libc::setrlimit(libc::RLIMIT_NOFILE, &raw const most) }, 0);
            return std::iter::from_fn(|| File::open("/dev/null").ok()).collect();
        }
        "threads" => {
            // The limit does not bind root.
            // SAFETY: always sound.
            unsafe { libc::setuid(65_534) };
            limit(libc::RLIMIT_NPROC, 1).unwrap();
        }
        _ => leave_room(1 << 20),
    }
    Vec::new()
}

/// A program that comes to a start of that kind with something used up.
pub fn exhausted(what: &str, start: &str) -> nvshmem::Result<()> {
    if start == "run" {
        // The driver is started first, with threads of its own.
        crate::harness::target();
        let _files = exhaust(what);
        return job().run(|_| Ok(()));
    }
    nvshmem::emulate_without_gpu()?;
    let config = Config::new().set("NVSHMEM_BOOTSTRAP_UID_SOCK_IFNAME", "lo");
    let (context, id) = (CudaContext::new(0)?, UniqueId::new(&config)?);
    let _files = exhaust(what);
    nvshmem::init(&context, 0, 1, &id, &config).map(drop)
}

pub fn compile() -> nvshmem::Result<()> {
    CudaSource::new("").compile(90).map(drop)
}

#[test]
fn a_start_with_something_used_up_names_it() {
    let _reservation = reserve(PES);
    for (what, limit, remedy) in [
        ("files", "open files", "is 256: raise `ulimit -n`"),
        ("threads", "processes and threads", "is 1: raise `ulimit -u`"),
        ("addresses", "address space", "bytes: raise `ulimit -v`"),
    ] {
        for start in ["run", "init"] {
            let ended = run(&mut program(&format!("exhausted {what} {start}")));
            ended.failed(&[&format!("error [{limit}]: cannot"), remedy]);
        }
    }
}

#[test]
fn wherever_the_launcher_runs_out_of_descriptors_it_says_so_and_leaves_nothing() {
    let enough = (4..100).find(|&most| {
        let mut limited = program("strays");
        limited.env("NVSHMEM_RS_EMULATE", "1").env_remove("NVSHMEM_RS_REQUIRE_GPU");
        let ended = run_within(libc::RLIMIT_NOFILE, most, &mut limited);
        let has_started = ended.err.contains("before joining the job");
        if !has_started {
            ended.failed(&["error [open files]", &format!("is {most}: raise `ulimit -n`")]);
        }
        has_started
    });
    assert!(enough.is_some_and(|most| most > 4 * PES as u64), "{enough:?}");
}

#[test]
fn a_limit_on_file_size_is_named_whoever_meets_it() {
    let within = |command: &mut Command| run_within(libc::RLIMIT_FSIZE, 4096, command);
    let remedy = "The limit on file size is 4096 bytes: raise `ulimit -f`";
    let mut emulated = program("ring");
    emulated.env("NVSHMEM_RS_EMULATE", "1").env_remove("NVSHMEM_RS_REQUIRE_GPU");
    within(&mut emulated).failed(&["error [file size]: cannot prepare the emulator", remedy]);
    within(&mut program("compile")).failed(&["error [file size]", "TMPDIR", remedy]);
    within(&mut program("shell yes")).failed(&["could not write its standard output", remedy]);
    within(&mut program("shell spill")).failed(&["PE 0 was killed by SIGXFSZ", remedy]);
}

#[test]
fn two_emulated_pes_run_in_four_gibibytes_of_addresses() {
    let _reservation = reserve(PES);
    let within = |words: &str, bytes: u64| {
        let mut emulated = program(words);
        emulated.env("NVSHMEM_RS_EMULATE", "1").env_remove("NVSHMEM_RS_REQUIRE_GPU");
        run_within(libc::RLIMIT_AS, bytes, &mut emulated)
    };
    within("confined", 4 << 30).printed(&["0 got 1", "1 got 0"]);
    within("confined", 2 << 30).failed(&["1 GiB for each of 2 emulated PEs", "raise `ulimit -v`"]);
}

/// A job that has less memory than it would like.
pub fn confined() -> nvshmem::Result<()> {
    job().pes(2).run(|pe| {
        let (buffer, queue) = (pe.zeros::<usize>(32 << 20)?, pe.on(pe.stream())?);
        let refused = pe.zeros::<u8>(2 << 30).map(drop);
        assert!(matches!(refused, Err(Error::OutOfMemory { .. })), "{refused:?}");
        let (end, mine) = (buffer.element(buffer.len() - 1)?, [pe.id().index()]);
        queue.put(end.at(pe.next()), &pe.stream().clone_htod(&mine)?)?;
        queue.barrier_all()?;
        println!("{} got {}", pe.id(), queue.to_vec(end)?[0]);
        Ok(())
    })
}

/// A launcher of shells, which write without end to their output or a file, or share a GPU.
pub fn shell(what: &str) -> nvshmem::Result<()> {
    let (pes, gpus, script) = match what {
        "yes" => (1, 0, "exec yes"),
        "spill" => (1, 0, "exec yes >\"$TMPDIR/../spilt\""),
        _ => (2, 1, "exit 1"),
    };
    let result = Launch::new(pes, Target::Gpus(gpus)).run(|| {
        let mut command = Command::new("sh");
        command.args(["-c", script]);
        command
    });
    std::process::exit(result.unwrap_err().report().into())
}

#[test]
fn a_job_needs_no_temporary_folder_and_what_does_names_it() {
    let _reservation = reserve(usize::MAX);
    let without_folder = |words| {
        let mut command = Command::new("env");
        command.arg("TMPDIR=/no/such").arg(std::env::current_exe().unwrap());
        command.env("CUDA_MPS_PIPE_DIRECTORY", "/no/such").env_remove("NVSHMEM_RS_MPS");
        run(command.env(PROGRAM, words))
    };
    without_folder("ring").printed(&RING);
    without_folder("shell shared").failed(&["MPS has no temporary folder", "/no/such", "TMPDIR"]);
    without_folder("compile").failed(&["the temporary folder, \"/no/such\" (TMPDIR)"]);
}

#[nvshmem::test(pes = 1)]
fn a_copy_that_the_host_has_no_room_for_is_refused(pe: &Pe) -> Outcome {
    let (buffer, queue) = (pe.zeros::<u8>(128 << 20)?, pe.on(pe.stream())?);
    leave_room(16 << 20);
    let refused = queue.to_vec(&buffer).map(drop);
    limit(libc::RLIMIT_AS, libc::RLIM_INFINITY)?;
    assert!(
        matches!(refused, Err(Error::SystemLimit { limit: "address space", .. })),
        "{refused:?}"
    );
    assert_eq!(queue.to_vec(buffer.slice(..1)?)?, [0]);
    Ok(())
}
