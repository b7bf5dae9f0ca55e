//! Cells of pinned memory in which kernels report the errors that only they can find.

use std::mem::offset_of;
use std::sync::atomic::{AtomicU32, Ordering};
use std::sync::{Arc, Mutex};

use nvshmem_device::PeId;

use super::driver::Pinned;
use super::mutex::lock;
use crate::error::{Error, Result};
use crate::shim::abi::{Fault, FaultCode};

/// The cells that are not in use. They are never freed.
#[derive(Debug)]
pub(crate) struct FaultCells(Mutex<Vec<u64>>);

/// A stream's waits hold it for as long as a kernel may write it.
#[derive(Debug)]
pub(crate) struct FaultCell {
    pub address: u64,
    /// What errors name as the call.
    name: &'static str,
    me: PeId,
    home: &'static FaultCells,
}

impl FaultCells {
    /// The first are allocated at start-up, since pinning memory can wait for the GPU.
    pub fn new() -> Result<Self> {
        const COUNT: usize = 1024;
        let start = Pinned::zeroed(COUNT * size_of::<Fault>())?.address();
        Ok(Self(Mutex::new((start..).step_by(size_of::<Fault>()).take(COUNT).collect())))
    }

    pub fn take(&'static self, name: &'static str, me: PeId) -> Result<Arc<FaultCell>> {
        let mut free = lock(&self.0);
        if free.is_empty() {
            free.append(&mut lock(&Self::new()?.0));
        }
        let address = free.pop().expect("there are cells now");
        Ok(Arc::new(FaultCell { address, name, me, home: self }))
    }
}

impl FaultCell {
    fn code(&self) -> &AtomicU32 {
        // SAFETY: the cell is never freed, and kernels write the code in one piece.
        unsafe {
            AtomicU32::from_ptr((self.address as usize + offset_of!(Fault, code)) as *mut u32)
        }
    }

    /// Gives what has been reported, once.
    pub fn check(&self) -> Result<()> {
        use FaultCode::*;
        let code = self.code().swap(None as u32, Ordering::Acquire);
        let Some(code) =
            [Differs, Counts, Index, Room, Slot].into_iter().find(|&it| it as u32 == code)
        else {
            return Ok(());
        };
        // SAFETY: the cell is never freed, and holds a valid code.
        let Fault { value, limit, pe, .. } =
            unsafe { (self.address as *const Fault).read_volatile() };
        let (call, pe) = (self.name, PeId::new(pe as usize));
        let reason = match code {
            Counts => {
                format!("its counts ask for {value} rows, more than its source or its indices hold")
            }
            Index => format!("it has the index {value}, for which its source has no row"),
            Room => format!(
                "it would receive {value} rows, and the destination holds {limit}. Allocate more"
            ),
            Slot => format!(
                "the message had slot {value}, and the view in place was of slot {limit}. The host \
                 counts only its own calls: use `receive` or a kernel's `message`, or capture a \
                 multiple of `capacity + 2` messages"
            ),
            _ => {
                let there = "another method of it, or one with another width or destination";
                let calls = vec![
                    (vec![self.me], format!("a method of `{call}`")),
                    (vec![pe], there.into()),
                ];
                return Err(Error::Mismatch { calls });
            }
        };
        Err(Error::FailedOn { call, pes: vec![pe], reason })
    }
}

impl Drop for FaultCell {
    fn drop(&mut self) {
        self.code().store(FaultCode::None as u32, Ordering::Relaxed);
        lock(&self.home.0).push(self.address);
    }
}
