//! Operations that have been started and are not yet complete.

use std::array;
use std::sync::atomic::{AtomicBool, Ordering::SeqCst};
use std::sync::{Arc, Mutex};

use crate::caller::Caller;
use crate::driver::{Handle, Status, Stream};
use crate::engine::{self, Lane, Mark, delay};
use crate::memory::segment::Segment;
use crate::os::lock;
use crate::races::{Fence, note};

pub struct Transport {
    segment: Arc<Segment>,
    /// The library's internal streams, each with whether it holds work that nothing has awaited.
    pub internal: [(Arc<Stream>, AtomicBool); 3],
    /// What the host has handed to the network. Only a host quiet completes it.
    from_host: Arc<Lane>,
    /// What kernels have handed to the network. Only a quiet on the GPU completes it.
    from_device: Arc<Lane>,
    /// The latest of that which goes to a near peer, and so could be overtaken by a store.
    carried_nearby: Mutex<Option<Mark>>,
    /// Kernels' non-blocking transfers with near peers. They are only loads and stores, but the
    /// contract lets them be as late as this.
    stores: Arc<Lane>,
}

impl Transport {
    pub fn new(segment: &Arc<Segment>, context: Handle) -> Self {
        let [from_host, from_device, stores] = array::from_fn(|_| Lane::new(0, false));
        let internal = array::from_fn(|_| (Stream::apart(context), AtomicBool::new(false)));
        let (segment, carried_nearby) = (Arc::clone(segment), Mutex::default());
        Self { segment, internal, from_host, from_device, carried_nearby, stores }
    }

    /// Does a kernel's operation on `pe`: at once, or before the next quiet if it is `carried` by
    /// the network.
    pub fn start(&self, pe: usize, carried: bool, operation: impl FnOnce() + Send + 'static) {
        if !carried {
            return operation();
        }
        post(&self.from_device, operation);
        if self.segment.is_near(pe) {
            *lock(&self.carried_nearby) = Some(self.from_device.end());
        }
    }

    pub fn postpone_stores(&self, operation: impl FnOnce() + Send + 'static) {
        post(&self.stores, operation);
    }

    pub fn start_from_host(&self, operation: impl FnOnce() + Send + 'static) {
        post(&self.from_host, operation);
    }

    pub async fn finish_stores(&self) {
        self.stores.end().reached().await;
    }

    /// Waits for all that kernels have handed to the network.
    pub async fn drain(&self) {
        self.from_device.end().reached().await;
    }

    /// A kernel's fence. The network keeps its own order anyway.
    pub async fn fence(&self) {
        self.finish_stores().await;
        let carried = lock(&self.carried_nearby).clone();
        if let Some(carried) = carried {
            carried.reached().await;
        }
    }

    /// A kernel's quiet.
    pub async fn quiet(&self) {
        self.finish_stores().await;
        self.drain().await;
    }

    /// Makes `stream` wait for the internal streams. No later call will wait for that work again.
    pub fn hand_over(&self, stream: &Stream) -> Status {
        self.take_flagged().try_for_each(|internal| stream.wait_for(internal.point()?))
    }

    pub fn host_quiet(&self) -> Status {
        engine::finish(&[self.from_host.end()]);
        note::fence(Fence::Quiet);
        self.take_flagged().try_for_each(Stream::synchronize)
    }

    fn take_flagged(&self) -> impl Iterator<Item = &Stream> {
        self.internal.iter().filter(|(_, flag)| flag.swap(false, SeqCst)).map(|(it, _)| &**it)
    }
}

fn post(lane: &Arc<Lane>, operation: impl FnOnce() + Send + 'static) {
    lane.push(Caller::current().owns(async move {
        delay::perhaps().await;
        operation();
    }));
}
