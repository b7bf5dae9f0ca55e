//! Fails a job in which no PE can go on, and says who waits for what.
//!
//! A PE is stuck if none of its tasks can move, and each of its threads waits, with no time limit,
//! for a task, for a peer's message or for another thread. Only news from a peer can then free it.
//! So if every PE is stuck on the same news, that is for good, however slow the machine is.

use std::collections::BTreeMap;
use std::fmt::Write;
use std::sync::atomic::Ordering::SeqCst;
use std::sync::{Arc, Mutex};
use std::time::Duration;
use std::{fs, thread};

use crate::caller::Caller;
use crate::engine::{self, threads};
use crate::memory::segment::Segment;
use crate::os::{self, lock};
use crate::{races, report, settings};

const TICK: Duration = Duration::from_millis(100);
/// Threads are not all looked at in one instant, so one look is not enough.
const LOOKS: u32 = 3;
const MOST_WAITS_SHOWN: usize = 8;
/// The emulator's and the safe crate's, as the system cuts their names. They free nobody.
const OUR_THREADS: [&str; 6] = [
    "nvshmem-emu",
    "nvshmem-races",
    "nvshmem-stuck",
    "nvshmem-watchdo",
    "nvshmem-member",
    "nvshmem-peers",
];

/// A thread that looks for a peer's message again and again.
struct Poller {
    caller: Caller,
    sender: usize,
    /// The news at its latest look, and whether that whole look came after it.
    news: u64,
    is_up_to_date: bool,
}

static POLLERS: Mutex<BTreeMap<u32, Poller>> = Mutex::new(BTreeMap::new());

/// The safe crate has looked in vain for a message, and will go on looking for ever.
#[unsafe(no_mangle)]
extern "C" fn nvshmem_rs_emulator_polled(sender: usize) {
    let Some(news) = Segment::current().map(|segment| segment.news()) else { return };
    let (mut pollers, id) = (lock(&POLLERS), os::thread_id());
    pollers.retain(|_, poller| poller.news == news);
    let is_up_to_date = pollers.contains_key(&id);
    pollers.insert(id, Poller { caller: Caller::current(), sender, news, is_up_to_date });
}

pub fn watch(segment: &Arc<Segment>) {
    lock(&POLLERS).clear();
    let job = Arc::downgrade(segment);
    engine::spawn("nvshmem-stuck", move || {
        let (mut last, mut looks) = (0, 0);
        while let Some(segment) = Segment::current().filter(|it| Arc::as_ptr(it) == job.as_ptr()) {
            let (news, desk) = (segment.news(), segment.desk(segment.me));
            let account = if news == last { account(news) } else { None };
            (last, looks) = (news, if account.is_some() { looks + 1 } else { 0 });
            match account {
                Some(account) if looks == LOOKS => desk.say_stuck(news, &account),
                Some(_) => {}
                None => desk.stuck_on.store(0, SeqCst),
            }
            let is_stuck = |pe| segment.desk(pe).stuck_on.load(SeqCst) == news;
            if segment.me == 0 && (0..segment.pes).all(is_stuck) && segment.news() == news {
                fail(&segment);
            }
            drop(segment);
            thread::sleep(TICK);
        }
    });
}

fn fail(segment: &Segment) -> ! {
    races::settle();
    let accounts: String = (0..segment.pes).map(|pe| segment.desk(pe).account()).collect();
    let seed = settings::seed();
    report::say_of_job(format_args!(
        "deadlock: no PE can go on (NVSHMEM_RS_SEED={seed}){accounts}"
    ));
    os::exit()
}

/// What this PE waits for, if it is stuck.
fn account(news: u64) -> Option<String> {
    blocked_threads(news)?;
    let census = engine::census();
    let threads = blocked_threads(news).filter(|_| !census.is_restless)?;
    let (mut account, pe) = (String::new(), report::PE.load(SeqCst));
    let mut line = |text: &str| write!(account, "\n    PE {pe}: {text}").expect("it is a string");
    for (wait, count) in census.waits.iter().take(MOST_WAITS_SHOWN) {
        line(&if *count > 1 { format!("{wait} ({count} times)") } else { wait.clone() });
    }
    if census.waits.len() > MOST_WAITS_SHOWN {
        line(&format!("and {} more", census.waits.len() - MOST_WAITS_SHOWN));
    }
    threads.iter().for_each(|text| line(text));
    Some(account)
}

/// Where its threads wait for tasks or peers, if some do and the rest wait for other threads.
fn blocked_threads(news: u64) -> Option<Vec<String>> {
    let mut blocked = Vec::new();
    for entry in fs::read_dir("/proc/self/task").ok()? {
        let path = entry.ok()?.path();
        let id = path.file_name()?.to_str()?.parse().ok()?;
        let call = |caller: Caller| {
            let name = caller.call.map_or("a call".into(), |name| format!("`{name}`"));
            format!("{name}{}", caller.whereabouts())
        };
        if let Some(poller) = lock(&POLLERS).get(&id).filter(|it| it.news == news) {
            let Poller { caller, sender, is_up_to_date: true, .. } = *poller else { return None };
            blocked.push(format!("{} waits for PE {sender} to make the same call", call(caller)));
        } else if let Some((caller, stays)) = threads::visit_of(id) {
            blocked.push(stays.then(|| format!("the host is blocked in {}", call(caller)))?);
        } else if !OUR_THREADS.contains(&fs::read_to_string(path.join("comm")).ok()?.trim_end())
            && !os::is_endless_futex_wait(&fs::read_to_string(path.join("syscall")).ok()?)
        {
            return None;
        }
    }
    Some(blocked).filter(|blocked| !blocked.is_empty())
}
