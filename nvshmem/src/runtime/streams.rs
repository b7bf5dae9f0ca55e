//! The user's streams that the crate has been given, and what it keeps for each.

use std::iter::StepBy;
use std::ops::Range;
use std::sync::{Arc, Mutex, Weak};

use cudarc::driver::CudaStream;

use super::driver::{self, Capture};
use super::lane::{Lane, Obstacles};
use super::lock;
use crate::error::Result;

/// Room for the counters of the first 1,024 streams. None is given out twice, since a dropped
/// stream may still have work.
pub(crate) const COUNTERS_BYTES: usize = 1024 * size_of::<u32>();

#[derive(Debug)]
struct Known {
    stream: Weak<CudaStream>,
    obstacles: Arc<Obstacles>,
    counter: Option<u64>,
}

#[derive(Debug)]
pub(crate) struct KnownStreams {
    known: Mutex<Vec<Known>>,
    spare_counters: Mutex<StepBy<Range<u64>>>,
}

impl KnownStreams {
    /// `counters` is the address of `COUNTERS_BYTES` of zeros.
    pub fn new(counters: u64) -> Self {
        let spare = (counters..counters + COUNTERS_BYTES as u64).step_by(size_of::<u32>());
        Self { known: Mutex::default(), spare_counters: Mutex::new(spare) }
    }

    pub fn adopt(&self, stream: &Arc<CudaStream>, raw: bool) -> Lane {
        const PER_THREAD: usize = 2;
        let fleeting = raw || stream.cu_stream() as usize == PER_THREAD;
        let mut known = lock(&self.known);
        known.retain(|known| known.stream.strong_count() > 0);
        let found = known.iter().position(|known| known.stream.as_ptr() == Arc::as_ptr(stream));
        let index = found.unwrap_or_else(|| {
            let counter = if fleeting { None } else { lock(&self.spare_counters).next() };
            known.push(Known {
                stream: Arc::downgrade(stream),
                obstacles: Arc::default(),
                counter,
            });
            known.len() - 1
        });
        let Known { obstacles, counter, .. } = &known[index];
        Lane { stream: stream.clone(), obstacles: obstacles.clone(), fleeting, counter: *counter }
    }

    /// Those that are being captured.
    pub fn capturing(&self) -> Result<Vec<(Arc<CudaStream>, Capture)>> {
        let streams: Vec<_> =
            lock(&self.known).iter().filter_map(|known| known.stream.upgrade()).collect();
        let mut found = Vec::new();
        for stream in streams {
            found.extend(driver::capture_of(&stream)?.map(|capture| (stream, capture)));
        }
        Ok(found)
    }
}
