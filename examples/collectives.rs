//! The five data collectives, on a table with one row on each PE.
//!
//! ```text
//! cargo run --release --example collectives -- --pes 4
//! ```

#![forbid(unsafe_code)]

use clap::Parser;
use nvshmem::{Job, Max, PeId, Sum};

/// Runs each collective on a small table, and prints what PE 0 gets.
#[derive(Parser)]
struct Options {
    /// How many PEs to start
    #[arg(long, default_value_t = 4)]
    pes: usize,
}

/// An entry of the table. PE 2 holds 20, 21, 22 and so on.
fn entry(row: usize, column: usize) -> usize {
    10 * row + column
}

fn main() -> nvshmem::Result<()> {
    let job = Job::new().pes(Options::parse().pes).emulate_without_gpu(true).launch()?;
    job.run(|pe| {
        let (queue, world) = (pe.on(pe.stream())?, pe.world());
        let (me, size) = (pe.id().index(), pe.size());
        let list = |value: &dyn Fn(usize) -> usize| (0..size).map(value).collect::<Vec<_>>();
        let column_sum = |column| (0..size).map(|row| entry(row, column)).sum();
        let show = |name: &str, found: Vec<usize>, expected: Vec<usize>| {
            assert_eq!(found, expected, "{name}");
            if me == 0 {
                println!("{name}: {found:?}");
            }
        };

        let row = pe.from_slice(&list(&|column| entry(me, column)))?;
        let result = pe.zeros(size)?;

        // No barriers are needed between these: each starts when every PE's stream has reached it.
        let root = size - 1;
        queue.broadcast(world, &result, &row, PeId::new(root))?;
        show("broadcast", queue.to_vec(&result)?, list(&|column| entry(root, column)));

        // An operand can be any part of a buffer. This collects the table's first column.
        queue.all_gather(world, &result, row.slice(..1)?)?;
        show("all_gather", queue.to_vec(&result)?, list(&|row| entry(row, 0)));

        // Each PE gets the column with its own number, which transposes the table.
        queue.all_to_all(world, &result, &row)?;
        show("all_to_all", queue.to_vec(&result)?, list(&|row| entry(row, me)));

        queue.all_reduce(world, Sum, &result, &row)?;
        show("all_reduce", queue.to_vec(&result)?, list(&column_sum));

        // The same sums, of which each PE keeps one.
        let one = result.slice(..1)?;
        queue.reduce_scatter(world, Sum, one, &row)?;
        show("reduce_scatter", queue.to_vec(one)?, vec![column_sum(me)]);

        // The destination may be the source, and `Pe` has a blocking form of each call.
        pe.all_reduce(world, Max, &row, &row)?;
        show("maximum in place", queue.to_vec(&row)?, list(&|column| entry(size - 1, column)));

        // A value on the host needs no buffer.
        show("all_gather_value", pe.all_gather_value(world, me * me)?, list(&|pe| pe * pe));
        Ok(())
    })
}
