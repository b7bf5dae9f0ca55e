//! `UnevenExchange`.

use nvshmem::{Allocator, Buffer, Outcome, Pe, Queue, Team, UnevenExchange};

use super::on_a_team;
use crate::graphs::capture;
use crate::support::{Random, assert_same, delay, last, pattern};

#[derive(Clone, Copy, Debug, Hash, PartialEq)]
enum Form {
    Packed,
    Indexed,
    Gathered,
}

/// What every rank sends in one call. Any rank can compute it.
#[derive(Clone, Copy, Debug, Hash)]
struct Call {
    form: Form,
    width: usize,
    /// The rows of a source.
    rows: usize,
    /// The rank that gets all rows, if one does.
    target: Option<usize>,
    size: usize,
    seed: usize,
}

impl Call {
    fn counts(self, from: usize) -> Vec<u32> {
        let mut random = Random::new((self, from));
        let count = |to| match self.target {
            _ if self.form == Form::Gathered => Random::new((self, from)).below(self.rows + 1),
            Some(target) => usize::from(to == target) * self.rows,
            None => random.below(2) * random.below(self.rows / self.size + 1),
        };
        (0..self.size).map(count).map(|count| count as u32).collect()
    }

    fn indices(self, from: usize) -> Vec<u32> {
        let mut random = Random::new((from, self));
        let index = |i| if self.form == Form::Indexed { random.below(self.rows) } else { i };
        (0..self.rows).map(index).map(|index| index as u32).collect()
    }

    fn source(self, from: usize) -> Vec<u16> {
        pattern((self, from), self.rows * self.width)
    }

    fn sent(self, from: usize, to: usize) -> Vec<u16> {
        let (counts, source) = (self.counts(from), self.source(from));
        let first = if self.form == Form::Gathered { 0 } else { counts[..to].iter().sum() };
        let picked = &self.indices(from)[first as usize..][..counts[to] as usize];
        picked
            .iter()
            .flat_map(|&row| &source[row as usize * self.width..][..self.width])
            .copied()
            .collect()
    }
}

struct Rig {
    q: Queue,
    rank: usize,
    exchange: UnevenExchange,
    src: Buffer<u16>,
    dst: Buffer<u16>,
    back: Buffer<u16>,
    counts: Buffer<u32>,
    indices: Buffer<u32>,
}

impl Rig {
    /// `memory` is symmetric on the team, and is cut into the operands.
    fn new(
        pe: &Pe,
        allocator: &impl Allocator,
        team: &Team,
        memory: &Buffer<u16>,
        call: Call,
    ) -> nvshmem::Result<Self> {
        let mut start = 0;
        let mut take = |len: usize| {
            let part = memory.slice(start..start + len);
            start += len.next_multiple_of(8);
            part
        };
        let (len, exchange) = (call.rows * call.width, UnevenExchange::new(allocator, team)?);
        Ok(Self {
            q: pe.on(pe.stream())?,
            rank: team.rank(),
            exchange,
            src: take(len)?.into_owned(),
            dst: take(len * call.size)?.into_owned(),
            back: take(len * call.size)?.into_owned(),
            counts: take(2 * call.size)?.cast()?.into_owned(),
            indices: take(2 * call.rows)?.cast()?.into_owned(),
        })
    }

    fn fill(&self, call: Call) -> nvshmem::Result<()> {
        self.q.write(&self.src, &call.source(self.rank))?;
        self.q.write(&self.counts, &call.counts(self.rank))?;
        self.q.write(&self.indices, &call.indices(self.rank))?;
        self.q.write(&self.dst, &vec![7; self.dst.len()])
    }

    fn queue(&self, Call { form, width, .. }: Call) -> nvshmem::Result<()> {
        let Self { q, exchange, src, dst, back, counts, indices, .. } = self;
        match form {
            Form::Packed => exchange.all_to_all_v(q, dst, src, width, counts),
            Form::Indexed => exchange.all_to_all_v_indexed(q, dst, src, width, counts, indices),
            Form::Gathered => exchange.all_gather_v(q, dst, src, width, counts.element(0)?),
        }?;
        exchange.reverse(q, back, dst, width)
    }

    fn check(&self, call: Call) -> Outcome {
        let (q, ranks, what) = (&self.q, || 0..call.size, format!("{call:?}"));
        let mut expected = Vec::from_iter(ranks().flat_map(|from| call.sent(from, self.rank)));
        expected.resize(self.dst.len(), 7);
        assert_same(&q.to_vec(&self.dst)?, &expected, &what);
        let counts = Vec::from_iter(ranks().map(|from| call.counts(from)[self.rank]));
        let offsets = Vec::from_iter((0..=call.size).map(|end| counts[..end].iter().sum::<u32>()));
        assert_eq!(
            [q.to_vec(self.exchange.counts())?, q.to_vec(self.exchange.offsets())?],
            [counts, offsets]
        );
        let sent = Vec::from_iter(ranks().flat_map(|to| call.sent(self.rank, to)));
        assert_same(
            &q.to_vec(self.back.slice(..sent.len())?)?,
            &sent,
            format_args!("the reverse of {what}"),
        );
        Ok(())
    }
}

const FORMS: [Form; 3] = [Form::Packed, Form::Indexed, Form::Gathered];

fn small(form: Form, size: usize) -> Call {
    Call { form, width: 3, rows: 23, target: None, size, seed: 0 }
}

pub fn rows_arrive_and_return(pe: &Pe) -> Outcome {
    let (memory, size) = (pe.zeros(24 << 20)?, pe.size());
    let mut calls =
        Vec::from_iter(FORMS.map(|form| Call { width: 40, rows: 31, ..small(form, size) }));
    calls.push(Call { target: Some(size - 1), ..small(Form::Indexed, size) });
    calls.push(Call { width: 1, rows: 1, ..small(Form::Packed, size) });
    for call in calls {
        let rig = Rig::new(pe, pe, pe.world(), &memory, call)?;
        delay(pe, last(pe));
        rig.fill(call)?;
        rig.queue(call)?;
        rig.check(call)?;
    }

    // A source of so many bytes takes two launches, however few rows move.
    let (call, q) = (small(Form::Packed, size), pe.on(pe.stream())?);
    let rig = Rig::new(pe, pe, pe.world(), &memory, call)?;
    let long = memory.slice(6 << 20..)?;
    rig.fill(call)?;
    q.put(long.slice(..rig.src.len())?.at(pe.id()), &rig.src)?;
    rig.exchange.all_to_all_v(&q, &rig.dst, long, call.width, &rig.counts)?;
    rig.exchange.reverse(&q, &rig.back, &rig.dst, call.width)?;
    rig.check(call)
}

pub fn counts_change_between_replays(pe: &Pe) -> Outcome {
    on_a_team(pe, |pool, team| {
        let (call, memory) = (small(Form::Indexed, team.size()), pool.zeros(team, 4096)?);
        let rig = Rig::new(pe, pool, team, &memory, call)?;
        let graph = capture(&rig.q, || Ok(rig.queue(call)?))?;
        (1..5).map(|seed| Call { seed, ..call }).try_for_each(|call| {
            rig.fill(call)?;
            graph.launch()?;
            rig.check(call)
        })
    })
}

pub fn faults_reach_every_member_and_move_nothing(pe: &Pe) -> Outcome {
    let (memory, size, culprit) = (pe.zeros(4096)?, pe.size(), format!("PE {}", last(pe)));
    let call = Call { target: Some(size - 1), ..small(Form::Indexed, size) };
    let rig = Rig::new(pe, pe, pe.world(), &memory, call)?;
    let (Rig { q, exchange, src, dst, counts, indices, .. }, is_last) = (&rig, pe.id() == last(pe));
    let fails = |spoil: &dyn Fn() -> nvshmem::Result<()>, reason: &str| -> Outcome {
        rig.fill(call)?;
        spoil()?;
        refused!(q.wait(), FailedOn, culprit, reason);
        assert_eq!(q.to_vec(dst)?, vec![7; dst.len()]);
        assert_eq!(q.to_vec(exchange.offsets())?, vec![0; size + 1]);
        Ok(())
    };
    let spoiled = |word: nvshmem::View<'_, u32>, value| {
        if is_last {
            q.write(word, &[value])?;
        }
        rig.queue(call)
    };
    let short = dst.slice(3..)?;
    let room = format!("receive {} rows, and the destination holds {}", 23 * size, 23 * size - 1);
    fails(&|| exchange.all_to_all_v(q, short, src, 3, counts), &room)?;
    fails(&|| spoiled(counts.element(size - 1)?, 24), "ask for 24 rows")?;
    fails(&|| spoiled(counts.element(0)?, u32::MAX), "ask for 4294967295 rows")?;
    fails(&|| spoiled(indices.element(22)?, 23), "the index 23")?;
    if size > 1 {
        rig.fill(call)?;
        exchange.all_to_all_v(q, dst, src, if is_last { 1 } else { 3 }, counts)?;
        refused!(q.wait(), Mismatch, "another width");
    }
    rig.fill(call)?;
    rig.queue(call)?;
    rig.check(call)
}

pub fn bad_operands_are_refused(pe: &Pe) -> Outcome {
    let (q, exchange) = (pe.on(pe.stream())?, UnevenExchange::new(pe, pe.world())?);
    let (dst, src, counts) = (pe.zeros::<u8>(6)?, pe.zeros(6)?, pe.zeros(pe.size())?);
    refused!(exchange.all_to_all_v(&q, &dst, &src, 0, &counts), InvalidPattern, "width of 0");
    refused!(exchange.all_to_all_v(&q, &dst, &src, 4, &counts), LengthMismatch { expected: 8 });
    refused!(exchange.all_to_all_v(&q, &dst, &src, 2, counts.slice(1..)?), LengthMismatch);
    refused!(exchange.reverse(&q, &dst, dst.slice(4..)?, 2), Overlap);
    let outcome = exchange.reverse(&q, &dst, &pe.stream().alloc_zeros(6)?, 2);
    match pe.shared().size() < pe.size() {
        true => refused!(outcome, Unregistered),
        false => outcome?,
    }
    Ok(q.wait()?)
}
