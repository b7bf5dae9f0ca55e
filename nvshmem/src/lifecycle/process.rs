//! What outlasts one job in this process.

use std::collections::BTreeMap;
use std::sync::Mutex;
use std::sync::atomic::{AtomicBool, Ordering};

use nvshmem_device::PeId;

use crate::error::{Error, Result};
use crate::runtime::settings::Settings;
use crate::runtime::{environment, lock};

/// Why this process cannot start the library now, if it cannot.
static REFUSAL: Mutex<Option<Refusal>> = Mutex::new(None);

#[derive(Clone, Copy, Debug)]
pub(super) enum Refusal {
    Running,
    Failed,
    Abandoned,
    /// On every PE of the previous job, because of this one.
    StillMapped(PeId),
}

impl Refusal {
    fn error(self) -> Error {
        let reason = match self {
            Self::Running => {
                "it is already running in this process. Clone the `Pe` that you have, \
                              or finalize it first"
                    .into()
            }
            Self::Failed => "an earlier start-up in this process failed, and the library does not \
                             recover from that. Start a new process"
                .into(),
            Self::Abandoned => "this process abandoned its job. Start a new process".into(),
            Self::StillMapped(pe) => format!(
                "the previous job's heap is still mapped, because PE {pe} held a buffer or a graph \
                 at `finalize`. Drop them all before finalizing"
            ),
        };
        Error::StartUp { reason }
    }
}

/// Claims the library for one start-up.
pub(super) fn claim() -> Result<()> {
    let mut refusal = lock(&REFUSAL);
    refusal.map_or(Ok(()), |refusal| Err(refusal.error()))?;
    *refusal = Some(Refusal::Running);
    Ok(())
}

/// Refuses a restart before the PEs meet for it, if all those of the previous job do the same.
pub(crate) fn check_heap_is_unmapped() -> Result<()> {
    match *lock(&REFUSAL) {
        Some(refusal @ Refusal::StillMapped(_)) => Err(refusal.error()),
        _ => Ok(()),
    }
}

/// Fails if [`claim`] would.
#[cfg(feature = "mpi")]
pub(super) fn check() -> Result<()> {
    lock(&REFUSAL).map_or(Ok(()), |refusal| Err(refusal.error()))
}

/// Puts the library's options in the environment, before a call that may read them.
///
/// The library reads them once in a process. Options that came later would move this crate's
/// limits and not its own.
pub(super) fn publish_options(settings: &Settings) -> Result<()> {
    static READ: AtomicBool = AtomicBool::new(false);
    let last_of_each: BTreeMap<_, _> = settings.variables.iter().map(|(k, v)| (k, v)).collect();
    let changed = last_of_each.into_iter().find(|(name, value)| {
        // Ours, and those of the plug-in that each start-up loads afresh, are read again.
        let reread = name.starts_with("NVSHMEM_RS_") || name.starts_with("NVSHMEM_BOOTSTRAP_UID_");
        !reread && std::env::var(name).as_ref() != Ok(value)
    });
    if let Some((name, value)) = changed.filter(|_| READ.load(Ordering::Relaxed)) {
        let remedy = "the library reads its options once in a process. Give the same `Config` to \
                      `UniqueId::new` and to every start-up";
        return Err(Error::InvalidOption { name: name.clone(), value: value.clone(), remedy });
    }
    environment::set(&settings.variables);
    READ.store(true, Ordering::Relaxed);
    Ok(())
}

/// Ends the claim, leaving the reason why there can be no further one.
pub(super) fn release(refusal: Option<Refusal>) {
    *lock(&REFUSAL) = refusal;
}
