//! One call of a device function: its arguments, and the ways in which it can be answered.

use std::ffi::c_int;
use std::pin::Pin;
use std::sync::Arc;

use super::names::Function;
use crate::library::Job;
use crate::memory::Place;
use crate::ptx::{Call, Reply, WINDOW};
use crate::races::{Class, Effect};

pub struct Request<'a> {
    pub job: &'a Arc<Job>,
    pub function: Function,
    pub call: &'a Call<'a>,
    /// Bytes that are yet to be written to the caller's shared or local memory, with their addresses.
    pub private_output: Vec<(usize, Vec<u8>)>,
    /// Set if it reads a peer's memory, whose writers do not wake this process.
    pub watches_elsewhere: &'a mut bool,
}

/// How a call ends.
pub struct Ending {
    pub reply: Reply,
    /// Bytes for the caller, and their address.
    pub output: Option<(usize, Vec<u8>)>,
}

impl From<Reply> for Ending {
    fn from(reply: Reply) -> Self {
        Self { reply, output: None }
    }
}

pub const DONE: Reply = Reply::Done(0);

pub type Later = Pin<Box<dyn Future<Output = Ending> + Send>>;

pub enum Answer {
    Now(Reply),
    Later(Later),
}

impl Answer {
    pub fn after(work: impl Future<Output = ()> + Send + 'static) -> Self {
        Self::Later(Box::pin(async move {
            work.await;
            DONE.into()
        }))
    }
}

/// Whether an address is in shared or local memory, which only the interpreter can reach.
pub fn is_private(address: usize) -> bool {
    WINDOW.contains(&(address as u64))
}

impl Request<'_> {
    pub fn bits(&self, index: usize) -> u64 {
        self.call.argument(0, index)
    }

    pub fn size(&self, index: usize) -> usize {
        self.bits(index) as usize
    }

    pub fn int(&self, index: usize) -> c_int {
        self.bits(index) as c_int
    }

    pub fn pe(&self, index: usize) -> usize {
        self.job.pe(self.function.name, self.int(index))
    }

    /// The bytes of as many elements as this argument counts.
    pub fn bytes(&self, index: usize) -> usize {
        self.size(index).saturating_mul(self.function.size)
    }

    /// Symmetric memory at the address in this argument, aligned for the function's type.
    pub fn symmetric(&self, index: usize, len: usize) -> Place {
        let Function { name, element, .. } = self.function;
        Place::symmetric(name, self.size(index), len).aligned(element.size())
    }

    /// Reads memory of any kind that the caller can reach.
    pub fn read(&self, address: usize, len: usize) -> Vec<u8> {
        let name = self.function.name;
        if !is_private(address) {
            let place = Place::device(name, address, len);
            place.note(Class::Transfer, Effect::Read);
            return place.read();
        }
        require!(len <= 1 << 20, "{name}: no shared or local memory has {len} bytes");
        let mut bytes = vec![0; len];
        self.call
            .read(0, address as u64, &mut bytes)
            .unwrap_or_else(|problem| fail!("{name}: {problem}"));
        bytes
    }

    pub fn write(&mut self, address: usize, bytes: &[u8]) {
        let name = self.function.name;
        if !is_private(address) {
            let place = Place::device(name, address, bytes.len());
            place.note(Class::Transfer, Effect::Write);
            return place.write(bytes);
        }
        self.private_output.push((address, bytes.to_vec()));
    }
}
