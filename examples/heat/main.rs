//! The heat equation in three dimensions, with the interior computed while the halo travels.
//!
//! ```sh
//! cargo run --release --example heat -- --pes 8 --size 250,200,301 --steps 100
//! ```
//!
//! The first axis is periodic, and the walls of the others stay at 0. Without a GPU, set
//! `NVSHMEM_RS_EMULATE=1` and leave the size as it is.

use std::error::Error;

use clap::Parser;
use nvshmem::{Blocks, Field, Grid, Job, Pe, Team};

nvshmem::kernels!(struct Kernels = "heat");

/// Solves on all PEs and on one, and compares the two.
#[derive(Parser)]
struct Options {
    /// How many PEs to start
    #[arg(long, default_value_t = 4)]
    pes: usize,
    /// The cells along the three axes
    #[arg(long, value_delimiter = ',', default_values_t = [11, 7, 9])]
    size: Vec<usize>,
    /// How many steps to take
    #[arg(long, default_value_t = 5)]
    steps: usize,
}

/// The whole array after so many steps, on the team's first member.
fn solve(pe: &Pe, team: &Team, size: [usize; 3], steps: usize) -> Result<Vec<f32>, Box<dyn Error>> {
    let (q, kernels) = (&pe.on(pe.stream())?, Kernels::load(pe)?);
    let grid = Grid::new(team, size, [0; 3])?.with_halo([1; 3]).with_periodic([true, false, false]);
    let (mut now, mut next) = (Field::new(pe, &grid)?, Field::new(pe, &grid)?);

    let (all, cells) = (size.map(|len| 0..len), size.iter().product());
    let whole =
        pe.from_slice(&Vec::from_iter((0..cells).map(|cell| (cell * cell % 101) as f32)))?;
    if team.rank() == 0 {
        now.put(q, all.clone(), &whole)?;
    }
    q.sync(team)?;

    let [nz, ny, nx] = grid.part().map(|range| range.len() as u32);
    let blocks = Blocks::covering(now.view().len(), 256);
    for _ in 0..steps {
        // SAFETY: both fields are boxes of that size with a halo of one cell.
        let diffuse =
            |rim| unsafe { kernels.diffuse(q, blocks, next.view(), now.view(), nz, ny, nx, rim) };
        let halo = now.start_halo(q)?;
        diffuse(false)?;
        halo.finish()?;
        diffuse(true)?;
        std::mem::swap(&mut now, &mut next);
    }

    q.sync(team)?;
    if team.rank() == 0 {
        now.get(q, &whole, all)?;
    }
    Ok(q.to_vec(&whole)?)
}

fn main() -> Result<(), Box<dyn Error>> {
    let Options { pes, size, steps } = Options::parse();
    let size = <[_; 3]>::try_from(size).map_err(|_| "--size takes three lengths, as in 11,7,9")?;

    Ok(Job::new().pes(pes).run(|pe| {
        let (_, alone) = pe.world().split_2d(pe.size())?;
        let (spread, single) =
            (solve(pe, pe.world(), size, steps)?, solve(pe, &alone, size, steps)?);
        if pe.id().index() == 0 {
            assert!(spread == single, "the two results differ");
            let mean = spread.iter().map(|&it| f64::from(it)).sum::<f64>() / spread.len() as f64;
            println!("{} PEs agree with one: the mean after {steps} steps is {mean:.3}", pe.size());
        }
        Ok(())
    })?)
}
