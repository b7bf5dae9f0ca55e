//! Lays the PEs out as a grid, and adds up their numbers along its rows and columns.
//!
//! ```text
//! cargo run --release --example teams -- --pes 6
//! ```

#![forbid(unsafe_code)]

use clap::Parser;
use nvshmem::{Job, PeId, Sum, Team};

/// The PEs in one row of the grid.
const WIDTH: usize = 2;

/// Adds up the PEs' numbers along the rows and columns of a grid.
#[derive(Parser)]
struct Options {
    /// How many PEs to start
    #[arg(long, default_value_t = 4)]
    pes: usize,
}

/// What a sum over the team should come to.
fn sum_of_members(team: &Team) -> usize {
    team.members().iter().map(|pe| pe.index()).sum()
}

fn main() -> nvshmem::Result<()> {
    let job = Job::new().pes(Options::parse().pes).emulate_without_gpu(true).launch()?;
    job.run(|pe| {
        let queue = pe.on(pe.stream())?;
        // All PEs allocate together, even what only some teams will use.
        let mine = pe.from_slice(&[pe.id().index()])?;
        let (row_sum, column_sum, total) = (pe.zeros(1)?, pe.zeros(1)?, pe.zeros(1)?);

        // Each PE gets its own row and its own column. The rows then work side by side.
        let (row, column) = pe.world().split_2d(WIDTH)?;
        queue.all_reduce(&row, Sum, &row_sum, &mine)?;
        queue.all_reduce(&column, Sum, &column_sum, &mine)?;

        let sums = (queue.to_vec(&row_sum)?[0], queue.to_vec(&column_sum)?[0]);
        println!("PE {}: row sum {}, column sum {}", pe.id(), sums.0, sums.1);
        assert_eq!(sums, (sum_of_members(&row), sum_of_members(&column)));

        // A team can hold any PEs. Every PE makes the call, and those left out get `None`.
        let leaders: Vec<_> = (0..pe.size()).step_by(WIDTH).map(PeId::new).collect();
        if let Some(leaders) = pe.world().subset(&leaders)? {
            queue.all_reduce(&leaders, Sum, &total, &row_sum)?;
        }

        // Operations name PEs by their number in the job, which `Team::pe` finds from a rank.
        queue.broadcast(&row, &total, &total, row.pe(0)?)?;
        let total = queue.to_vec(&total)?[0];
        assert_eq!(total, sum_of_members(pe.world()));
        if pe.id().index() == 0 {
            println!("the row leaders add up to {total}");
        }
        Ok(())
    })
}
