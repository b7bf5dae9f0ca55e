//! Logs the operations of the driver and of the library, for whoever is doing them.

use std::ops::Range;
use std::sync::atomic::{AtomicU32, Ordering::Relaxed};

use super::actor::Doer;
use super::event::{Access, Buffer, Class, Completion, Effect, Event, Fence};
use super::log::emit;
use crate::caller::{Caller, Promise};

/// When the two sides of a transfer are over, by the contract.
#[derive(Clone, Copy)]
pub struct Timing {
    pub dst: Completion,
    pub src: Completion,
    /// As `Access::pair`.
    pub pair: u32,
}

impl Timing {
    pub const NOW: Self = Self { dst: Completion::Now, src: Completion::Now, pair: 0 };
    /// A blocking put promises only that its source may be used again.
    pub const PUT: Self = Self { dst: Completion::OnDelivery, ..Self::NOW };
    pub const PUT_NBI: Self = Self { src: Completion::AtQuiet, ..Self::PUT };
    pub const GET_NBI: Self = Self { dst: Completion::AtQuiet, ..Self::PUT_NBI };

    /// Within a call of the safe crate, that call's promise counts instead. The crate may do more
    /// than it promises, and may count on a peer being `near` when it has made sure.
    pub fn as_promised(self, near: bool) -> Self {
        let caller = Caller::current();
        match caller.promise {
            _ if caller.call.is_none() || Doer::current().in_users_kernel => self,
            Promise::Lends => self,
            Promise::PutLater => Self { pair: self.pair, ..Self::PUT_NBI },
            Promise::PutAndSignalLater => Self { pair: caller.number, ..Self::PUT_NBI },
            Promise::GetLater => Self::GET_NBI,
            _ if near => Self { pair: self.pair, ..Self::NOW },
            _ => self,
        }
    }

    /// The same for a put that a signal will follow.
    pub fn paired(self) -> Self {
        static NEXT: AtomicU32 = AtomicU32::new(0);
        Self { pair: NEXT.fetch_add(1, Relaxed) | 1 << 31, ..self }
    }
}

impl Access {
    /// One run of bytes, over at once, by whoever is at work. `call` is the C function.
    pub fn new(
        call: &'static str,
        buffer: Buffer,
        bytes: Range<usize>,
        class: Class,
        effect: Effect,
    ) -> Self {
        let doer = Doer::current();
        Self {
            by: doer.unit,
            across_threads: false,
            site: doer.site(call),
            buffer,
            offset: bytes.start,
            bytes: bytes.len(),
            count: 1,
            stride: 0,
            class,
            effect,
            completion: Completion::Now,
            pair: 0,
        }
    }

    /// Whether the same threads go on in `next` where each has stopped, short of its neighbour's bytes.
    pub fn is_continued_by(&self, next: &Self) -> bool {
        let place = |it: &Self| (it.by, it.site, it.buffer.id, it.count);
        let has_room =
            self.stride == next.stride && self.bytes + next.bytes <= self.stride.unsigned_abs();
        self.offset + self.bytes == next.offset
            && place(self) == place(next)
            && (self.count == 1 || has_room)
    }

    pub fn log(self) {
        if Caller::current().promise != Promise::Peeks {
            emit(Event::Access(self));
        }
    }
}

pub fn fence(fence: Fence) {
    // On some machines these calls complete more than they promise.
    let later = [Promise::PutLater, Promise::PutAndSignalLater, Promise::GetLater];
    if !later.contains(&Caller::current().promise) {
        emit(Event::Fence { by: Doer::current().unit, lanes: 1, fence });
    }
}
