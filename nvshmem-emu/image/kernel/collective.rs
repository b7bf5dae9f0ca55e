//! The collective kernels: the scoped ones, which use a team, and the direct ones, which do not.

use std::sync::Arc;
use std::sync::atomic::Ordering::SeqCst;

use super::abi::{self, CollectiveKind, SLOT_BYTES, SLOT_HEADER_BYTES, SMALL_BYTES};
use super::{Launch, Scope};
use crate::driver::Status;
use crate::engine::{self, delay};
use crate::library::Job;
use crate::library::collective::BARRIER;
use crate::library::exchange::{Exchange, Pattern};
use crate::memory::Place;
use crate::number::{Element, Operator};

fn exchange(name: &'static str, call: abi::Collective, rank: usize, pes: Vec<usize>) -> Exchange {
    let codes = Element::from_code(call.element).zip(Operator::from_code(call.operator));
    let pattern = match (call.kind, codes) {
        (CollectiveKind::Broadcast, _) => Pattern::Broadcast { root: call.root as usize },
        (CollectiveKind::AllGather, _) => Pattern::AllGather,
        (CollectiveKind::AllToAll, _) => Pattern::AllToAll,
        (CollectiveKind::AllReduce, Some((element, how))) => Pattern::AllReduce(element, how),
        (CollectiveKind::ReduceScatter, Some((element, how))) => {
            Pattern::ReduceScatter(element, how)
        }
        // A direct kernel that moves nothing, launched for its rounds.
        _ if call.bytes == 0 => Pattern::AllGather,
        _ => fail!("{name}: cannot do {call:?}"),
    };
    let operands = [call.dst, call.src, call.bytes].map(|field| field as usize);
    let exchange = Exchange::new(name, pattern, operands, rank, pes);
    require!(
        exchange.is_in_place() || !exchange.dst.overlaps(&exchange.src),
        "{name}: the operands overlap without being in place"
    );
    exchange
}

pub fn scoped(launch: &Launch, name: &'static str, scope: Scope) -> Status {
    // SAFETY: that is this kernel's argument.
    let abi::ScopedCollective { call, team, .. } = unsafe { launch.argument() }?;
    launch.require_one_group(name, scope);
    let job = launch.job(name);
    let team = job.teams.get(name, team);
    if let CollectiveKind::Barrier | CollectiveKind::Sync = call.kind {
        let complete = call.kind == CollectiveKind::Barrier;
        return launch.stream.submit(move || job.barrier(team, complete, BARRIER));
    }
    let exchange = exchange(name, call, team.rank, team.members.clone());
    let purpose = (exchange.pattern, call.bytes);
    launch.stream.submit(move || async move {
        let _claim = team.claim(purpose);
        team.meet(purpose).await;
        delay::perhaps().await;
        exchange.run();
        team.meet(purpose).await;
    })
}

/// A checked launch of a direct collective.
#[derive(Clone)]
struct Direct {
    job: Arc<Job>,
    name: &'static str,
    exchange: Exchange,
    rank: usize,
    /// For each member: its slot in this PE's state, and this PE's slot in its state.
    slots: Vec<(Place, Place)>,
    enter: bool,
    leave: bool,
}

impl Direct {
    fn new(launch: &Launch, name: &'static str, serves: &[CollectiveKind]) -> Status<Self> {
        // SAFETY: that is the argument of all three kernels.
        let direct: abi::DirectCollective = unsafe { launch.argument() }?;
        let (job, call, rank) = (launch.job(name), direct.call, direct.rank as usize);
        require!(call.bytes == 0 || serves.contains(&call.kind), "{name} does no {:?}", call.kind);
        let members = direct.members.get(..direct.size as usize).unwrap_or_default();
        require!(
            members.get(rank).is_some_and(|own| own.pe as usize == job.segment.me),
            "{name}: this PE is not member {rank} of {}",
            direct.size
        );
        let slot = |member: &abi::Member| {
            let offset = SLOT_HEADER_BYTES + member.slot as usize * SLOT_BYTES;
            Place::symmetric(name, direct.state as usize + offset, SLOT_BYTES).aligned(8)
        };
        let peer = |member: &abi::Member| {
            let (pe, segment) = (job.pe(name, member.pe), &job.segment);
            let offset = segment.base(pe).wrapping_sub(segment.base(segment.me));
            require!(
                segment.is_near(pe) && member.offset as usize == offset,
                "{name}: the offset given for PE {pe} does not lead to its heap"
            );
            pe
        };
        let own = slot(&members[rank]);
        Ok(Self {
            exchange: exchange(name, call, rank, members.iter().map(peer).collect()),
            slots: members.iter().map(|member| (slot(member), own.on(peer(member)))).collect(),
            enter: direct.enter != 0,
            leave: direct.leave != 0,
            job,
            name,
            rank,
        })
    }

    fn others(&self) -> impl Iterator<Item = &(Place, Place)> {
        self.slots[..self.rank].iter().chain(&self.slots[self.rank + 1..])
    }

    async fn round(&self) {
        for (here, there) in self.others() {
            let count = count(here).update(|count| count + 1) + 1;
            signal(there).update(|_| count);
        }
        for (here, _) in self.others() {
            let (signal, count) = (signal(here), count(here).load());
            engine::until(|| signal.load() >= count).await;
        }
    }

    /// All direct collectives of a PE share one state.
    async fn alone(&self, work: impl Future<Output = ()>) {
        let busy = &self.job.direct_busy;
        require!(!busy.swap(true, SeqCst), "{}: another direct collective is running", self.name);
        work.await;
        busy.store(false, SeqCst);
    }

    async fn large(self) {
        self.alone(async {
            if self.enter {
                self.round().await;
            }
            delay::perhaps().await;
            self.exchange.run();
            if self.leave {
                self.round().await;
            }
        })
        .await;
    }

    async fn small(self) {
        const LADEN: u64 = 1 << 32;
        let Exchange { dst, src, .. } = &self.exchange;
        let words = src.len.div_ceil(4);
        let area = |slot: &Place, count: u64| {
            slot.part(SLOT_HEADER_BYTES + count as usize % 2 * 2 * SMALL_BYTES, 8 * words)
        };
        self.alone(async {
            delay::perhaps().await;
            let mut mine = src.read();
            mine.resize(4 * words, 0);
            for (here, there) in self.others() {
                let area = area(there, small_reductions(here).load());
                for (i, word) in mine.as_chunks().0.iter().enumerate() {
                    let laden = LADEN | u64::from(u32::from_le_bytes(*word));
                    let old = area.part(8 * i, 8).update(|_| laden);
                    require!(old == 0, "{}: a word was sent over an unread one", self.name);
                }
            }
            let mut operands = vec![mine; self.slots.len()];
            for (rank, (here, _)) in self.slots.iter().enumerate().filter(|s| s.0 != self.rank) {
                let area = area(here, small_reductions(here).update(|count| count + 1));
                for (i, word) in operands[rank].as_chunks_mut().0.iter_mut().enumerate() {
                    let carrier = area.part(8 * i, 8);
                    engine::until(|| carrier.load() >= LADEN).await;
                    *word = (carrier.update(|_| 0) as u32).to_le_bytes();
                }
            }
            let place = |words: &Vec<u8>| Place::any(self.name, words.as_ptr() as usize, src.len);
            dst.write(&self.exchange.reduce(operands.iter().map(place)));
        })
        .await;
    }
}

fn signal(slot: &Place) -> Place {
    slot.part(0, 8)
}

fn count(slot: &Place) -> Place {
    slot.part(8, 8)
}

fn small_reductions(slot: &Place) -> Place {
    slot.part(16, 8)
}

pub fn direct_copy(launch: &Launch, name: &'static str, _: Scope) -> Status {
    use CollectiveKind::{AllGather, AllToAll, Broadcast};
    let direct = Direct::new(launch, name, &[Broadcast, AllGather, AllToAll])?;
    launch.stream.submit(move || direct.large())
}

pub fn direct_reduce(launch: &Launch, name: &'static str, _: Scope) -> Status {
    use CollectiveKind::{AllReduce, ReduceScatter};
    let direct = Direct::new(launch, name, &[AllReduce, ReduceScatter])?;
    launch.stream.submit(move || direct.large())
}

pub fn direct_small(launch: &Launch, name: &'static str, scope: Scope) -> Status {
    launch.require_one_group(name, scope);
    let direct = Direct::new(launch, name, &[CollectiveKind::AllReduce])?;
    let Exchange { pattern, src, .. } = &direct.exchange;
    require!(
        matches!(pattern, Pattern::AllReduce(..)) && src.len <= SMALL_BYTES,
        "{name}: it does no {pattern:?} of {} bytes",
        src.len
    );
    let (threads, members) = (launch.threads as usize, direct.slots.len());
    require!(
        src.len.next_multiple_of(16) * members <= abi::SMALL_TOTAL_BYTES
            && threads >= members
            && threads.is_multiple_of(src.len.div_ceil(4)),
        "{name}: {threads} threads cannot reduce {} bytes among {members} members",
        src.len
    );
    launch.stream.submit(move || direct.small())
}
