//! Puts and gets, and the calls that complete them.
//!
//! Each takes the route that it takes in the library, so it is ordered by the same things and no
//! more: a near peer is a copy on some stream, and a far one is work for the network.

use std::ffi::c_int;
use std::sync::Arc;
use std::sync::atomic::Ordering::SeqCst;

use super::signal::Update;
use super::{Call, Job};
use crate::caller::{Caller, Promise};
use crate::driver::{Handle, Status, Stream, copy};
use crate::memory::{Place, Rows};
use crate::races::note::{self, Timing};
use crate::races::{self, Fence};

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

    /// When its two sides are over, if it has no stream that waits for it.
    fn timing(&self, nbi: bool) -> Timing {
        match (self.get, nbi) {
            (true, true) => Timing::GET_NBI,
            (true, false) => Timing::NOW,
            (false, true) => Timing::PUT_NBI,
            (false, false) => Timing::PUT,
        }
    }

    /// Tells the race checker that it starts, unless it knows.
    fn note(&mut self, timing: Timing) {
        let timing = if self.signal.is_some() { timing.paired() } else { timing };
        let timing = timing.as_promised(self.job.segment.is_near(self.pe));
        self.rows.note(timing);
        self.signal.iter_mut().for_each(|signal| signal.note(timing));
    }

    /// Has the race checker told by whoever issues it: a stream, when it comes to it, or the host.
    fn note_by(&mut self, stream: Option<&Arc<Stream>>, nbi: bool) -> Status {
        match stream {
            None => self.note(self.timing(nbi)),
            // Such a copy tells for itself.
            Some(_) if !nbi && self.signal.is_none() && self.job.segment.is_near(self.pe) => {}
            Some(stream) if races::is_on() => {
                let (mut copy, timing) =
                    (self.clone(), if nbi { self.timing(nbi) } else { Timing::NOW });
                stream.run(move || copy.note(timing))?;
                self.rows.noted = true;
                self.signal.iter_mut().for_each(|signal| signal.noted = true);
            }
            Some(_) => {}
        }
        Ok(())
    }

    /// Does it as a kernel does.
    pub async fn in_kernel(mut self, nbi: bool) {
        self.note(self.timing(nbi));
        let (job, pe) = (Arc::clone(&self.job), self.pe);
        if job.segment.is_near(pe) {
            let stores = move || {
                self.rows.copy();
                self.signal.into_iter().for_each(|signal| signal.in_kernel(&self.job));
            };
            if nbi { job.transport.postpone_stores(stores) } else { stores() }
        } else if nbi {
            job.transport.start(pe, true, move || self.deliver());
        } else if self.get {
            job.transport.drain().await;
            self.deliver();
        } else {
            job.transport.start(pe, true, self.rows.stage());
            self.signal.into_iter().for_each(|signal| signal.in_kernel(&job));
        }
    }

    fn deliver(self) {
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
        let job = Arc::clone(&self.job);
        match stream {
            Some(stream) => {
                return stream.submit(move || async move {
                    // A get's words are watched where they are read, which must be in this task.
                    let posted = nbi || !self.get;
                    self.in_kernel(posted).await;
                    if !nbi {
                        job.transport.quiet().await;
                    }
                });
            }
            None if nbi => job.transport.start_from_host(move || self.deliver()),
            None if self.get => self.deliver(),
            // A blocking put promises only that its source may be used again.
            None => job.transport.start_from_host(self.rows.stage()),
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
        let mut transfer = Transfer::new(&call, name, rows, get, pe, signal);
        let stream = stream.map(|stream| call.stream(stream));
        call.cuda(transfer.note_by(stream.as_ref(), nbi));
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
    note::fence(Fence::Order);
    call.cuda(call.transport.internal.iter().try_for_each(|(stream, _)| stream.synchronize()));
}

#[unsafe(no_mangle)]
extern "C" fn nvshmemx_quiet_on_stream(stream: Handle) {
    let call = Call::enter("nvshmemx_quiet_on_stream");
    let job = Arc::clone(&call);
    call.run(Some(stream), |stream| {
        call.transport.hand_over(stream)?;
        stream.submit(move || async move {
            job.transport.quiet().await;
            let orders = Caller::current().promise == Promise::Orders;
            note::fence(if orders { Fence::Order } else { Fence::Quiet });
        })
    });
}

/// The library's is a quiet too, wherever there is anything to complete.
#[unsafe(no_mangle)]
extern "C" fn nvshmemx_flush_on_stream(stream: Handle) {
    nvshmemx_quiet_on_stream(stream);
}
