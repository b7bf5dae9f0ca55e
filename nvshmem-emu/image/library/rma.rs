//! Puts and gets, and the calls that complete them.
//!
//! Each takes the route that it takes in the library, so it is ordered by the same things and no
//! more: a near peer is a copy on some stream, and a far one is work for the network.

use std::array;
use std::ffi::c_int;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::SeqCst};

use super::signal::Update;
use super::{Call, Job};
use crate::driver::stream::Stream;
use crate::driver::{Handle, Status, copy};
use crate::engine::{self, Lane, delay};
use crate::memory::{Place, Rows};

pub struct Transport {
    /// The library's internal streams, each with whether it holds work that nothing has awaited.
    internal: [(Arc<Stream>, AtomicBool); 3],
    /// What the host has handed to the network. Only a host quiet completes it.
    from_host: Arc<Lane>,
    /// What kernels have started and left. Only a quiet on the GPU completes it.
    from_device: Arc<Lane>,
}

impl Transport {
    pub(super) fn new(context: Handle) -> Self {
        Self {
            internal: array::from_fn(|_| (Stream::new(context, false), AtomicBool::new(false))),
            from_host: Lane::new(0, false),
            from_device: Lane::new(0, false),
        }
    }

    /// Starts, from a kernel, an operation that takes effect some time before the next quiet.
    pub fn post(&self, operation: impl FnOnce() + Send + 'static) {
        post(&self.from_device, operation);
    }

    /// A kernel's quiet.
    pub async fn quiet(&self) {
        self.from_device.end().reached().await;
    }

    /// Makes `stream` wait for the internal streams. No later call will wait for that work again.
    pub(super) fn hand_over(&self, stream: &Arc<Stream>) -> Status {
        self.take_flagged().try_for_each(|internal| stream.wait_for(internal.point()?))
    }

    pub(super) fn host_quiet(&self) -> Status {
        engine::finish(&[self.from_host.end()]);
        self.take_flagged().try_for_each(Stream::synchronize)
    }

    fn take_flagged(&self) -> impl Iterator<Item = &Stream> {
        self.internal.iter().filter(|(_, flag)| flag.swap(false, SeqCst)).map(|(it, _)| &**it)
    }
}

fn post(lane: &Arc<Lane>, operation: impl FnOnce() + Send + 'static) {
    lane.push(async move {
        delay::perhaps().await;
        operation();
    });
}

/// A checked put or get.
#[derive(Clone)]
pub struct Transfer {
    job: Arc<Job>,
    call: &'static str,
    rows: Rows,
    get: bool,
    pe: usize,
    /// What happens after the data has arrived.
    signal: Option<Update>,
}

impl Transfer {
    pub fn new(
        job: &Arc<Job>,
        call: &'static str,
        rows: Rows,
        get: bool,
        pe: usize,
        signal: Option<Update>,
    ) -> Self {
        let rows = rows.disjoint(call);
        signal.iter().for_each(|signal| signal.check(job));
        let transfer = Self { job: Arc::clone(job), call, rows, get, pe, signal };
        transfer.check_registered();
        transfer
    }

    /// Does it as a kernel does.
    pub async fn in_kernel(self, complete: bool) {
        let job = Arc::clone(&self.job);
        job.transport.post(move || self.deliver());
        if complete {
            job.transport.quiet().await;
        }
    }

    pub fn deliver(&self) {
        self.check_registered();
        self.rows.copy();
        self.signal.iter().for_each(Update::apply);
    }

    fn check_registered(&self) {
        if !self.job.segment.is_near(self.pe) {
            let local = if self.get { &self.rows.dst } else { &self.rows.src };
            self.job.check_registered(self.call, local, self.pe);
        }
    }

    fn start_near(self, stream: Option<Arc<Stream>>, nbi: bool) -> Status {
        let (internal, flag) = &self.job.transport.internal[self.pe % 3];
        flag.fetch_or(nbi, SeqCst);
        if let Some(stream) = stream.as_ref().filter(|_| nbi) {
            internal.wait_for(stream.point()?)?;
        }
        let carrier = stream.as_ref().filter(|_| !nbi).unwrap_or(internal);
        copy::submit(carrier, self.rows, true)?;
        if let Some(signal) = self.signal {
            carrier.run(move || signal.apply())?;
        }
        if stream.is_none() && !nbi { internal.synchronize() } else { Ok(()) }
    }

    fn start_far(self, stream: Option<Arc<Stream>>, nbi: bool) -> Status {
        require!(
            !nbi || self.signal.is_none() || !self.job.segment.machine.has_fault_until([3, 9, 0]),
            "{}: with several network cards its signal can overtake its data; use the blocking form",
            self.call
        );
        let network = Arc::clone(&self.job.transport.from_host);
        match stream {
            Some(stream) => return stream.submit(move || self.in_kernel(!nbi)),
            None if nbi => post(&network, move || self.deliver()),
            None if self.get => self.deliver(),
            // A blocking put promises only that its source may be used again.
            None => post(&network, self.rows.stage()),
        }
        Ok(())
    }
}

/// One of the host's put and get calls.
pub(super) struct Form {
    pub name: &'static str,
    pub element_bytes: usize,
    pub get: bool,
    pub nbi: bool,
}

impl Form {
    #[inline(never)]
    pub fn call(
        &self,
        [dst, src, count]: [usize; 3],
        signal: Option<(usize, u64, c_int)>,
        pe: c_int,
        stream: Option<Handle>,
    ) {
        let Self { name, get, nbi, .. } = *self;
        let call = Call::enter(name);
        let (pe, len) = (call.pe(name, pe), count.saturating_mul(self.element_bytes));
        let remote = |address| Place::symmetric(name, address, len).on(pe);
        let rows = match get {
            true => Rows::one(Place::any(name, dst, len), remote(src)),
            false => Rows::one(remote(dst), Place::any(name, src, len)),
        };
        let signal = signal.map(|(address, value, op)| Update::new(name, address, value, op, pe));
        let transfer = Transfer::new(&call, name, rows, get, pe, signal);
        let stream = stream.map(|stream| call.stream(stream));
        call.cuda(match call.segment.is_near(pe) {
            true => transfer.start_near(stream, nbi),
            false => transfer.start_far(stream, nbi),
        });
    }
}

#[unsafe(no_mangle)]
extern "C" fn nvshmem_quiet() {
    let call = Call::enter("nvshmem_quiet");
    call.cuda(call.transport.host_quiet());
}

/// The network keeps its order anyway.
#[unsafe(no_mangle)]
extern "C" fn nvshmem_fence() {
    let call = Call::enter("nvshmem_fence");
    call.cuda(call.transport.internal.iter().try_for_each(|(stream, _)| stream.synchronize()));
}

#[unsafe(no_mangle)]
extern "C" fn nvshmemx_quiet_on_stream(stream: Handle) {
    let call = Call::enter("nvshmemx_quiet_on_stream");
    let job = Arc::clone(&call);
    call.run(Some(stream), |stream| {
        call.transport.hand_over(stream)?;
        stream.submit(move || async move { job.transport.quiet().await })
    });
}
