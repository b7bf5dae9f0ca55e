//! Follows a body's branches, to rank its instructions and to let registers share storage.
//!
//! Compilers give almost every value a register of its own, and a warp's copy of one takes 256 bytes.

use std::cmp::Reverse;
use std::collections::BinaryHeap;
use std::ops::Range;

use super::super::super::code::{Body, Instruction, Op};

/// Instructions that run one after another.
#[derive(Default)]
struct Block {
    code: Range<usize>,
    next: Vec<usize>,
    previous: Vec<usize>,
}

pub fn targets(op: &mut Op) -> &mut [u32] {
    match op {
        Op::Branch(target, _) => std::slice::from_mut(target),
        Op::Switch(targets) => targets,
        _ => &mut [],
    }
}

fn falls_through(instruction: &Instruction) -> bool {
    match instruction.op {
        Op::Branch(..) => !instruction.inputs.is_empty(),
        Op::Switch(_) | Op::Return | Op::Exit | Op::Trap(_) => false,
        _ => true,
    }
}

pub fn finish(body: &mut Body, registers: u32) {
    let blocks = blocks(&mut body.code);
    rank(&mut body.code, &blocks);
    let (storage, count) = allocate(&lifetimes(&body.code, &blocks, registers));
    body.registers = count;
    for instruction in &mut body.code {
        let operands = instruction.inputs.iter_mut().chain(&mut instruction.outputs);
        for operand in operands.filter(|operand| operand.is_register()) {
            operand.index = storage[operand.index as usize];
        }
    }
}

fn blocks(code: &mut [Instruction]) -> Vec<Block> {
    let mut starts = vec![0];
    for (index, instruction) in code.iter_mut().enumerate() {
        if matches!(instruction.op, Op::Branch(..)) || !falls_through(instruction) {
            starts.push(index + 1);
            starts.extend(targets(&mut instruction.op).iter().map(|&target| target as usize));
        }
    }
    starts.sort_unstable();
    starts.dedup();
    let block = |ends: &[usize]| Block { code: ends[0]..ends[1], ..Block::default() };
    let mut blocks: Vec<_> = starts.windows(2).map(block).collect();
    for from in 0..blocks.len() {
        let last = &mut code[blocks[from].code.end - 1];
        let following = falls_through(last).then_some(from + 1);
        let block_at = |&target: &u32| starts.partition_point(|&start| start < target as usize);
        for to in following.into_iter().chain(targets(&mut last.op).iter().map(block_at)) {
            blocks[from].next.push(to);
            blocks[to].previous.push(from);
        }
    }
    blocks
}

/// Ranks blocks as they are written, except that each comes after all that lead to it other than
/// round a loop. Compilers put rare branches last, and lanes that took none must wait for those.
fn rank(code: &mut [Instruction], blocks: &[Block]) {
    // A depth-first search, in which only an edge that closes a loop leads to an unfinished block.
    let (mut seen, mut finished) = (vec![false; blocks.len()], vec![false; blocks.len()]);
    let (mut onward, mut awaited) = (vec![Vec::new(); blocks.len()], vec![0; blocks.len()]);
    let mut stack = vec![(0, blocks[0].next.iter())];
    seen[0] = true;
    while let Some((from, next)) = stack.last_mut() {
        let Some(&to) = next.next() else {
            finished[*from] = true;
            stack.pop();
            continue;
        };
        if !seen[to] || finished[to] {
            onward[*from].push(to);
            awaited[to] += 1;
        }
        if !std::mem::replace(&mut seen[to], true) {
            stack.push((to, blocks[to].next.iter()));
        }
    }

    let (mut ready, mut ranks) = (BinaryHeap::from([Reverse(0_usize)]), 0..);
    while let Some(Reverse(from)) = ready.pop() {
        for (instruction, rank) in code[blocks[from].code.clone()].iter_mut().zip(&mut ranks) {
            instruction.rank = rank;
        }
        for &to in &onward[from] {
            awaited[to] -= 1;
            if awaited[to] == 0 {
                ready.push(Reverse(to));
            }
        }
    }
}

/// The first and the last moment at which each register may hold a value that is needed. Instruction
/// `i` reads at moment `2 * i`, and writes at the next.
fn lifetimes(code: &[Instruction], blocks: &[Block], registers: u32) -> Vec<(usize, usize)> {
    let mut spans = vec![(usize::MAX, 0); registers as usize];
    let mut touch = |register: usize, moment: usize| {
        spans[register] = (spans[register].0.min(moment), spans[register].1.max(moment));
    };
    // For each register, the blocks that write it, and those that read what another block wrote.
    let mut writers = vec![Vec::new(); registers as usize];
    let mut readers = writers.clone();
    for (block, Block { code: range, .. }) in blocks.iter().enumerate() {
        for index in range.clone() {
            for input in code[index].inputs.iter().filter(|input| input.is_register()) {
                touch(input.index as usize, 2 * index);
                if writers[input.index as usize].last() != Some(&block) {
                    readers[input.index as usize].push(block);
                }
            }
            for output in &code[index].outputs {
                touch(output.index as usize, 2 * index + 1);
                writers[output.index as usize].push(block);
            }
        }
    }
    // Each register is needed from those readers back to its writers.
    let mut visitor = vec![usize::MAX; blocks.len()];
    for (register, mut needing) in readers.into_iter().enumerate() {
        while let Some(block) = needing.pop() {
            if std::mem::replace(&mut visitor[block], register) == register {
                continue;
            }
            touch(register, 2 * blocks[block].code.start);
            for &previous in &blocks[block].previous {
                touch(register, 2 * blocks[previous].code.end - 1);
                needing.extend(writers[register].binary_search(&previous).err().map(|_| previous));
            }
        }
    }
    spans
}

/// Gives each register storage that no other has during its lifetime, and says how much there is.
fn allocate(spans: &[(usize, usize)]) -> (Vec<u32>, u32) {
    let mut order: Vec<_> = spans.iter().enumerate().map(|(index, span)| (span.0, index)).collect();
    order.retain(|&(first, _)| first != usize::MAX);
    order.sort_unstable();
    let (mut storage, mut count) = (vec![0; spans.len()], 0);
    let (mut taken, mut free) = (BinaryHeap::new(), Vec::new());
    for (first, register) in order {
        while let Some(&Reverse((_, own))) = taken.peek().filter(|Reverse((last, _))| *last < first)
        {
            free.push(own);
            taken.pop();
        }
        storage[register] = free.pop().unwrap_or(count);
        count = count.max(storage[register] + 1);
        taken.push(Reverse((spans[register].1, storage[register])));
    }
    (storage, count)
}
