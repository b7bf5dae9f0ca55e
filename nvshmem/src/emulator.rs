//! What this crate tells the emulator, which is all absent on a GPU.

use std::cell::Cell;
use std::ffi::CStr;
use std::marker::PhantomData;
use std::panic::Location;
use std::sync::LazyLock;

/// What a call promises, where the C calls that it makes do not show that. The emulator's
/// `caller.rs` has the same list, and says what each means.
#[derive(Clone, Copy)]
#[repr(u32)]
pub(crate) enum Promise {
    AsInC,
    PutLater,
    PutAndSignalLater,
    GetLater,
    Orders,
    Completes,
    Watches,
    WatchesNews,
    Peeks,
    Lends,
}

impl Promise {
    fn of(call: &str) -> Self {
        match call {
            "put_nbi" => Self::PutLater,
            "put_signal_nbi" => Self::PutAndSignalLater,
            "get_nbi" => Self::GetLater,
            "fence" => Self::Orders,
            "barrier" | "barrier_all" => Self::Completes,
            "fetch_signal" => Self::Watches,
            "lock" => Self::Lends,
            _ => Self::AsInC,
        }
    }
}

#[derive(Clone, Copy)]
#[repr(C)]
struct Announcement {
    call: (*const u8, usize),
    file: (*const u8, usize),
    line: u32,
    promise: Promise,
    element: u32,
}

struct Hooks {
    caller: extern "C" fn(Option<&Announcement>),
    polled: extern "C" fn(usize),
    allow_races: extern "C" fn(u64),
    settle: extern "C" fn(),
}

static HOOKS: LazyLock<Option<Hooks>> = LazyLock::new(|| {
    /// # Safety
    /// `F` is the type of the function with that name.
    unsafe fn find<F>(name: &CStr) -> Option<F> {
        // SAFETY: the name is a C string, and the caller vouches for the type.
        unsafe {
            let symbol = libc::dlsym(libc::RTLD_DEFAULT, name.as_ptr());
            (!symbol.is_null()).then(|| std::mem::transmute_copy(&symbol))
        }
    }
    // SAFETY: these are the signatures of the emulator, which is released with this crate.
    unsafe {
        Some(Hooks {
            caller: find(c"nvshmem_rs_emulator_caller")?,
            polled: find(c"nvshmem_rs_emulator_polled")?,
            allow_races: find(c"nvshmem_rs_emulator_allow_races")?,
            settle: find(c"nvshmem_rs_emulator_settle")?,
        })
    }
});

thread_local!(static CURRENT: Cell<Option<Announcement>> = const { Cell::new(None) });

/// Whether this process runs on the emulator.
pub(crate) fn is_loaded() -> bool {
    HOOKS.is_some()
}

/// For as long as it lives, the emulator knows which call this thread is in, and at which line.
#[must_use]
pub(crate) struct Announced {
    /// What to go back to, if anything was said.
    outer: Option<Box<Option<Announcement>>>,
    _on_this_thread: PhantomData<*const ()>,
}

// SAFETY: nothing can be done with a shared reference. `LibraryGuard`, which holds one, is `Sync`.
unsafe impl Sync for Announced {}

impl Announced {
    /// Announces a call of the user's. One that is part of another says nothing.
    #[inline]
    #[track_caller]
    pub fn call(name: &'static str) -> Self {
        Self::allocation(name, 0)
    }

    /// The same for a call that allocates elements of this size from the heap.
    #[inline]
    #[track_caller]
    pub fn allocation(name: &'static str, element: usize) -> Self {
        let site = Location::caller();
        Self::change(move |outer| {
            let [call, file] = [name, site.file()].map(|text| (text.as_ptr(), text.len()));
            let (line, promise, element) = (site.line(), Promise::of(name), element as u32);
            outer.is_none().then_some(Announcement { call, file, line, promise, element })
        })
    }

    /// Announces a step of the current call, which has a promise of its own.
    pub fn step(promise: Promise) -> Self {
        Self::change(move |outer| Some(Announcement { promise, element: 0, ..outer? }))
    }

    #[inline]
    fn change(make: impl FnOnce(Option<Announcement>) -> Option<Announcement>) -> Self {
        let outer = is_loaded().then(|| make(CURRENT.get())).flatten();
        Self { outer: outer.map(|new| Box::new(replace(Some(new)))), _on_this_thread: PhantomData }
    }
}

#[cold]
fn replace(new: Option<Announcement>) -> Option<Announcement> {
    HOOKS.as_ref().inspect(|hooks| (hooks.caller)(new.as_ref()));
    CURRENT.replace(new)
}

impl Drop for Announced {
    #[inline]
    fn drop(&mut self) {
        if let Some(outer) = self.outer.take() {
            replace(*outer);
        }
    }
}

impl std::fmt::Debug for Announced {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.write_str("Announced")
    }
}

/// This thread has looked in vain for a message from `sender`, and will look for ever.
pub(crate) fn polled(sender: usize) {
    HOOKS.as_ref().inspect(|hooks| (hooks.polled)(sender));
}

pub(crate) fn allow_races(address: u64) {
    HOOKS.as_ref().inspect(|hooks| (hooks.allow_races)(address));
}

/// Has the races so far reported, before the process ends with no exit handlers.
pub(crate) fn settle() {
    HOOKS.as_ref().inspect(|hooks| (hooks.settle)());
}
