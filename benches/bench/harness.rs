//! Times contenders against each other, and writes the rows.
//!
//! Contenders take turns within each round, in rotating order, so that drift hits all alike. A turn
//! starts after a barrier, repeats the operation back to back, and ends when the stream has drained.
//! A round's time is that of its slowest PE, and a row gives the mean of the middle half of its
//! rounds. A median would jump between the host's quick and slow spells.

use std::cell::RefCell;
use std::error::Error;
use std::fs::File;
use std::io::Write;
use std::time::Instant;

use nvshmem::{Outcome, Pe, Queue};

pub const HEADER: &str = "case,pes,bytes,ours_us,c_us,floor_us";

/// How long a turn should last, in microseconds.
const TURN: f64 = 1000.0;
/// The most rounds of a row. Turns that are longer than they should be get fewer.
const ROUNDS: f64 = 45.0;
/// The same for a row whose ratio must be right to a hundredth.
const MANY_ROUNDS: f64 = 160.0;

/// Reads a clock of processor time, which other programs' load does not advance.
pub fn processor_microseconds(clock: libc::clockid_t) -> f64 {
    let mut time = libc::timespec { tv_sec: 0, tv_nsec: 0 };
    // SAFETY: the result is writable.
    unsafe { libc::clock_gettime(clock, &mut time) };
    time.tv_sec as f64 * 1e6 + time.tv_nsec as f64 / 1e3
}

/// One way to do what a row measures.
pub struct Contender<'a> {
    queue: &'a Queue,
    foreign: bool,
    run: Box<Run<'a>>,
}

/// Repeats an operation so many times. It gives the microseconds of one if it has its own clock.
type Run<'a> = dyn FnMut(usize) -> Result<Option<f64>, Box<dyn Error>> + 'a;

impl<'a> Contender<'a> {
    /// Repeats `operation`, which queues its work on `queue`.
    pub fn new<E: Into<Box<dyn Error>>>(
        queue: &'a Queue,
        mut operation: impl FnMut() -> Result<(), E> + 'a,
    ) -> Self {
        let run = move |times| {
            (0..times).try_for_each(|_| operation()).map(|()| None).map_err(Into::into)
        };
        Self { queue, foreign: false, run: Box::new(run) }
    }

    /// Code that calls the C library itself, so many times. It runs under `Pe::lock`.
    pub fn foreign(queue: &'a Queue, mut repeat: impl FnMut(usize) + 'a) -> Self {
        let run = move |times| {
            repeat(times);
            Ok(None)
        };
        Self { queue, foreign: true, run: Box::new(run) }
    }

    /// Code that makes a whole turn, and gives the microseconds of one operation.
    pub fn timed(
        queue: &'a Queue,
        mut turn: impl FnMut() -> Result<f64, Box<dyn Error>> + 'a,
    ) -> Self {
        Self { queue, foreign: false, run: Box::new(move |_| turn().map(Some)) }
    }

    /// The microseconds that one operation takes on this PE, in a turn of so many.
    fn turn(&mut self, pe: &Pe, times: usize) -> Result<f64, Box<dyn Error>> {
        pe.barrier_all()?;
        let _guard = self.foreign.then(|| pe.lock()).transpose()?;
        let start = Instant::now();
        let own = (self.run)(times)?;
        self.queue.stream().synchronize()?;
        Ok(own.unwrap_or(start.elapsed().as_secs_f64() * 1e6 / times as f64))
    }
}

/// The benchmark on one PE.
pub struct Bench<'a> {
    pub pe: &'a Pe,
    pub queue: Queue,
    cases: &'a [String],
    /// Only on PE 0.
    output: RefCell<Option<File>>,
}

impl<'a> Bench<'a> {
    pub fn new(pe: &'a Pe, cases: &'a [String], output: Option<File>) -> nvshmem::Result<Self> {
        Ok(Self { pe, queue: pe.on(pe.stream())?, cases, output: RefCell::new(output) })
    }

    /// Whether the command line asks for this case.
    pub fn wants(&self, case: &str) -> bool {
        self.cases.is_empty() || self.cases.iter().any(|wanted| case.starts_with(wanted.as_str()))
    }

    /// Times ours against C and a floor, either of which may be absent, and writes the row.
    pub fn row(
        &self,
        case: &str,
        bytes: usize,
        ours: Contender<'_>,
        c: Option<Contender<'_>>,
        floor: Option<Contender<'_>>,
    ) -> Outcome {
        if !self.wants(case) {
            return Ok(());
        }
        let times = self.race([Some(ours), c, floor])?;
        self.write(case, bytes, times)
    }

    /// A row for two contenders that are nearly as quick as each other.
    pub fn close_row(
        &self,
        case: &str,
        bytes: usize,
        ours: Contender<'_>,
        c: Contender<'_>,
    ) -> Outcome {
        if !self.wants(case) {
            return Ok(());
        }
        self.write(case, bytes, self.race_for(MANY_ROUNDS, [Some(ours), Some(c), None])?)
    }

    /// Writes a row whose times were taken by other means.
    pub fn write(&self, case: &str, bytes: usize, times: [Option<f64>; 3]) -> Outcome {
        if let Some(file) = &mut *self.output.borrow_mut() {
            let cells = times.map(|time| time.map(|time| format!("{time:.3}")).unwrap_or_default());
            let row = format!("{case},{},{bytes},{}", self.pe.size(), cells.join(","));
            writeln!(file, "{row}")?;
            println!("{row}");
        }
        Ok(())
    }

    /// The time of each contender that is present.
    pub fn race<const N: usize>(
        &self,
        contenders: [Option<Contender<'_>>; N],
    ) -> Result<[Option<f64>; N], Box<dyn Error>> {
        self.race_for(ROUNDS, contenders)
    }

    fn race_for<const N: usize>(
        &self,
        rounds: f64,
        mut contenders: [Option<Contender<'_>>; N],
    ) -> Result<[Option<f64>; N], Box<dyn Error>> {
        let slowest = |time: f64| {
            let all = self.pe.all_gather_value(self.pe.world(), time)?;
            Ok::<_, nvshmem::Error>(all.into_iter().fold(0.0, f64::max))
        };
        // Every PE derives the same counts from the same shared estimate.
        let mut plans = [(0, 0); N];
        for (contender, plan) in contenders.iter_mut().zip(&mut plans) {
            let Some(contender) = contender else { continue };
            let mut time = slowest(contender.turn(self.pe, 1)?)?;
            if time < ROUNDS * TURN {
                time = slowest(contender.turn(self.pe, if time < TURN { 16 } else { 1 })?)?;
            }
            let times = (TURN / time).ceil();
            *plan = (times as usize, (rounds * TURN / (times * time)).clamp(3.0, rounds) as usize);
        }

        let mut samples = [const { Vec::new() }; N];
        for round in 0..plans.iter().map(|plan| plan.1).max().unwrap_or(0) {
            for index in (0..N).map(|i| (i + round) % N).filter(|&index| round < plans[index].1) {
                let contender = contenders[index].as_mut().expect("only those present have rounds");
                samples[index].push(slowest(contender.turn(self.pe, plans[index].0)?)?);
            }
        }
        Ok(samples.map(|mut samples| {
            samples.sort_by(f64::total_cmp);
            let quarter = (samples.len() + 1) / 4;
            let middle = &samples[quarter..samples.len() - quarter];
            (!middle.is_empty()).then(|| middle.iter().sum::<f64>() / middle.len() as f64)
        }))
    }
}
