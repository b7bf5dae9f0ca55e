//! One member's share of a data collective, with no synchronisation.
//!
//! It reads and writes the other members' memory at once. All members' operands must be ready
//! before it starts, and be left alone until every share is done.

use crate::memory::Place;
use crate::number::{Element, Operator};
use crate::races::{Class, Effect};

#[derive(Clone, Copy, Debug, Hash, PartialEq)]
pub enum Pattern {
    Broadcast { root: usize },
    AllGather,
    AllToAll,
    AllReduce(Element, Operator),
    ReduceScatter(Element, Operator),
}

impl Pattern {
    /// How many blocks the destination and the source hold in a team of `size`.
    pub fn blocks(self, size: usize) -> [usize; 2] {
        match self {
            Self::Broadcast { .. } | Self::AllReduce(..) => [1, 1],
            Self::AllGather => [size, 1],
            Self::AllToAll => [size, size],
            Self::ReduceScatter(..) => [1, size],
        }
    }

    fn reduction(self) -> Option<(Element, Operator)> {
        match self {
            Self::AllReduce(element, how) | Self::ReduceScatter(element, how) => {
                Some((element, how))
            }
            _ => None,
        }
    }
}

fn write(dst: &Place, bytes: &[u8]) {
    dst.note(Class::Transfer, Effect::Write);
    dst.write(bytes);
}

#[derive(Clone)]
pub struct Exchange {
    pattern: Pattern,
    /// This PE's operands.
    pub dst: Place,
    pub src: Place,
    /// The size of one block.
    bytes: usize,
    rank: usize,
    members: Vec<usize>,
}

impl Exchange {
    pub fn new(
        call: &'static str,
        pattern: Pattern,
        [dst, src, bytes]: [usize; 3],
        rank: usize,
        members: Vec<usize>,
    ) -> Self {
        let size = members.len();
        let alignment = pattern.reduction().map_or(1, |(element, _)| element.size());
        require!(bytes % alignment == 0, "{call}: {bytes} bytes are not whole elements");
        if let Pattern::Broadcast { root } = pattern {
            require!(root < size, "{call}: the root {} is not in a team of {size}", root as isize);
        }
        let [dst_len, src_len] = pattern.blocks(size).map(|blocks| bytes.saturating_mul(blocks));
        let dst = Place::symmetric(call, dst, dst_len).aligned(alignment);
        let src = Place::symmetric(call, src, src_len).aligned(alignment);
        Self { pattern, dst, src, bytes, rank, members }
    }

    pub fn is_in_place(&self) -> bool {
        self.dst.address == self.src.address
    }

    pub fn run(&self) {
        let Self { dst, src, bytes, rank, members, .. } = self;
        let block = |place: &Place, index: usize| place.part(index * bytes, *bytes);
        let send = |dst: &Place| members.iter().for_each(|&pe| dst.on(pe).copy_from(src));
        match self.pattern {
            Pattern::Broadcast { root } if root == *rank => send(dst),
            Pattern::Broadcast { .. } => {}
            Pattern::AllGather => send(&block(dst, *rank)),
            Pattern::AllToAll => {
                for (other, &pe) in members.iter().enumerate() {
                    block(dst, *rank).on(pe).copy_from(&block(src, other));
                }
            }
            Pattern::AllReduce(element, _) => {
                let share = (bytes / element.size()).div_ceil(members.len()) * element.size();
                let start = (share * rank).min(*bytes);
                let len = share.min(bytes - start);
                let total = self.reduce(self.twins(&src.part(start, len), 0));
                members.iter().for_each(|&pe| write(&dst.part(start, len).on(pe), &total));
            }
            Pattern::ReduceScatter(..) => {
                write(dst, &self.reduce(self.twins(&block(src, *rank), 0)))
            }
        }
    }

    /// An all-reduce, not in place, in which each member adds in an order of its own.
    pub fn run_in_own_order(&self) {
        write(&self.dst, &self.reduce(self.twins(&self.src, self.rank)));
    }

    /// Folds the operands, in their order, with the pattern's operator.
    fn reduce(&self, operands: impl Iterator<Item = Place>) -> Vec<u8> {
        let mut operands = operands.inspect(|it| it.note(Class::Transfer, Effect::Read));
        let (element, operator) = self.pattern.reduction().expect("only reductions reduce");
        let mut total = operands.next().expect("no team is empty").read();
        operands.for_each(|next| next.inspect(|next| operator.fold(element, &mut total, next)));
        total
    }

    /// Every member's copy of `place`, starting with rank `first`.
    fn twins(&self, place: &Place, first: usize) -> impl Iterator<Item = Place> {
        let (before, after) = self.members.split_at(first);
        after.iter().chain(before).map(|&pe| place.on(pe))
    }
}
