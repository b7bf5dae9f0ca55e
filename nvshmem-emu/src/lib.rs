//! A CPU stand-in for NVSHMEM and the CUDA driver, for tests without a GPU.
//!
//! The emulator is a shared library that exports NVSHMEM's host functions and the driver's. A
//! program that has it preloaded runs unchanged: PEs are processes, and the symmetric heap is memory
//! that they share. Kernels are interpreted from their PTX, which `nvshmem-build` puts into a module.
//! Most users reach it through the `emulator` feature of `nvshmem`. A launcher of your own needs only
//! this, on Linux:
//!
//! ```no_run
//! let emulator = nvshmem_emu::Emulator::new()?;
//! let mut command = std::process::Command::new("mpirun");
//! emulator.preload(command.args(["-n", "4", "./app"])).status()?;
//! # Ok::<(), std::io::Error>(())
//! ```
//!
//! PEs on one machine meet through a unique id, an Open MPI communicator, or the variables of a PMI
//! or PMIx launcher. Their memory has no name, so it goes with them however they end.
//!
//! | Variable | Effect |
//! |---|---|
//! | `NVSHMEM_RS_SEED` | Picks the transfers that are held back and for how long, and how warps interleave |
//! | `NVSHMEM_RS_MACHINE` | What it pretends to be: `shared`, `nvswitch`, `pcie`, `infiniband` or `mixed`, which `:oldest` or `:newest` may follow to choose the library's release |
//! | `NVSHMEM_RS_EMULATE_NODES=K` | Spreads the PEs over `K` pretend nodes, or the next number that divides them evenly |
//! | `NVSHMEM_RS_EMULATE_NO_MPS=1` | Makes the PEs of a node share one GPU without MPS |
//!
//! # What it shows
//!
//! - **Missing synchronisation.** Queued work starts only when something waits for it, or after a
//!   few milliseconds. A non-blocking transfer needs its quiet, and the library's collectives do not
//!   wait for a late member before they touch its memory.
//! - **What only a network refuses.** A PE on another pretend node has no peer pointer, and the local
//!   side of a transfer with it must be symmetric or registered.
//! - **Bad addresses.** Every range is checked against its allocation, when the call is made and
//!   again when the work runs. New memory is not zero, each PE's heap has a different address, and
//!   the host faults if it follows a device pointer.
//! - **Faults in kernels.** A bad or misaligned access, a failed assertion or a barrier that cannot
//!   complete ends the PE, which names the kernel, the thread and the source line.
//! - **Calls on which NVSHMEM 3.4.5 exits, hangs or corrupts memory**, such as a bad PE or team, a heap
//!   that cannot grow, a reduction in place, or two threads in the library. The PE prints the reason
//!   and the seed, and exits with status 255.
//! - **The driver's hidden rules.** Frees and module loads wait for the whole context, and the calls
//!   that spoil a graph capture on a GPU spoil it here.
//!
//! # What it does not show
//!
//! - **All of CUDA.** Launching a kernel with tensor-core or bulk-copy instructions, or calling a
//!   driver function that it lacks, prints why and returns `CUDA_ERROR_NOT_SUPPORTED`. An NVSHMEM
//!   function that it lacks ends the PE. Of the CUDA runtime it has what the launchers in a
//!   `link_static` library need. Libraries such as cuBLAS do not work.
//! - **Speed.** Its timings mean nothing, and its events keep no time.
//! - **Hardware.** Each PE has one pretend GPU of 16 GiB and 8 multiprocessors, with no caches and no
//!   limit on registers. Of multicast and NCCL it knows only which calls they get wrong. The pretend
//!   network keeps its messages in order.
//! - **Every race.** A pass is evidence, not proof. A seed repeats the delays but not the system's
//!   scheduling, so a failure may take several runs to come back. Delays grow rarer as a job goes on.

use std::env;
use std::ffi::OsString;
use std::fs::File;
use std::hash::{BuildHasher, RandomState};
use std::io::{self, Write};
use std::os::fd::{AsRawFd, FromRawFd};
use std::os::unix::process::CommandExt;
use std::process::{self, Command};
use std::sync::Arc;

/// The shared library. A program that has it in `LD_PRELOAD` runs on the emulator.
static IMAGE: &[u8] = include_bytes!(concat!(env!("OUT_DIR"), "/libnvshmem_emu.so"));

/// The variable that holds the seed of the emulator's choices, a `u64`.
pub const SEED: &str = "NVSHMEM_RS_SEED";
/// The variable that holds the number of pretend nodes, which get blocks of consecutive PEs.
pub const NODES: &str = "NVSHMEM_RS_EMULATE_NODES";
/// The variable that, set to 1, makes the PEs of a node share one GPU without MPS.
pub const NO_MPS: &str = "NVSHMEM_RS_EMULATE_NO_MPS";

/// Whether this process runs on the emulator. The loader only warns of a preload that failed.
pub fn is_loaded() -> bool {
    // SAFETY: the name is a C string, and the result is only compared.
    !unsafe { libc::dlsym(libc::RTLD_DEFAULT, c"nvshmem_rs_emulator".as_ptr()) }.is_null()
}

/// The limit holds for a file in memory too, and to write past it would end the process.
fn check_file_size() -> io::Result<()> {
    let mut limit = libc::rlimit { rlim_cur: libc::RLIM_INFINITY, rlim_max: 0 };
    // SAFETY: the result is writable.
    unsafe { libc::getrlimit(libc::RLIMIT_FSIZE, &raw mut limit) };
    if IMAGE.len() as u64 <= limit.rlim_cur {
        return Ok(());
    }
    let problem = format!("its {} bytes are more than a file may hold", IMAGE.len());
    Err(io::Error::new(io::ErrorKind::FileTooLarge, problem))
}

/// The library, in a file that has no name and goes when its last user ends, and one job's seed.
#[derive(Clone, Debug)]
pub struct Emulator {
    image: Arc<File>,
    seed: u64,
}

impl Emulator {
    /// Takes the seed from [`SEED`], or draws one.
    ///
    /// # Errors
    /// If the seed is not a number, or the system refuses the file.
    pub fn new() -> io::Result<Self> {
        let seed = match env::var_os(SEED).unwrap_or_default().to_string_lossy().trim() {
            "" => RandomState::new().hash_one(()) % 1_000_000,
            text => text.parse().map_err(|_| {
                let problem = format!("{SEED} is {text:?}; it must be a whole number");
                io::Error::new(io::ErrorKind::InvalidInput, problem)
            })?,
        };
        check_file_size()?;
        // SAFETY: the name is a C string.
        let fd = unsafe { libc::memfd_create(c"nvshmem-emu".as_ptr(), libc::MFD_CLOEXEC) };
        if fd < 0 {
            return Err(io::Error::last_os_error());
        }
        // SAFETY: the descriptor is new, and nothing else owns it.
        let mut image = unsafe { File::from_raw_fd(fd) };
        image.write_all(IMAGE)?;
        Ok(Self { image: Arc::new(image), seed })
    }

    /// The seed that [`preload`](Self::preload) passes on. Show it when a job fails.
    pub fn seed(&self) -> u64 {
        self.seed
    }

    /// Makes `command`, and the programs that it starts on this machine, run on the emulator.
    ///
    /// The command may be spawned, or replace this process. `self` must live until those programs
    /// have started.
    pub fn preload<'c>(&self, command: &'c mut Command) -> &'c mut Command {
        // A path through this process's id still leads to the file in a program that `mpirun`
        // started, which inherits no descriptors.
        let path = format!("/proc/{}/fd/{}", process::id(), self.image.as_raw_fd());
        let mut preload = OsString::from(path);
        // Others go first, since a sanitizer's runtime insists on it.
        if let Some(mut others) = env::var_os("LD_PRELOAD").filter(|others| !others.is_empty()) {
            others.push(":");
            others.push(&preload);
            preload = others;
        }
        let image = Arc::clone(&self.image);
        let keep_open = move || {
            // SAFETY: `image` keeps the descriptor open.
            match unsafe { libc::fcntl(image.as_raw_fd(), libc::F_SETFD, 0) } {
                -1 => Err(io::Error::last_os_error()),
                _ => Ok(()),
            }
        };
        // SAFETY: the closure makes one async-signal-safe call and allocates nothing.
        unsafe { command.pre_exec(keep_open) };
        command.env("LD_PRELOAD", preload).env(SEED, self.seed.to_string())
    }
}
