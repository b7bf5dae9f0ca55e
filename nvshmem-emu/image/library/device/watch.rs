//! Waits and tests in a kernel.

use super::names::{Function, Operation, Which};
use super::request::{Answer, Ending, Request};
use crate::engine;
use crate::library::signal::Condition;
use crate::number::{Comparison, Element};
use crate::ptx::Reply;

pub fn signal(request: &mut Request) -> Answer {
    let (name, word) = (request.function.name, request.symmetric(0, 8).aligned(8));
    let (comparison, value) = match request.function.operation {
        Operation::SignalWait => (Comparison::from_code(name, request.int(1)), request.bits(2)),
        Operation::CountedWait => (Comparison::Reached, request.bits(1)),
        _ => {
            let value = word.load();
            word.note_value(value, false);
            return Answer::Now(Reply::Polled(value));
        }
    };
    let condition = Condition { word, element: Element::U64, comparison, value };
    Answer::Later(Box::pin(async move { Reply::Done(condition.wait().await).into() }))
}

/// The conditions on the elements that are not left out, each with its index.
fn conditions(request: &Request, which: Which, vector: bool) -> Vec<(usize, Condition)> {
    let Function { name, element, size, .. } = request.function;
    let (count, skip, first) = match which {
        Which::One => (1, 0, 1),
        Which::Some => (request.size(1), request.size(3), 4),
        _ => (request.size(1), request.size(2), 3),
    };
    let words = request.symmetric(0, count.saturating_mul(size));
    let comparison = Comparison::from_code(name, request.int(first));
    let skipped = (skip != 0).then(|| request.read(skip, count * 4));
    let values = vector.then(|| request.read(request.size(first + 1), count * size));
    let condition = |index: usize| {
        let own = |values: &Vec<u8>| {
            values[index * size..][..size]
                .iter()
                .rfold(0, |high, &byte| high << 8 | u64::from(byte))
        };
        let value = values.as_ref().map_or(request.bits(first + 1), own);
        (index, Condition { word: words.part(index * size, size), element, comparison, value })
    };
    let wanted =
        |index: &usize| skipped.as_ref().is_none_or(|skipped| skipped[index * 4..][..4] == [0; 4]);
    (0..count).filter(wanted).map(condition).collect()
}

pub fn elements(request: &mut Request, blocks: bool, which: Which, vector: bool) -> Answer {
    let (conditions, indices) = (conditions(request, which, vector), request.size(2));
    Answer::Later(Box::pin(async move {
        let holds = |(_, condition): &&(usize, Condition)| condition.test().is_some();
        match which {
            Which::One | Which::All if blocks => {
                for (_, condition) in &conditions {
                    condition.wait().await;
                }
                return Reply::Done(1).into();
            }
            _ if blocks => {
                engine::until(|| {
                    let ends = conditions.is_empty() || conditions.iter().any(|it| holds(&it));
                    conditions.iter().filter(|_| !ends).for_each(|(_, it)| it.tell_census());
                    ends
                })
                .await
            }
            _ => {}
        }
        let mut held: Vec<_> = conditions.iter().filter(holds).collect();
        match which {
            Which::One | Which::All if held.len() < conditions.len() => held.clear(),
            // The library starts its search anywhere, so this takes the one that is least expected.
            Which::Any => _ = held.drain(..held.len().saturating_sub(1)),
            _ => {}
        }
        held.iter().for_each(|(_, condition)| condition.note());
        let mut held = held.iter().map(|(index, _)| *index as u64);
        let (result, output) = match which {
            Which::One | Which::All => ((held.count() == conditions.len()).into(), None),
            Which::Any => (held.next().unwrap_or(u64::MAX), None),
            Which::Some => {
                let bytes: Vec<_> = held.flat_map(u64::to_ne_bytes).collect();
                (bytes.len() as u64 / 8, (!bytes.is_empty()).then_some((indices, bytes)))
            }
        };
        let reply =
            if blocks || output.is_some() { Reply::Done(result) } else { Reply::Polled(result) };
        Ending { reply, output }
    }))
}
