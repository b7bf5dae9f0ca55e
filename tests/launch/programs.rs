//! The programs that these tests launch.
//!
//! They live in the test binary, which runs one instead of the tests when [`PROGRAM`] names it.

use std::path::PathBuf;
use std::thread::{self, sleep};
use std::time::Duration;
use std::{env, fs, process};

use nvshmem::{Compare, Config, Error, Job, Outcome, Pe, Sum, UniqueId};

use crate::{limits, services, starting};

/// The program's name and arguments, as words.
pub const PROGRAM: &str = "LAUNCH_TEST_PROGRAM";
/// A folder that the PEs share, if each has a temporary one of its own.
pub const SHARED: &str = "LAUNCH_TEST_SHARED";
/// The PE that misbehaves in `fault`, of [`PES`].
pub const CULPRIT: usize = 1;
pub const PES: usize = 3;

#[used]
#[unsafe(link_section = ".init_array")]
static BEFORE_THE_HARNESS: extern "C" fn() = dispatch;

extern "C" fn dispatch() {
    let Ok(words) = env::var(PROGRAM) else { return };
    let result = match words.split(' ').collect::<Vec<_>>()[..] {
        ["ring"] => job().run(|pe| ring(pe, 0)),
        ["ring", offset] => job().run(|pe| ring(pe, offset.parse()?)),
        ["gpu-only"] => Job::new().pes(1).run(|_| Ok(())),
        ["nodes"] => job().pes(4).emulate_nodes(2).run(nodes),
        ["bad-option"] => job().config(Config::new().set("PATH", "")).run(|_| Ok(())),
        ["no-pes"] => job().pes(0).run(|_| Ok(())),
        ["several"] => several(),
        ["nested"] => job().run(|_| Ok(job().run(|_| Ok(()))?)),
        ["strays"] if rank().is_some() => Ok(()),
        ["strays"] => job().run(|_| Ok(())),
        ["hold"] => job().run(hold),
        ["late"] => late(),
        ["id"] => id(),
        ["raw-id"] => raw_id(),
        ["init", interface] => init(interface),
        ["latecomer"] => latecomer(),
        ["staggered"] => staggered(),
        ["between", kind] => between(kind),
        ["options"] => job().run(options),
        ["bad-start"] => bad_start(),
        ["fault", kind, stage] => fault(kind, stage),
        ["interrupted", stage] => interrupted(stage),
        ["exhausted", what, start] => limits::exhausted(what, start),
        ["confined"] => limits::confined(),
        ["compile"] => limits::compile(),
        ["shell", what] => limits::shell(what),
        ["files", start] => starting::files(start),
        ["writer"] => starting::writer(),
        ["wander", start] => starting::wander(start),
        ["launched", ending] => starting::launched(ending),
        ["gather", start] => starting::gather(start),
        ["serve", start, handler] => services::serve(start, handler),
        ["logged", logger] => services::logged(logger),
        ["anyhow"] => services::with_anyhow(),
        ["restart", start] => services::restart(start),
        #[cfg(feature = "mpi")]
        ["restart-mpi"] => services::restart_with_a_newcomer(),
        _ => panic!("there is no program {words:?}"),
    };
    if let Err(error) = &result {
        let kind = match error {
            Error::NoDriver { .. } | Error::NoGpu { .. } => "missing".into(),
            Error::InvalidOption { .. } => "option".into(),
            Error::Library { status, .. } => format!("library {status}"),
            Error::StartUp { .. } => "start-up".into(),
            Error::JobNotStarted { .. } => "launch".into(),
            Error::SystemLimit { limit, .. } => (*limit).into(),
            Error::JobFailed { pe, status, .. } => {
                format!("{:?} {status}", pe.map(|pe| pe.index()))
            }
            _ => "other".into(),
        };
        eprintln!("error [{kind}]: {error}");
    }
    process::exit(result.is_err().into());
}

pub fn job() -> Job {
    Job::new().pes(PES).emulate_without_gpu(true)
}

pub fn rank() -> Option<usize> {
    let names = ["NVSHMEM_RS_RANK", "OMPI_COMM_WORLD_RANK", "SLURM_PROCID"];
    names.into_iter().find_map(|name| env::var(name).ok()).map(|rank| rank.parse().unwrap())
}

fn ring(pe: &Pe, offset: usize) -> Outcome {
    let mine = pe.from_slice(&[offset + pe.id().index()])?;
    let inbox = pe.zeros::<usize>(1)?;
    let queue = pe.on(pe.stream())?;
    queue.put(inbox.at(pe.next()), &mine)?;
    queue.barrier_all()?;
    println!("{} of {} got {}", pe.id(), pe.size(), queue.to_vec(&inbox)?[0]);
    Ok(())
}

fn nodes(pe: &Pe) -> Outcome {
    println!("{} {}", pe.node().size(), nvshmem::is_emulated());
    Ok(())
}

/// Jobs in a loop, one that fails, and one that depends on that failure.
fn several() -> nvshmem::Result<()> {
    for offset in [10, 20] {
        job().pes(2).run(|pe| ring(pe, offset))?;
    }
    // Under a launcher a failure ends the program.
    if env::var_os("LAUNCH_TEST_NO_FAILURE").is_none() {
        match job().pes(1).run(|_| Err("on purpose".into())) {
            Err(Error::JobFailed { pe: Some(_), status: 1, .. }) => {
                job().pes(1).run(|pe| ring(pe, 30))?
            }
            other => panic!("{other:?}"),
        }
    }
    println!("after");
    Ok(())
}

/// Says its process id, and then PE 0 sleeps while the others wait for it.
fn hold(pe: &Pe) -> Outcome {
    pe.barrier_all()?;
    println!("holding {}", process::id());
    if pe.id().index() == 0 {
        for_ever();
    }
    Ok(pe.barrier_all()?)
}

/// One PE comes late to an allocation, which is reported and nothing more.
pub fn late() -> nvshmem::Result<()> {
    job().config(Config::new().warn_after(Duration::from_millis(200))).run(|pe| {
        if pe.id().index() == CULPRIT {
            sleep(Duration::from_secs(2));
        }
        ring(pe, 0)
    })
}

/// Two jobs, after each of which PE 0 lingers for longer than a PE outlives a dead peer.
fn staggered() -> nvshmem::Result<()> {
    for offset in [10, 20] {
        job().run(|pe| ring(pe, offset))?;
        if rank() == Some(0) {
            sleep(Duration::from_millis(1500));
        }
    }
    Ok(())
}

/// The culprit misbehaves after one job, either before the others start the next or while they do.
fn between(kind: &str) -> nvshmem::Result<()> {
    job().run(|_| Ok(()))?;
    match (rank().unwrap(), kind) {
        (CULPRIT, "early") => println!("fault"),
        (CULPRIT, _) => misbehave(kind).unwrap(),
        (rank, _) => {
            arrive(rank);
            sleep(Duration::from_millis(if kind == "early" { 500 } else { 0 }));
            job().run(|_| Ok(()))?;
        }
    }
    Ok(())
}

/// The culprit is killed while it and PE 0 wait for a PE that never comes.
fn latecomer() -> nvshmem::Result<()> {
    // Each link to another PE has a thread of that name.
    let is_linked = || {
        let mut threads = fs::read_dir("/proc/self/task").unwrap().flatten();
        threads
            .any(|task| fs::read(task.path().join("comm")).is_ok_and(|n| n == b"nvshmem-peers\n"))
    };
    match rank() {
        Some(0) => {}
        Some(CULPRIT) => drop(thread::spawn(move || {
            while !is_linked() {
                sleep(Duration::from_millis(10));
            }
            println!("fault");
            die()
        })),
        _ => for_ever(),
    }
    job().run(|_| Ok(()))
}

/// The culprit cannot start, for a reason that the others do not have, and its process lives on.
fn bad_start() -> nvshmem::Result<()> {
    job().run(|_| Ok(()))?;
    if rank() != Some(CULPRIT) {
        return job().run(|_| Ok(()));
    }
    let late_option = Config::new().max_teams(77);
    assert!(job().config(late_option).run(|_| Ok(())).is_err());
    println!("fault");
    for_ever()
}

/// Makes an id with the real library. If that fails, shows that better options still work.
fn id() -> nvshmem::Result<()> {
    let made = UniqueId::new(&Config::new()).map(drop);
    let better = Config::new()
        .set("NVSHMEM_BOOTSTRAP_UID_SESSION_ID", "127.0.0.1:1")
        .set("NVSHMEM_BOOTSTRAP_UID_PLUGIN", "nvshmem_bootstrap_uid.so.3");
    if made.is_err() && UniqueId::new(&better).is_ok() {
        println!("recovered");
    }
    made
}

/// Prints what the real library itself makes of the environment.
fn raw_id() -> nvshmem::Result<()> {
    let mut id = nvshmem_sys::NVSHMEMX_UNIQUEID_INITIALIZER;
    // SAFETY: the id is initialised, and no other thread calls the library.
    println!("{}", unsafe { nvshmem_sys::nvshmemx_get_uniqueid(&raw mut id) });
    Ok(())
}

/// Starts a job of one PE twice from one id, the second time on that interface.
fn init(interface: &str) -> nvshmem::Result<()> {
    nvshmem::emulate_without_gpu()?;
    let on = |interface| Config::new().set("NVSHMEM_BOOTSTRAP_UID_SOCK_IFNAME", interface);
    let (context, id) = (cudarc::driver::CudaContext::new(0)?, UniqueId::new(&on("lo"))?);
    nvshmem::init(&context, 0, 1, &id, &on("lo"))?.finalize()?;
    nvshmem::init(&context, 0, 1, &id, &on(interface)).map(drop)
}

/// Says what the library was told about the network and about multicast.
fn options(_: &Pe) -> Outcome {
    let [network, multicast] = ["NVSHMEM_REMOTE_TRANSPORT", "NVSHMEM_DISABLE_NVLS"]
        .map(|name| env::var(name).unwrap_or("unset".into()));
    println!("{network} {multicast}");
    Ok(())
}

/// The culprit misbehaves in the way `kind` while the others wait for it at `stage`.
fn fault(kind: &str, stage: &str) -> nvshmem::Result<()> {
    // Only time can show that a PE will never come.
    let patience = Duration::from_secs(if matches!(kind, "stalls" | "returns") { 5 } else { 600 });
    let config = Config::new().warn_after(patience).abort_when_blocked(true);
    match rank() {
        Some(CULPRIT) if stage == "start-up" => {
            return misbehave(kind).or_else(|_| process::exit(1));
        }
        Some(rank) if stage == "start-up" => arrive(rank),
        _ => {}
    }
    job().config(config).run(|pe| {
        let (values, sums) = (pe.zeros::<f32>(8)?, pe.zeros::<f32>(8)?);
        let signals = pe.signals(1)?;
        if pe.id().index() == CULPRIT {
            return misbehave(kind);
        }
        arrive(pe.id().index());
        match stage {
            "allocation" => drop(pe.zeros::<f32>(8)?),
            "collective" => pe.all_reduce(pe.world(), Sum, &sums, &values)?,
            "signal" => {
                let queue = pe.on(pe.stream())?;
                queue.wait_signal(signals.get(0)?, Compare::Ge, 1)?;
                queue.wait()?;
            }
            _ => {}
        }
        Ok(())
    })
}

fn misbehave(kind: &str) -> Outcome {
    (0..PES).filter(|&pe| pe != CULPRIT).for_each(await_arrival);
    println!("fault");
    match kind {
        "killed" => die(),
        "panics" => panic!("on purpose"),
        "errs" => Err("on purpose".into()),
        "exits" => process::exit(0),
        "returns" => Ok(()),
        _ => for_ever(),
    }
}

/// The culprit is killed inside start-up or shut-down, where the others keep it waiting.
fn interrupted(stage: &str) -> nvshmem::Result<()> {
    let here = |now| match rank() {
        Some(CULPRIT) if now == stage => drop(thread::spawn(|| {
            sleep(Duration::from_secs(1));
            println!("fault");
            die()
        })),
        Some(_) if now == stage => for_ever(),
        _ => {}
    };
    here("start-up");
    job().run(|_| {
        here("shut-down");
        Ok(())
    })
}

fn arrival(pe: usize) -> PathBuf {
    let own = env::temp_dir().parent().map(PathBuf::from);
    env::var_os(SHARED).map(PathBuf::from).or(own).unwrap().join(format!("arrived-{pe}"))
}

fn arrive(pe: usize) {
    fs::write(arrival(pe), "").unwrap();
}

/// Waits until a PE is about to make its call, and a little longer.
fn await_arrival(pe: usize) {
    while !arrival(pe).exists() {
        sleep(Duration::from_millis(10));
    }
    sleep(Duration::from_millis(200));
}

fn die() -> ! {
    // SAFETY: always sound.
    unsafe { libc::raise(libc::SIGKILL) };
    unreachable!()
}

fn for_ever() -> ! {
    loop {
        thread::park();
    }
}
