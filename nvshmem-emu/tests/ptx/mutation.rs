//! Damaged PTX gives an error or a fault. It never panics, or takes much memory or time.

use std::collections::HashMap;
use std::panic::catch_unwind;

use fastrand::Rng;

use crate::machine::Machine;
use crate::ptx::{Error, Grid, Launch, Program, Reply, Status};

const SAMPLE: &str = include_str!("sample.ptx");

#[rustfmt::skip]
const ODD: [&str; 30] = [
    "0", "1", "-1", "3", "31", "64", "255", "65536", "2147483648", "4294967295", "68719476736",
    "9223372036854775807", "18446744073709551615", "1e999", "_", "é", "\0", "\"", "/*", "\\", "pred",
    "b128", "u2", "f64", "s8", "e4m3x2", "v8", "local", "entry", "extern",
];

/// Cuts a text into words and single other characters.
fn pieces(text: &str) -> Vec<&str> {
    let in_word = |letter: char| letter.is_ascii_alphanumeric() || "%_".contains(letter);
    let cut = |piece: &'_ str| piece.len() - usize::from(!piece.ends_with(in_word));
    let halves =
        text.split_inclusive(|letter| !in_word(letter)).map(|piece| piece.split_at(cut(piece)));
    halves.flat_map(<[_; 2]>::from).filter(|piece| !piece.is_empty()).collect()
}

fn mutate(original: &[&str], random: &mut Rng) -> String {
    let mut pieces = original.to_vec();
    for _ in 0..random.usize(1..=2) {
        let mut place = || loop {
            let index = random.usize(..pieces.len());
            if !pieces[index].trim().is_empty() {
                break index;
            }
        };
        let (at, from) = (place(), place());
        // Mostly like for like, so that many mutants get as far as running.
        let kind = |at: usize| {
            (
                pieces[at].bytes().next().map(|first| first.clamp(b'9', b'a')),
                pieces[at].starts_with('%'),
                at > 0 && pieces[at - 1] == ".",
            )
        };
        let alike = (from..pieces.len()).chain(0..from).find(|&other| kind(other) == kind(at));
        match random.u8(..12) {
            0 => drop(pieces.drain(at..(at + random.usize(1..20)).min(pieces.len()))),
            1 => pieces.insert(at, pieces[from]),
            2 => pieces[at] = pieces[from],
            3..6 => pieces[at] = ODD[random.usize(..ODD.len())],
            6..8 => {
                let number = (at..pieces.len()).find(|&at| pieces[at].parse::<u64>().is_ok());
                pieces[number.unwrap_or(at)] = ODD[random.usize(..13)];
            }
            _ => pieces[at] = pieces[alike.unwrap_or(from)],
        }
    }
    pieces.concat()
}

/// Takes a text as far as it goes, and says how far that is.
fn try_out(text: &str, seed: u64) -> &'static str {
    let has_line =
        |error: Error| assert!((1..=text.split('\n').count()).contains(&(error.line as usize)));
    let Ok(program) = Program::link(&[("sample", text)]).map_err(has_line) else {
        return "unlinked";
    };
    let Ok(()) = program.check().map_err(has_line) else { return "malformed" };
    // How much to allocate is for a host to say.
    let huge = program.variables().iter().any(|variable| variable.size > 1 << 20);
    let Some(kernel) = program.kernels().first().filter(|_| !huge) else { return "refused" };

    let mut machine = Machine::new();
    let mut arguments = machine.allocate(256).to_le_bytes().to_vec();
    arguments.resize(kernel.argument_bytes, 1);
    machine.imports = Box::new(|call| {
        let outcome = call.read(0, call.argument(0, 0), &mut [0; 9]);
        Ok(if outcome.is_ok() { Reply::Done(0) } else { Reply::Pending })
    });
    let launch = Launch {
        block: [34, 1, 1],
        dynamic_shared: 32,
        arguments,
        seed,
        ..machine.install(program)
    };
    let Ok(mut grid) = Grid::new(launch) else { return "refused" };
    match grid.run(&mut machine, 2000) {
        Status::Finished => "finished",
        Status::Fault(fault) if !fault.lines.is_empty() => "faulted",
        status => {
            assert!(status == Status::Progressed || !grid.waits().is_empty(), "{status:?}");
            "unfinished"
        }
    }
}

#[test]
fn the_sample_runs() {
    assert_eq!(try_out(SAMPLE, 0), "finished");
}

#[test]
fn no_mutant_panics() {
    let (original, mut outcomes) = (pieces(SAMPLE), HashMap::<_, u32>::new());
    for seed in 0..1000 {
        let text = mutate(&original, &mut Rng::with_seed(seed));
        let outcome = catch_unwind(|| try_out(&text, seed))
            .unwrap_or_else(|_| panic!("seed {seed}:\n{text}"));
        *outcomes.entry(outcome).or_default() += 1;
    }
    for outcome in ["unlinked", "malformed", "refused", "faulted", "finished"] {
        assert!(outcomes.get(outcome) > Some(&10), "{outcomes:?}");
    }
}

#[test]
fn no_prefix_panics() {
    for end in (0..SAMPLE.len()).step_by(7) {
        assert_ne!(try_out(&SAMPLE[..end], 0), "faulted");
    }
}
