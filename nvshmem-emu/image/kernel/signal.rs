//! The kernels that update a signal and wait for a peer's write.

use super::{Launch, Scope, abi};
use crate::driver::Status;
use crate::engine::delay;
use crate::library::Job;
use crate::library::signal::{Against, Update, Wait};
use crate::memory::{Place, Rows};
use crate::number::Element;

pub fn signal(launch: &Launch, name: &'static str, scope: Scope) -> Status {
    // SAFETY: that is this kernel's argument.
    let call: abi::SignalCall = unsafe { launch.argument() }?;
    launch.require_one_group(name, scope);
    let job = launch.job(name);
    let update = check(&job, name, call);
    launch.stream.submit(move || async move { send(&job, update, call).await })
}

pub fn copy_signal(launch: &Launch, name: &'static str, _: Scope) -> Status {
    // SAFETY: that is this kernel's argument.
    let call: abi::CopySignal = unsafe { launch.argument() }?;
    let job = launch.job(name);
    let place = |address: u64, len: u64| Place::device(name, address as usize, len as usize);
    let rows = Rows::one(place(call.dst, call.bytes), place(call.src, call.bytes)).disjoint(name);
    let counter = (launch.blocks > 1).then(|| place(call.finished, 4).aligned(4));
    let update = check(&job, name, call.signal);
    launch.stream.submit(move || async move {
        let count = |to| counter.as_ref().map_or(0, |counter| counter.update(|_| to));
        require!(count(1) == 0, "{name}: another kernel is using its count of finished blocks");
        delay::perhaps().await;
        rows.copy();
        count(0);
        send(&job, update, call.signal).await;
    })
}

fn check(job: &Job, name: &'static str, call: abi::SignalCall) -> Update {
    Update::new(name, call.signal as usize, call.value, call.operator, job.pe(name, call.pe))
}

async fn send(job: &Job, update: Update, call: abi::SignalCall) {
    delay::perhaps().await;
    update.in_kernel(job);
    if call.complete != 0 {
        job.transport.quiet().await;
    }
}

pub fn poll(launch: &Launch, name: &'static str, scope: Scope) -> Status {
    require!(!launch.job(name).segment.has_network(), "{name}: a network's writes need a fence");
    wait(launch, name, scope)
}

pub fn wait(launch: &Launch, name: &'static str, scope: Scope) -> Status {
    // SAFETY: that is this kernel's argument.
    let call: abi::WaitCall = unsafe { launch.argument() }?;
    launch.require_one_group(name, scope);
    require!(!launch.job(name).limited, "{name}: a wait would keep its peer off a shared GPU");
    let element = Element::from_code(call.element).filter(|it| !it.is_float() && it.size() > 1);
    let element = element.unwrap_or_else(|| fail!("{name}: cannot do {call:?}"));
    let against = match call.values {
        0 => Against::One(call.value),
        values => Against::Each(values as usize),
    };
    let elements = [call.elements as usize, call.len as usize, 0];
    let wait = Wait::new(name, element, elements, call.compare, against);
    launch.stream.submit(move || wait.run())
}
