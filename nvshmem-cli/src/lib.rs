//! What the `nvshmem` command and `nvshmem-selftest` share. It has no stable interface.

use std::time::Duration;

use nvshmem_launch::variables;

/// Checks every operation on this machine or cluster, and prints a report.
#[derive(Debug, clap::Parser)]
#[command(name = "nvshmem-selftest", version)]
pub struct SelftestOptions {
    /// The number of PEs to start. By default one on each GPU, and at least 2.
    #[arg(short = 'n', long, value_name = "N", value_parser = pes)]
    pub pes: Option<usize>,
    /// End the job if start-up or any one check takes this long.
    #[arg(long, value_name = "SECONDS", value_parser = positive_seconds, default_value = "60")]
    pub timeout: Duration,
}

fn pes(text: &str) -> Result<usize, &'static str> {
    text.trim().parse().ok().filter(|&pes| pes >= 2).ok_or("it must be a whole number, at least 2")
}

/// Reads an option that is a time.
pub fn positive_seconds(text: &str) -> Result<Duration, &'static str> {
    variables::seconds(text).filter(|time| !time.is_zero()).ok_or("it must be a positive number")
}
