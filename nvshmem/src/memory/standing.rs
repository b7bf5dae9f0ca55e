//! Finds the waits that keep streams from draining, and works round them.

use std::time::{Duration, Instant};

use cudarc::driver::result;

use crate::emulator::{Announced, Promise};
use crate::error::{Error, Result};
use crate::runtime::backoff::poll;
use crate::runtime::group::Group;
use crate::runtime::queued_wait::{Expected, QueuedWait};
use crate::runtime::{CollectiveCall, Runtime, StreamCall, Watch, driver};

/// How often the elements that are waited for are read.
const TICK: Duration = Duration::from_millis(50);
/// A wait stands once its elements have not changed for so long.
const STANDING: Duration = Duration::from_millis(250);
/// How many of a stream's latest waits are looked at.
const LOOK_BACK: usize = 64;

/// An element that does not compare as a wait asks.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) struct Unmet {
    pub address: u64,
    pub found: i128,
    pub expected: i128,
}

/// Gives `act` the elements that do not meet a wait, and keeps them allocated meanwhile. Memory that
/// has been freed has none.
pub(crate) fn with_unmet<R>(
    runtime: &'static Runtime,
    name: &'static str,
    wait: &QueuedWait,
    act: impl FnOnce(Vec<Unmet>) -> Result<R>,
) -> Result<R> {
    let _paused = runtime.retired.pause();
    let values_live = !matches!(&wait.against, Expected::Each(_, it) if it.strong_count() == 0);
    if wait.memory.strong_count() == 0 || !values_live || wait.len == 0 {
        return act(Vec::new());
    }
    let read = |address: u64| -> Result<Vec<i128>> {
        let mut bytes = vec![0u8; wait.len * wait.integer.bytes];
        StreamCall::blocking(runtime, name, None, |call| {
            let (_library, _step) = (call.library()?, Announced::step(Promise::Peeks));
            // SAFETY: the job is running, nothing is freed now, and `bytes` outlives the wait.
            Ok(unsafe { result::memcpy_dtoh_async(&mut bytes, address, call.stream.raw()) }?)
        })?;
        Ok(bytes.chunks(wait.integer.bytes).map(|it| wait.integer.read(it)).collect())
    };
    let expected = match wait.against {
        Expected::One(value) => vec![value; wait.len],
        Expected::Each(address, _) => read(address)?,
    };
    let addresses = (wait.address..).step_by(wait.integer.bytes);
    let elements = addresses.zip(read(wait.address)?).zip(expected);
    let elements = elements.map(|((address, found), expected)| Unmet { address, found, expected });
    act(elements.filter(|it| !wait.is_met(it.found, it.expected)).collect())
}

/// The latest wait that is not met, of each stream that is at work.
fn unmet_waits(runtime: &'static Runtime, name: &'static str) -> Result<Vec<(QueuedWait, Unmet)>> {
    let (mut found, _relaxed) = (Vec::new(), driver::Relaxed::new());
    for (stream, waits) in runtime.streams.waiting() {
        if driver::capture_of(&stream)?.is_some() || driver::is_idle(&stream)? {
            continue;
        }
        for wait in waits.queued().into_iter().rev().take(LOOK_BACK) {
            if let Some(unmet) = with_unmet(runtime, name, &wait, |all| Ok(all.first().copied()))? {
                found.push((wait, unmet));
                break;
            }
        }
    }
    Ok(found)
}

/// Waits for this PE's GPU work, and says whether it has all ended. It does not outwait a wait that
/// stands, unless dropped memory depends on that, or `needs_idle`.
pub(super) fn drain_past_waits(
    runtime: &'static Runtime,
    name: &'static str,
    needs_idle: bool,
) -> Result<bool> {
    if runtime.streams.waiting().is_empty() {
        return runtime.drain(name).map(|()| true);
    }
    let (started, _relaxed) = (Instant::now(), driver::Relaxed::new());
    runtime.retired.sweep(Duration::ZERO)?;
    let (event, awaited) = (driver::record_context(&runtime.context)?, runtime.streams.all_work());
    let watch = Watch::new(name, awaited.clone());
    let (timeout, mut seen) =
        (runtime.settings.timeout, Vec::<(QueuedWait, Unmet, Instant)>::new());
    loop {
        let is_idle = poll(TICK, || Ok(event.try_is_complete()?))?;
        runtime.retired.advance()?;
        if is_idle {
            return Ok(true);
        }
        let since =
            |unmet| seen.iter().find(|it| it.1 == unmet).map_or_else(Instant::now, |it| it.2);
        let unmet = unmet_waits(runtime, name)?.into_iter();
        seen = unmet.map(|(wait, unmet)| (wait, unmet, since(unmet))).collect();
        let oldest = seen.iter().min_by_key(|it| it.2);
        let stood = oldest.map_or(Duration::ZERO, |it| it.2.elapsed());
        if stood >= STANDING && !needs_idle && !runtime.retired.is_draining_memory() {
            return Ok(false);
        }
        oldest.inspect(|it| watch.refine(blame(&it.0)));
        if let Some(limit) = timeout.filter(|&limit| started.elapsed() >= limit) {
            let awaited = oldest.map_or_else(|| awaited.to_string(), |it| blame(&it.0));
            return Err(Error::Timeout { call: name, limit, awaited, missing: Vec::new() });
        }
    }
}

fn blame(wait: &QueuedWait) -> String {
    format!(
        "{wait}, behind which dropped memory may still be in use. \
         Let that wait end, or end it with `Queue::cancel_waits`"
    )
}

/// Adds to a lack of memory, which all members have met, the wait that keeps some from being freed.
pub(super) fn explain<S>(call: &mut CollectiveCall<S>, group: &Group, mut error: Error) -> Error {
    if let Error::OutOfMemory { wait, .. } = &mut error {
        let runtime = call.runtime;
        let unmet = runtime.retired.is_draining_memory().then(|| unmet_waits(runtime, call.name));
        let mine = unmet.and_then(|waits| Some(blame(&waits.ok()?.first()?.0)));
        match call.agreements.first_text(call.name, group, &mine.unwrap_or_default()) {
            Ok(first) => *wait = first.map(|(pe, text)| format!("PE {pe} has queued {text}")),
            Err(broken) => return broken,
        }
    }
    error
}
