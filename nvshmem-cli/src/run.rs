//! `nvshmem run`.

use std::ffi::OsString;
use std::io::ErrorKind;
use std::process::{Command, ExitCode};
use std::time::Duration;

use nvshmem_cli::seconds;
use nvshmem_launch::{Emulate, Error, Launch, Output, Pretend, Result, Target, note};

#[derive(Debug, clap::Args)]
pub(crate) struct Options {
    /// The number of PEs.
    #[arg(short = 'n', long, value_name = "N")]
    pes: usize,
    /// Run on the CPU emulator.
    #[arg(long)]
    emulate: bool,
    /// Spread the PEs over K pretend nodes, on the emulator.
    #[arg(long, value_name = "K")]
    emulate_nodes: Option<usize>,
    /// Share a GPU without MPS, or pretend to on the emulator.
    #[arg(long)]
    no_mps: bool,
    /// Start each line of output with its PE's number.
    #[arg(long)]
    tag: bool,
    /// Stop the job after this long, and say where each PE was.
    #[arg(long, value_name = "SECONDS", value_parser = seconds)]
    timeout: Option<Duration>,
    /// The program and its arguments.
    #[arg(required = true, trailing_var_arg = true, value_name = "PROGRAM")]
    command: Vec<OsString>,
}

pub(crate) fn run(options: &Options) -> ExitCode {
    let Err(error) = launch(options) else { return ExitCode::SUCCESS };
    note(&error);
    ExitCode::from(match error {
        Error::Failed(failure) => failure.status(),
        Error::System { reason, .. } if reason.kind() == ErrorKind::NotFound => 127,
        _ => 125,
    })
}

fn launch(options: &Options) -> Result<()> {
    let emulated = options.emulate || options.emulate_nodes.is_some();
    let emulate = if emulated { Emulate::Always } else { Emulate::OnRequest };
    let target = match Target::choose(
        emulate,
        Pretend { nodes: options.emulate_nodes, no_mps: options.no_mps },
    ) {
        // That is for the program to judge, which may fall back on an emulator of its own.
        Err(Error::NoDriver | Error::NoGpu(_)) => Target::Gpus(0),
        chosen => chosen?,
    };
    let launch = Launch {
        mps: !options.no_mps,
        output: if options.tag { Output::Tagged } else { Output::Plain },
        timeout: options.timeout,
        catch_signals: true,
        ..Launch::new(options.pes, target)
    };
    launch.run(|| {
        let mut command = Command::new(&options.command[0]);
        command.args(&options.command[1..]);
        command
    })
}
