//! Bounds a hang, and names the check that it is in.

use std::sync::mpsc::{self, RecvTimeoutError, Sender};
use std::time::Duration;
use std::{process, thread};

use nvshmem::{Config, PeId};
use nvshmem_launch::note;

/// Has the crate end a blocked job, which it can do safely while kernels run, and say what each PE
/// waits for. It does so once the check has been named.
pub fn end_when_stuck(config: Config, limit: Duration) -> Config {
    config.warn_after(limit.saturating_add(Duration::from_secs(1))).abort_when_blocked(true)
}

/// How much longer a PE is given, in case it is stuck in a call that the crate does not watch.
const GRACE: Duration = Duration::from_secs(10);

/// Starts a thread that is to be sent the name of each step, until the sender is dropped.
pub fn start(pe: PeId, limit: Duration) -> Sender<String> {
    let (sender, steps) = mpsc::channel();
    thread::spawn(move || {
        let (mut step, mut is_late) = (String::from("the preparations"), false);
        loop {
            match steps.recv_timeout(if is_late { GRACE } else { limit }) {
                Ok(next) => (step, is_late) = (next, false),
                Err(RecvTimeoutError::Disconnected) => return,
                // Not `exit`, whose handlers would wait for the GPU.
                Err(RecvTimeoutError::Timeout) if is_late => process::abort(),
                Err(RecvTimeoutError::Timeout) => {
                    note(format!("PE {pe} has been stuck for {limit:?} in {step}"));
                    is_late = true;
                }
            }
        }
    });
    sender
}
