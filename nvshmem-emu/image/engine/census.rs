//! What tasks say about themselves when they are asked whether they can go on.

use std::cell::RefCell;

use crate::caller::{Caller, Promise};

#[derive(Default)]
pub struct Census {
    /// What they wait for, each with how many do.
    pub waits: Vec<(String, usize)>,
    /// Whether one is at work, or waits only for time to pass.
    pub is_restless: bool,
}

thread_local!(static TAKING: RefCell<Option<Census>> = const { RefCell::new(None) });

/// Gathers what the tasks say that `poll` polls.
pub(super) fn take(poll: impl FnOnce()) -> Census {
    TAKING.set(Some(Census::default()));
    poll();
    TAKING.take().expect("it has just been set")
}

fn tell(change: impl FnOnce(&mut Census)) {
    // A thread that is ending takes no census.
    let _ = TAKING.try_with(|census| census.borrow_mut().as_mut().map(change));
}

pub fn is_being_taken() -> bool {
    TAKING.try_with(|census| census.borrow().is_some()) == Ok(true)
}

pub fn waiting(describe: impl FnOnce() -> String) {
    tell(|census| {
        let text = describe();
        match census.waits.iter_mut().find(|(known, _)| *known == text) {
            Some((_, count)) => *count += 1,
            None => census.waits.push((text, 1)),
        }
    });
}

/// The copies with which a thread polls are not work.
pub(super) fn restless() {
    tell(|census| census.is_restless |= Caller::current().promise != Promise::WatchesNews);
}
