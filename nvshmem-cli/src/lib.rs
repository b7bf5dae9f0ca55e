//! What the `nvshmem` command and `nvshmem-selftest` share. It has no stable interface.

use std::time::Duration;

/// Checks every operation on this machine or cluster, and prints a report.
#[derive(Debug, clap::Parser)]
#[command(name = "nvshmem-selftest", version)]
pub struct SelftestOptions {
    /// The number of PEs to start. By default one on each GPU, and at least 2.
    #[arg(short = 'n', long, value_name = "N", value_parser = pes)]
    pub pes: Option<usize>,
    /// End the job if start-up or any one check takes this long.
    #[arg(long, value_name = "SECONDS", value_parser = seconds, default_value = "60")]
    pub timeout: Duration,
}

fn pes(text: &str) -> Result<usize, &'static str> {
    text.trim().parse().ok().filter(|&pes| pes >= 2).ok_or("it must be a whole number, at least 2")
}

/// Reads an option that is a time.
pub fn seconds(text: &str) -> Result<Duration, &'static str> {
    let seconds = text.trim().parse().ok().and_then(|it| Duration::try_from_secs_f64(it).ok());
    seconds.filter(|seconds| !seconds.is_zero()).ok_or("it must be a positive number")
}
