//! Tells a launch which handles it has just given to cudarc, whose list of arguments is private.

use std::any::Any;
use std::cell::{Cell, RefCell};
use std::sync::Arc;

use super::state::Runtime;

#[derive(Debug)]
pub(crate) struct Lent {
    pub job: &'static Runtime,
    pub handle: Arc<dyn Any + Send + Sync>,
}

thread_local! {
    static LISTENING: Cell<bool> = const { Cell::new(false) };
    static HEARD: RefCell<Vec<Lent>> = const { RefCell::new(Vec::new()) };
}

/// Those of our handles that `push` makes a kernel's arguments.
pub(crate) fn during(push: impl FnOnce()) -> Vec<Lent> {
    LISTENING.set(true);
    push();
    LISTENING.set(false);
    HEARD.try_with(RefCell::take).unwrap_or_default()
}

#[inline]
pub(crate) fn note<T: Any + Send + Sync>(job: &'static Runtime, handle: &Arc<T>) {
    if LISTENING.get() {
        _ = HEARD.try_with(|heard| heard.borrow_mut().push(Lent { job, handle: handle.clone() }));
    }
}
