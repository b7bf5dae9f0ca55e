//! `nvshmem doctor`.

mod cluster;
mod gpus;
pub(crate) mod probe;
mod report;
mod sdk;
mod trial;

use std::io::{self, Write};
use std::process::{Command, ExitCode, Stdio};

use nvshmem_launch::{Emulate, Pretend, Target};

use report::Report;

pub(crate) fn run(json: bool) -> ExitCode {
    let mut report = Report::default();
    let target = Target::choose(Emulate::OnRequest, Pretend::default());
    let emulated = matches!(target, Ok(Target::Emulator { .. }));
    let driver = gpus::check(&mut report, emulated);
    gpus::check_mps(&mut report);
    let nvshmem = sdk::check(&mut report, driver);
    cluster::check_mpi(&mut report);
    cluster::check_network(&mut report, "/sys".as_ref());
    trial::check(&mut report, nvshmem.as_ref());

    let text = if json { format!("{:#}\n", report.to_json()) } else { report.to_string() };
    // The status matters even if nobody reads to the end.
    let _ = io::stdout().write_all(text.as_bytes());
    if report.can_run() { ExitCode::SUCCESS } else { ExitCode::FAILURE }
}

/// Runs a tool. The answer is its output, or else its complaint.
fn ask(command: &mut Command) -> Result<String, String> {
    let output = command.stdin(Stdio::null()).output().map_err(|error| error.to_string())?;
    let text = |bytes| String::from_utf8_lossy(bytes).trim().to_owned();
    match text(&output.stderr) {
        _ if output.status.success() => Ok(text(&output.stdout)),
        complaint if complaint.is_empty() => Err(output.status.to_string()),
        complaint => Err(complaint),
    }
}
