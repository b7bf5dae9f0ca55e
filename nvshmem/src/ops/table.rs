//! Device memory for the pieces of a batch.

use std::sync::{Arc, Mutex};

use cudarc::driver::{CudaStream, result};

use crate::error::Result;
use crate::runtime::driver;
use crate::shim::abi::Piece;

/// It is freed in the order of its stream.
#[derive(Debug)]
pub(crate) struct Table {
    pub address: u64,
    pub capacity: usize,
    pub stream: Arc<CudaStream>,
}

impl Table {
    pub fn new(stream: &Arc<CudaStream>, capacity: usize) -> Result<Self> {
        // SAFETY: the stream is live, and the memory is written before it is read.
        let address =
            unsafe { result::malloc_async(stream.cu_stream(), capacity * size_of::<Piece>()) }?;
        Ok(Self { address, capacity, stream: stream.clone() })
    }
}

impl Drop for Table {
    fn drop(&mut self) {
        let context = self.stream.context();
        context.record_err(context.bind_to_thread());
        // A free that was captured would run at every replay, so such a table is leaked.
        if let Ok(None) = driver::capture_of(&self.stream) {
            let _relaxed = driver::Relaxed::new();
            // SAFETY: every use of the table has drained, or is earlier on this stream.
            context
                .record_err(unsafe { result::free_async(self.address, self.stream.cu_stream()) });
        }
    }
}

/// The table of a queue's one-off batches. The stream's order makes it safe to overwrite.
#[derive(Debug, Default)]
pub(crate) struct ReusedTable(pub Mutex<Option<Table>>);
