//! The calls that wrap one C call.

use nvshmem::{Block, Compare, Outcome, Strides, Update};

use crate::harness::{Bench, Contender};
use crate::reference::*;

const SIZES: [usize; 7] = [8, 256, 4 << 10, 64 << 10, 1 << 20, 16 << 20, 256 << 20];

pub fn run(bench: &Bench<'_>) -> Outcome {
    let (pe, q, next) = (bench.pe, &bench.queue, bench.pe.next());
    let len = SIZES[SIZES.len() - 1] / 4;
    let (sources, destinations, signals) =
        (pe.zeros::<f32>(len)?, pe.zeros::<f32>(len)?, pe.signals(1)?);
    let (signal, blocks) = (signals.get(0)?, q.scoped::<Block>());
    let operands = |bytes| Operands {
        dst: destinations.as_raw(),
        src: sources.as_raw(),
        signal: signal.as_raw(),
        bytes,
        stream: q.as_raw(),
        pe: next.as_raw(),
    };
    macro_rules! row {
        ($case:literal, $bytes:expr, $c:ident, $ours:expr) => {{
            // SAFETY: both buffers are symmetric, and longer than any case's transfer.
            let c = unsafe { c_loop(q, $c, operands($bytes)) };
            bench.close_row($case, $bytes, Contender::new(q, || $ours), c)?
        }};
    }

    for bytes in SIZES {
        let (dst, src) = (destinations.slice(..bytes / 4)?, sources.slice(..bytes / 4)?);
        row!("put", bytes, c_put, q.put(dst.at(next), src));
        row!("get", bytes, c_get, q.get(dst, src.at(next)));
        if [8, 1 << 20, 256 << 20].contains(&bytes) {
            row!("put_blocking", bytes, c_put_blocking, pe.put(dst.at(next), src));
            row!("get_blocking", bytes, c_get_blocking, pe.get(dst, src.at(next)));
            row!("put_by_blocks", bytes, c_put, blocks.put(dst.at(next), src));
        }
    }
    for bytes in [8, 64 << 10, 16 << 20] {
        let (dst, src) = (destinations.slice(..bytes / 4)?, sources.slice(..bytes / 4)?);
        row!("put_nbi", bytes, c_put_nbi, q.put_nbi(dst.at(next), src).and_then(|()| q.quiet()));
        row!("get_nbi", bytes, c_get_nbi, q.get_nbi(dst, src.at(next)).and_then(|()| q.quiet()));
        row!(
            "put_signal",
            bytes,
            c_put_signal,
            q.put_signal(dst.at(next), src, signal, Update::Set(1))
        );
        row!(
            "put_signal_nbi",
            bytes,
            c_put_signal_nbi,
            q.put_signal_nbi(dst.at(next), src, signal, Update::Set(1)).and_then(|()| q.quiet())
        );
    }
    // An empty put makes the checks of any call, and nothing else.
    let none = sources.slice(..0)?;
    bench.row("checks", 0, Contender::new(q, || q.put(none.at(next), none)), None, None)?;
    row!("idle_quiet", 0, c_idle_quiet, q.quiet());
    let column = Strides::rows(8192).dst_stride(1024).src_stride(1024);
    let (one, words) = (destinations.element(0)?, destinations.slice(..4)?.cast::<u32>()?);
    let (word, source) = (words.element(0)?, sources.element(0)?);
    row!(
        "put_column",
        4 * 8192,
        c_put_column,
        q.put_strided(destinations.at(next), &sources, column)
    );
    row!(
        "get_column",
        4 * 8192,
        c_get_column,
        q.get_strided(&destinations, sources.at(next), column)
    );
    row!("put_value_blocking", 4, c_put_value_blocking, pe.put_value(one.at(next), 1.0));
    row!("get_value_blocking", 4, c_get_value_blocking, pe.get_value(source.at(next)).map(drop));
    row!("fetch_signal", 8, c_fetch_signal, pe.fetch_signal(signal).map(drop));
    row!("put_value", 4, c_put_value, q.put_value(one.at(next), 1.0));
    row!("signal_set", 8, c_signal_set, q.signal(signal, next, Update::Set(1)));
    row!("signal_add", 8, c_signal_add, q.signal(signal, next, Update::Add(1)));
    row!("wait_signal", 8, c_wait_signal, q.wait_signal(signal, Compare::Ge, 0));
    row!("wait_until", 4, c_wait_until, q.wait_until(word, Compare::Ge, 0));
    row!("wait_until_all", 16, c_wait_until_all, q.wait_until(words, Compare::Ge, 0));
    row!("wait_until_each", 16, c_wait_until_each, q.wait_until_each(words, Compare::Ge, words));
    row!("team_barrier", 0, c_team_barrier, q.barrier(pe.node()));
    row!("barrier", 0, c_barrier, q.barrier_all());
    row!("sync", 0, c_sync, q.sync_all());
    row!("barrier_blocking", 0, c_barrier_blocking, pe.barrier_all());
    row!("sync_blocking", 0, c_sync_blocking, pe.sync_all());
    Ok(())
}
