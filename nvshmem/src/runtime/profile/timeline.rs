//! One PE's part of a trace, in the JSON that Perfetto and Chrome read.

use std::collections::{HashMap, VecDeque};
use std::fmt::{self, Write};
use std::fs::File;
use std::panic::Location;
use std::path::PathBuf;
use std::sync::Mutex;
use std::thread::{self, ThreadId};

use cudarc::driver::CudaStream;
use nvshmem_device::PeId;

use super::note::{Flows, Note};
use super::stream_clock::StreamClock;
use crate::error::Result;
use crate::runtime::driver::Mark;
use crate::runtime::mutex::lock;

/// The calls that a PE keeps. The bytes of later ones are still counted.
const MOST_CALLS: usize = 250_000;

/// Nanoseconds on the clock that the processes of a node share.
pub(crate) fn now() -> i64 {
    let mut time = libc::timespec { tv_sec: 0, tv_nsec: 0 };
    // SAFETY: the result is writable, and every Linux has this clock.
    unsafe { libc::clock_gettime(libc::CLOCK_MONOTONIC, &mut time) };
    time.tv_sec * 1_000_000_000 + time.tv_nsec
}

#[derive(Debug)]
pub(crate) struct Timeline {
    /// Only PE 0 has it.
    pub file: Option<(PathBuf, File)>,
    zero: i64,
    state: Mutex<State>,
}

#[derive(Debug, Default)]
struct State {
    calls: usize,
    flows: Flows,
    tracks: HashMap<Owner, Track>,
    /// The emulator's streams keep no time.
    clock: Option<StreamClock>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
enum Owner {
    Thread(ThreadId),
    Stream(usize),
}

#[derive(Debug)]
struct Track {
    number: usize,
    name: String,
    slices: Vec<Slice>,
    /// Those that the stream may not have passed.
    queued: VecDeque<(Slice, [Mark; 2])>,
}

#[derive(Clone, Debug)]
struct Slice {
    name: &'static str,
    site: &'static Location<'static>,
    what: String,
    times: [i64; 2],
}

/// A call that has not ended.
pub(super) struct Begun {
    pub notes: Vec<Note>,
    /// None if the timeline is full.
    slice: Option<Slice>,
    stream: Option<(usize, Mark)>,
}

impl Begun {
    pub fn leave_stream(&mut self) {
        self.stream = None;
    }
}

impl Timeline {
    /// `zero` is the job's start by [`now`], and `idle` a stream on a real GPU.
    pub fn new(
        file: Option<(PathBuf, File)>,
        zero: i64,
        idle: Option<&CudaStream>,
    ) -> Result<Self> {
        let clock = idle.map(|stream| StreamClock::new(stream, now)).transpose()?;
        Ok(Self { file, zero, state: Mutex::new(State { clock, ..State::default() }) })
    }

    pub(super) fn begin(
        &self,
        name: &'static str,
        site: &'static Location<'static>,
        stream: Option<&CudaStream>,
    ) -> Begun {
        let mut state = lock(&self.state);
        state.calls += 1;
        let (is_kept, has_clock) = (state.calls <= MOST_CALLS, state.clock.is_some());
        drop(state);
        let slice = is_kept.then(|| Slice { name, site, what: String::new(), times: [now(); 2] });
        let stream = stream.filter(|_| is_kept && has_clock).and_then(|stream| {
            // SAFETY: the stream is borrowed, and a call on it has made its context current.
            Some((
                stream.cu_stream() as usize,
                unsafe { Mark::new(stream.cu_stream(), true) }.ok()?,
            ))
        });
        Begun { notes: Vec::new(), slice, stream }
    }

    pub(super) fn end(&self, Begun { notes, slice, stream }: Begun) {
        let close = |(stream, start)| {
            // SAFETY: the stream outlives the call, during which its context stays current.
            Some((stream, [start, unsafe { Mark::new(stream as _, true) }.ok()?]))
        };
        let (marks, end) = (stream.and_then(close), now());
        let what = Vec::from_iter(notes.iter().map(|note| &*note.text)).join(", ");
        let state = &mut *lock(&self.state);
        state.flows.extend(notes.into_iter().flat_map(|note| note.flows.0));
        let Some(slice) = slice else { return };
        let slice = Slice { what, times: [slice.times[0], end], ..slice };
        if let (Some((stream, marks)), Some(clock)) = (marks, &mut state.clock) {
            let track = Track::of(&mut state.tracks, Owner::Stream(stream));
            track.queued.push_back((slice.clone(), marks));
            track.catch_up(clock);
        }
        Track::of(&mut state.tracks, Owner::Thread(thread::current().id())).slices.push(slice);
    }

    /// Empties the timeline of a PE whose streams are idle. Each event of the text follows a comma.
    pub fn take(&self, pe: PeId) -> (String, Flows) {
        let State { calls, flows, tracks, mut clock } = std::mem::take(&mut *lock(&self.state));
        let mut json = String::new();
        let mut event = |kind: char, name: &str, rest: fmt::Arguments<'_>| {
            _ = write!(json, ",\n{{\"ph\":\"{kind}\",\"pid\":{},", pe.index() + 1);
            _ = write!(json, "\"name\":{},{rest}}}", Quoted(name));
        };
        // Perfetto writes the `pid` after it.
        let title = match calls {
            ..=MOST_CALLS => format!("PE {pe}, process"),
            _ => format!("PE {pe}: the first {MOST_CALLS} of {calls} calls, process"),
        };
        event('M', "process_name", format_args!(r#""args":{{"name":"{title}"}}"#));
        for mut track in tracks.into_values() {
            clock.iter_mut().for_each(|clock| track.catch_up(clock));
            let (tid, name) = (track.number, Quoted(&track.name));
            event('M', "thread_name", format_args!(r#""tid":{tid},"args":{{"name":{name}}}"#));
            for Slice { name, site, what, times: [start, end] } in track.slices {
                let [ts, dur] = [start - self.zero, end - start].map(|ns| ns as f64 / 1e3);
                let (at, what) = (format!("{}:{}", site.file(), site.line()), Quoted(&what));
                let args = format!(r#"{{"what":{what},"at":{}}}"#, Quoted(&at));
                event(
                    'X',
                    name,
                    format_args!(r#""tid":{tid},"ts":{ts},"dur":{dur},"args":{args}"#),
                );
            }
        }
        (json, flows)
    }
}

impl Track {
    fn of(tracks: &mut HashMap<Owner, Self>, owner: Owner) -> &mut Self {
        let number = tracks.len() + 1;
        tracks.entry(owner).or_insert_with(|| {
            let name = match owner {
                Owner::Thread(_) => format!("thread {}", thread::current().name().unwrap_or("")),
                Owner::Stream(address) => format!("stream {address:#x}"),
            };
            Self { number, name, slices: Vec::new(), queued: VecDeque::new() }
        })
    }

    /// Gives their times to the slices that the stream has passed.
    fn catch_up(&mut self, clock: &mut StreamClock) {
        while let Some([start, end]) = self.queued.front().and_then(|(_, marks)| clock.read(marks))
            && let Some((slice, [_, last])) = self.queued.pop_front()
        {
            clock.follow(last, end);
            // Rounding must not make neighbours overlap.
            let start = self.slices.last().map_or(start, |before| start.max(before.times[1]));
            self.slices.push(Slice { times: [start, end.max(start)], ..slice });
        }
    }
}

/// A string of JSON.
struct Quoted<'a>(&'a str);

impl fmt::Display for Quoted<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_char('"')?;
        self.0.chars().try_for_each(|letter| match letter {
            '"' | '\\' | '\0'..' ' => write!(f, "\\u{:04x}", letter as u32),
            _ => f.write_char(letter),
        })?;
        f.write_char('"')
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_full_timeline_says_so_and_still_counts_bytes() {
        let (timeline, me) = (Timeline::new(None, now(), None).unwrap(), PeId::new(3));
        lock(&timeline.state).calls = MOST_CALLS - 1;
        for _ in 0..3 {
            let mut begun = timeline.begin("put", Location::caller(), None);
            begun.notes.push(Note::transfers(me, [([me, me], 8)]));
            timeline.end(begun);
        }
        let (json, flows) = timeline.take(me);
        assert_eq!((json.matches("8 B to PE 3").count(), flows.0[&[me, me]]), (1, 24));
        assert!(json.contains("PE 3: the first 250000 of 250002 calls"), "{json}");
    }
}
