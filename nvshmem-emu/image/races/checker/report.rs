//! Puts a race into words.

use std::ops::Range;

use super::super::event::{Buffer, BufferId, Class, Completion};
use super::super::unit::Unit;
use super::clock::scope_between;
use super::rules::{Record, View};
use crate::ptx::Scope;

pub struct Race {
    pub old: Record,
    pub new: Record,
    pub bytes: Range<usize>,
    pub missing: String,
}

impl Race {
    pub fn describe(&self, buffer: &Buffer, name: &str, texts: &[String]) -> String {
        let (Range { start, end }, size) = (&self.bytes, buffer.element as usize);
        let part = match size {
            0 => format!("bytes {start}..{end}"),
            _ => format!("elements {}..{}", start / size, end.div_ceil(size)),
        };
        let access = |record: &Record| {
            let verb = if record.writes { "writes" } else { "reads" };
            format!("{} {verb}: {}", who(record.by), texts[record.site as usize])
        };
        let (pe, old, new) = (buffer.id.pe(), access(&self.old), access(&self.new));
        let missing = &self.missing;
        format!(
            "race on {part} of {name}, on PE {pe}\n    {old}\n    {new}\n    missing: {missing}"
        )
    }
}

pub fn allocations(pe: usize, [first, second]: [&str; 2]) -> String {
    format!(
        "race between two threads that allocate, on PE {pe}\n    one calls {first}\n    another calls \
         {second}\n    missing: one order for them on every PE, or each may get the other's buffer on \
         a peer. Allocate before the threads start, or from a `Pool` with a `Team::duplicate` each"
    )
}

fn who(unit: Unit) -> String {
    match unit.block_number().zip(unit.thread_number()) {
        Some((block, thread)) => format!("PE {} (block {block}, thread {thread})", unit.pe()),
        None => format!("PE {}", unit.pe()),
    }
}

/// The step that would put `old` before `new`, whose maker has this view.
pub fn missing_step(old: &Record, new: &Record, view: View, buffer: BufferId) -> String {
    let known = view.of(old.by, None);
    let is_signalled = |it: &Record| it.witnesses.as_ref().is_some_and(|it| it.of_a_put);
    let awaits_put = |put: &Record, other: &Record| {
        is_signalled(put) && put.writes && !other.writes && other.by.pe() == buffer.pe()
    };
    if awaits_put(old, new) || awaits_put(new, old) {
        return "a wait that only this put's signal can end. Puts that share a signal arrive in any \
                order: wait for them all, give each a signal of its own, or `fence` between them"
            .into();
    }
    if known.ran < old.time {
        return unsynchronised(old, new);
    }
    let pe = old.by.pe();
    match old.completion {
        Completion::Now if known.reached(old.by, new.by) >= old.time => {
            "a fence in the reader, such as `__threadfence()`, after it has seen the flag".into()
        }
        Completion::Now => {
            let fence = match scope_between(old.by, new.by) {
                Scope::Block => "`__threadfence_block()`",
                Scope::Device => "`__threadfence()`",
                Scope::System => "NVSHMEM's `fence` or `__threadfence_system()`",
            };
            format!("{fence} between the write and the signal that announces it")
        }
        Completion::OnDelivery if new.is_put() && pe == new.by.pe() => {
            "a `fence` or a `quiet` between the two, since puts arrive in any order".into()
        }
        Completion::OnDelivery if pe != new.by.pe() && new.by.pe() == buffer.pe() => format!(
            "a `fence` or a `quiet` on PE {pe} between the put and its signal, or a barrier in \
             place of a `sync`, which completes nothing"
        ),
        _ => {
            let side = if old.by.is_host() { "the host" } else { "the GPU" };
            format!(
                "a `quiet` or a barrier on {side} of PE {pe} after the first, which is not complete \
                 until then. A `fence` or a `sync` does not complete it"
            )
        }
    }
}

/// For two accesses of which neither's maker has heard of the other.
fn unsynchronised(old: &Record, new: &Record) -> String {
    let step = match scope_between(old.by, new.by) {
        Scope::Block => "a barrier of the block or the warp between them".into(),
        Scope::Device if old.by.actor() == new.by.actor() => {
            "an order between the two blocks: a second kernel, or a fence and an atomic flag".into()
        }
        Scope::Device => {
            "an event or a wait that orders the two streams, or the stream and the host".into()
        }
        Scope::System => format!(
            "a barrier between them, or a signal that one of PEs {} and {} sends after its access \
             and the other waits for",
            old.by.pe().min(new.by.pe()),
            old.by.pe().max(new.by.pe())
        ),
    };
    let alternative = match (old.class, new.class) {
        (Class::Cuda(_), Class::Cuda(_)) => "; or atomics whose scope holds both threads",
        (Class::Library, Class::Library) => "; or atomics of one size",
        (Class::Library, Class::Cuda(_)) | (Class::Cuda(_), Class::Library) => {
            "; or NVSHMEM's atomics for both, since CUDA's do not exclude the network's"
        }
        (Class::Library | Class::Cuda(_), _) | (_, Class::Library | Class::Cuda(_)) => {
            "; or atomics for both"
        }
        _ => "",
    };
    step + alternative
}
