//! NVSHMEM's host ABI, with the behaviour of the release that the machine has.

mod allocator;
mod bootstrap;
mod collective;
pub mod device;
mod device_state;
mod exchange;
mod faults;
mod heap;
mod lifecycle;
mod registration;
mod rma;
mod signal;
mod split;
mod stubs;
mod team;
mod transport;
mod typed;

use std::ffi::c_int;
use std::ops::Deref;
use std::sync::atomic::{AtomicBool, Ordering::SeqCst};
use std::sync::{Arc, Mutex};

use crate::driver::{Handle, Status, Stream, context, stream};
use crate::memory::segment::Segment;
use crate::os::lock;

const INVALID_VALUE: c_int = 1;
const OUT_OF_MEMORY: c_int = 2;
const INTERNAL: c_int = 7;

static JOB: Mutex<Option<Arc<Job>>> = Mutex::new(None);

/// The library's state between start-up and shut-down.
pub struct Job {
    segment: Arc<Segment>,
    /// The context that was current at start-up.
    context: Handle,
    /// Whether PEs share a GPU without MPS.
    limited: bool,
    /// A transport that uses GDRCopy keeps a device of that name open.
    _gdrcopy: Option<std::fs::File>,
    device_state: device_state::DeviceState,
    /// Where host calls run their kernels.
    own_stream: Arc<Stream>,
    transport: transport::Transport,
    heap: Mutex<heap::Heap>,
    registered: registration::Registered,
    teams: team::Teams,
}

impl Job {
    pub fn running(call: &str) -> Arc<Self> {
        lock(&JOB).clone().unwrap_or_else(|| fail!("{call}: the library is not initialised"))
    }

    /// The index of a PE that exists.
    pub fn pe(&self, call: &str, pe: c_int) -> usize {
        let pes = self.segment.pes;
        require!((pe as usize) < pes, "{call}: there is no PE {pe} in a job of {pes}");
        pe as usize
    }
}

/// Proof that no other thread is in the library.
struct Entry;

static TAKEN: AtomicBool = AtomicBool::new(false);

impl Entry {
    fn take(call: &str) -> Self {
        require!(!TAKEN.swap(true, SeqCst), "{call}: another thread is in the library");
        Self
    }
}

impl Drop for Entry {
    fn drop(&mut self) {
        TAKEN.store(false, SeqCst);
    }
}

/// A host call in progress, with what every such call needs already checked.
struct Call {
    name: &'static str,
    job: Arc<Job>,
    _entry: Entry,
}

impl Call {
    fn enter(name: &'static str) -> Self {
        let (_entry, job) = (Entry::take(name), Job::running(name));
        require!(
            context::current() == Ok(job.context),
            "{name}: the context that the library started in is not current on this thread"
        );
        Self { name, job, _entry }
    }

    /// For the calls on which the library exits when PEs share a GPU without MPS.
    fn enter_unlimited(name: &'static str) -> Self {
        let call = Self::enter(name);
        require!(!call.limited, "{name}: not supported when PEs share a GPU without MPS");
        call
    }

    /// The library exits on the driver's errors.
    fn cuda<T>(&self, status: Status<T>) -> T {
        status.unwrap_or_else(|error| fail!("{}: {error}", self.name))
    }

    fn stream(&self, handle: Handle) -> Arc<Stream> {
        let stream = self.cuda(stream::find(handle));
        require!(
            stream.context() == self.context,
            "{}: the stream is another context's",
            self.name
        );
        stream
    }

    fn team(&self, handle: c_int) -> Arc<team::Team> {
        self.teams.get(self.name, handle)
    }

    /// Submits to the given stream or, for a blocking call, to the library's own, and waits for it.
    fn run(&self, stream: Option<Handle>, submit: impl FnOnce(&Arc<Stream>) -> Status) {
        self.cuda(match stream {
            Some(handle) => submit(&self.stream(handle)),
            None => submit(&self.own_stream).and_then(|()| self.own_stream.synchronize()),
        });
    }
}

impl Deref for Call {
    type Target = Arc<Job>;

    fn deref(&self) -> &Arc<Job> {
        &self.job
    }
}
