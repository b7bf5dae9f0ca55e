//! The crate's one error type.

use std::fmt;
use std::time::Duration;

use cudarc::driver::DriverError;
use nvshmem_device::PeId;
use nvshmem_launch::topology::name_numbers;

/// The result of every fallible call in this crate.
pub type Result<T, E = Error> = std::result::Result<T, E>;

/// What went wrong, with the values involved and the remedy.
///
/// A call that is refused has changed nothing, and existing buffers stay usable.
///
/// ```
/// # nvshmem::Job::new().pes(2).emulate_without_gpu(true).run(|pe| {
/// let (short, long) = (pe.zeros::<f32>(3)?, pe.zeros::<f32>(4)?);
/// let error = pe.put(short.at(pe.next()), &long).unwrap_err();
/// assert!(matches!(error, nvshmem::Error::LengthMismatch { expected: 4, found: 3, .. }));
/// # Ok(()) }).unwrap();
/// ```
#[derive(Clone, PartialEq, Eq, thiserror::Error)]
#[non_exhaustive]
#[allow(missing_docs, reason = "each variant's message says what its fields are")]
pub enum Error {
    /// The CUDA driver is missing or too old.
    #[error(
        "no usable CUDA driver: {reason}. Install an NVIDIA driver for CUDA 12.5 or later, or \
         enable the `emulator` feature and set NVSHMEM_RS_EMULATE=1"
    )]
    #[non_exhaustive]
    NoDriver { reason: String },

    /// The driver sees no GPU.
    #[error(
        "the CUDA driver sees no GPU. Check CUDA_VISIBLE_DEVICES and `nvidia-smi`, or enable the \
         `emulator` feature and set NVSHMEM_RS_EMULATE=1"
    )]
    #[non_exhaustive]
    NoGpu {},

    /// A call to the CUDA driver failed.
    #[error("the CUDA driver failed with {name} ({code})")]
    #[non_exhaustive]
    Driver { code: u32, name: String },

    /// A call to the C library failed, or was not made because it would fail for this `reason`.
    #[error("`{call}` {}", match reason {
        Some(reason) => format!("cannot succeed: {reason}"),
        None => format!("failed with status {status}. NVSHMEM_DEBUG=INFO makes the library say why"),
    })]
    #[non_exhaustive]
    Library { call: &'static str, status: i32, reason: Option<String> },

    /// An option or a variable has a value that cannot be used.
    #[error("{name} cannot be {value:?}: {remedy}")]
    #[non_exhaustive]
    InvalidOption { name: String, value: String, remedy: &'static str },

    /// The library did not start.
    #[error("NVSHMEM did not start: {reason}")]
    #[non_exhaustive]
    StartUp { reason: String },

    /// A [`Job`](crate::Job) could not be started or joined.
    #[error("{reason}")]
    #[non_exhaustive]
    JobNotStarted { reason: String },

    /// A job that this process started has failed. `pe` is the first PE that did, `status` its exit
    /// status, and `report` also says where the others were.
    #[error("{report}")]
    #[non_exhaustive]
    JobFailed { pe: Option<PeId>, status: u8, report: String },

    /// A limit of the operating system was reached. `limit` is `"open files"`, `"processes and
    /// threads"`, `"address space"`, `"memory"`, `"file size"` or `"disk space"`.
    #[error("{reason}")]
    #[non_exhaustive]
    SystemLimit { limit: &'static str, reason: String },

    /// The job that this handle belongs to has ended.
    #[error("`{call}` was given a handle of a job that has ended. Make the call before `finalize`")]
    #[non_exhaustive]
    NotRunning { call: &'static str },

    /// A stream or a slice belongs to another CUDA context.
    #[error(
        "the {what} belongs to another CUDA context than this PE's. Create it from `pe.context()`"
    )]
    #[non_exhaustive]
    WrongContext { what: &'static str },

    /// This thread called the crate while it held the [`LibraryGuard`](crate::LibraryGuard).
    #[error(
        "`{call}` needs the lock that this thread holds through `Pe::lock`. Drop the guard first"
    )]
    #[non_exhaustive]
    Reentered { call: &'static str },

    /// The job has no such PE.
    #[error("there is no PE {pe}: the job's {size} PEs are numbered from 0")]
    #[non_exhaustive]
    NoSuchPe { pe: PeId, size: usize },

    /// The team has no such rank.
    #[error("there is no rank {rank}: the team's {size} members are numbered from 0")]
    #[non_exhaustive]
    NoSuchRank { rank: usize, size: usize },

    /// The PE is not in the team, or not in the one that allocated a buffer from a [`Pool`](crate::Pool).
    #[error(
        "PE {pe} is not in the team, which holds {}. `team.pe(rank)` gives a member's PE",
        name_pes(members)
    )]
    #[non_exhaustive]
    NotAMember { pe: PeId, members: Vec<PeId> },

    /// The members asked for do not make a team.
    #[error("cannot make that team: {reason}")]
    #[non_exhaustive]
    InvalidTeam { reason: String },

    /// A channel, an exchange or a grid was described or used in a way that makes no sense.
    #[error("`{call}` cannot do that: {reason}")]
    #[non_exhaustive]
    InvalidPattern { call: &'static str, reason: String },

    /// The library has no room for another team.
    #[error(
        "no room for another team: the limit is {limit}, of which the library keeps {reserved}. \
         Drop a team on all its members, or raise `Config::max_teams`"
    )]
    #[non_exhaustive]
    TeamLimit { limit: usize, reserved: usize },

    /// An operand is longer or shorter than the call needs.
    #[error(
        "`{call}` needs {expected} elements in its {operand}, which has {found}. \
         `slice` takes a part of a buffer"
    )]
    #[non_exhaustive]
    LengthMismatch { call: &'static str, operand: &'static str, expected: usize, found: usize },

    /// A range does not lie within its buffer.
    #[error("the range {start}..{end} does not lie within the {len} elements that there are")]
    #[non_exhaustive]
    OutOfBounds { start: u128, end: u128, len: usize },

    /// A stride is shorter than the rows that it separates.
    #[error(
        "the {operand}'s stride of {stride} is less than a row of {width}. \
         A stride counts the elements from one row's start to the next one's"
    )]
    #[non_exhaustive]
    InvalidStride { operand: &'static str, stride: usize, width: usize },

    /// The source and the destination share memory.
    #[error("the source and the destination of `{call}` overlap. {remedy}")]
    #[non_exhaustive]
    Overlap { call: &'static str, remedy: &'static str },

    /// A view cannot be read as elements of another type.
    #[error(
        "{bytes} bytes at {address:#x} are not a whole number of aligned `{element}`s, which have \
         size {size} and alignment {align}. Slice at multiples of the size"
    )]
    #[non_exhaustive]
    InvalidCast { address: u64, bytes: usize, element: &'static str, size: usize, align: usize },

    /// An allocation cannot have that alignment.
    #[error(
        "cannot align to {align} bytes on every PE. Ask for a power of two that is at most 2 MiB"
    )]
    #[non_exhaustive]
    InvalidAlignment { align: usize },

    /// A length in bytes does not fit in `isize`.
    #[error("{len} elements of {size} bytes overflow the address space. Ask for fewer")]
    #[non_exhaustive]
    TooLarge { len: usize, size: usize },

    /// Some PE has no room for an allocation. `wait` names what keeps dropped memory from being freed.
    #[error(
        "cannot allocate {requested} bytes: PE {pe} has room for {available}, limited by {limit}. {}",
        wait.as_deref().unwrap_or("Ask for less, or drop buffers on every PE and call `reclaim`")
    )]
    #[non_exhaustive]
    OutOfMemory {
        requested: usize,
        available: usize,
        pe: PeId,
        limit: &'static str,
        wait: Option<String>,
    },

    /// A peer across the network was given memory that the network cannot reach.
    #[error(
        "PE {pe} is across the network, which reaches only symmetric or registered memory. \
         Allocate the local operand with `Pe::zeros`, or hand it to `Pe::register`"
    )]
    #[non_exhaustive]
    Unregistered { pe: PeId },

    /// A signal's value is beyond what a stream can wait for.
    #[error(
        "the signal value {value} is too large: streams compare signals as signed. Stay below 2^63"
    )]
    #[non_exhaustive]
    SignalTooLarge { value: u64 },

    /// PEs share a GPU without MPS, where the library lacks this call.
    #[error(
        "`{call}` needs MPS, because PEs share a GPU. Start the job with `Job::run` or \
         `nvshmem run` with `nvidia-cuda-mps-control` on PATH, or run `nvidia-cuda-mps-control -d` \
         yourself and set CUDA_MPS_ACTIVE_THREAD_PERCENTAGE to at most 100 / (PEs on the GPU)"
    )]
    #[non_exhaustive]
    NeedsMps { call: &'static str },

    /// This machine has no right way to do it. [`Pe::topology`](crate::Pe::topology) describes it.
    #[error("`{call}` cannot run on this machine: {reason}")]
    #[non_exhaustive]
    Unsupported { call: &'static str, reason: &'static str },

    /// The call came with a later release of NVSHMEM than the one that is running.
    #[error(
        "`{call}` needs NVSHMEM {} or later, and the library is {}. Run with a later one; \
         `Pe::library_version` tells beforehand",
        name_release(needs),
        name_release(library)
    )]
    #[non_exhaustive]
    NeedsRelease { call: &'static str, needs: (u32, u32, u32), library: (u32, u32, u32) },

    /// A DLPack tensor, or a shape for one, does not suit the call.
    #[error("`{call}` cannot use that tensor: {reason}")]
    #[non_exhaustive]
    InvalidTensor { call: &'static str, reason: String },

    /// The call cannot be part of a graph capture. The capture is unharmed.
    #[error("`{call}` cannot run during a graph capture: {reason}")]
    #[non_exhaustive]
    NotCapturable { call: &'static str, reason: &'static str },

    /// The bytes are not a whole, linked cubin or fatbin.
    #[error("cannot load the module: {reason}. Give the whole of a device-linked cubin or fatbin")]
    #[non_exhaustive]
    InvalidModule { reason: String },

    /// The module has no code for this GPU, whose architecture is numbered as in `sm_90`.
    #[error(
        "the module has code for {}, none of which runs on this GPU, an sm_{gpu}. Add {gpu} to \
         `Kernels::arch` or to NVSHMEM_RS_CUDA_ARCHS",
        built.join(", ")
    )]
    #[non_exhaustive]
    ModuleArchitecture { built: Vec<String>, gpu: u32 },

    /// The module was not linked with NVSHMEM's device library.
    #[error(
        "the module lacks `{missing}`, which NVSHMEM needs. Compile it with -rdc=true and \
         device-link it with libnvshmem_device.a, or load it with cudarc if it does not communicate"
    )]
    #[non_exhaustive]
    ModuleWithoutState { missing: String },

    /// Device code comes from a release of NVSHMEM that the library does not serve or, if `strict`,
    /// that only [`Config::strict_versions`](crate::Config::strict_versions) refuses.
    #[error(
        "the kernels were built with NVSHMEM {} and the library is {}{}. Build and run with the \
         same release; `nvshmem doctor` lists those installed",
        name_release(module),
        name_release(library),
        if *strict { ", which strict mode refuses" } else { "" }
    )]
    #[non_exhaustive]
    ModuleVersion { module: (u32, u32, u32), library: (u32, u32, u32), strict: bool },

    /// The module has no kernel of that name.
    #[error(
        "the module has no kernel `{name}`, only: {}. A template is there only if it is instantiated",
        kernels.join(", ")
    )]
    #[non_exhaustive]
    NoSuchKernel { name: String, kernels: Vec<String> },

    /// Several of the module's kernels answer to that name.
    #[error("`{name}` could be any of these kernels, so name one as it is here: {}", candidates.join("; "))]
    #[non_exhaustive]
    AmbiguousKernel { name: String, candidates: Vec<String> },

    /// Source could not be compiled at run time.
    #[error("{step} failed: {log}")]
    #[non_exhaustive]
    Compile { step: &'static str, log: String },

    /// The kernel cannot run with those arguments, or in blocks or a grid of that shape.
    #[error("cannot launch `{kernel}`: {reason}")]
    #[non_exhaustive]
    InvalidLaunch { kernel: String, reason: String },

    /// A collective launch has more blocks than can be resident at once.
    #[error(
        "cannot launch {blocks} blocks of `{kernel}` collectively: with {threads} threads each, \
         {allowed} fit at once on this PE's share of the GPU. `Kernel::max_blocks` gives the limit"
    )]
    #[non_exhaustive]
    GridTooLarge { kernel: String, blocks: u64, allowed: u32, threads: u32 },

    /// PEs made different collective calls. Each group of PEs stands with its call.
    #[error(
        "a collective call differs between PEs: {}.\nEvery PE must make the same collective calls \
         in the same order, with the same types and lengths; `zeros_max` allocates the largest",
        name_calls(calls)
    )]
    #[non_exhaustive]
    Mismatch { calls: Vec<(Vec<PeId>, String)> },

    /// A collective call failed on some PEs, so it was made on none.
    #[error("`{call}` failed on {}: {reason}", name_pes(pes))]
    #[non_exhaustive]
    FailedOn { call: &'static str, pes: Vec<PeId>, reason: String },

    /// A wait passed its time limit. `missing` is empty when no PE is known to be the cause.
    #[error("`{call}` gave up after {limit:?}, waiting for {awaited}")]
    #[non_exhaustive]
    Timeout { call: &'static str, limit: Duration, awaited: String, missing: Vec<PeId> },

    /// Another thread called [`Queue::cancel_waits`](crate::Queue::cancel_waits) during this call.
    #[error("`{call}` ended because its stream's waits were cancelled. Their data has not arrived")]
    #[non_exhaustive]
    Cancelled { call: &'static str },

    /// An earlier failure left this PE out of step with the others.
    #[error(
        "`{call}` cannot run, because this PE is out of step: {cause}. End the job with `abandon`"
    )]
    #[non_exhaustive]
    OutOfStep { call: &'static str, cause: String },
}

/// The same text as `Display`, because that is what `main` and `unwrap` print.
impl fmt::Debug for Error {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        fmt::Display::fmt(self, f)
    }
}

impl From<DriverError> for Error {
    #[cold]
    fn from(error: DriverError) -> Self {
        // The error's own formatting would call the driver, which may be what is broken.
        Self::Driver { code: error.0 as u32, name: format!("{:?}", error.0) }
    }
}

/// The error for what the system has refused: `otherwise` of the reason, unless a limit is to blame.
#[cold]
pub(crate) fn refusal(error: nvshmem_launch::Error, otherwise: fn(String) -> Error) -> Error {
    match error {
        nvshmem_launch::Error::System { limit: Some(limit), .. } => {
            Error::SystemLimit { limit: limit.name, reason: error.to_string() }
        }
        _ => otherwise(error.to_string()),
    }
}

/// A [`refusal`] that nothing but a limit should cause.
pub(crate) fn refused_by_system(error: nvshmem_launch::Error) -> Error {
    refusal(error, |reason| Error::StartUp { reason })
}

/// Where `vec!` would abort the process.
#[cold]
pub(crate) fn no_host_memory(bytes: usize) -> Error {
    let action = format!("allocate {bytes} bytes on the host");
    refused_by_system(nvshmem_launch::Error::system(action, std::io::ErrorKind::OutOfMemory.into()))
}

/// Turns the status of a C call into a result.
pub(crate) fn check(call: &'static str, status: i32) -> Result<()> {
    if status == 0 { Ok(()) } else { Err(Error::Library { call, status, reason: None }) }
}

/// Names PEs for a message, folding runs of three or more: "PE 2", "PEs 0, 1, 4-9".
pub(crate) fn name_pes(pes: &[PeId]) -> String {
    let numbers: Vec<_> = pes.iter().map(|pe| pe.index()).collect();
    format!("PE{} {}", if pes.len() == 1 { "" } else { "s" }, name_numbers(&numbers))
}

pub(crate) fn name_release((major, minor, patch): &(u32, u32, u32)) -> String {
    format!("{major}.{minor}.{patch}")
}

fn name_calls(calls: &[(Vec<PeId>, String)]) -> String {
    let named = calls.iter().map(|(pes, call)| format!("{} called {call}", name_pes(pes)));
    named.collect::<Vec<_>>().join("; ")
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn runs_of_pes_are_folded() {
        let name = |pes: &[usize]| name_pes(&pes.iter().map(|&i| PeId::new(i)).collect::<Vec<_>>());
        assert_eq!(name(&[2]), "PE 2");
        assert_eq!(name(&[0, 1, 3]), "PEs 0, 1, 3");
        assert_eq!(name(&[0, 4, 5, 6, 7, 2]), "PEs 0, 4-7, 2");
    }
}
