//! The names of buffers and of places in a program, which events carry as numbers.

use std::collections::HashMap;
use std::hash::{BuildHasher, BuildHasherDefault, DefaultHasher, Hash};
use std::sync::{LazyLock, Mutex};

use crate::os::lock;

#[derive(Default)]
struct Table {
    texts: Vec<String>,
    /// By the hash of what each was made from.
    known: HashMap<u64, Text>,
    /// How many the running job's checker has been given.
    sent: usize,
}

static TABLE: LazyLock<Mutex<Table>> = LazyLock::new(Mutex::default);

/// An index among one process's texts.
#[derive(Clone, Copy, Debug, Eq, Hash, PartialEq)]
pub struct Text(pub u32);

impl Text {
    /// The text for `key`, which is written only the first time.
    pub fn of(key: impl Hash, write: impl FnOnce() -> String) -> Self {
        let key = BuildHasherDefault::<DefaultHasher>::new().hash_one(key);
        let Table { texts, known, .. } = &mut *lock(&TABLE);
        *known.entry(key).or_insert_with(|| {
            texts.push(write());
            Self(texts.len() as u32 - 1)
        })
    }

    pub fn read(self) -> String {
        lock(&TABLE).texts[self.0 as usize].clone()
    }

    /// Passes on, in order, those that have not been sent. Returns how many there are in all.
    pub(super) fn send_new(send: impl FnMut(&String)) -> usize {
        let table = &mut *lock(&TABLE);
        table.texts[table.sent..].iter().for_each(send);
        table.sent = table.texts.len();
        table.sent
    }

    pub(super) fn forget_sent() {
        lock(&TABLE).sent = 0;
    }
}
