//! `nvshmem run`.

use std::ffi::OsString;
use std::process::{Command, ExitCode};
use std::time::Duration;

use nvshmem_cli::positive_seconds;
use nvshmem_launch::{Emulate, Error, Launch, Output, Pretend, Result, Signals, Target, variables};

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
    #[arg(long, value_name = "SECONDS", value_parser = positive_seconds)]
    timeout: Option<Duration>,
    /// How long the PEs have to finish after SIGINT or SIGTERM [default: NVSHMEM_RS_GRACE, or 10].
    #[arg(long, value_name = "SECONDS", value_parser = seconds)]
    grace: Option<Duration>,
    /// The program and its arguments.
    #[arg(required = true, trailing_var_arg = true, value_name = "PROGRAM")]
    command: Vec<OsString>,
}

fn seconds(text: &str) -> std::result::Result<Duration, &'static str> {
    variables::seconds(text).ok_or("it must be a number, 0 or more")
}

pub(crate) fn run(options: &Options) -> ExitCode {
    launch(options).map_or_else(|error| error.report().into(), |()| ExitCode::SUCCESS)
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
        signals: Signals::Take,
        grace: options.grace,
        ..Launch::new(options.pes, target)
    };
    launch.run(|| {
        let mut command = Command::new(&options.command[0]);
        command.args(&options.command[1..]);
        command
    })
}
