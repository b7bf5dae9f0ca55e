//! The user's streams that the crate has been given, and its own for blocking calls.

use std::sync::{Arc, Mutex, Weak};

use cudarc::driver::{CudaContext, CudaStream};

use super::driver::{self, Capture};
use super::mutex::lock;
use super::uses::Progress;
use super::watchdog::Awaited;
use super::watched_stream::{PeerWaits, WatchedStream};
use crate::error::{Error, Result};

type Known = (Weak<CudaStream>, Arc<PeerWaits>, Arc<Progress>);

#[derive(Debug)]
pub(crate) struct Streams {
    /// The stream that `Pe::stream` offers.
    pub offered: Arc<CudaStream>,
    known: Mutex<Vec<Known>>,
    /// Private streams that are idle.
    spare: Mutex<Vec<WatchedStream>>,
}

impl Streams {
    pub fn new(context: &Arc<CudaContext>) -> Result<Self> {
        let (offered, known, spare) = (context.new_stream()?, Mutex::default(), Mutex::default());
        let streams = Self { offered, known, spare };
        streams.adopt(&streams.offered, false);
        Ok(streams)
    }

    pub fn adopt(&self, stream: &Arc<CudaStream>, raw: bool) -> WatchedStream {
        const PER_THREAD: usize = 2;
        let mut known = lock(&self.known);
        known.retain(|(stream, ..)| stream.strong_count() > 0);
        let found = known.iter().position(|(known, ..)| known.as_ptr() == Arc::as_ptr(stream));
        let index = found.unwrap_or_else(|| {
            known.push((Arc::downgrade(stream), Arc::default(), Arc::new(Progress::new(stream))));
            known.len() - 1
        });
        let fleeting = raw || stream.cu_stream() as usize == PER_THREAD;
        let (_, waits, progress) = &known[index];
        let progress = (!fleeting).then(|| progress.clone());
        WatchedStream { cuda: stream.clone(), waits: waits.clone(), progress, fleeting }
    }

    /// The user's streams that may hold a wait for a peer's write.
    pub fn waiting(&self) -> Vec<(Arc<CudaStream>, Arc<PeerWaits>)> {
        let known = lock(&self.known);
        let waiting = known.iter().filter(|(_, waits, _)| waits.latest_wait().is_some());
        waiting.filter_map(|(stream, waits, _)| Some((stream.upgrade()?, waits.clone()))).collect()
    }

    /// What a wait for the whole context is said to wait for.
    pub fn all_work(&self) -> Awaited {
        let mut text = String::from("all work on this PE's streams to finish");
        for wait in self.waiting().iter().filter_map(|(_, waits)| waits.latest_wait()) {
            text += &format!(", one of which has queued {wait}");
        }
        Awaited::Changing(Arc::new(text))
    }

    /// The user's streams that are being captured.
    pub fn capturing(&self) -> Result<Vec<(Arc<CudaStream>, Capture)>> {
        let streams: Vec<_> =
            lock(&self.known).iter().filter_map(|(stream, ..)| stream.upgrade()).collect();
        let mut found = Vec::new();
        for stream in streams {
            found.extend(driver::capture_of(&stream)?.map(|capture| (stream, capture)));
        }
        Ok(found)
    }

    /// What is noted of the streams that take part in one capture.
    pub fn in_capture(&self, id: u64) -> Result<Vec<Arc<PeerWaits>>> {
        let capturing = self.capturing()?.into_iter().filter(|(_, capture)| capture.id == id);
        Ok(capturing.map(|(stream, _)| self.adopt(&stream, false).waits).collect())
    }

    /// Refuses a call that would spoil a capture on any of them.
    pub fn refuse_any_capture(&self, call: &'static str) -> Result<()> {
        if self.capturing()?.is_empty() {
            return Ok(());
        }
        let reason = "it needs the whole context. Make the call before the capture begins";
        Err(Error::NotCapturable { call, reason })
    }

    /// An idle stream that no other thread has.
    #[inline]
    pub fn take_private(&self) -> Result<WatchedStream> {
        let spare = lock(&self.spare).pop();
        spare.map_or_else(|| WatchedStream::private(self.offered.context()), Ok)
    }

    /// Takes back a private stream that is idle again.
    #[inline]
    pub fn give_back(&self, stream: WatchedStream) {
        lock(&self.spare).push(stream);
    }

    pub fn destroy_private(&self) {
        lock(&self.spare).clear();
    }
}
