//! One check: lays operands out between guards, makes the calls, and compares all of that memory.

use std::fmt::{Debug, Display};
use std::hash::{BuildHasher, BuildHasherDefault, DefaultHasher};
use std::ops::Range;
use std::time::Duration;

use bytemuck::{Pod, bytes_of, cast_slice};
use nvshmem::cudarc::driver::CudaGraph;
use nvshmem::cudarc::driver::sys::{CUgraphInstantiate_flags, CUstreamCaptureMode};
use nvshmem::{Buffer, Outcome, Pe, PeId, Queue, Result, Signal, Signals, Update, View};

use crate::data::noise;
use crate::log::{Finding, Log};
use crate::way::Way;

/// The bytes on either side of an operand that must stay as they are.
pub const GUARD: usize = 256;
/// The value that the signal has when a trial starts.
pub const SIGNAL_START: u64 = 100;

/// What all checks use.
pub struct Rig {
    pub pe: Pe,
    pub q: Queue,
    pub log: Log,
    arena: Buffer<u8>,
    signals: Signals,
}

impl Rig {
    pub fn new(pe: &Pe, timeout: Duration) -> Result<Self> {
        let (log, q) = (Log::new(pe, timeout), pe.on(pe.stream())?);
        // Two operands of just over 1 MiB, rounded up to whole blocks.
        let arena = pe.zeros((3 << 20) + 1024 * pe.size())?;
        Ok(Self { pe: pe.clone(), q, log, arena, signals: pe.signals(1)? })
    }

    pub fn signal(&self) -> Result<Signal<'_>> {
        self.signals.get(0)
    }

    fn capture(&self, calls: impl Fn() -> Result<()>) -> Result<CudaGraph> {
        let stream = self.q.stream();
        stream.begin_capture(CUstreamCaptureMode::CU_STREAM_CAPTURE_MODE_THREAD_LOCAL)?;
        let issued = calls();
        let graph = stream.end_capture(CUgraphInstantiate_flags(0));
        issued.and(Ok(graph?.expect("the stream was capturing")))
    }
}

#[derive(Clone, Copy, Debug)]
pub enum Placing {
    /// Each operand starts at a multiple of `GUARD` bytes.
    Aligned,
    /// They start 1 and 3 elements later.
    Unaligned,
    /// The shorter lies within the longer, so many elements from its start.
    InPlace(usize),
}

impl Display for Placing {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.write_str(match self {
            Self::Aligned => "aligned",
            Self::Unaligned => "unaligned",
            Self::InPlace(_) => "in place",
        })
    }
}

/// Where the operands lie, in elements.
struct Layout {
    dst: Range<usize>,
    src: Range<usize>,
    len: usize,
}

impl Layout {
    fn new<T>([dst, src]: [usize; 2], placing: Placing) -> Self {
        let guard = GUARD / size_of::<T>();
        let second = src.next_multiple_of(guard) + 3 * guard;
        let (to, from) = match placing {
            Placing::Aligned => (second, guard),
            Placing::Unaligned => (second + 3, guard + 1),
            Placing::InPlace(offset) if dst < src => (guard + offset, guard),
            Placing::InPlace(offset) => (guard, guard + offset),
        };
        Self { dst: to..to + dst, src: from..from + src, len: (to + dst).max(from + src) + guard }
    }

    /// Describes the first element whose bits differ.
    fn compare<T: Pod + Debug>(&self, found: &[T], expected: &[T]) -> Option<String> {
        if cast_slice::<T, u8>(found) == cast_slice::<T, u8>(expected) {
            return None;
        }
        let mut wrong = (0..self.len).filter(|&i| bytes_of(&found[i]) != bytes_of(&expected[i]));
        let (i, count) = (wrong.next()?, 1 + wrong.count());
        let place = match i as isize - self.dst.start as isize {
            index if self.dst.contains(&i) => format!("dst[{index}]"),
            _ if self.src.contains(&i) => format!("src[{}]", i - self.src.start),
            index => format!("the guard at dst[{index}]"),
        };
        Some(format!("{place} is {:?}, expected {:?} ({count} wrong)", found[i], expected[i]))
    }
}

/// What makes a destination ready to be read.
#[derive(Clone, Copy, PartialEq)]
pub enum Arrival {
    /// A peer writes it, so a barrier of all PEs follows the calls.
    Barrier,
    /// This PE's calls do. All PEs meet only after they have read it.
    Own,
    /// A collective does, so the trial adds no barrier, and only members take part.
    Collective,
}

pub struct Trial<'a, T> {
    pub dst: View<'a, T>,
    pub src: View<'a, T>,
    /// What `src` is filled with. It starts as this PE's [`source`](Self::source).
    pub values: Vec<T>,
    /// The value that the signal must end with, if the calls use it.
    pub signal: Option<u64>,
    /// The PE that a failure names as the other side.
    pub peer: Option<PeId>,
    /// Whether this PE makes no calls, and only keeps step.
    pub idle: bool,
    /// It differs between checks, so that stale data is wrong data.
    pub seed: u64,
    rig: &'a Rig,
    way: Way,
    layout: Layout,
    memory: View<'a, T>,
}

impl<'a, T: Pod + Debug> Trial<'a, T> {
    /// `name` is the same on all PEs. `lens` are those of the destination and the source.
    pub fn new(
        rig: &'a Rig,
        name: impl Display,
        way: Way,
        lens: [usize; 2],
        placing: Placing,
    ) -> Result<Self> {
        let (name, layout) = (format!("{name}, {placing}, {way}"), Layout::new::<T>(lens, placing));
        rig.log.begin(&name);
        let seed = BuildHasherDefault::<DefaultHasher>::new().hash_one(name);
        let memory = rig.arena.cast::<T>()?.slice(..layout.len)?;
        let (dst, src) = (memory.slice(layout.dst.clone())?, memory.slice(layout.src.clone())?);
        let values = noise(seed, rig.pe.id(), 0..src.len());
        Ok(Self {
            dst,
            src,
            values,
            signal: None,
            peer: None,
            idle: false,
            seed,
            rig,
            way,
            layout,
            memory,
        })
    }

    /// The source that `pe` starts with.
    pub fn source(&self, pe: PeId) -> Vec<T> {
        noise(self.seed, pe, 0..self.src.len())
    }

    /// The destination with its guards.
    pub fn guarded_dst(&self) -> Result<View<'a, T>> {
        self.memory.slice(self.layout.dst.start - GUARD / size_of::<T>()..)
    }

    /// Checks that `calls` leave `expected` in the destination, and change nothing else.
    pub fn expect(
        &self,
        arrival: Arrival,
        expected: &[T],
        calls: impl Fn() -> Result<()>,
    ) -> Outcome {
        self.expect_change(arrival, |dst| dst.copy_from_slice(expected), calls)
    }

    /// Checks that `calls` do to the destination what `model` does.
    pub fn expect_change(
        &self,
        arrival: Arrival,
        model: impl FnOnce(&mut [T]),
        calls: impl Fn() -> Result<()>,
    ) -> Outcome {
        let mut before = noise(!self.seed, self.rig.pe.id(), 0..self.layout.len);
        before[self.layout.src.clone()].copy_from_slice(&self.values);
        let mut after = before.clone();
        model(&mut after[self.layout.dst.clone()]);

        let finding = if self.way.is_captured() && !self.idle {
            let graph = self.rig.capture(calls);
            let launch = || Ok(graph.as_ref().map_err(Clone::clone)?.launch()?);
            self.run(arrival, [&before, &after], &launch)
        } else {
            self.run(arrival, [&before, &after], &calls)
        }?;
        if !self.idle {
            self.rig.log.record(finding);
        }
        Ok(())
    }

    /// Runs the calls, twice if they are a graph. Whatever it finds, it keeps step with other PEs.
    fn run(
        &self,
        arrival: Arrival,
        [before, after]: [&[T]; 2],
        calls: &dyn Fn() -> Result<()>,
    ) -> Result<Finding> {
        let (Rig { pe, q, .. }, signal) = (self.rig, self.rig.signal()?);
        let mut finding = Finding::Right;
        for _ in 0..1 + usize::from(self.way.is_captured()) {
            if self.signal.is_some() {
                q.signal(signal, pe.id(), Update::Set(SIGNAL_START))?;
            }
            q.write(self.memory, before)?;
            if arrival != Arrival::Collective {
                pe.barrier_all()?;
            }
            if let Some(Err(error)) = (!self.idle).then(calls) {
                finding = Finding::of_refusal(pe, error)?;
                if arrival == Arrival::Own {
                    // Nothing has waited for the peer's data, so it must not be read.
                    q.wait()?;
                    pe.sync_all()?;
                    continue;
                }
            }
            if arrival == Arrival::Barrier {
                q.barrier_all()?;
            }
            let mut wrong = self.layout.compare(&q.to_vec(self.memory)?, after);
            if let (None, Some(expected)) = (&wrong, self.signal) {
                let found = pe.fetch_signal(signal)?;
                wrong = (found != expected)
                    .then(|| format!("the signal is {found}, expected {expected}"));
            }
            if let (Finding::Right, Some(how)) = (&finding, wrong) {
                let peer = self.peer.map(|peer| format!("from PE {peer}, ")).unwrap_or_default();
                finding = Finding::Wrong(peer + &how);
            }
            if arrival == Arrival::Own {
                pe.sync_all()?;
            }
        }
        Ok(finding)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_difference_is_found_in_either_operand_and_in_the_guards() {
        let layout = Layout::new::<f32>([5, 7], Placing::Unaligned);
        let expected = vec![0.0f32; layout.len];
        let spoil = |places: &[usize], value| {
            let mut found = expected.clone();
            places.iter().for_each(|&i| found[i] = value);
            layout.compare(&found, &expected).unwrap_or_default()
        };
        let (dst, src) = (layout.dst.start, layout.src.start);
        assert_eq!(spoil(&[], 1.0), "");
        assert_eq!(spoil(&[dst + 4, dst + 2], 1.5), "dst[2] is 1.5, expected 0.0 (2 wrong)");
        assert_eq!(spoil(&[src + 6], -0.0), "src[6] is -0.0, expected 0.0 (1 wrong)");
        assert!(spoil(&[dst - 1], 1.0).starts_with("the guard at dst[-1] "));
        assert!(spoil(&[dst + 5 + 63], 1.0).starts_with("the guard at dst[68] "));
    }
}
