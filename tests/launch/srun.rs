//! A plain srun, which lets the other tasks run on when one has died. Its variables stand in for it.

use std::process;
use std::sync::atomic::{AtomicUsize, Ordering};
use std::time::Instant;

use nvshmem_launch::Reservation;
use tempfile::TempDir;

use crate::harness::{EVENTUALLY, Ended, PROMPTLY, Run, program, reserve};
use crate::jobs::RING;
use crate::programs::{CULPRIT, PES, SHARED};

type Variables<'a> = &'a [(&'a str, &'a str)];

/// The tasks meet at a local socket.
const ONE_NODE: Variables = &[];
/// They meet through a plugin and are then linked by TCP, as tasks across nodes are. Only the
/// emulator's plugin does without a real launcher.
const BY_PLUGIN: Variables = &[("NVSHMEM_BOOTSTRAP", "PMI"), ("NVSHMEM_RS_EMULATE", "1")];
/// The same, with the interface chosen as it is across nodes.
const ACROSS_NODES: Variables = &[
    ("NVSHMEM_BOOTSTRAP", "PMI"),
    ("NVSHMEM_RS_EMULATE", "1"),
    ("NVSHMEM_RS_EMULATE_NODES", "3"),
    ("NVSHMEM_BOOTSTRAP_UID_SOCK_IFNAME", "lo"),
];

struct Step {
    tasks: [Run; PES],
    _shared: TempDir,
    _reservation: Option<Reservation>,
}

impl Step {
    fn start(words: &str, variables: Variables) -> Self {
        static STEPS: AtomicUsize = AtomicUsize::new(0);
        let (_reservation, _shared) = (reserve(usize::MAX), tempfile::tempdir().unwrap());
        let step = STEPS.fetch_add(1, Ordering::Relaxed);
        let tasks = std::array::from_fn(|rank| {
            let mut command = program(words);
            let numbers = [
                ("SLURM_JOB_ID", process::id() as usize),
                ("SLURM_STEP_ID", step),
                ("SLURM_STEP_NUM_NODES", 1),
                ("SLURM_STEP_NUM_TASKS", PES),
                ("SLURM_PROCID", rank),
                ("SLURM_LOCALID", rank),
                ("PMI_RANK", rank),
            ];
            command.envs(numbers.map(|(name, number)| (name, number.to_string())));
            if variables.contains(&("NVSHMEM_RS_EMULATE", "1")) {
                command.env_remove("NVSHMEM_RS_REQUIRE_GPU");
            }
            command.env_remove("NVSHMEM_REMOTE_TRANSPORT");
            Run::start(command.env(SHARED, _shared.path()).envs(variables.iter().copied()))
        });
        Self { tasks, _shared, _reservation }
    }

    fn finish(self) -> [Ended; PES] {
        self.tasks.map(|task| task.finish(EVENTUALLY))
    }

    /// Checks that the culprit's fault ends each of the others promptly, with this text.
    #[track_caller]
    fn ends_with(self, text: &str) {
        self.tasks[CULPRIT].await_output("fault", 1);
        let (since, [first, _culprit, last]) = (Instant::now(), self.tasks);
        for task in [first, last] {
            task.finish(PROMPTLY.saturating_sub(since.elapsed())).failed(&[text]);
        }
    }
}

#[track_caller]
fn check_ring(variables: Variables) -> [Ended; PES] {
    let ended = Step::start("ring", variables).finish();
    ended.iter().zip(RING).for_each(|(task, line)| task.printed(&[line]));
    ended
}

#[test]
fn a_job_script_may_export_torchruns_variables() {
    let exported = [("RANK", "0"), ("LOCAL_RANK", "0"), ("WORLD_SIZE", "3"), ("MASTER_PORT", "9")];
    check_ring(&exported);
}

#[test]
fn the_unique_id_may_be_asked_for_by_name() {
    check_ring(&[("NVSHMEM_BOOTSTRAP", "UID")]);
    // As MPICH's mpiexec has it, where the PEs meet through a plugin all the same.
    let mpiexec = [("PMI_SIZE", "3"), ("MPI_LOCALRANKID", "0"), ("MPI_LOCALNRANKS", "3")];
    check_ring(&[&mpiexec[..], BY_PLUGIN, &[("NVSHMEM_BOOTSTRAP", "uid ")]].concat());
}

#[test]
fn pes_that_share_a_gpu_all_do_without_multicast() {
    let own = [("NVSHMEM_REMOTE_TRANSPORT", "ucx"), ("NVSHMEM_DISABLE_NVLS", "0")];
    for (variables, expected) in [
        (&[("CUDA_VISIBLE_DEVICES", "0"), ("NVSHMEM_RS_MPS", "0")][..], "none 1"),
        (BY_PLUGIN, "unset 1"),
        (&[BY_PLUGIN, &own].concat(), "ucx 0"),
    ] {
        for task in Step::start("options", variables).finish() {
            task.printed(&[expected]);
        }
    }
}

#[test]
fn a_pe_that_dies_ends_its_peers() {
    // A real GPU is shared without MPS here, so its streams cannot wait for a signal.
    for (meeting, stage) in
        [(ONE_NODE, "allocation"), (BY_PLUGIN, "signal"), (ACROSS_NODES, "shut-down")]
    {
        for kind in ["killed", "panics", "errs", "exits"] {
            let step = Step::start(&format!("fault {kind} {stage}"), meeting);
            step.ends_with("cannot go on, since PE 1 ended while running");
        }
    }
}

#[test]
fn a_pe_that_dies_during_shut_down_ends_its_peers() {
    for meeting in [ONE_NODE, BY_PLUGIN] {
        Step::start("interrupted shut-down", meeting).ends_with("PE 1 ended during shut-down");
    }
}

#[test]
fn on_one_node_a_pe_that_dies_during_start_up_ends_those_that_have_come() {
    // The last PE never comes, so start-up lasts.
    let step = Step::start("latecomer", ONE_NODE);
    step.tasks[CULPRIT].await_output("fault", 1);
    let [first, ..] = step.tasks;
    first.finish(PROMPTLY).failed(&["PE 0 cannot go on, since PE 1 ended during start-up"]);
}

#[test]
fn a_pe_that_fails_to_start_ends_its_peers_though_it_lives() {
    for meeting in [ONE_NODE, BY_PLUGIN] {
        Step::start("bad-start", meeting).ends_with("PE 1 failed to start: NVSHMEM_MAX_TEAMS");
    }
}

#[test]
fn a_pe_that_has_gone_is_missed_by_the_next_job() {
    for meeting in [ONE_NODE, BY_PLUGIN] {
        for kind in ["early", "killed"] {
            let step = Step::start(&format!("between {kind}"), meeting);
            step.ends_with("since PE 1 ended after shut-down");
        }
    }
}

#[test]
fn pes_may_run_several_jobs_and_finish_at_different_times() {
    for meeting in [ONE_NODE, BY_PLUGIN] {
        for (rank, task) in Step::start("staggered", meeting).finish().iter().enumerate() {
            let line = |offset| format!("{rank} of 3 got {}", offset + (rank + 2) % PES);
            task.printed(&[&line(10), &line(20)]);
            assert!(!task.err.contains("nvshmem: PE"), "{task}");
        }
    }
}

#[test]
fn pes_that_cannot_be_linked_warn_and_go_on() {
    let nowhere = [("NVSHMEM_BOOTSTRAP_UID_SOCK_IFNAME", "=nowhere")];
    let [first, ..] = check_ring(&[ACROSS_NODES, &nowhere].concat());
    for expected in ["PE 0 may not notice", "\"=nowhere\"", "--kill-on-bad-exit"] {
        assert!(first.err.contains(expected), "{first}");
    }
}
