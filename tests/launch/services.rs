//! What a service needs of its job: signals, a logger, its own errors, and a restart that is refused.

use std::sync::atomic::{AtomicBool, Ordering};
use std::thread::sleep;
use std::time::Duration;

use anyhow::Context;
use nvshmem::{Error, Outcome, Pe};

use crate::harness::{EVENTUALLY, Ended, PROMPTLY, Run, program, reserve, run};
use crate::jobs::RING;
use crate::launchers::mpirun;
use crate::programs::{CULPRIT, PES, job, late, rank};
use crate::starting::started;

static STOP: AtomicBool = AtomicBool::new(false);

fn handle_signals() {
    extern "C" fn stop(_: i32) {
        STOP.store(true, Ordering::Relaxed);
    }
    for signal in [libc::SIGINT, libc::SIGTERM] {
        // SAFETY: the handler only stores to an atomic.
        unsafe { libc::signal(signal, stop as extern "C" fn(i32) as usize) };
    }
}

/// Works until some PE has had a signal. `handler` says which processes handle one, and how.
pub fn serve(start: &str, handler: &str) -> nvshmem::Result<()> {
    let grace = if handler == "deaf" { Duration::from_millis(200) } else { EVENTUALLY };
    let job = started(start, job().grace(grace))?;
    match (handler, rank()) {
        ("all" | "deaf", _) | ("first", Some(0)) => handle_signals(),
        _ => {}
    }
    job.run(|pe| {
        println!("serving");
        let has_stopped = || u8::from(STOP.load(Ordering::Relaxed) && handler != "deaf");
        while !pe.all_gather_value(pe.world(), has_stopped())?.contains(&1) {
            sleep(Duration::from_millis(20));
        }
        sleep(Duration::from_millis(600));
        println!("saved");
        Ok(())
    })?;
    println!("stopped: {}", STOP.load(Ordering::Relaxed));
    Ok(())
}

fn signalled(words: &str, signal: i32, limit: Duration) -> Ended {
    let _reservation = reserve(PES);
    let run = Run::start(program(words).env("NVSHMEM_RS_GRACE", "600"));
    run.await_output("serving", PES);
    run.signal(signal);
    run.finish(limit)
}

#[test]
fn pes_that_handle_a_signal_finish_their_work() {
    let work = ["serving", "saved"].repeat(PES);
    let (told, untold) = ("stopped: true", "stopped: false");
    for (words, signal, after) in [
        ("serve launch all", libc::SIGTERM, &[told; PES][..]),
        ("serve launch first", libc::SIGINT, &[told, untold, untold]),
        // The first process has the program's handler too, which gets its turn.
        ("serve run all", libc::SIGTERM, &[told]),
    ] {
        signalled(words, signal, EVENTUALLY).printed(&[&work, after].concat());
    }

    // Here it has none, and ends as the signal says once the PEs have.
    let ended = signalled("serve run first", libc::SIGTERM, EVENTUALLY);
    assert!(ended.status.is_none() && ended.out.matches("saved").count() == PES, "{ended}");
}

#[test]
fn a_job_that_cannot_use_its_grace_or_outlasts_it_is_stopped() {
    for words in ["serve launch none", "serve launch deaf"] {
        let ended = signalled(words, libc::SIGTERM, PROMPTLY);
        ended.failed(&["the job was stopped by SIGTERM\n  PE"]);
        assert_eq!(ended.status, Some(143), "{ended}");
    }
}

struct Logger;

impl log::Log for Logger {
    fn enabled(&self, _: &log::Metadata<'_>) -> bool {
        true
    }

    fn log(&self, record: &log::Record<'_>) {
        eprintln!("{} {} {}", record.level(), record.target(), record.args());
    }

    fn flush(&self) {}
}

pub fn logged(logger: &str) -> nvshmem::Result<()> {
    log::set_logger(&Logger).unwrap();
    log::set_max_level(logger.parse().unwrap());
    late()
}

#[test]
fn warnings_go_to_the_logger_if_there_is_one() {
    let _reservation = reserve(PES);
    for (level, is_logged) in [("warn", true), ("error", false)] {
        let ended = run(&mut program(&format!("logged {level}")));
        ended.printed(&RING);
        assert_eq!(ended.err.contains("WARN nvshmem PE 0 has waited"), is_logged, "{ended}");
        assert!(!ended.err.contains("nvshmem: PE"), "{ended}");
    }
}

pub fn with_anyhow() -> nvshmem::Result<()> {
    fn fine(pe: &Pe) -> anyhow::Result<()> {
        pe.barrier_all()?;
        println!("fine");
        Ok(())
    }
    let job = job().pes(1).launch()?;
    job.try_run(fine)?;
    job.run(|pe| Ok(fine(pe)?))?;
    job.try_run(|_| "many".parse::<u8>().map(drop).context("cannot read the size"))
}

#[test]
fn a_body_may_return_anyhows_result() {
    let _reservation = reserve(1);
    let ended = run(&mut program("anyhow"));
    ended.failed(&["PE 0 failed: cannot read the size: invalid digit"]);
    assert_eq!(ended.out, "fine\nfine\n");
}

/// One PE keeps a buffer of the first job. All are refused the second, and live on.
pub fn restart(start: &str) -> nvshmem::Result<()> {
    let (job, mut kept) = (started(start, job())?, None);
    job.run(|pe| -> Outcome {
        kept = Some(pe.zeros::<u8>(1)?).filter(|_| pe.id().index() == CULPRIT);
        Ok(())
    })?;
    let Err(Error::StartUp { reason, .. }) = job.run(|_| Ok(())) else { panic!("it has started") };
    assert!(reason.contains("because PE 1 held a buffer"), "{reason}");
    // For longer than a PE outlives a peer that has failed.
    sleep(Duration::from_millis(1500));
    println!("refused");
    Ok(())
}

#[test]
fn a_restart_that_one_pe_prevents_is_an_error_on_all() {
    let _reservation = reserve(PES);
    run(&mut program("restart launch")).printed(&["refused"; PES]);
}

#[test]
#[cfg_attr(not(feature = "mpi"), ignore = "needs Open MPI: pass `--features mpi`")]
fn under_mpirun_a_restart_that_one_pe_prevents_is_an_error_on_all() {
    let _reservation = reserve(usize::MAX);
    run(&mut mpirun(PES, "restart run")).printed(&["refused"; PES]);
    let mut newcomer = mpirun(2, "restart-mpi");
    newcomer.env("NVSHMEM_BOOTSTRAP_UID_SOCK_IFNAME", "lo").env("OMPI_MCA_btl", "self,vader");
    run(newcomer.env("NVSHMEM_REMOTE_TRANSPORT", "none"))
        .printed(&["rank 1 cannot", "still mapped"]);
}

/// Rank 1 keeps a buffer of a job of its own, of which rank 0 knows nothing.
#[cfg(feature = "mpi")]
pub fn restart_with_a_newcomer() -> nvshmem::Result<()> {
    nvshmem::emulate_without_gpu()?;
    let (universe, config) = (mpi::initialize().unwrap(), nvshmem::Config::new());
    let (context, mut _kept) = (cudarc::driver::CudaContext::new(0)?, None);
    if rank() == Some(1) {
        let pe = nvshmem::init(&context, 0, 1, &nvshmem::UniqueId::new(&config)?, &config)?;
        _kept = Some(pe.zeros::<u8>(1)?);
        pe.finalize()?;
    }
    let refusal = nvshmem::init_mpi(&context, &universe.world(), &config).unwrap_err().to_string();
    let said = ["rank 1 cannot", "still mapped"].into_iter().find(|text| refusal.contains(text));
    println!("{}", said.unwrap_or(&refusal));
    Ok(())
}
