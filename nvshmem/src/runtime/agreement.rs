//! Compares a collective call across PEs before any of them makes it.

use std::fmt::Display;
use std::hash::Hash;
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::time::Instant;

use bytemuck::Pod;
use nvshmem_device::PeId;

use super::driver;
use super::group::{Group, digest};
use super::mailbox::{Exchange, Mailbox, Payload, Unanswered, WORDS};
use super::watchdog::{Awaited, Watch};
use crate::error::{Error, Result};

/// The numbers of which an agreement also finds the greatest.
pub(crate) const NUMBERS: usize = 8;
/// The words of the set of which an agreement also finds the intersection.
pub(crate) const SET_WORDS: usize = 16;
/// Where the set starts in a payload. The call's digest, its complement and two flags come first.
const SET: usize = 4 + NUMBERS;
const _: () = assert!(SET + SET_WORDS == WORDS);

/// Values that an agreement combines on the way. Both ways of combining are idempotent, which lets a
/// member's contribution arrive twice.
#[derive(Clone, Copy, Debug, Default)]
pub(crate) struct Tally {
    /// Each becomes the greatest over the members. The complement of a number yields the least.
    pub greatest: [u64; NUMBERS],
    /// Keeps the bits that every member sets.
    pub common: [u64; SET_WORDS],
}

impl Tally {
    pub fn of<const N: usize>(numbers: [u64; N]) -> Self {
        let mut tally = Self::default();
        tally.greatest[..N].copy_from_slice(&numbers);
        tally
    }
}

/// The text of a call or of an error, as it travels. It is cut to fit.
const TEXT: usize = 320;

/// This PE's side of the agreements that pass through one mailbox.
#[derive(Debug)]
pub(crate) struct Agreements {
    pub mailbox: Mailbox,
    /// Why this PE can no longer take part.
    out_of_step: Option<String>,
}

impl Agreements {
    pub fn new(mailbox: Mailbox) -> Self {
        Self { mailbox, out_of_step: None }
    }

    #[inline]
    pub fn check_in_step(&self, call: &'static str) -> Result<()> {
        match &self.out_of_step {
            None => Ok(()),
            Some(cause) => Err(Error::OutOfStep { call, cause: cause.clone() }),
        }
    }

    /// Ends this PE's collectives, after a step that the others count on has failed.
    pub fn fall_out_of_step(&mut self, cause: &Error) {
        self.out_of_step.get_or_insert_with(|| cause.to_string());
    }

    /// Succeeds if every member gives the same `key`, which must name the call, and `local` is `Ok` on all.
    /// Otherwise every member gets an error, in which `arguments` describes this one's call.
    pub fn agree<T>(
        &mut self,
        name: &'static str,
        group: &Group,
        (key, arguments): (impl Hash, &dyn Display),
        local: Result<T>,
        tally: Tally,
    ) -> Result<(T, Tally)> {
        let queued = group.collectives.as_ref().map(|[a, b]| a.load(Relaxed) + b.load(Relaxed));
        let call = digest(&(key, queued));
        let mut payload = [0; WORDS];
        payload[..4].copy_from_slice(&[call, !call, local.is_err().into(), local.is_ok().into()]);
        payload[4..SET].copy_from_slice(&tally.greatest);
        payload[SET..].copy_from_slice(&tally.common);

        let merged = self
            .exchange(name, group, |mailbox, exchange| disseminate(mailbox, exchange, payload))?;
        let (same_call, some_failed, some_passed) =
            (merged[0] == !merged[1], merged[2] != 0, merged[3] != 0);
        if !same_call && some_passed {
            let text = pack(&format!("`{name}({arguments})`"));
            let calls = self.gather(name, group, (&[call, queued.unwrap_or(0)], &text))?;
            return Err(mismatch(&group.members, &calls));
        }
        // Where every member failed, each one's own error says the most.
        if some_failed && some_passed {
            let reason = local.as_ref().err().map(ToString::to_string).unwrap_or_default();
            let reasons = self.gather(name, group, (&[0; 2], &pack(&reason)))?;
            let failed = || group.members.iter().zip(&reasons).filter(|(_, r)| !r.1.is_empty());
            return Err(Error::FailedOn {
                call: name,
                pes: failed().map(|(&pe, _)| pe).collect(),
                reason: failed().map(|(_, r)| r.1.clone()).next().unwrap_or_default(),
            });
        }
        let mut tally = Tally::default();
        tally.greatest.copy_from_slice(&merged[4..SET]);
        tally.common.copy_from_slice(&merged[SET..]);
        Ok((local?, tally))
    }

    /// Every member's values, in order of rank. The members must have agreed on their number.
    pub fn all_gather<T: Pod>(
        &mut self,
        name: &'static str,
        group: &Group,
        values: &[T],
    ) -> Result<Vec<T>> {
        let bytes: &[u8] = bytemuck::cast_slice(values);
        let mut all = vec![T::zeroed(); values.len() * group.size()];
        let landing: &mut [u8] = bytemuck::cast_slice_mut(&mut all);
        for (i, piece) in bytes.chunks(size_of::<Payload>()).enumerate() {
            let mut mine = [0; WORDS];
            bytemuck::bytes_of_mut(&mut mine)[..piece.len()].copy_from_slice(piece);
            let pieces =
                self.exchange(name, group, |mailbox, exchange| swap(mailbox, exchange, mine))?;
            for (rank, theirs) in pieces.iter().enumerate() {
                let start = rank * bytes.len() + i * size_of::<Payload>();
                landing[start..][..piece.len()]
                    .copy_from_slice(&bytemuck::bytes_of(theirs)[..piece.len()]);
            }
        }
        Ok(all)
    }

    /// The first member whose text is not empty, and that text.
    pub fn first_text(
        &mut self,
        name: &'static str,
        group: &Group,
        text: &str,
    ) -> Result<Option<(PeId, String)>> {
        let texts = self.gather(name, group, (&[0; 2], &pack(text)))?.into_iter().map(|it| it.1);
        Ok(group.members.iter().copied().zip(texts).find(|(_, text)| !text.is_empty()))
    }

    fn gather(
        &mut self,
        name: &'static str,
        group: &Group,
        (numbers, text): (&[u64; 2], &[u8]),
    ) -> Result<Vec<Report>> {
        let mine = [bytemuck::bytes_of(numbers), text].concat();
        let all = self.all_gather(name, group, &mine)?;
        let report = |bytes: &[u8]| {
            let (numbers, text) = bytes.split_at(size_of::<[u64; 2]>());
            let text = String::from_utf8_lossy(text).trim_end_matches('\0').to_owned();
            (bytemuck::pod_read_unaligned(numbers), text)
        };
        Ok(all.chunks(mine.len()).map(report).collect())
    }

    /// Runs one exchange. One that breaks off leaves the slots in an unknown state.
    fn exchange<R>(
        &mut self,
        name: &'static str,
        group: &Group,
        run: impl FnOnce(&mut Mailbox, &Exchange<'_>) -> Result<R>,
    ) -> Result<R> {
        let _relaxed = driver::Relaxed::new();
        let exchange = Exchange {
            call: name,
            group,
            number: group.exchanges.fetch_add(1, Relaxed) + 1,
            watch: &Watch::new(name, Awaited::Changing(Arc::new(Unanswered(Instant::now())))),
        };
        run(&mut self.mailbox, &exchange).inspect_err(|error| self.fall_out_of_step(error))
    }
}

/// How many times more members each round of an agreement covers. Waiting for a round costs as
/// much as sending that many messages.
const RADIX: usize = 8;

/// Combines every member's payload in ⌈log₈ n⌉ rounds.
fn disseminate(
    mailbox: &mut Mailbox,
    exchange: &Exchange<'_>,
    mut mine: Payload,
) -> Result<Payload> {
    let group = exchange.group;
    let mut covered = 1;
    while covered < group.size() {
        let distances = (covered..group.size().min(RADIX * covered)).step_by(covered);
        for distance in distances.clone() {
            mailbox.send(exchange, group.ahead(distance), &mine)?;
        }
        for distance in distances {
            let theirs = mailbox.receive(exchange, group.ahead(group.size() - distance))?;
            for (i, (mine, theirs)) in mine.iter_mut().zip(theirs).enumerate() {
                *mine = if i < SET { theirs.max(*mine) } else { theirs & *mine };
            }
        }
        covered *= RADIX;
    }
    Ok(mine)
}

/// Sends a payload to every member and returns theirs, in order of rank.
fn swap(mailbox: &mut Mailbox, exchange: &Exchange<'_>, mine: Payload) -> Result<Vec<Payload>> {
    let group = exchange.group;
    for distance in 1..group.size() {
        mailbox.send(exchange, group.ahead(distance), &mine)?;
    }
    let from = |&pe: &PeId| if pe == group.me() { Ok(mine) } else { mailbox.receive(exchange, pe) };
    group.members.iter().map(from).collect()
}

fn pack(text: &str) -> Vec<u8> {
    let end = (0..=text.len().min(TEXT)).rfind(|&end| text.is_char_boundary(end)).unwrap_or(0);
    let mut bytes = text.as_bytes()[..end].to_vec();
    bytes.resize(TEXT, 0);
    bytes
}

/// One member's call: its digest and the count of collectives before it, then its text.
type Report = ([u64; 2], String);

/// Groups the members by their calls.
fn mismatch(members: &[PeId], reports: &[Report]) -> Error {
    let counts_differ = reports.iter().any(|report| report.0[1] != reports[0].0[1]);
    let mut calls: Vec<(Vec<PeId>, &Report)> = Vec::new();
    for (&pe, report) in members.iter().zip(reports) {
        match calls.iter_mut().find(|(_, known)| *known == report) {
            Some((pes, _)) => pes.push(pe),
            None => calls.push((vec![pe], report)),
        }
    }
    let describe = |([_, queued], text): &Report| match counts_differ {
        true => format!("{text} after queueing {queued} collectives on the team"),
        false => text.clone(),
    };
    Error::Mismatch { calls: calls.into_iter().map(|(pes, call)| (pes, describe(call))).collect() }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn message(reports: &[(u64, u64, &str)]) -> String {
        let members: Vec<_> = (0..reports.len()).map(PeId::new).collect();
        let reports: Vec<_> = reports.iter().map(|r| ([r.0, r.1], r.2.to_owned())).collect();
        mismatch(&members, &reports).to_string()
    }

    #[test]
    fn a_mismatch_groups_pes_by_their_calls() {
        let text = message(&[(1, 0, "a"), (1, 0, "a"), (2, 0, "b"), (1, 0, "a")]);
        assert!(text.contains("PEs 0, 1, 3 called a; PE 2 called b."), "{text}");
    }

    #[test]
    fn a_skipped_collective_is_shown_as_a_count() {
        let text = message(&[(1, 3, "a"), (2, 4, "a")]);
        assert!(text.contains("PE 1 called a after queueing 4 collectives"), "{text}");
    }

    #[test]
    fn long_text_is_cut_between_characters() {
        let packed = pack(&format!("x{}", "é".repeat(TEXT)));
        assert_eq!(packed.len(), TEXT);
        assert!(std::str::from_utf8(&packed).is_ok());
    }
}
