//! The order of streams in Python's DLPack protocol, whose numbers are the driver's own handles.

use super::{Issuer, Queue};
use crate::error::{Error, Result};
use crate::runtime::driver;

/// The protocol's number for the legacy default stream, which the driver also knows as null.
const LEGACY: isize = 1;
const NO_ORDER: isize = -1;

impl<I: Issuer> Queue<I> {
    /// What to pass to a tensor's `__dlpack__` as `stream`, so that its producer makes this queue
    /// wait for the work that fills it.
    pub fn dlpack_stream(&self) -> isize {
        (self.as_raw() as isize).max(LEGACY)
    }

    /// Makes a consumer's stream wait for the work that is now on this queue. `stream` is the argument
    /// of that name to `__dlpack__`: `None` for the default stream, and -1 for no order.
    ///
    /// # Safety
    /// A number above 2 is a live stream of this PE's context.
    ///
    /// # Errors
    /// [`Error::InvalidTensor`] for a number that the protocol does not allow; [`Error::NotCapturable`]
    /// if only one of the two streams is in a capture.
    #[track_caller]
    pub unsafe fn precede_dlpack_stream(&self, stream: Option<isize>) -> Result<()> {
        let call = self.call("precede_dlpack_stream")?;
        match stream.unwrap_or(LEGACY) {
            NO_ORDER => Ok(()),
            own if own == self.dlpack_stream() => Ok(()),
            other @ LEGACY.. => {
                // SAFETY: the caller vouches for the stream, which is not kept.
                let consumer = unsafe { self.pe.context().wrap_borrowed_stream(other as _) };
                let theirs = driver::capture_of(&consumer)?.map(|capture| capture.id);
                if theirs != call.capture.as_ref().map(|pins| pins.capture) {
                    let reason = "only one of the two streams is in it. Export the memory before \
                                  the capture begins";
                    return Err(Error::NotCapturable { call: call.name, reason });
                }
                driver::join(&consumer, &self.stream.cuda)
            }
            other => Err(Error::InvalidTensor {
                call: call.name,
                reason: format!(
                    "{other} names no stream. Give 1 for the default one, or -1 for none"
                ),
            }),
        }
    }
}
