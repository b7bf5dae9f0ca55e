//! The `nvshmem` command: launches jobs and diagnoses machines. It needs no SDK to build or start.

mod doctor;
mod run;
mod start_selftest;

use std::path::PathBuf;
use std::process::ExitCode;

use clap::Parser;

/// Launches and diagnoses programs that use the nvshmem crate.
#[derive(Debug, Parser)]
#[command(name = "nvshmem", version)]
enum Command {
    /// Run a program as several PEs on this machine.
    ///
    /// The exit status is that of the first PE to fail; or 128 plus the signal that ended it, 124
    /// after --timeout, 127 if there is no such program, and 125 if the job could not start.
    Run(run::Options),
    /// Check whether jobs can run on this machine, and say what to fix.
    ///
    /// The exit status is 1 if a job could not run.
    Doctor {
        /// Print one JSON object.
        #[arg(long)]
        json: bool,
    },
    /// Check every operation on this machine or cluster, and print a report.
    ///
    /// It starts its own PEs, or joins the job of `nvshmem run`, mpirun, srun or torchrun. The exit
    /// status is 0 only if every check that ran was right.
    Selftest(nvshmem_cli::SelftestOptions),
    /// Load a library, for `doctor`.
    #[command(hide = true)]
    ProbeLibrary { library: PathBuf },
    /// Be a PE of the trial job, for `doctor`.
    #[command(hide = true)]
    ProbeJob { library: PathBuf },
}

fn main() -> ExitCode {
    match Command::parse() {
        Command::Run(options) => run::run(&options),
        Command::Doctor { json } => doctor::run(json),
        Command::Selftest(_) => start_selftest::start(),
        Command::ProbeLibrary { library } => doctor::probe::library(&library),
        Command::ProbeJob { library } => doctor::probe::job(&library),
    }
}
