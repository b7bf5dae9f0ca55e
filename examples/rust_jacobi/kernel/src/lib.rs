//! The kernels of `jacobi/jacobi.cu`, which explains the layout and the halo exchange, in Rust.
#![no_std]
#![forbid(unsafe_code)]

use core::array::from_fn;

use nvshmem_device::kernel::{Group, block_dim, block_idx, next_pe, previous_pe, thread_idx};
use nvshmem_device::{Compare, SignalSpan, Span, Update, kernel};

// As in solver.rs.
const THREADS: u32 = 256;
const TILE_ROWS: u32 = 4;
const TILE_COLUMNS: u32 = 4 * THREADS;

/// Updates columns `x` to `x + 3` of rows `first` to `last`.
fn relax_columns(next: Span<f32>, grid: Span<f32>, nx: u32, x: u32, first: u32, last: u32) {
    const ROWS: usize = TILE_ROWS as usize;
    let quad_in = |y: u32| y as usize * nx.div_ceil(4) as usize + x as usize / 4;

    // Every load comes before the first store, so that they are all in flight at once.
    let cells: [[f32; 4]; ROWS + 2] =
        from_fn(|i| grid.load_wide(quad_in((first - 1 + i as u32).min(last + 1))));
    let sides: [_; ROWS] = from_fn(|i| {
        let at = 4 * quad_in((first + i as u32).min(last));
        // Past the end of a row lies the next, which may be a halo that is still arriving.
        (grid.load(at - usize::from(x > 0)), grid.load(at + if x + 4 < nx { 4 } else { 0 }))
    });

    for (i, (left, right)) in sides.into_iter().enumerate() {
        let (up, old, down) = (cells[i], cells[i + 1], cells[i + 2]);
        let row = [left, old[0], old[1], old[2], old[3], right];
        let updated = from_fn(|k| {
            // The first and the last column are fixed, and so is the padding.
            let inside = x + k as u32 > 0 && x + k as u32 + 1 < nx;
            if inside { 0.25 * ((up[k] + down[k]) + (row[k] + row[k + 2])) } else { old[k] }
        });
        let y = first + i as u32;
        if y <= last {
            next.store_wide::<4>(quad_in(y), updated);
        }
    }
}

/// One iteration, from `grid` to `next`, with a block for each tile.
#[kernel(threads = THREADS)]
fn relax(
    next: Span<f32>,
    grid: Span<f32>,
    arrived: SignalSpan,
    nx: u32,
    rows: u32,
    rows_above: u32,
    iteration: u64,
) {
    let (block, me) = (Group::block(), Group::thread());
    let across = nx.div_ceil(TILE_COLUMNS);
    let (column, order) = (block_idx().x % across, block_idx().x / across);
    let first = 1 + order.checked_sub(1).unwrap_or((rows - 1) / TILE_ROWS) * TILE_ROWS;
    let last = (first + TILE_ROWS - 1).min(rows);
    let (top, bottom) = (first == 1, last == rows);
    let (top_halo, bottom_halo) = (2 * column as usize, 2 * column as usize + 1);

    if top || bottom {
        if thread_idx().x == 0 {
            if top {
                me.wait_signal(arrived, top_halo, Compare::Ge, iteration);
            }
            if bottom {
                me.wait_signal(arrived, bottom_halo, Compare::Ge, iteration);
            }
        }
        block.sync_threads();
    }

    let start = column * TILE_COLUMNS;
    let x = start + 4 * thread_idx().x;
    if x < nx {
        relax_columns(next, grid, nx, x, first, last);
    }

    let row = |y: u32| {
        let at = y as usize * nx.next_multiple_of(4) as usize + start as usize;
        next.slice(at..at + TILE_COLUMNS.min(nx - start) as usize)
    };
    let sent = Update::Set(iteration + 1);
    // Over a network, this signal could otherwise overtake the last launch's.
    if (top || bottom) && thread_idx().x == 0 {
        me.fence();
    }
    if top {
        block.put_signal(row(rows_above + 1).at(previous_pe()), row(1), arrived, bottom_halo, sent);
    }
    if bottom {
        block.put_signal(row(0).at(next_pe()), row(rows), arrived, top_halo, sent);
    }
}

/// Each thread sums its share of the squared differences. There is a thread for each of `sums`.
#[kernel]
fn squared_change(sums: Span<f64>, after: Span<f32>, before: Span<f32>) {
    let thread = (block_idx().x * block_dim().x + thread_idx().x) as usize;
    let change = |i| f64::from(after.load(i) - before.load(i));
    let changes = (thread..after.len()).step_by(sums.len()).map(change);
    sums.store(thread, changes.map(|change| change * change).sum());
}
