//! Whatever one PE or the launcher does, the job ends soon, says who and where, and leaves nothing.

use crate::harness::{EVENTUALLY, Ended, PROMPTLY, Run, program, reserve, run};
use crate::jobs::RING;
use crate::programs::PES;

/// Where PEs 0 and 2 wait for PE 1, and the call that the report must name. Those that spin on the
/// GPU come last, since they would slow the start of another job.
const STAGES: [(&str, &str); 5] = [
    ("start-up", "`init`"),
    ("allocation", "`zeros`"),
    ("shut-down", "`finalize`"),
    ("collective", "`all_reduce`"),
    ("signal", "`wait_signal`"),
];

/// Runs a program whose fault must end the job promptly.
fn sudden(words: &str) -> Ended {
    let _reservation = reserve(PES);
    let run = Run::start(&mut program(words));
    run.await_output("fault", 1);
    run.finish(PROMPTLY)
}

/// Runs programs whose fault only the passing of time reveals. They start in turn, and wait together.
fn slow<const N: usize>(kind: &str, stages: [&str; N]) -> [Ended; N] {
    let _reservation = reserve(N * PES);
    let runs = stages.map(|stage| {
        let run = Run::start(&mut program(&format!("fault {kind} {stage}")));
        run.await_output("fault", 1);
        run
    });
    runs.map(|run| run.finish(EVENTUALLY))
}

#[test]
fn a_pe_is_killed() {
    for (stage, call) in STAGES {
        let ended = sudden(&format!("fault killed {stage}"));
        ended.failed(&["error [Some(1) 137]: PE 1 was killed by SIGKILL", call]);
    }
}

#[test]
fn a_pe_is_killed_inside_start_up_or_shut_down() {
    for stage in ["start-up", "shut-down"] {
        let ended = sudden(&format!("interrupted {stage}"));
        ended.failed(&[&format!("PE 1 was killed by SIGKILL during {stage}")]);
    }
}

#[test]
fn a_pe_panics() {
    for (stage, call) in &STAGES[1..] {
        let ended = sudden(&format!("fault panics {stage}"));
        let report = "error [Some(1) 101]: PE 1 panicked at tests/launch/programs.rs";
        ended.failed(&[report, ": on purpose\n", call]);
    }
    sudden("fault panics start-up").failed(&["PE 1", "before joining the job", "`init`"]);
}

#[test]
fn a_pe_returns_an_error() {
    let ended = sudden("fault errs signal");
    ended.failed(&["error [Some(1) 1]: PE 1 failed: on purpose", "`wait_signal`"]);
}

#[test]
fn a_pe_exits_as_if_all_were_well() {
    sudden("fault exits collective").failed(&["PE 1 exited with status 0 while running"]);
    sudden("fault returns start-up")
        .failed(&["PE 1 exited with status 0 before joining", "`init`"]);
}

#[test]
fn a_pe_returns_early() {
    sudden("fault returns allocation").failed(&["PE 1 called `finalize()`", "zeros(8 x f32)"]);
    let [collective, signal] = slow("returns", ["collective", "signal"]);
    collective.failed(&["PE 1", "`finalize`", "`all_reduce`"]);
    signal.failed(&["PE 1", "`finalize`", "`wait_signal`"]);
}

#[test]
fn a_pe_stalls() {
    let ended = slow("stalls", STAGES.map(|(stage, _)| stage));
    for (ended, (stage, call)) in ended.iter().zip(STAGES) {
        let place = match stage {
            "start-up" => "PE 1: had not joined the job",
            _ => "PE 1: in no call of the library",
        };
        ended.failed(&["gave up", call, place]);
    }
}

#[test]
fn a_blocked_call_is_reported_and_by_default_goes_on() {
    let _reservation = reserve(PES);
    let ended = run(&mut program("late"));
    ended.printed(&RING);
    let is_report =
        |line: &str| line.contains("has waited") && line.contains("`from_slice` for PE 1");
    assert!(ended.err.lines().any(is_report), "{ended}");
}

#[test]
fn the_launcher_is_killed_or_interrupted() {
    for signal in [libc::SIGKILL, libc::SIGINT] {
        let _reservation = reserve(PES);
        let run = Run::start(&mut program("hold"));
        run.await_output("holding", PES);
        assert!(run.processes().len() > PES);
        run.signal(signal);
        assert_eq!(run.finish(PROMPTLY).status, None);
    }
}

#[test]
fn the_launcher_is_killed_while_the_job_starts() {
    for delay in [0, 5, 20, 100, 400] {
        let _reservation = reserve(PES);
        let run = Run::start(&mut program("hold"));
        std::thread::sleep(std::time::Duration::from_millis(delay));
        run.signal(libc::SIGKILL);
        assert_eq!(run.finish(EVENTUALLY).status, None);
    }
}
