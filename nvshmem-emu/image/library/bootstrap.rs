//! How the processes of a job find each other.
//!
//! They agree on a key. PE 0 makes the job's memory as a file without a name, and tells whoever
//! calls at the key's abstract socket where under `/proc` to open it. Only the same user can, and
//! neither the socket nor the file outlives the processes.

use std::ffi::{CStr, c_int, c_void};
use std::fs::{self, File};
use std::hash::{BuildHasher, DefaultHasher, Hash, Hasher, RandomState};
use std::io::{self, ErrorKind, Read, Write};
use std::os::fd::AsRawFd;
use std::os::linux::net::SocketAddrExt;
use std::os::unix::fs::MetadataExt;
use std::os::unix::net::{SocketAddr, UnixListener, UnixStream};
use std::sync::Mutex;
use std::sync::atomic::{AtomicUsize, Ordering::SeqCst};
use std::time::Duration;
use std::{array, mem, process, thread};

use crate::memory::segment::{MAX_PES, Segment};
use crate::os::{self, lock};
use crate::settings::{number, text};

/// `nvshmemx_uniqueid_t`.
#[derive(Clone, Copy, PartialEq)]
#[repr(C)]
pub struct UniqueId {
    version: c_int,
    magic: [u8; 8],
    creator: u32,
    random: [u32; 28],
}

impl UniqueId {
    const MAGIC: [u8; 8] = *b"emulated";

    pub fn new() -> Self {
        let random = RandomState::new();
        Self {
            version: (1 << 16) + size_of::<Self>() as c_int,
            magic: Self::MAGIC,
            creator: process::id(),
            random: array::from_fn(|index| random.hash_one(index) as u32),
        }
    }
}

/// A process's place in a job.
pub struct Seat {
    key: u64,
    pub rank: usize,
    pub size: usize,
}

impl Seat {
    fn new(key: impl Hash, rank: i64, size: i64) -> Self {
        require!((0..size).contains(&rank), "start-up: there is no PE {rank} in a job of {size}");
        require!(size <= MAX_PES as i64, "a job of more than {MAX_PES} PEs is not emulated");
        let mut hasher = DefaultHasher::new();
        key.hash(&mut hasher);
        Self { key: hasher.finish(), rank: rank as usize, size: size as usize }
    }

    /// Fails as the library does when nothing listens at the id's address.
    pub fn by_id(id: &UniqueId, rank: c_int, size: c_int) -> Result<Self, &'static str> {
        static USED: Mutex<Vec<UniqueId>> = Mutex::new(Vec::new());
        if id.magic == [0; 8] && id.creator == 0 && id.random == [0; 28] {
            return Err("the unique id is blank");
        }
        if id.magic == UniqueId::MAGIC && fs::metadata(format!("/proc/{}", id.creator)).is_err() {
            return Err("the process that made the unique id has ended");
        }
        if lock(&USED).contains(id) {
            return Err("the unique id has already started a job");
        }
        lock(&USED).push(*id);
        Ok(Self::new((id.magic, id.creator, id.random), rank.into(), size.into()))
    }

    /// Follows the launcher that the library's variables select. Without it, a PE is alone.
    pub fn by_launcher() -> Self {
        static STARTS: AtomicUsize = AtomicUsize::new(0);
        let chosen = |name| text(name).unwrap_or_else(|| "PMI".into()).to_uppercase();
        if chosen("NVSHMEM_BOOTSTRAP") == "MPI" {
            return Self::by_mpi(None);
        }
        require!(chosen("NVSHMEM_BOOTSTRAP") == "PMI", "this NVSHMEM_BOOTSTRAP is not emulated");
        let pmix = chosen("NVSHMEM_BOOTSTRAP_PMI") == "PMIX";
        let Some(rank) = number(if pmix { "PMIX_RANK" } else { "PMI_RANK" }) else {
            return Self::new((), 0, 1);
        };
        let sizes = ["OMPI_COMM_WORLD_SIZE", "PMI_SIZE", "SLURM_STEP_NUM_TASKS"];
        let size = sizes.into_iter().find_map(number);
        let size = size.unwrap_or_else(|| fail!("a launcher without {sizes:?} is not emulated"));
        let here = ["OMPI_COMM_WORLD_LOCAL_SIZE", "MPI_LOCALNRANKS"].into_iter().find_map(number);
        require!(
            here.map_or_else(|| number("SLURM_STEP_NUM_NODES").unwrap_or(1) == 1, |n| n == size),
            "a job on several machines is not emulated"
        );
        let job =
            ["PMIX_NAMESPACE", "PMIX_SERVER_TMPDIR", "SLURM_STEP_ID", "SLURM_JOB_ID"].map(text);
        // MPICH's launcher gives the job no name, but is every PE's parent.
        let parent = job[..3].iter().all(Option::is_none).then(std::os::unix::process::parent_id);
        Self::new((job, parent, STARTS.fetch_add(1, SeqCst)), rank as i64, size as i64)
    }

    /// Meets through an Open MPI communicator, the only kind that the library's plugin takes.
    pub fn by_mpi(communicator: Option<usize>) -> Self {
        type Query = unsafe extern "C" fn(usize, &mut c_int) -> c_int;
        type Broadcast = unsafe extern "C" fn(&mut u64, c_int, usize, c_int, usize) -> c_int;
        let find = |name: &CStr| match os::symbol(name) {
            Some(symbol) => symbol.as_ptr(),
            None => fail!("the MPI bootstrap is emulated only in a program linked with Open MPI"),
        };
        let communicator = communicator.unwrap_or(find(c"ompi_mpi_comm_world") as usize);
        let (mut rank, mut size, mut key) = (0, 0, RandomState::new().hash_one(()));
        // SAFETY: these are Open MPI's signatures, and the caller vouches for the communicator.
        unsafe {
            let query = |name| mem::transmute::<*mut c_void, Query>(find(name));
            let broadcast = mem::transmute::<*mut c_void, Broadcast>(find(c"MPI_Bcast"));
            query(c"MPI_Comm_rank")(communicator, &mut rank);
            query(c"MPI_Comm_size")(communicator, &mut size);
            broadcast(&mut key, 8, find(c"ompi_mpi_byte") as usize, 0, communicator);
        }
        Self::new(key, rank.into(), size.into())
    }

    /// The job's memory. PE 0 must keep the file open until every PE has joined.
    pub fn meet(&self) -> io::Result<File> {
        let address = SocketAddr::from_abstract_name(format!("nvshmem-emu-{:016x}", self.key))?;
        if self.rank == 0 { self.host(&address) } else { self.visit(&address) }
    }

    fn host(&self, address: &SocketAddr) -> io::Result<File> {
        let file = os::memory_file(c"nvshmem-emu-job", Segment::file_len(self.size))?;
        if self.size > 1 {
            let listener =
                UnixListener::bind_addr(address).map_err(|error| match error.kind() {
                    ErrorKind::AddrInUse => io::Error::other("two processes claim to be PE 0"),
                    _ => error,
                })?;
            let path = format!("/proc/{}/fd/{}", process::id(), file.as_raw_fd());
            for visitor in listener.incoming().take(self.size - 1) {
                visitor?.write_all(path.as_bytes())?;
            }
        }
        Ok(file)
    }

    fn visit(&self, address: &SocketAddr) -> io::Result<File> {
        let mut pause = Duration::from_micros(500);
        let mut host = loop {
            match UnixStream::connect_addr(address) {
                Err(error) if error.kind() == ErrorKind::ConnectionRefused => thread::sleep(pause),
                other => break other?,
            }
            pause = (pause * 2).min(Duration::from_millis(50));
        };
        let mut path = String::new();
        host.read_to_string(&mut path)?;
        let file = File::options().read(true).write(true).open(path)?;
        let found = file.metadata()?;
        if found.uid() != os::geteuid() || found.nlink() != 0 {
            return Err(io::Error::other("PE 0 is not an emulated process of this user"));
        }
        if found.len() != Segment::file_len(self.size) as u64 {
            return Err(io::Error::other(format!("PE 0's job is not of {} PEs", self.size)));
        }
        Ok(file)
    }
}
