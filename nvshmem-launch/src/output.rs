//! Where the PEs' output goes.

use std::fmt;
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};

/// How much of one PE's output a [`Transcript`] keeps at least, counted from the end.
const KEPT: usize = 1 << 20;

/// Where the PEs' output goes.
#[derive(Clone, Debug, Default)]
pub enum Output {
    /// To the launcher's own standard output and error.
    #[default]
    Plain,
    /// The same, with `[PE] ` before each line.
    Tagged,
    /// Into a transcript.
    Collected(Transcript),
}

/// What each PE wrote to either stream. Clones share their contents.
#[derive(Clone, Default)]
pub struct Transcript(Arc<Mutex<Vec<Vec<u8>>>>);

impl Transcript {
    /// One PE's output so far.
    pub fn of(&self, pe: usize) -> String {
        String::from_utf8_lossy(self.lock().get(pe).map_or(&[], Vec::as_slice)).into_owned()
    }

    pub(crate) fn push(&self, pe: usize, bytes: &[u8]) {
        let mut pes = self.lock();
        if pes.len() <= pe {
            pes.resize(pe + 1, Vec::new());
        }
        let text = &mut pes[pe];
        text.extend_from_slice(bytes);
        if text.len() > 2 * KEPT {
            text.splice(..text.len() - KEPT, *b"(earlier output left out) ");
        }
    }

    fn lock(&self) -> MutexGuard<'_, Vec<Vec<u8>>> {
        self.0.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

impl fmt::Debug for Transcript {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Transcript").finish_non_exhaustive()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_transcript_keeps_the_end() {
        let transcript = Transcript::default();
        let text = format!("{}\n", "x".repeat(999)).repeat(5_000) + "last\n";
        text.as_bytes().chunks(4096).for_each(|bytes| transcript.push(3, bytes));
        let kept = transcript.of(3);
        assert!(kept.starts_with("(earlier output left out)") && kept.ends_with("x\nlast\n"));
        assert!(kept.len() <= 2 * KEPT);
        assert_eq!(transcript.of(0) + &transcript.of(9), "");
    }
}
