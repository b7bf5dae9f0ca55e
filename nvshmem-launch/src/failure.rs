//! The report on a job that failed.

use std::fmt;
use std::time::Duration;

use signal_hook::low_level::signal_name;

use crate::{Limit, Phase};

/// What ended a job.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Cause {
    /// A PE returned an error or panicked, or the launcher could not write the output.
    Reported {
        /// Its exit status.
        status: u8,
        /// What it did, as the rest of a sentence that starts with "PE 2".
        text: String,
    },
    /// A PE's process exited with this status. Even 0 is a failure while others count on the PE.
    Exited(u8),
    /// This signal killed a PE's process.
    Killed(i32),
    /// The job outlasted its deadline.
    TimedOut(Duration),
    /// The launcher caught this signal.
    Interrupted(i32),
}

/// Who failed, how, and where everybody else was.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Failure {
    /// The first PE that failed, and how far it had got. `None` if the launcher stopped the job.
    pub pe: Option<(usize, Phase)>,
    /// What happened.
    pub cause: Cause,
    /// The other PEs, grouped by where they were, as the rest of a sentence.
    pub others: Vec<(Vec<usize>, String)>,
    /// The emulator's seed, if the job ran there.
    pub seed: Option<u64>,
    /// Whether the last of the output was given up, since its reader had stalled.
    pub output_is_stuck: bool,
}

impl Failure {
    /// The status for the launcher to exit with, by the shell's conventions. Never 0.
    pub fn status(&self) -> u8 {
        match self.cause {
            Cause::Reported { status, .. } | Cause::Exited(status) => status.max(1),
            Cause::Killed(signal) | Cause::Interrupted(signal) => 128 | signal as u8,
            Cause::TimedOut(_) => 124,
        }
    }
}

impl fmt::Display for Failure {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let (who, when) = match self.pe {
            Some((pe, phase)) => (format!("PE {pe}"), format!(" {phase}")),
            None => ("the job".into(), String::new()),
        };
        match &self.cause {
            Cause::Reported { text, .. } => write!(f, "{who} {text}"),
            Cause::Exited(status) => write!(f, "{who} exited with status {status}{when}"),
            Cause::Killed(signal) => {
                let limit = Limit::after_a_sentence(Limit::behind_signal(*signal));
                write!(f, "{who} was killed by {}{when}{limit}", name(*signal))
            }
            Cause::TimedOut(limit) => write!(f, "{who} did not finish within {limit:?}"),
            Cause::Interrupted(signal) => write!(f, "{who} was stopped by {}", name(*signal)),
        }?;
        for (pes, place) in &self.others {
            write!(f, "\n  {}: {}", list(pes), place.replace('\n', "\n    "))?;
        }
        if self.output_is_stuck {
            f.write_str("\n  the rest of its output is lost, since nothing reads it")?;
        }
        match self.seed {
            Some(seed) => write!(f, "\n  NVSHMEM_RS_SEED={seed} repeats the emulator's choices"),
            None => Ok(()),
        }
    }
}

fn name(signal: i32) -> String {
    signal_name(signal).map_or_else(|| format!("signal {signal}"), str::to_owned)
}

/// Names PEs, given in rising order: "PE 1", "PEs 0, 1", "PEs 0, 2-63".
pub(crate) fn list(pes: &[usize]) -> String {
    let runs = pes.chunk_by(|a, b| a + 1 == *b).flat_map(|run| match run {
        [first, _, .., last] => vec![format!("{first}-{last}")],
        short => short.iter().map(usize::to_string).collect(),
    });
    let noun = if pes.len() == 1 { "PE" } else { "PEs" };
    format!("{noun} {}", runs.collect::<Vec<_>>().join(", "))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_report_leads_with_the_failing_pe() {
        let failure = Failure {
            pe: Some((2, Phase::Running)),
            cause: Cause::Killed(9),
            others: vec![(vec![0, 1, 3, 4, 5], "in barrier_all".into()), (vec![6], "gone".into())],
            seed: Some(7),
            output_is_stuck: false,
        };
        assert_eq!(
            failure.to_string(),
            "PE 2 was killed by SIGKILL while running\n  PEs 0, 1, 3-5: in barrier_all\n  \
             PE 6: gone\n  NVSHMEM_RS_SEED=7 repeats the emulator's choices"
        );
        assert_eq!(failure.status(), 137);
        assert_eq!(Failure { cause: Cause::Exited(0), ..failure }.status(), 1);
    }
}
