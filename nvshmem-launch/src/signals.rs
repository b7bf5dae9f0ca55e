//! Catches SIGINT and SIGTERM for as long as a job runs.

use std::ffi::c_int;
use std::sync::atomic::{AtomicI32, AtomicUsize, Ordering::SeqCst};
use std::sync::{Mutex, MutexGuard, PoisonError};
use std::{fs, mem, ptr};

use rustix::process::Pid;

/// What a launcher does about SIGINT and SIGTERM. It leaves SIGHUP, which `nohup` ignores, alone.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Signals {
    /// Nothing. The job stops just after such a signal has ended the launcher.
    #[default]
    Leave,
    /// Forwards those that the program does not ignore, and gives them to it after the job.
    Share,
    /// Forwards them, and that is all.
    Take,
}

static LATEST: AtomicI32 = AtomicI32::new(0);
static CAUGHT: AtomicUsize = AtomicUsize::new(0);

/// Threads may run jobs side by side, and the last to end puts the program's own actions back.
struct Catchers {
    count: usize,
    replaced: Vec<(c_int, libc::sigaction)>,
}

fn catchers() -> MutexGuard<'static, Catchers> {
    static CATCHERS: Mutex<Catchers> = Mutex::new(Catchers { count: 0, replaced: Vec::new() });
    CATCHERS.lock().unwrap_or_else(PoisonError::into_inner)
}

extern "C" fn catch(signal: c_int) {
    LATEST.store(signal, SeqCst);
    CAUGHT.fetch_add(1, SeqCst);
}

const CATCH: extern "C" fn(c_int) = catch;

/// Sets a signal's action, if one is given, and returns the one that it had.
fn action(signal: c_int, new: Option<&libc::sigaction>) -> libc::sigaction {
    // SAFETY: zeros are valid for the structure. A new action is either one that the signal had
    // before, or `catch`, which only touches atomics.
    unsafe {
        let mut old = mem::zeroed();
        libc::sigaction(signal, new.map_or(ptr::null(), ptr::from_ref), &raw mut old);
        old
    }
}

/// Catches the signals until it is dropped. `signal-hook` could not give them back.
#[derive(Debug)]
pub(crate) struct Catcher {
    way: Signals,
    seen: usize,
}

impl Catcher {
    pub(crate) fn new(way: Signals) -> Option<Self> {
        let mut catchers = (way != Signals::Leave).then(catchers)?;
        catchers.count += 1;
        if catchers.count == 1 {
            CAUGHT.store(0, SeqCst);
            for signal in [libc::SIGINT, libc::SIGTERM] {
                let mut ours = action(signal, None);
                if way == Signals::Take || ours.sa_sigaction != libc::SIG_IGN {
                    (ours.sa_sigaction, ours.sa_flags) = (CATCH as usize, libc::SA_RESTART);
                    catchers.replaced.push((signal, action(signal, Some(&ours))));
                }
            }
        }
        Some(Self { way, seen: 0 })
    }

    /// The latest signal, if any has come since the last call.
    pub(crate) fn next(&mut self) -> Option<c_int> {
        let caught = CAUGHT.load(SeqCst);
        (mem::replace(&mut self.seen, caught) < caught).then(|| LATEST.load(SeqCst))
    }
}

impl Drop for Catcher {
    fn drop(&mut self) {
        let mut catchers = catchers();
        catchers.count -= 1;
        if catchers.count > 0 {
            return;
        }
        for (signal, own) in catchers.replaced.drain(..) {
            // A handler that the program has set meanwhile stays.
            if action(signal, None).sa_sigaction == CATCH as usize {
                action(signal, Some(&own));
            }
        }
        if self.way == Signals::Share && CAUGHT.load(SeqCst) > 0 {
            // SAFETY: always sound.
            unsafe { libc::kill(libc::getpid(), LATEST.load(SeqCst)) };
        }
    }
}

/// Whether a process handles, blocks or ignores a signal, and so would live to act on it.
pub(crate) fn is_expected(process: Pid, signal: c_int) -> bool {
    let status = fs::read(format!("/proc/{}/status", process.as_raw_nonzero())).unwrap_or_default();
    String::from_utf8_lossy(&status).lines().filter_map(|line| line.split_once(":\t")).any(
        |(name, set)| {
            matches!(name, "SigCgt" | "SigBlk" | "SigIgn")
                && u64::from_str_radix(set, 16).is_ok_and(|set| set >> (signal - 1) & 1 == 1)
        },
    )
}

/// Makes this thread's writes to a closed pipe, or beyond `ulimit -f`, fail and end no process.
pub(crate) fn make_writes_fail_quietly() {
    // SAFETY: zeros are the empty set, and blocking signals is always sound.
    unsafe {
        let mut set = mem::zeroed();
        libc::sigaddset(&raw mut set, libc::SIGPIPE);
        libc::sigaddset(&raw mut set, libc::SIGXFSZ);
        libc::pthread_sigmask(libc::SIG_BLOCK, &raw const set, ptr::null_mut());
    }
}
