//! The options of a job.

use std::time::Duration;

/// Which code carries out broadcast, all-gather, all-to-all, all-reduce and reduce-scatter.
///
/// ```
/// # nvshmem::Job::new().pes(2).emulate_without_gpu(true).run(|pe| {
/// use nvshmem::{Algorithm, Sum};
///
/// let (team, ones) = (pe.world().with_algorithm(Algorithm::Library), pe.from_slice(&[1u32])?);
/// pe.all_reduce(&team, Sum, &ones, &ones)?;
/// assert_eq!(team.algorithm(), Algorithm::Library);
/// assert_eq!(pe.get_value(ones.at(pe.id()))?, pe.size() as u32);
/// # Ok(()) }).unwrap();
/// ```
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum Algorithm {
    /// [`Library`](Self::Library) for each call that the library gets right with NCCL or NVLink
    /// multicast, otherwise [`Direct`](Self::Direct).
    #[default]
    Auto,
    /// The C library's collectives. A call that it would get wrong is made of others that it gets
    /// right.
    Library,
    /// This crate's multi-block kernels over peer pointers, whose floating-point results have the
    /// same bits on every PE and in every run. They serve teams of up to 32 PEs that all
    /// map each other's memory; any other team uses the library.
    Direct,
}

/// What the emulator does about a race. A GPU does not look for them.
///
/// ```
/// use nvshmem::{Config, Job, PeId, Races};
///
/// let job = Job::new().pes(2).emulate_nodes(1).config(Config::new().races(Races::Deny));
/// // Both PEs write one element, in no order.
/// let outcome = job.run(|pe| Ok(pe.put(pe.zeros(1)?.at(PeId::new(0)), &[7u8])?));
/// assert!(matches!(outcome, Err(nvshmem::Error::JobFailed { .. })));
/// ```
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum Races {
    /// It reports the race, and fails the job.
    Deny,
    /// It reports each race once, on standard error.
    #[default]
    Warn,
    /// It does not look, and runs faster.
    Off,
}

/// The options of a job. Give every PE the same ones.
///
/// What is not set here comes from the variable that each method names, and failing that from the
/// default. Values are checked at start-up.
///
/// ```
/// use std::time::Duration;
/// use nvshmem::{Config, Error, Job};
///
/// let config = Config::new().heap_size(1 << 20).timeout(Duration::from_secs(60));
/// Job::new().pes(2).config(config).emulate_without_gpu(true).run(|pe| {
///     assert!(matches!(pe.zeros::<u8>(2 << 20), Err(Error::OutOfMemory { .. })));
///     Ok(())
/// })?;
/// # Ok::<(), Error>(())
/// ```
#[derive(Clone, Debug, Default)]
#[must_use]
pub struct Config {
    pub(crate) heap_size: Option<usize>,
    pub(crate) variables: Vec<(String, String)>,
    pub(crate) checked: Option<bool>,
    pub(crate) algorithm: Option<Algorithm>,
    pub(crate) timeout: Option<Duration>,
    pub(crate) warn_after: Option<Duration>,
    pub(crate) abort_when_blocked: Option<bool>,
    pub(crate) strict_versions: Option<bool>,
}

impl Config {
    /// The defaults.
    pub fn new() -> Self {
        Self::default()
    }

    /// The most bytes that one PE's symmetric buffers may hold together. By default the heap grows
    /// until the GPU is full or the library's ceiling is reached.
    #[doc(alias("NVSHMEM_SYMMETRIC_SIZE", "NVSHMEM_MAX_MEMORY_PER_GPU"))]
    pub fn heap_size(mut self, bytes: usize) -> Self {
        self.heap_size = Some(bytes);
        self
    }

    /// The most teams that may exist at once, the library's own included (`NVSHMEM_MAX_TEAMS`).
    /// Each takes about 4 MiB of the heap, used or not.
    pub fn max_teams(self, teams: usize) -> Self {
        self.set("NVSHMEM_MAX_TEAMS", teams.to_string())
    }

    /// Sets one of the C library's `NVSHMEM_*` variables, overriding the environment.
    ///
    /// The library reads its options nowhere else, so start-up puts them in the environment of the
    /// process, where they stay.
    pub fn set(mut self, name: impl Into<String>, value: impl Into<String>) -> Self {
        self.variables.push((name.into(), value.into()));
        self
    }

    /// Whether every collective first compares its arguments across PEs (`NVSHMEM_RS_CHECKED`).
    /// Each collective then waits on the host until all members have called it. Off by default.
    pub fn checked(mut self, checked: bool) -> Self {
        self.checked = Some(checked);
        self
    }

    /// What the emulator does about a race (`NVSHMEM_RS_RACES`: `deny`, `warn` or `off`).
    pub fn races(self, races: Races) -> Self {
        self.set("NVSHMEM_RS_RACES", format!("{races:?}"))
    }

    /// The algorithm that teams start with (`NVSHMEM_RS_ALGORITHM`: `auto`, `library` or `direct`).
    pub fn algorithm(mut self, algorithm: Algorithm) -> Self {
        self.algorithm = Some(algorithm);
        self
    }

    /// How long a wait for other PEs or for a stream may last before it fails with
    /// [`Error::Timeout`](crate::Error::Timeout) (`NVSHMEM_RS_TIMEOUT`, in seconds). No limit by
    /// default. Waits inside the C library cannot be given up; they are only reported.
    pub fn timeout(mut self, limit: Duration) -> Self {
        self.timeout = Some(limit);
        self
    }

    /// How long a call may block before it says on standard error what it waits for
    /// (`NVSHMEM_RS_WARN_AFTER`, in seconds). 60 seconds by default.
    pub fn warn_after(mut self, time: Duration) -> Self {
        self.warn_after = Some(time);
        self
    }

    /// Whether the process exits with a failure after that report
    /// (`NVSHMEM_RS_ABORT_WHEN_BLOCKED`). Off by default.
    pub fn abort_when_blocked(mut self, abort: bool) -> Self {
        self.abort_when_blocked = Some(abort);
        self
    }

    /// Whether to refuse kernels, this crate's own included, that were built with any other release
    /// of NVSHMEM than the one that is running (`NVSHMEM_RS_STRICT_VERSIONS`). By default those of an
    /// older minor release are accepted, as in C.
    pub fn strict_versions(mut self, strict: bool) -> Self {
        self.strict_versions = Some(strict);
        self
    }

    /// The value that the library will find for one of its variables.
    pub(crate) fn variable(&self, name: &str) -> Option<String> {
        let set = self.variables.iter().rev().find(|(set, _)| set == name);
        let inherited = || Some(std::env::var_os(name)?.to_string_lossy().into_owned());
        set.map(|(_, value)| value.clone()).or_else(inherited)
    }
}
