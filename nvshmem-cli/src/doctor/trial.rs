//! Starts a real job, since only that shows that one can start.

use std::time::Duration;

use nvshmem_build::Nvshmem;
use nvshmem_launch::topology::{Placement, Reach, Topology};
use nvshmem_launch::{
    Emulate, Error, Launch, Output, Pretend, Result, Target, Transcript, this_program,
};

use super::{Report, probe};

pub(super) fn check(report: &mut Report, nvshmem: Option<&Nvshmem>) {
    let Some(nvshmem) = nvshmem.filter(|_| report.can_run()) else {
        report.warning("trial", "not tried", "Fix the errors above.");
        return;
    };
    let transcript = Transcript::default();
    match try_job(nvshmem, &transcript) {
        Ok((job, topology)) if topology.has(Placement::LIMITED) => {
            let summary = format!("{job} started, but share a GPU without MPS");
            let remedy = "For collectives, teams and waits on a stream, see that \
                          `nvidia-cuda-mps-control -d` works, and that neither NVSHMEM_RS_MPS nor \
                          CUDA_MPS_ACTIVE_THREAD_PERCENTAGE is set.";
            report.warning("trial", summary, remedy);
            describe(report, &topology);
        }
        Ok((job, topology)) => {
            report.ok("trial", format!("{job} started, allocated, met at a barrier and shut down"));
            describe(report, &topology);
        }
        Err(Error::Failed(failure)) => {
            let output = transcript.of(failure.pe.map_or(0, |(pe, _)| pe));
            let remedy = "Run `NVSHMEM_DEBUG=INFO nvshmem doctor` for the library's own account, \
                          and look the message up in docs/troubleshooting.md.";
            report.error("trial", "the job failed", remedy).details([failure.to_string(), output]);
        }
        Err(error) => {
            report.error("trial", "the job did not start", error.to_string());
        }
    }
}

/// One PE on each GPU, and at least two. Returns a description of the job, and its topology.
fn try_job(nvshmem: &Nvshmem, transcript: &Transcript) -> Result<(String, Topology)> {
    let target = Target::choose(Emulate::OnRequest, Pretend::default())?;
    let (pes, kind) = match target {
        Target::Gpus(gpus) => (gpus.max(2), "PEs"),
        Target::Emulator { .. } => (2, "emulated PEs"),
    };
    let launch = Launch {
        output: Output::Collected(transcript.clone()),
        input: false,
        timeout: Some(Duration::from_secs(60)),
        must_join: true,
        ..Launch::new(pes, target)
    };
    let program = this_program()?;
    launch.run(|| {
        let mut command = program();
        command.arg("probe-job").arg(nvshmem.host_library());
        command
    })?;
    let placements = (0..pes).filter_map(|pe| probe::placement(&transcript.of(pe)));
    Ok((format!("{pes} {kind}"), Topology::new(placements.collect::<Vec<_>>())))
}

fn describe(report: &mut Report, topology: &Topology) {
    let text = topology.to_string();
    let (summary, details) = text.split_once('\n').unwrap_or((&text, ""));
    match topology.reach {
        Reach::NoAtomics => report.warning(
            "topology",
            summary,
            "Atomics, and additions to another GPU's signals, are refused here. They need NVLink, \
             or a network card and its transport.",
        ),
        _ => report.ok("topology", summary),
    }
    .details(details.lines());
}
