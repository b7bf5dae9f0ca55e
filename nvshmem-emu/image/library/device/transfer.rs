//! Puts, gets, signals and atomics from a kernel.

use std::sync::Arc;

use super::names::{Atomic, Function};
use super::request::{Answer, DONE, Ending, Request, is_private};
use crate::library::rma::Transfer;
use crate::library::signal::{ADD, Update};
use crate::memory::{Place, Rows};
use crate::number::Operator;
use crate::ptx::Reply;
use crate::races::note::Timing;
use crate::races::{Change, Class, Effect};

impl Request<'_> {
    fn require_near(&self, pe: usize, because: &str) {
        let name = self.function.name;
        require!(self.job.segment.is_near(pe), "{name}: PE {pe} is on another node, and {because}");
    }

    /// The change to a signal whose address is in this argument, with its value and operator next.
    fn update(&self, index: usize, pe: usize) -> Update {
        Update::new(
            self.function.name,
            self.size(index),
            self.bits(index + 1),
            self.int(index + 2),
            pe,
        )
    }
}

pub fn contiguous(request: &mut Request, get: bool, nbi: bool, signal: bool) -> Answer {
    let pe = request.pe(if signal { 6 } else { 3 });
    let signal = signal.then(|| request.update(3, pe));
    transfer(request, get, nbi, pe, signal)
}

pub fn counted_put(request: &mut Request) -> Answer {
    let pe = request.pe(4);
    let signal = Update::new(request.function.name, request.size(3), request.bits(2), ADD, pe);
    transfer(request, false, true, pe, Some(signal))
}

fn transfer(
    request: &mut Request,
    get: bool,
    nbi: bool,
    pe: usize,
    signal: Option<Update>,
) -> Answer {
    let (Function { name, element, .. }, len) = (request.function, request.bytes(2));
    let (remote, local) = (request.symmetric(get.into(), len).on(pe), request.size((!get).into()));
    if is_private(local) {
        request.require_near(pe, "the network cannot reach shared or local memory");
        if get {
            remote.note(Class::Transfer, Effect::Read);
            request.write(local, &remote.read());
        } else {
            let timing = if signal.is_some() { Timing::PUT.paired() } else { Timing::PUT };
            remote.note_put(Class::Transfer, Effect::Write, timing);
            remote.write(&request.read(local, len));
            if let Some(mut signal) = signal {
                signal.note(timing);
                signal.in_kernel(request.job);
            }
        }
        return Answer::Now(DONE);
    }
    let local = Place::device(name, local, len).aligned(element.size());
    let rows = if get { Rows::one(local, remote) } else { Rows::one(remote, local) };
    Answer::after(Transfer::new(request.job, name, rows, get, pe, signal).in_kernel(nbi))
}

pub fn strided(request: &mut Request, get: bool) -> Answer {
    let (Function { name, size, .. }, pe) = (request.function, request.pe(5));
    request.require_near(pe, "the library has no strided transfers over a network");
    let at = |request: &Request, side: usize, index: usize| {
        request
            .size(side)
            .wrapping_add(request.size(2 + side).wrapping_mul(index).wrapping_mul(size))
    };
    for index in 0..request.size(4) {
        let (dst, src) = (at(request, 0, index), at(request, 1, index));
        let remote = |address| Place::symmetric(name, address, size).aligned(size).on(pe);
        if get {
            remote(src).note(Class::Transfer, Effect::Read);
            request.write(dst, &remote(src).read());
        } else {
            remote(dst).note_put(Class::Transfer, Effect::Write, Timing::PUT);
            remote(dst).write(&request.read(src, size));
        }
    }
    Answer::Now(DONE)
}

pub fn put_value(request: &mut Request) -> Answer {
    let (pe, value) = (request.pe(2), request.bits(1));
    let word = request.symmetric(0, request.function.size).on(pe);
    let carried = !request.job.segment.is_near(pe);
    word.note_put(Class::Word, word.change(Change::Set(value)), Timing::PUT.as_promised(!carried));
    request.job.transport.start(pe, carried, move || _ = word.update(|_| value));
    Answer::Now(DONE)
}

pub fn get_value(request: &mut Request) -> Answer {
    let pe = request.pe(1);
    let word = request.symmetric(0, request.function.size).on(pe);
    word.note(Class::Transfer, Effect::Read);
    fetch(request, !request.job.segment.is_near(pe), move || (word.load(), false))
}

/// Answers with the first result of `operation`, whose second says whether it changed anything.
/// The transport takes it after all that it already has.
fn fetch(
    request: &mut Request,
    carried: bool,
    operation: impl FnOnce() -> (u64, bool) + Send + 'static,
) -> Answer {
    let (job, element) = (Arc::clone(request.job), request.function.element);
    *request.watches_elsewhere = true;
    Answer::Later(Box::pin(async move {
        if carried {
            job.transport.drain().await;
        }
        let (old, changed) = operation();
        // A narrow result fills a register.
        let old = element.widen(old) as u64;
        Ending::from(if changed { Reply::Done(old) } else { Reply::Polled(old) })
    }))
}

pub fn signal(request: &mut Request) -> Answer {
    request.update(0, request.pe(3)).in_kernel(request.job);
    Answer::Now(DONE)
}

pub fn atomic(request: &mut Request, kind: Atomic, fetches: bool) -> Answer {
    let (Function { name, element, size, .. }, job) = (request.function, request.job);
    let (pe, expected, operand) = match kind {
        Atomic::Fetch | Atomic::Increment => (request.pe(1), 0, 1),
        Atomic::CompareSwap => (request.pe(3), request.bits(1), request.bits(2)),
        Atomic::Set | Atomic::Combine(_) => (request.pe(2), 0, request.bits(1)),
    };
    let kind = if kind == Atomic::Increment { Atomic::Combine(Operator::Sum) } else { kind };
    job.check_atomic(name, kind == Atomic::Combine(Operator::Sum) && size == 8 && !fetches);
    let word = request.symmetric(0, size).on(pe);
    let change = move |old: u64| match kind {
        Atomic::Set => operand,
        Atomic::CompareSwap if old == expected => operand,
        Atomic::Combine(how) => {
            let mut total = old.to_le_bytes();
            how.fold(element, &mut total[..size], &operand.to_le_bytes());
            u64::from_le_bytes(total)
        }
        _ => old,
    };
    // One that fetches is complete when it returns, and its reader is its first witness.
    let noted = match kind {
        Atomic::Fetch => None,
        Atomic::Set => Some(Change::Set(operand)),
        Atomic::Combine(Operator::Sum) if !element.is_float() => Some(Change::Add(operand)),
        _ => Some(Change::Other),
    };
    let timing = Timing::PUT.as_promised(job.segment.is_near(pe));
    noted.inspect(|&change| word.note_put(Class::Library, word.change(change), timing));
    let operation = move || {
        let old = if kind == Atomic::Fetch { word.load() } else { word.update(change) };
        match kind {
            Atomic::Fetch => word.note_value(old, true),
            _ if fetches => {
                word.note(Class::Library, Effect::Observe { condition: None, acquires: true })
            }
            _ => {}
        }
        (old, change(old) != old)
    };
    // If atomics are not native everywhere, the transport carries them all.
    let carried = job.segment.machine.has_transport();
    if fetches {
        return fetch(request, carried, operation);
    }
    job.transport.start(pe, carried, move || _ = operation());
    Answer::Now(DONE)
}
