//! The sequences in which work is done, and on whose behalf a thread is doing it.

use std::cell::Cell;
use std::collections::VecDeque;
use std::future::poll_fn;
use std::pin::pin;
use std::sync::atomic::{AtomicU32, AtomicU64, Ordering::Relaxed};
use std::sync::{Arc, Mutex};

use super::event::{Event, Marked};
use super::log::{emit, is_on};
use super::text::Text;
use super::unit::Unit;
use crate::caller::Caller;
use crate::os::lock;
use crate::report;

/// A number that is used again keeps the checker's clocks short, but makes the new actor seem to
/// follow the old one. So this many rest in between.
const RESTING: usize = 8;

static RETIRED: Mutex<VecDeque<u32>> = Mutex::new(VecDeque::new());

fn unit(actor: u32) -> Unit {
    Unit::new(report::PE.load(Relaxed).max(0) as usize, actor)
}

/// A stream, or a branch of a graph.
pub struct Actor(u32);

impl Actor {
    pub fn new() -> Arc<Self> {
        static NEXT: AtomicU32 = AtomicU32::new(1);
        let mut retired = lock(&RETIRED);
        let rested = if retired.len() > RESTING { retired.pop_front() } else { None };
        Arc::new(Self(rested.unwrap_or_else(|| NEXT.fetch_add(1, Relaxed))))
    }

    pub fn unit(&self) -> Unit {
        unit(self.0)
    }

    /// Makes `work` this actor's next task, which follows all that the host knows of now.
    pub fn task<F: Future<Output = ()>>(
        self: &Arc<Self>,
        blocking: bool,
        work: F,
    ) -> impl Future<Output = ()> + use<F> {
        let actor = Arc::clone(self);
        emit(Event::Submit { actor: actor.unit(), blocking });
        async move {
            emit(Event::Begin(actor.unit()));
            let mut work = pin!(work);
            poll_fn(|context| Doer::of(actor.unit()).does(|| work.as_mut().poll(context))).await;
            emit(Event::End(actor.unit()));
        }
    }
}

impl Drop for Actor {
    fn drop(&mut self) {
        lock(&RETIRED).push_back(self.0);
    }
}

/// Who the work of a thread counts for.
#[derive(Clone, Copy)]
pub struct Doer {
    pub unit: Unit,
    /// Where a kernel's thread has called the library.
    pub site: Option<Text>,
    /// Whether that is in a user's kernel, and not one of the safe crate's.
    pub in_users_kernel: bool,
}

thread_local!(static DOER: Cell<Option<Doer>> = const { Cell::new(None) });

impl Doer {
    pub fn of(unit: Unit) -> Self {
        Self { unit, site: None, in_users_kernel: false }
    }

    /// Outside any task, it is the host.
    pub fn current() -> Self {
        DOER.get().unwrap_or_else(|| Self::of(unit(0)))
    }

    pub fn does<R>(self, work: impl FnOnce() -> R) -> R {
        let outer = DOER.replace(Some(self));
        let result = work();
        DOER.set(outer);
        result
    }

    /// Names an operation and the user's line. `call` is the C function, for want of a better name.
    pub fn site(&self, call: &'static str) -> Text {
        self.site.unwrap_or_else(|| {
            let caller = Caller::current();
            let name = caller.call.unwrap_or(call);
            Text::of((name, caller.key()), || format!("`{name}`{}", caller.whereabouts()))
        })
    }
}

/// A point in some actors' work. Whoever has waited for it says so with `follow`.
#[derive(Clone)]
pub struct Point(Option<Arc<Name>>);

struct Name(u64);

impl Point {
    pub fn after(after: Marked) -> Self {
        static NEXT: AtomicU64 = AtomicU64::new(0);
        Self(is_on().then(|| {
            let point = NEXT.fetch_add(1, Relaxed);
            emit(Event::Mark { point, after });
            Arc::new(Name(point))
        }))
    }

    pub fn follow(&self) {
        if let Some(name) = &self.0 {
            emit(Event::Follow { actor: Doer::current().unit, point: name.0 });
        }
    }
}

impl Drop for Name {
    fn drop(&mut self) {
        emit(Event::Forget { point: self.0 });
    }
}
