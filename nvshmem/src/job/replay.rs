//! Leads a PE, which runs the program from its start, to the call of `run` that started it.

use std::collections::BTreeMap;
use std::panic::Location;
use std::sync::{Mutex, Once};
use std::{env, iter};

use nvshmem_launch::{Context, Notebook, warn};

use super::convert;
use crate::runtime::lock;
use crate::{Error, PeId, Result};

/// Names the call of `run`, or the test, that this process is a PE of.
pub(crate) const CALL: &str = "NVSHMEM_RS_CALL";

static REACHED: Mutex<BTreeMap<&Location<'_>, usize>> = Mutex::new(BTreeMap::new());
/// The [`Record`]s of the calls that this process has started, which later PEs get in a notebook.
static HISTORY: Mutex<Vec<u8>> = Mutex::new(Vec::new());

/// How a call has ended. A job that succeeds and gathers nothing leaves none.
enum Record<'a> {
    Gathered(&'a [u8]),
    Failed { pe: Option<PeId>, status: u8 },
    NotStarted,
}

/// One call of `run`: a place in the source, and how often it was reached before.
#[derive(Debug)]
pub(super) struct Call(String);

impl Call {
    pub fn next(place: &'static Location<'static>) -> Self {
        let mut reached = lock(&REACHED);
        let count = reached.entry(place).or_default();
        *count += 1;
        Self(format!("{place}#{count}"))
    }

    /// The place of some call that this process has made.
    pub fn any() -> Option<&'static Location<'static>> {
        lock(&REACHED).keys().next().copied()
    }

    /// Whether this process was started by a call of `run` in another.
    pub fn are_replayed() -> bool {
        env::var_os(CALL).is_some()
    }

    /// Whether it was by this one.
    pub fn is_the_origin(&self) -> bool {
        env::var_os(CALL).is_some_and(|call| call == *self.0)
    }

    /// Has `launch` start this call's PEs, whose variable and notebook it is given.
    pub fn start(&self, launch: impl FnOnce(&str, &Notebook) -> Result<()>) -> Result<()> {
        self.warn_of_repeats();
        let earlier = lock(&HISTORY).clone();
        let notebook = Notebook::new().and_then(|new| new.append(&earlier).map(|()| new));
        let added =
            notebook.cannot("keep the jobs' results").map_err(convert).and_then(|notebook| {
                launch(&self.0, &notebook)?;
                Ok(notebook
                    .read()
                    .cannot("read the job's results")
                    .map_err(convert)?
                    .split_off(earlier.len()))
            });
        lock(&HISTORY).extend_from_slice(&match &added {
            Ok(added) => added.clone(),
            &Err(Error::JobFailed { pe, status, .. }) => self.write(Record::Failed { pe, status }),
            Err(_) => self.write(Record::NotStarted),
        });
        added.map(drop)
    }

    fn warn_of_repeats(&self) {
        static FIRST: Mutex<Option<String>> = Mutex::new(None);
        static WARNING: Once = Once::new();
        let first = lock(&FIRST).get_or_insert_with(|| self.0.clone()).clone();
        if first != self.0 {
            WARNING.call_once(|| {
                warn(format!(
                    "the PEs of the job at {} run the program from its start, and so repeat the \
                     code after the job at {first}. Call `Job::launch` first in `main`, or skip \
                     that code if `nvshmem::is_replayed()`",
                    self.0
                ))
            });
        }
    }

    /// In a PE of this call, hands the PEs' values to the process that started it.
    pub fn hand_back(&self, values: &[u8]) -> Result<()> {
        let record = self.write(Record::Gathered(values));
        let added = Notebook::inherited().and_then(|notebook| notebook.append(&record));
        added.cannot("hand the job's results back").map_err(convert)
    }

    /// The result that this call had in the process that started it, with any values.
    pub fn result(&self) -> Result<Option<Vec<u8>>> {
        let history = match Self::are_replayed() {
            true => Notebook::inherited().and_then(|notebook| notebook.read()),
            false => Ok(lock(&HISTORY).clone()),
        };
        let history = history.cannot("read the earlier jobs' results").map_err(convert)?;
        let text = format!("the job of {} failed in the process that started this one", self.0);
        match self.find(&history) {
            None => Ok(None),
            Some(Record::Gathered(values)) => Ok(Some(values.into())),
            Some(Record::Failed { pe, status }) => {
                Err(Error::JobFailed { pe, status, report: text })
            }
            Some(Record::NotStarted) => Err(Error::JobNotStarted { reason: text }),
        }
    }

    /// The values that this call has gathered in other processes.
    pub fn values(&self) -> Result<Vec<u8>> {
        self.result()?.ok_or_else(|| Error::JobNotStarted {
            reason: format!(
                "this PE came to the job at {}, which the process that started it did not. Call \
                 `Job::launch` first in `main`",
                self.0
            ),
        })
    }

    /// The call's name and then the record, each after its length.
    fn write(&self, record: Record<'_>) -> Vec<u8> {
        let record = match record {
            Record::Gathered(values) => [b"g", values].concat(),
            Record::Failed { pe: None, status } => vec![b'f', status],
            Record::Failed { pe: Some(pe), status } => {
                [&[b'f', status][..], &pe.index().to_ne_bytes()].concat()
            }
            Record::NotStarted => vec![b'n'],
        };
        [self.0.as_bytes(), &record].map(|part| [&part.len().to_ne_bytes(), part].concat()).concat()
    }

    fn find<'a>(&self, mut history: &'a [u8]) -> Option<Record<'a>> {
        let mut next = || {
            let (len, rest) = history.split_first_chunk()?;
            let part;
            (part, history) = rest.split_at_checked(usize::from_ne_bytes(*len))?;
            Some(part)
        };
        let mut records = iter::from_fn(|| next().zip(next()));
        Some(match records.find(|(name, _)| *name == self.0.as_bytes())?.1 {
            [b'g', values @ ..] => Record::Gathered(values),
            &[b'f', status, ref pe @ ..] => {
                let pe = pe.try_into().ok().map(usize::from_ne_bytes).map(PeId::new);
                Record::Failed { pe, status }
            }
            _ => Record::NotStarted,
        })
    }
}
