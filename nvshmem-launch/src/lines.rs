//! Merges the PEs' output into one stream, in which each line stays whole.
//!
//! An unfinished line, such as a prompt, is shown at once. It is then *open*, and the other PEs'
//! output waits for its end.

use std::time::{Duration, Instant};

/// A longer line is not kept whole, so that a PE cannot exhaust the launcher's memory.
const LONGEST_LINE: usize = 1 << 20;
/// How long finished lines wait for an open one, which a hung PE may never end.
const PATIENCE: Duration = Duration::from_secs(5);
/// C's stdio cuts its output to a pipe into blocks of this size, and the next may be long in coming.
const BLOCK: usize = 4096;

/// What one PE has written.
#[derive(Clone, Debug, Default)]
struct Source {
    held: Vec<u8>,
    /// How much of `held` is finished lines.
    finished: usize,
    /// How much of its present line has been shown.
    shown: usize,
    /// Whether another PE has broken into that line.
    is_cut: bool,
    ends_in_a_block: bool,
    is_closed: bool,
    waiting_since: Option<Instant>,
}

impl Source {
    fn is_full(&self) -> bool {
        self.held.len() >= LONGEST_LINE
    }

    /// How much should go out at the next chance.
    fn ready(&self) -> usize {
        let is_overlong = self.held.len() - self.finished >= LONGEST_LINE;
        if self.is_closed || is_overlong { self.held.len() } else { self.finished }
    }

    fn may_end_its_line_whole(&self) -> bool {
        !self.is_closed && !self.is_cut && self.shown < LONGEST_LINE
    }
}

/// The output that is on its way to one file.
#[derive(Debug)]
pub(crate) struct Lines {
    sources: Vec<Source>,
    /// The PE whose unfinished line was shown last.
    open: Option<usize>,
    is_tagged: bool,
    /// Whether a person reads it, so that a line that is cut may be ended.
    is_text: bool,
    out: Vec<u8>,
}

impl Lines {
    pub(crate) fn new(pes: usize, is_tagged: bool, is_terminal: bool) -> Self {
        let (sources, is_text) = (vec![Source::default(); pes], is_tagged || is_terminal);
        Self { sources, open: None, is_tagged, is_text, out: Vec::new() }
    }

    pub(crate) fn push(&mut self, pe: usize, bytes: &[u8]) {
        let has_company = self.sources.len() > 1;
        let source = &mut self.sources[pe];
        if let Some(last) = bytes.iter().rposition(|&byte| byte == b'\n') {
            source.finished = source.held.len() + last + 1;
        }
        source.held.extend_from_slice(bytes);
        source.ends_in_a_block = has_company && bytes.len().is_multiple_of(BLOCK);
    }

    /// Notes that a PE writes no more.
    pub(crate) fn close(&mut self, pe: usize) {
        self.sources[pe].is_closed = true;
    }

    pub(crate) fn has_room(&self, pe: usize) -> bool {
        !self.sources[pe].is_full()
    }

    /// Whether time alone will let more out.
    pub(crate) fn is_waiting(&self) -> bool {
        self.sources.iter().any(|source| source.waiting_since.is_some())
    }

    /// What may be written now. Once every PE is closed, that is all.
    pub(crate) fn take(&mut self, now: Instant) -> Vec<u8> {
        let (first, count) = (self.open.unwrap_or(0), self.sources.len());
        let in_turn = (first..count).chain(0..first);
        for pe in in_turn.clone() {
            let (is_free, source) = (self.is_free_for(pe), &mut self.sources[pe]);
            let ready = source.ready();
            if ready > 0 && (is_free || now >= *source.waiting_since.get_or_insert(now) + PATIENCE)
            {
                self.show(pe, ready);
            }
        }
        for pe in in_turn {
            let source = &self.sources[pe];
            if self.is_free_for(pe) && !source.ends_in_a_block {
                self.show(pe, source.held.len());
            }
        }
        if self.is_tagged && self.open.take_if(|&mut pe| self.sources[pe].is_closed).is_some() {
            self.out.push(b'\n');
        }
        std::mem::take(&mut self.out)
    }

    fn is_free_for(&self, pe: usize) -> bool {
        self.open.is_none_or(|open| open == pe || !self.sources[open].may_end_its_line_whole())
    }

    fn show(&mut self, pe: usize, bytes: usize) {
        if let Some(other) = self.open.take_if(|&mut open| bytes > 0 && open != pe) {
            self.sources[other].is_cut = true;
            self.out.extend(self.is_text.then_some(b'\n'));
        }
        let source = &mut self.sources[pe];
        for piece in source.held[..bytes].split_inclusive(|&byte| byte == b'\n') {
            if self.is_tagged && self.open.is_none() {
                self.out.extend_from_slice(format!("[{pe}] ").as_bytes());
            }
            self.out.extend_from_slice(piece);
            (self.open, source.shown, source.is_cut) = match piece {
                [.., b'\n'] => (None, 0, false),
                _ => (Some(pe), source.shown + piece.len(), source.is_cut),
            };
        }
        source.held.drain(..bytes);
        (source.finished, source.waiting_since) = (0, None);
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Each step is a time in seconds, a PE, what it writes or "" to close, and what then comes out.
    #[track_caller]
    fn check(mut lines: Lines, steps: &[(u64, usize, &str, &str)]) {
        let start = Instant::now();
        for (step, &(time, pe, text, expected)) in steps.iter().enumerate() {
            if text.is_empty() {
                lines.close(pe)
            } else {
                lines.push(pe, text.as_bytes())
            }
            let out = lines.take(start + Duration::from_secs(time));
            assert!(out == expected.as_bytes(), "step {step}: {:.80?}", str::from_utf8(&out));
        }
    }

    fn plain(pes: usize) -> Lines {
        Lines::new(pes, false, false)
    }

    #[test]
    fn an_unfinished_line_shows_at_once_and_the_others_wait_for_its_end() {
        let steps = [
            (0, 0, "a", "a"),
            (0, 1, "x\ny", ""),
            (1, 0, "b\nc", "b\nx\nc"),
            (60, 0, "d", "d"),
            (60, 0, "\n", "\ny"),
            (60, 1, "", ""),
        ];
        check(plain(2), &steps);
    }

    #[test]
    fn a_progress_bar_delays_the_others_once_and_only_text_gains_a_line_end() {
        for (is_tagged, is_terminal, [bar, cut, resumed, cut_again]) in [
            (false, false, ["\r1", "x\ny\n", "\r2", "z\n"]),
            (false, true, ["\r1", "\nx\ny\n", "\r2", "\nz\n"]),
            (true, false, ["[0] \r1", "\n[1] x\n[1] y\n", "[0] \r2", "\n[1] z\n"]),
        ] {
            let steps = [
                (0, 0, "\r1", bar),
                (9, 1, "x\n", ""),
                (14, 1, "y\n", cut),
                (14, 0, "\r2", resumed),
                (14, 1, "z\n", cut_again),
            ];
            check(Lines::new(2, is_tagged, is_terminal), &steps);
        }
    }

    #[test]
    fn the_end_of_a_full_buffer_is_no_prompt() {
        let (line, block) = ("a".repeat(BLOCK - 2) + "\n", "a".repeat(BLOCK - 2) + "\nb");
        check(plain(2), &[(0, 0, &block, &line), (0, 1, "x\n", "x\n"), (60, 0, "c\n", "bc\n")]);
        check(plain(1), &[(0, 0, &block, &block)]);
    }

    #[test]
    fn an_overlong_line_has_one_tag_and_keeps_nobody_waiting() {
        let long = "a".repeat(LONGEST_LINE);
        let steps = [(0, 1, &*long, &*format!("[1] {long}")), (0, 1, "b", "b"), (0, 1, "", "\n")];
        check(Lines::new(2, true, false), &steps);
        check(plain(2), &[(0, 0, &long, &long), (0, 1, "x\n", "x\n")]);
    }

    #[test]
    fn a_pe_that_must_wait_is_held_to_a_bound() {
        let mut lines = plain(2);
        lines.push(0, b"a");
        lines.take(Instant::now());
        lines.push(1, &b"x\n".repeat(LONGEST_LINE / 2));
        assert!(lines.take(Instant::now()).is_empty() && lines.is_waiting() && !lines.has_room(1));
        lines.close(0);
        assert_eq!(lines.take(Instant::now()).len(), LONGEST_LINE);
        assert!(!lines.is_waiting() && lines.has_room(1));
    }
}
