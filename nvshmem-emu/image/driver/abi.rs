//! The kinds of value that cross the C interface.

use std::collections::BTreeMap;
use std::ffi::{CStr, c_char, c_int};
use std::sync::Mutex;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};

use super::status::{Error, Status};
use crate::os::lock;

/// What the driver's opaque pointers are here: numbers that are never used twice.
pub type Handle = usize;

/// A pointer through which a C function returns a value, or null if the caller wants none.
#[repr(transparent)]
pub struct Out<T>(*mut T);

impl<T> Out<T> {
    pub fn set(&self, value: T) {
        if !self.0.is_null() {
            // SAFETY: an `Out` only ever comes from a caller, who promises room for a `T`.
            unsafe { self.0.write_unaligned(value) };
        }
    }

    /// Sets a value that the caller must take.
    pub fn give(&self, value: T) -> Status {
        self.set(value);
        if self.0.is_null() { Err(Error::INVALID_VALUE) } else { Ok(()) }
    }

    /// For an export that another one calls.
    pub fn to(value: &mut T) -> Self {
        Self(value)
    }

    /// For a result that is an array.
    pub fn element(&self, index: usize) -> Self {
        Self(self.0.wrapping_add(if self.0.is_null() { 0 } else { index }))
    }

    /// For a result whose type depends on the other arguments.
    pub fn cast<U>(&self) -> Out<U> {
        Out(self.0.cast())
    }
}

impl Out<c_char> {
    /// Fills a buffer of `room` bytes with as much of `text` as fits, and a terminator.
    pub fn give_text(&self, room: c_int, text: &str) -> Status {
        if self.0.is_null() || room < 1 {
            return Err(Error::INVALID_VALUE);
        }
        for (index, byte) in text.bytes().take(room as usize - 1).chain([0]).enumerate() {
            Out(self.0.wrapping_add(index)).set(byte as c_char);
        }
        Ok(())
    }
}

/// A C string that a caller passed.
#[repr(transparent)]
pub struct Text(*const c_char);

impl Text {
    pub fn get(&self) -> Status<&CStr> {
        valid(!self.0.is_null())?;
        // SAFETY: a `Text` only ever comes from a caller, who promises a C string.
        Ok(unsafe { CStr::from_ptr(self.0) })
    }
}

/// The live objects of one kind.
pub struct Table<T>(Mutex<BTreeMap<Handle, T>>);

impl<T: Clone> Table<T> {
    pub const fn new() -> Self {
        Self(Mutex::new(BTreeMap::new()))
    }

    pub fn add(&self, object: T) -> Handle {
        let handle = new_handle();
        self.insert(handle, object);
        handle
    }

    pub fn insert(&self, handle: Handle, object: T) {
        lock(&self.0).insert(handle, object);
    }

    pub fn get(&self, handle: Handle) -> Status<T> {
        lock(&self.0).get(&handle).cloned().ok_or(Error::INVALID_HANDLE)
    }

    pub fn position(&self, wanted: impl Fn(&T) -> bool) -> Option<Handle> {
        lock(&self.0).iter().find(|(_, object)| wanted(object)).map(|(handle, _)| *handle)
    }

    pub fn remove(&self, handle: Handle) -> Status<T> {
        lock(&self.0).remove(&handle).ok_or(Error::INVALID_HANDLE)
    }
}

pub fn new_handle() -> Handle {
    static NEXT: AtomicUsize = AtomicUsize::new(0x1000);
    NEXT.fetch_add(16, Relaxed)
}

/// Fails with `INVALID_VALUE` unless the condition holds.
pub fn valid(condition: bool) -> Status {
    if condition { Ok(()) } else { Err(Error::INVALID_VALUE) }
}
