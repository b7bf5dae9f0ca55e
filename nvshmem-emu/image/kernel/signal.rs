//! The kernel that updates a signal.

use super::{Launch, Scope, abi};
use crate::driver::Status;
use crate::engine::delay;
use crate::library::Job;
use crate::library::signal::Update;

pub fn signal(launch: &Launch, name: &'static str, scope: Scope) -> Status {
    // SAFETY: that is this kernel's argument.
    let call: abi::SignalCall = unsafe { launch.argument() }?;
    launch.require_one_group(name, scope);
    let job = launch.job(name);
    let update = check(&job, name, call);
    launch.stream.submit(move || async move { send(&job, update, call).await })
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
