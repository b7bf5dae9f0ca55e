//! Shuffles, votes and the like, at which the lanes of a mask wait for one another.
//!
//! They may come to different instructions of the same kind.

use super::super::code::{Lanes, Meeting, POISON, WARP, lanes};
use super::super::read::Program;
use super::warp::{State, Warp};

fn mask_of(group: u32, wanted: impl Fn(usize) -> bool) -> u32 {
    lanes(group).fold(0, |mask, lane| mask | u32::from(wanted(lane)) << lane)
}

/// The lane that a shuffle reads, if it is in range.
fn source(meeting: Meeting, lane: usize, b: u64, c: u64) -> Option<usize> {
    let (lane, b, segment) = (lane as i32, b as i32 & 31, c as i32 >> 8 & 31);
    let bound = lane & segment | c as i32 & 31 & !segment;
    let from = match meeting {
        Meeting::Up => return (lane - b >= bound).then_some((lane - b) as usize),
        Meeting::Down => lane + b,
        Meeting::Butterfly => lane ^ b,
        _ => lane & segment | b & !segment,
    };
    (from <= bound).then_some(from as usize)
}

/// Works out the value and the predicate of each lane of a group.
fn hold(meeting: Meeting, group: u32, [_, a, b, c]: &[Lanes; 4], results: &mut [Lanes; 2]) {
    let first = group.trailing_zeros() as usize;
    let (values, ballot) =
        (lanes(group).map(|lane| a[lane]), || mask_of(group, |lane| a[lane] != 0));
    let bias = |signed: bool| u64::from(signed) << 31;
    let alike = |lane: usize| mask_of(group, |other| a[other] == a[lane]);
    let common = match meeting {
        Meeting::All => (ballot() == group).into(),
        Meeting::Any => (ballot() != 0).into(),
        Meeting::Uniform => (alike(first) == group).into(),
        Meeting::Ballot => ballot().into(),
        Meeting::MatchAll if alike(first) == group => group.into(),
        Meeting::Elect => first as u64,
        Meeting::Sum => values.fold(0, u64::wrapping_add),
        Meeting::Min(signed) => values.min_by_key(|value| value ^ bias(signed)).unwrap_or(0),
        Meeting::Max(signed) => values.max_by_key(|value| value ^ bias(signed)).unwrap_or(0),
        Meeting::And => values.fold(u64::MAX, |all, value| all & value),
        Meeting::Or => values.fold(0, |all, value| all | value),
        Meeting::Xor => values.fold(0, |all, value| all ^ value),
        _ => 0,
    };
    for lane in lanes(group) {
        let (value, predicate) = match meeting {
            Meeting::Up | Meeting::Down | Meeting::Butterfly | Meeting::Index => {
                match source(meeting, lane, b[lane], c[lane]) {
                    Some(from) => (if group >> from & 1 == 1 { a[from] } else { POISON }, true),
                    None => (a[lane], false),
                }
            }
            Meeting::MatchAny => (alike(lane).into(), false),
            Meeting::Elect => (common, lane == first),
            _ => (common, common != 0),
        };
        (results[0][lane], results[1][lane]) = (value, predicate.into());
    }
}

impl Warp {
    /// Completes the meetings of a kind to which all have come, and tells `held` the lanes of each.
    pub fn meet(&mut self, program: &Program, meeting: Meeting, mut held: impl FnMut(u32)) {
        let state = State::Meeting(meeting);
        let (mut inputs, mut present) = ([[0; WARP]; 4], 0);
        for path in self.paths.iter().filter(|path| path.state == state) {
            let body = program.body(path.at.function);
            for (gathered, &input) in inputs.iter_mut().zip(&path.at.instruction(program).inputs) {
                let values = self.input(body, &path.at, input);
                lanes(path.lanes).for_each(|lane| gathered[lane] = values[lane]);
            }
            present |= path.lanes;
        }

        let (mut results, mut done) = ([[0; WARP]; 2], 0);
        while present != 0 {
            let members = inputs[0][present.trailing_zeros() as usize];
            let group = mask_of(present, |lane| inputs[0][lane] == members);
            if group == members as u32 & self.live {
                hold(meeting, group, &inputs, &mut results);
                held(group);
                done |= group;
            }
            present &= !group;
        }

        for index in 0..self.paths.len() {
            let (frame, mask) = (self.paths[index].at, self.paths[index].lanes & done);
            if mask != 0 {
                for (values, &output) in results.iter().zip(&frame.instruction(program).outputs) {
                    self.write(&frame, output, values, mask);
                }
                self.resume(index, mask);
            }
        }
    }
}
