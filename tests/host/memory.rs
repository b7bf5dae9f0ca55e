//! Allocating, slicing, dropping and reclaiming symmetric memory.

use bytemuck::{Pod, Zeroable};
use nvshmem::{Buffer, Outcome, Pe, PeId, Queue};

use crate::support::{
    assert_same, checked, delay, everyone, has, is_far, last, meet, nobody, pattern,
};

chapter! {
    pes = [1, 2, 3, 4, 8], on_two_nodes = [4], config = checked;
    new_buffers_are_filled_and_aligned,
    any_plain_struct_is_an_element,
    ranges_out_of_bounds_are_refused,
    an_arena_is_carved_into_typed_regions,
    zero_elements_are_a_buffer_like_any_other,
    impossible_sizes_lose_nothing,
    different_requests_are_refused_everywhere,
    the_largest_length_wins,
    alignments_are_kept_or_refused,
    pes_drop_in_different_orders,
    many_buffers_are_dropped_unevenly,
    a_put_lands_in_a_buffer_that_its_target_dropped,
    a_put_straight_after_allocation_reaches_a_slow_peer,
    peer_views_exist_where_memory_is_mapped,
}

/// A buffer that was there before something went wrong.
pub struct Witness(Buffer<u64>);

impl Witness {
    pub fn new(pe: &Pe) -> nvshmem::Result<Self> {
        pe.from_slice(&pattern(pe.id(), 100)).map(Self)
    }

    /// Checks that it is intact here and on the next PE, and that the heap still works.
    pub fn check(&self, pe: &Pe) -> Outcome {
        let (q, copy) = (pe.on(pe.stream())?, pe.zeros(100)?);
        q.get(&copy, self.0.at(pe.next()))?;
        assert_same(&q.to_vec(&copy)?, &pattern(pe.next(), 100), "the next PE's earlier buffer");
        assert_same(&q.to_vec(&self.0)?, &pattern(pe.id(), 100), "the earlier buffer");
        Ok(())
    }
}

/// Checks that the buffer is the same one on every PE, by sending it round the ring.
fn assert_symmetric(pe: &Pe, q: &Queue, buffer: &Buffer<u32>, key: usize) -> Outcome {
    pe.put(buffer.at(pe.next()), &pattern((pe.id(), key), buffer.len()))?;
    q.barrier_all()?;
    assert_same(&q.to_vec(buffer)?, &pattern((pe.previous(), key), buffer.len()), key);
    Ok(())
}

fn new_buffers_are_filled_and_aligned(pe: &Pe) -> Outcome {
    let q = pe.on(pe.stream())?;
    for len in [1, 511, 513, 100_003] {
        let values = pattern::<u8>((pe.id(), len), len);
        let filled = pe.from_slice(&values)?;
        assert_same(&q.to_vec(&filled)?, &values, "from_slice");
        let address = filled.as_raw();
        assert!(address.addr().is_multiple_of(512) && filled.len() == len);

        drop(filled);
        assert_eq!(pe.reclaim()?.freed_bytes, len.next_multiple_of(512));
        let zeroed = pe.zeros::<u8>(len)?;
        assert_eq!(zeroed.as_raw(), address, "freed memory is used again");
        assert_same(&q.to_vec(&zeroed)?, &vec![0; len], "zeros over old values");
        drop(zeroed);
        pe.reclaim()?;
    }
    Ok(())
}

fn any_plain_struct_is_an_element(pe: &Pe) -> Outcome {
    #[derive(Clone, Copy, Debug, Pod, Zeroable)]
    #[repr(C, align(512))]
    struct Page([u64; 64]);

    let pages = pe.zeros::<Page>(3)?;
    pe.put(pages.slice(1..)?.at(pe.next()), &pattern::<Page>(pe.id(), 2))?;
    pe.barrier_all()?;
    let received = pe.on(pe.stream())?.to_vec(pages.slice(1..)?)?;
    assert_same(&received, &pattern(pe.previous(), 2), "pages");
    Ok(())
}

#[allow(clippy::reversed_empty_ranges, reason = "a reversed range is one of the cases")]
fn ranges_out_of_bounds_are_refused(pe: &Pe) -> Outcome {
    let buffer = pe.from_slice(&[0, 1, 2, 3, 4, 5, 6, 7])?;
    refused!(buffer.slice(2..9), OutOfBounds { start: 2, end: 9, len: 8 }, "2..9", "8 elements");
    refused!(buffer.slice(9..), OutOfBounds);
    refused!(buffer.slice(5..4), OutOfBounds);
    refused!(buffer.slice(..=usize::MAX), OutOfBounds);
    refused!(buffer.element(8), OutOfBounds);
    refused!(buffer.element(usize::MAX), OutOfBounds);
    refused!(buffer.slice(2..6)?.slice(1..5), OutOfBounds { len: 4 });
    refused!(pe.signals(2)?.get(2), OutOfBounds { len: 2 });

    assert!(buffer.slice(8..)?.is_empty());
    assert_eq!(pe.on(pe.stream())?.to_vec(buffer.slice(2..6)?.slice(1..=2)?)?, [3, 4]);
    Ok(())
}

fn an_arena_is_carved_into_typed_regions(pe: &Pe) -> Outcome {
    let (q, arena) = (pe.on(pe.stream())?, pe.zeros::<u8>(64)?);
    refused!(arena.slice(4..20)?.cast::<f64>(), InvalidCast { align: 8 }, "f64");
    refused!(arena.slice(..6)?.cast::<u32>(), InvalidCast { bytes: 6 });
    let counts = arena.slice(4..12)?.cast::<u32>()?.into_owned();
    let weights = arena.slice(16..32)?.cast::<f64>()?.into_owned();
    drop(arena);
    assert_eq!(pe.reclaim()?.freed_bytes, 0, "a region keeps the whole arena");

    let (me, previous) = (pe.id().index() as u32, pe.previous().index() as u32);
    pe.put(counts.at(pe.next()), &[me, 7])?;
    pe.put(weights.at(pe.next()), &[0.5, me.into()])?;
    q.barrier_all()?;
    assert_eq!(q.to_vec(&counts)?, [previous, 7]);
    assert_eq!(q.to_vec(&weights)?, [0.5, previous.into()]);
    Ok(())
}

/// The library returns null for no bytes, and skips its barrier.
fn zero_elements_are_a_buffer_like_any_other(pe: &Pe) -> Outcome {
    let (q, witness) = (pe.on(pe.stream())?, Witness::new(pe)?);
    delay(pe, last(pe));
    let (a, b) = (pe.zeros::<f32>(0)?, pe.from_slice::<f32>(&[])?);
    assert!(a.is_empty() && b.is_empty() && pe.signals(0)?.is_empty());
    q.put(a.at(pe.next()), &b)?;
    q.write(&a, &[])?;
    assert!(q.to_vec(&a)?.is_empty());
    drop((a, b));
    pe.reclaim()?;
    witness.check(pe)
}

/// The library's arithmetic overflows, and a heap that fails to grow is unmapped.
fn impossible_sizes_lose_nothing(pe: &Pe) -> Outcome {
    let witness = Witness::new(pe)?;
    refused!(pe.zeros::<u64>(usize::MAX / 8 + 2), TooLarge { size: 8 });
    refused!(pe.zeros::<u8>(usize::MAX), TooLarge);
    refused!(pe.signals(usize::MAX), TooLarge);
    refused!(pe.zeros::<u8>(isize::MAX as usize), OutOfMemory);
    refused!(pe.zeros_aligned::<u8>(isize::MAX as usize, 1 << 20), OutOfMemory);
    refused!(pe.zeros::<f32>(1 << 38), OutOfMemory { requested: 0x100_0000_0000 }, "reclaim");
    // One PE's greed is every PE's error.
    let len = if pe.id() == last(pe) { 1 << 40 } else { 1 };
    refused!(pe.zeros_max::<u8>(len), OutOfMemory);
    witness.check(pe)
}

fn different_requests_are_refused_everywhere(pe: &Pe) -> Outcome {
    if pe.size() == 1 {
        return Ok(());
    }
    let (witness, odd) = (Witness::new(pe)?, pe.id() == last(pe));
    let theirs = format!("PE {} called `zeros(1000 x f32)`", last(pe));
    refused!(
        pe.zeros::<f32>(if odd { 1000 } else { 1024 }),
        Mismatch { calls } if calls.len() == 2 && calls[1].0 == [last(pe)],
        "1024 x f32", theirs, "zeros_max"
    );
    refused!(pe.zeros::<u8>(if odd { 0 } else { 1 }), Mismatch);
    refused!(pe.zeros::<u8>(if odd { usize::MAX } else { 1 }), Mismatch);
    refused!(pe.zeros_aligned::<u8>(8, if odd { 1024 } else { 2048 }), Mismatch, "1024", "2048");
    let by_type = if odd { pe.zeros::<u64>(4).map(drop) } else { pe.zeros::<u32>(8).map(drop) };
    refused!(by_type, Mismatch, "4 x u64", "8 x u32");
    let by_call = if odd { pe.reclaim().map(drop) } else { pe.zeros::<u32>(8).map(drop) };
    refused!(by_call, Mismatch, "reclaim", "zeros");
    let leaving = if odd { pe.clone().finalize() } else { pe.zeros::<u32>(8).map(drop) };
    refused!(leaving, Mismatch, "finalize", "zeros");
    witness.check(pe)
}

fn the_largest_length_wins(pe: &Pe) -> Outcome {
    let buffer = pe.zeros_max::<u32>(1000 * pe.next().index())?;
    assert_eq!(buffer.len(), 1000 * (pe.size() - 1));
    assert_symmetric(pe, &pe.on(pe.stream())?, &buffer, 0)
}

fn alignments_are_kept_or_refused(pe: &Pe) -> Outcome {
    let (q, witness) = (pe.on(pe.stream())?, Witness::new(pe)?);
    for align in [1, 512, 4096, 2 << 20] {
        let buffer = pe.zeros_aligned::<u32>(300, align)?;
        assert!(buffer.as_raw().addr().is_multiple_of(align.max(4)), "{buffer:?} at {align}");
        assert_symmetric(pe, &q, &buffer, align)?;
    }
    for align in [0, 3, 1000, 4 << 20, 1 << 63, usize::MAX] {
        refused!(pe.zeros_aligned::<u32>(1, align), InvalidAlignment);
    }
    witness.check(pe)
}

/// In C, this gives later allocations different offsets on different PEs.
fn pes_drop_in_different_orders(pe: &Pe) -> Outcome {
    let q = pe.on(pe.stream())?;
    let mut old = (1..=5).map(|i| pe.zeros::<u32>(200 * i)).collect::<Result<Vec<_>, _>>()?;
    old.rotate_left(pe.id().index() % 5);
    let mut new = Vec::new();
    while let Some(buffer) = old.pop() {
        drop(buffer);
        new.push(pe.zeros::<u32>(150 * (1 + new.len()))?);
        assert_symmetric(pe, &q, &new[new.len() - 1], new.len())?;
    }
    assert_eq!(pe.reclaim()?.live_allocations, 5);
    for (i, buffer) in new.iter().enumerate() {
        assert_same(&q.to_vec(buffer)?, &pattern((pe.previous(), i + 1), buffer.len()), i);
    }
    Ok(())
}

/// More buffers than one message between the PEs can describe.
fn many_buffers_are_dropped_unevenly(pe: &Pe) -> Outcome {
    if pe.size() != 2 {
        return Ok(());
    }
    const COUNT: usize = 1100;
    let mut kept = Vec::new();
    for i in 0..COUNT {
        kept.push((i, pe.from_slice(&[i])?));
    }
    kept.retain(|(i, _)| i % (2 + pe.id().index()) != 0);
    let report = pe.reclaim()?;
    assert_eq!(report.live_allocations, (0..COUNT).filter(|i| i % 6 != 0).count());
    assert_eq!(report.held.len(), (0..COUNT).filter(|i| (i % 2 == 0) != (i % 3 == 0)).count());
    let _over_the_freed_ones = pe.zeros::<u8>(512)?;
    for (i, buffer) in &kept {
        assert_eq!(pe.get_value(buffer.at(pe.next()))?, *i);
    }
    Ok(())
}

fn a_put_lands_in_a_buffer_that_its_target_dropped(pe: &Pe) -> Outcome {
    let (q, holder) = (pe.on(pe.stream())?, PeId::new(0));
    let kept = Some(pe.zeros::<u32>(256)?).filter(|_| pe.id() == holder);
    let report = pe.reclaim()?;
    assert_eq!((report.freed_bytes, report.live_allocations, report.live_bytes), (0, 1, 1024));
    let held: Vec<_> = report.held.iter().map(|h| (h.bytes, h.element, &h.holders[..])).collect();
    assert_eq!(held, [(1024, "u32", &[holder][..])][..usize::from(pe.size() > 1)]);

    let newer = pe.zeros::<u32>(256)?;
    if let Some(kept) = &kept {
        let (values, mut back) = (pattern::<u32>(0, 256), vec![0; 256]);
        pe.put(kept.at(last(pe)), &values)?;
        pe.get(&mut back, kept.at(last(pe)))?;
        assert_same(&back, &values, "the dropped buffer");
    }
    q.barrier_all()?;
    assert_same(&q.to_vec(&newer)?, &[0; 256], "the newer buffer");
    drop(kept);
    assert_eq!(pe.reclaim()?.freed_bytes, 1024);
    Ok(())
}

fn a_put_straight_after_allocation_reaches_a_slow_peer(pe: &Pe) -> Outcome {
    const LEN: usize = 1 << 18;
    let (q, slow, background) = (pe.on(pe.stream())?, last(pe), vec![9u32; LEN]);
    for _ in 0..3 {
        delay(pe, slow);
        // The end of a long fill is what a quick put would lose to.
        let buffer = if pe.id() == slow { pe.from_slice(&background)? } else { pe.zeros(LEN)? };
        let tail = buffer.slice(LEN - pe.size()..)?;
        q.put_value(tail.element(pe.id().index())?.at(slow), 1)?;
        q.barrier_all()?;
        assert_eq!(q.to_vec(tail)?, vec![u32::from(pe.id() == slow); pe.size()]);
    }
    Ok(())
}

fn peer_views_exist_where_memory_is_mapped(pe: &Pe) -> Outcome {
    let buffer = pe.from_slice(&pattern::<u16>(pe.id(), 10))?;
    let part = buffer.slice(3..8)?;
    for peer in everyone(pe) {
        let view = part.at(peer).peer_view()?;
        assert_eq!(view.is_none(), is_far(pe, peer));
        if let Some(view) = view {
            assert_same(&pe.stream().clone_dtoh(&view)?, &pattern(peer, 10)[3..8], peer);
        }
    }
    refused!(part.at(nobody(pe)).peer_view(), NoSuchPe);
    let multicast = has(pe, "multicast") && pe.shared().size() > 1;
    assert_eq!(part.multicast_view(pe.shared())?.map(|view| view.len()), multicast.then_some(5));

    meet(pe)?;
    if let Some(mut view) = part.at(pe.next()).peer_view()? {
        pe.stream().memcpy_htod(&[1u16, 2, 3, 4, 5], &mut view)?;
    }
    let q = pe.on(pe.stream())?;
    q.barrier_all()?;
    assert_eq!(q.to_vec(part)? == [1, 2, 3, 4, 5], !is_far(pe, pe.previous()));
    Ok(())
}
