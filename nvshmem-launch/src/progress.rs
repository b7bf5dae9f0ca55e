//! Keeps track of the PEs, and decides whether the job has failed and through whom.

use crate::message::Message;
use crate::{Cause, Failure, Phase};

#[derive(Clone, Debug)]
struct Entry {
    phase: Phase,
    /// A program may run several jobs, one after another, in the same processes.
    joins: usize,
    ended: bool,
    /// Its answer to [`Message::Where`].
    call: Option<String>,
}

/// How far each PE has got, and what has gone wrong.
#[derive(Debug)]
pub(crate) struct Progress {
    pes: Vec<Entry>,
    /// The joins that every PE owes, since one PE has made that many.
    owed: usize,
    /// At most one for each PE, in the order in which they became known.
    faults: Vec<(Option<usize>, Cause)>,
}

impl Progress {
    pub(crate) fn new(pes: usize, must_join: bool) -> Self {
        let entry = Entry { phase: Phase::Outside, joins: 0, ended: false, call: None };
        Self { pes: vec![entry; pes], owed: must_join.into(), faults: Vec::new() }
    }

    pub(crate) fn heard(&mut self, pe: usize, message: Message) {
        match message {
            Message::Phase(phase) => {
                self.pes[pe].phase = phase;
                self.pes[pe].joins += usize::from(phase == Phase::Starting);
                if self.pes[pe].joins > self.owed {
                    self.owed = self.pes[pe].joins;
                    (0..self.pes.len()).for_each(|pe| self.check_absence(pe));
                }
            }
            Message::Failed { status, text } => {
                self.fault(Some(pe), Cause::Reported { status, text });
            }
            Message::In(call) => self.pes[pe].call = Some(call),
            Message::Process(_) | Message::Id(_) | Message::Where | Message::Absent { .. } => {}
        }
    }

    pub(crate) fn ended(&mut self, pe: usize, how: Cause) {
        self.pes[pe].ended = true;
        if how == Cause::Exited(0) { self.check_absence(pe) } else { self.fault(Some(pe), how) }
    }

    /// Records a fault of a PE, or with `None` the launcher's own reason to stop.
    pub(crate) fn fault(&mut self, pe: Option<usize>, cause: Cause) {
        if self.fault_of(pe).is_none() {
            self.faults.push((pe, cause));
        }
    }

    /// Records the launcher's reason to stop, as that of whatever has gone wrong so far.
    pub(crate) fn blame(&mut self, cause: Cause) {
        self.faults.insert(0, (None, cause));
    }

    /// A PE that has exited, however content, leaves the others waiting if they count on it.
    fn check_absence(&mut self, pe: usize) {
        let Entry { phase, joins, ended, .. } = self.pes[pe];
        if ended && (joins < self.owed || !matches!(phase, Phase::Outside | Phase::Finished)) {
            self.fault(Some(pe), Cause::Exited(0));
        }
    }

    fn fault_of(&self, pe: Option<usize>) -> Option<&Cause> {
        self.faults.iter().find(|fault| fault.0 == pe).map(|fault| &fault.1)
    }

    pub(crate) fn has_failed(&self) -> bool {
        !self.faults.is_empty()
    }

    /// Whether a PE has neither ended nor failed.
    pub(crate) fn is_active(&self, pe: usize) -> bool {
        !self.pes[pe].ended && self.fault_of(Some(pe)).is_none()
    }

    pub(crate) fn all_ended(&self) -> bool {
        self.pes.iter().all(|entry| entry.ended)
    }

    pub(crate) fn all_joined(&self) -> bool {
        self.pes.iter().all(|entry| entry.joins == self.owed)
    }

    pub(crate) fn all_started(&self) -> bool {
        self.pes.iter().all(|entry| !matches!(entry.phase, Phase::Outside | Phase::Starting))
    }

    /// Whether every PE that can answer [`Message::Where`] has done so.
    pub(crate) fn all_answered(&self) -> bool {
        self.pes.iter().all(|entry| entry.ended || entry.joins == 0 || entry.call.is_some())
    }

    /// Whether some PE has shut down and still runs, and may have results left to write.
    pub(crate) fn any_winding_up(&self) -> bool {
        self.pes.iter().any(|entry| entry.phase == Phase::Finished && !entry.ended)
    }

    pub(crate) fn failure(&self, seed: Option<u64>) -> Option<Failure> {
        // A PE's peers can notice its death, and complain, before the launcher hears of it.
        let killed = self.faults.iter().find(|fault| matches!(fault.1, Cause::Killed(_)));
        let first = self.faults.first()?;
        let (culprit, cause) = killed.filter(|_| first.0.is_some()).unwrap_or(first).clone();

        let mut others: Vec<(Vec<usize>, String)> = Vec::new();
        for pe in (0..self.pes.len()).filter(|&pe| Some(pe) != culprit) {
            let Some(place) = self.place(pe, &cause) else { continue };
            match others.iter_mut().find(|group| group.1 == place) {
                Some(group) => group.0.push(pe),
                None => others.push((vec![pe], place)),
            }
        }
        let pe = culprit.map(|pe| (pe, self.pes[pe].phase));
        Some(Failure { pe, cause, others, seed, output_is_stuck: false })
    }

    /// Where a PE was when `cause` ended the job, if that is worth saying.
    fn place(&self, pe: usize, cause: &Cause) -> Option<String> {
        let Entry { phase, ended, call, .. } = &self.pes[pe];
        Some(match (self.fault_of(Some(pe)), call.as_deref()) {
            (Some(own), _) if own == cause => "the same".into(),
            (Some(&Cause::Killed(by)), _) if *cause == Cause::Interrupted(by) && self.owed == 0 => {
                return None;
            }
            (Some(Cause::Reported { text, .. }), _) => text.clone(),
            (Some(Cause::Exited(status)), _) => format!("exited with status {status} {phase}"),
            (Some(_), _) => format!("killed {phase}"),
            _ if *ended || *phase == Phase::Outside && self.owed == 0 => return None,
            _ if *phase == Phase::Outside => "had not joined the job".into(),
            (None, None) => format!("stopped answering {phase}"),
            (None, Some("")) => match phase {
                Phase::Starting => "in `init`".into(),
                Phase::Finishing => "in `finalize`".into(),
                _ => format!("in no call of the library, {phase}"),
            },
            (None, Some(call)) => call.into(),
        })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn reach(progress: &mut Progress, pe: usize, phases: &[Phase]) {
        phases.iter().for_each(|&phase| progress.heard(pe, Message::Phase(phase)));
    }

    fn report(progress: &Progress) -> String {
        progress.failure(None).map(|failure| failure.to_string()).unwrap_or_default()
    }

    #[test]
    fn a_program_that_never_joins_succeeds_unless_it_must_join() {
        for (must_join, expected) in
            [(false, ""), (true, "PE 0 exited with status 0 before joining the job")]
        {
            let mut progress = Progress::new(1, must_join);
            progress.ended(0, Cause::Exited(0));
            assert_eq!(report(&progress), expected);
        }
    }

    #[test]
    fn a_pe_that_left_is_missed_once_another_joins() {
        let mut progress = Progress::new(2, false);
        reach(&mut progress, 0, &[Phase::Starting, Phase::Finished]);
        reach(&mut progress, 1, &[Phase::Starting, Phase::Finished]);
        progress.ended(1, Cause::Exited(0));
        assert!(!progress.has_failed());
        reach(&mut progress, 0, &[Phase::Starting]);
        progress.heard(0, Message::In(String::new()));
        assert_eq!(
            report(&progress),
            "PE 1 exited with status 0 after shut-down\n  PE 0: in `init`"
        );
    }

    #[test]
    fn a_killed_pe_comes_before_the_peers_that_noticed() {
        let mut progress = Progress::new(3, true);
        (0..3).for_each(|pe| reach(&mut progress, pe, &[Phase::Starting, Phase::Running]));
        progress.heard(0, Message::Failed { status: 1, text: "failed: peer lost".into() });
        progress.ended(2, Cause::Killed(11));
        assert_eq!(
            report(&progress),
            "PE 2 was killed by SIGSEGV while running\n  PE 0: failed: peer lost\n  \
             PE 1: stopped answering while running"
        );
    }

    #[test]
    fn a_pe_keeps_the_reason_that_it_gave() {
        let mut progress = Progress::new(2, true);
        for pe in [1, 0] {
            progress.heard(pe, Message::Failed { status: 101, text: "panicked: no".into() });
            progress.ended(pe, Cause::Killed(9));
        }
        assert_eq!(report(&progress), "PE 1 panicked: no\n  PE 0: the same");
    }
}
