//! What each check came to, gathered from all PEs and printed by PE 0.

use std::cell::{Cell, RefCell};
use std::collections::{BTreeMap, BTreeSet};
use std::fmt::{self, Display};
use std::io::{self, Write};
use std::sync::mpsc::Sender;
use std::time::Duration;

use nvshmem::{Error, Outcome, Pe, Result};
use nvshmem_launch::topology::name_numbers;

use crate::watchdog;

/// What a check came to on one PE.
#[derive(Debug, PartialEq)]
pub enum Finding {
    Right,
    Wrong(String),
    NotRun(String),
}

impl Finding {
    /// Tells what the machine lacks from a fault, which is passed on.
    pub fn of_refusal(pe: &Pe, error: Error) -> Result<Self> {
        Ok(Self::NotRun(match error {
            Error::NeedsMps { .. } | Error::NotCapturable { .. } if pe.is_limited() => {
                "PEs share a GPU without MPS; `nvshmem doctor` has the remedy".into()
            }
            Error::Unsupported { reason, .. } => reason.into(),
            Error::InvalidTeam { .. } | Error::TeamLimit { .. } => error.to_string(),
            _ => return Err(error),
        }))
    }
}

/// How many checks were right, wrong and not run. Each PE's part in a check counts.
#[derive(Clone, Copy, Default)]
struct Tally([u64; 3]);

impl Tally {
    fn plus(self, other: [u64; 3]) -> Self {
        Self([0, 1, 2].map(|i| self.0[i] + other[i]))
    }

    fn verdict(self) -> &'static str {
        match self.0 {
            [_, (1..), _] => "FAILED",
            [0, _, _] => "not run",
            [_, _, (1..)] => "partly",
            _ => "ok",
        }
    }
}

impl Display for Tally {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let counts = self.0.iter().zip(["right", "wrong", "not run"]).filter(|it| *it.0 > 0);
        f.write_str(&Vec::from_iter(counts.map(|(n, what)| format!("{n} {what}"))).join(", "))
    }
}

/// This PE's findings in the current group.
#[derive(Default)]
struct Group {
    name: String,
    step: String,
    right: u64,
    /// A check, a line break, and what was wrong.
    failures: Vec<String>,
    /// How many checks each reason kept from running.
    refusals: BTreeMap<String, u64>,
}

impl Group {
    /// Where this PE is, with what a sudden end would lose.
    fn position(&self) -> String {
        let first = self.failures.first().map(|failure| failure.replace('\n', ": "));
        let earlier = first.map(|first| format!(", after a wrong value in {first}"));
        format!("`{}` of \"{}\"{}", self.step, self.name, earlier.unwrap_or_default())
    }
}

pub struct Log {
    pe: Pe,
    group: RefCell<Group>,
    total: Cell<Tally>,
    watchdog: Sender<String>,
}

impl Log {
    pub fn new(pe: &Pe, timeout: Duration) -> Self {
        let watchdog = watchdog::start(pe.id(), timeout);
        Self { pe: pe.clone(), group: RefCell::default(), total: Cell::default(), watchdog }
    }

    pub fn print(&self, text: impl Display) {
        if self.pe.id().index() == 0 {
            // The status matters even if nobody reads to the end.
            let _ = writeln!(io::stdout(), "{text}");
        }
    }

    /// Names the check or other step that this PE now begins.
    pub fn begin(&self, step: &str) {
        let mut group = self.group.borrow_mut();
        group.step = step.into();
        self.watchdog.send(group.position()).expect("the watchdog outlives its sender");
    }

    /// Notes how that check came out.
    pub fn record(&self, finding: Finding) {
        let group = &mut *self.group.borrow_mut();
        match finding {
            Finding::Right => group.right += 1,
            Finding::Wrong(how) => group.failures.push(format!("{}\n{how}", group.step)),
            Finding::NotRun(why) => *group.refusals.entry(why).or_default() += 1,
        }
    }

    /// Runs checks on every PE, and prints their part of the report.
    pub fn group(&self, name: &str, checks: impl FnOnce() -> Outcome) -> Outcome {
        self.group.borrow_mut().name = name.into();
        let outcome = checks().and_then(|()| Ok(self.report()?));
        let group = self.group.take();
        Ok(outcome.map_err(|error| format!("in {}: {error}", group.position()))?)
    }

    fn report(&self) -> Result<()> {
        self.begin("the report");
        let (pe, group) = (&self.pe, self.group.borrow());
        let own = [group.right, group.failures.len() as u64, group.refusals.values().sum()];
        let tally = pe.all_gather_value(pe.world(), own)?.into_iter();
        let tally = tally.fold(Tally::default(), Tally::plus);
        self.total.set(self.total.get().plus(tally.0));
        self.print(format!("{:9}{:32}{tally}", tally.verdict(), group.name));

        for line in failure_lines(&gather(pe, &group.failures)?) {
            self.print(format!("{:11}{line}", ""));
        }
        let reasons = gather(pe, &Vec::from_iter(group.refusals.keys().cloned()))?;
        for reason in BTreeSet::from_iter(reasons.into_iter().map(|(_, reason)| reason)) {
            self.print(format!("{:11}not run: {reason}", ""));
        }
        Ok(())
    }

    /// Prints the verdict, and fails on every PE if a value was wrong on any.
    pub fn conclude(&self, took: Duration) -> Outcome {
        let total = self.total.get();
        let (wrong, seconds) = (total.0[1], took.as_secs_f64());
        let verdict = if wrong > 0 { "FAILED" } else { "PASSED" };
        self.print(format!("\n{verdict} in {seconds:.1} s: {total}"));
        // The first PE to fail ends the job, so none may before that is out.
        self.pe.all_gather_value(self.pe.world(), 0u8)?;
        if wrong > 0 { Err(format!("the selftest found {wrong} wrong").into()) } else { Ok(()) }
    }
}

/// Every PE's texts, each with its PE's number. A long one is cut short.
pub fn gather(pe: &Pe, texts: &[String]) -> Result<Vec<(usize, String)>> {
    let rounds = pe.all_gather_value(pe.world(), texts.len())?.into_iter().max().unwrap_or(0);
    let mut all = Vec::new();
    for round in 0..rounds {
        let mut own = [0u8; 512];
        let bytes = texts.get(round).into_iter().flat_map(|text| text.bytes());
        own.iter_mut().zip(bytes).for_each(|(slot, byte)| *slot = byte);
        let text = |bytes: &[u8; 512]| String::from_utf8_lossy(bytes).trim_end_matches('\0').into();
        let theirs = pe.all_gather_value(pe.world(), own)?;
        all.extend(theirs.iter().map(text).enumerate());
    }
    all.retain(|(_, text): &(_, String)| !text.is_empty());
    Ok(all)
}

/// A line for each failing check, with all its PEs, and the details of the first.
fn failure_lines(failures: &[(usize, String)]) -> Vec<String> {
    let mut checks = BTreeMap::<_, BTreeMap<_, _>>::new();
    for (pe, failure) in failures {
        let (check, how) = failure.split_once('\n').unwrap_or((failure, ""));
        checks.entry(check).or_default().entry(*pe).or_insert(how);
    }
    let line = |(check, pes): (_, BTreeMap<usize, &str>)| {
        let numbers = Vec::from_iter(pes.keys().copied());
        let (first, others) = (numbers[0], name_numbers(&numbers[1..]));
        let also = if others.is_empty() { others } else { format!("; also on PE {others}") };
        format!("{check}: on PE {first}, {}{also}", pes[&first])
    };
    checks.into_iter().map(line).collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_a_group_that_all_ran_right_is_ok() {
        let tallies = [[3, 0, 0], [3, 0, 1], [0, 0, 2], [0, 0, 0], [9, 1, 2]].map(Tally);
        assert_eq!(tallies.map(Tally::verdict), ["ok", "partly", "not run", "not run", "FAILED"]);
        assert_eq!(tallies[4].to_string(), "9 right, 1 wrong, 2 not run");
    }

    #[test]
    fn a_check_that_fails_on_many_pes_has_one_line() {
        let failures = [(4, "put\nd"), (1, "put\na"), (1, "get\nb"), (2, "put\n"), (3, "put\n")];
        let lines = failure_lines(&failures.map(|(pe, text)| (pe, text.to_owned())));
        assert_eq!(lines, ["get: on PE 1, b", "put: on PE 1, a; also on PE 2-4"]);
    }
}
