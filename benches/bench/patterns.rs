//! Channels, exchanges and grids, each against the plain calls that it replaces.

use nvshmem::{Channel, Compare, Field, Grid, Outcome, UnevenExchange, Update};

use crate::harness::{Bench, Contender};

pub fn run(bench: &Bench<'_>) -> Outcome {
    channel(bench)?;
    [1 << 20, 4 << 20, 64 << 20].into_iter().try_for_each(|bytes| uneven(bench, bytes))?;
    grids(bench)?;
    Ok(bench.pe.reclaim().map(drop)?)
}

/// Each even PE sends to the next, which reads in place. The peer is a put with a signal that is
/// awaited, which has no credits, and the floor is a bare put.
fn channel(bench: &Bench<'_>) -> Outcome {
    const BYTES: usize = 1 << 20;
    let (pe, q) = (bench.pe, &bench.queue);
    let to = (pe.id().index() % 2 == 0 && pe.next().index() > 0).then(|| pe.next());
    let channel = Channel::new(pe, pe.world(), to, BYTES, 4)?;
    let (src, dst) = (pe.zeros::<u8>(BYTES)?, pe.zeros(BYTES)?);
    let ours = Contender::new(q, || match (to, channel.sender()) {
        (Some(_), _) => channel.send(q, &src),
        (_, Some(_)) => channel.receive_in_place(q).map(drop),
        _ => Ok(()),
    });
    let put = Contender::new(q, || to.map_or(Ok(()), |to| q.put(dst.at(to), &src)));
    let (signals, mut count) = (pe.signals(1)?, 0);
    let signalled = Contender::new(q, || {
        count += 1;
        match (to, channel.sender()) {
            (Some(to), _) => q.put_signal(dst.at(to), &src, signals.get(0)?, Update::Set(count)),
            (_, Some(_)) => q.wait_signal(signals.get(0)?, Compare::Ge, count),
            _ => Ok(()),
        }
    });
    bench.row("channel", BYTES, ours, Some(signalled), Some(put))
}

/// Each PE sends so many bytes, in rows of 1 KiB. The peer is a dense `all_to_all`.
fn uneven(bench: &Bench<'_>, bytes: usize) -> Outcome {
    const WIDTH: usize = 1024;
    let (pe, q, rows) = (bench.pe, &bench.queue, (bytes / WIDTH) as u32);
    if !bench.wants("all_to_all_v") && !bench.wants("all_to_all_v_skewed") {
        return Ok(());
    }
    let (exchange, size) = (UnevenExchange::new(pe, pe.world())?, pe.size() as u32);
    let (src, dst) = (pe.zeros::<u8>(bytes)?, pe.zeros(bytes * pe.size())?);
    let even = vec![rows / size; pe.size()];
    // Each rank gets half of what the ranks before it have left, and the first gets the last half too.
    let mut skewed = Vec::from_iter((1..=size).map(|rank| rows.checked_shr(rank).unwrap_or(0)));
    skewed[0] += rows - skewed.iter().sum::<u32>();
    let whole = bytes - bytes % pe.size();
    for (case, counts) in [("all_to_all_v", even), ("all_to_all_v_skewed", skewed)] {
        let counts = pe.from_slice(&counts)?;
        let ours = Contender::new(q, || exchange.all_to_all_v(q, &dst, &src, WIDTH, &counts));
        let dense = Contender::new(q, || {
            q.all_to_all(pe.world(), dst.slice(..whole)?, src.slice(..whole)?)
        });
        bench.row(case, bytes, ours, Some(dense), None)?;
    }
    Ok(q.wait()?)
}

/// An array of 256³ complex numbers. The floor is a copy of a PE's box, or of its halo.
fn grids(bench: &Bench<'_>) -> Outcome {
    let (pe, q, extent) = (bench.pe, &bench.queue, [256; 3]);
    let field = |pes, halo| {
        Field::<[f32; 2], 3>::new(
            pe,
            &Grid::new(pe.world(), extent, pes)?.with_halo([halo; 3]).with_periodic([true; 3]),
        )
    };
    let (from, to) = (pe.zeros::<u8>(256 << 19)?, pe.zeros::<u8>(256 << 19)?);
    let row = |case, bytes: usize, ours| {
        let (from, mut to) = (from.slice(..bytes)?, to.slice(..bytes)?);
        bench.row(
            case,
            bytes,
            ours,
            None,
            Some(Contender::new(q, move || q.stream().memcpy_dtod(&from, &mut to))),
        )
    };
    for (case, cuts) in
        [("transpose_slabs", [[0, 1, 1], [1, 0, 1]]), ("transpose_pencils", [[0, 0, 1], [0, 1, 0]])]
    {
        if bench.wants(case) {
            let (src, dst) = (field(cuts[0], 0)?, field(cuts[1], 0)?);
            row(
                case,
                8 * src.view().len(),
                Contender::new(q, move || dst.transpose_from(q, &src)),
            )?;
        }
    }
    if bench.wants("halo") {
        let cube = field([0; 3], 1)?;
        let [a, b, c] = cube.grid().part().map(|range| range.len());
        row(
            "halo",
            16 * (a * b + b * c + a * c),
            Contender::new(q, move || cube.exchange_halo(q)),
        )?;
    }
    Ok(())
}
