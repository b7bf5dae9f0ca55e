//! A Fourier transform in three dimensions: along each axis in turn, with the array cut into pencils
//! that hold that axis whole.
//!
//! ```sh
//! cargo run --release --example fft -- --pes 8 --size 128,100,90
//! ```
//!
//! Without a GPU, set `NVSHMEM_RS_EMULATE=1`, pass `--lines definition` and leave the size as it is.

mod lines;

use std::error::Error;
use std::f64::consts::TAU;

use clap::Parser;
use nvshmem::{Field, Grid, Job, Pe, Team};

use self::lines::{Complex, Method};

/// Transforms on all PEs and on one, and compares the two.
#[derive(Parser)]
struct Options {
    /// How many PEs to start
    #[arg(long, default_value_t = 4)]
    pes: usize,
    /// The elements along the three axes
    #[arg(long, value_delimiter = ',', default_values_t = [6, 5, 7])]
    size: Vec<usize>,
    /// What transforms the lines
    #[arg(long, value_enum, ignore_case = true, default_value_t = Method::Cufft)]
    lines: Method,
}

/// The whole transform, on the team's first member.
fn fft(
    pe: &Pe,
    team: &Team,
    input: &[Complex],
    size: [usize; 3],
    method: Method,
) -> Result<Vec<Complex>, Box<dyn Error>> {
    let (q, all, whole) = (&pe.on(pe.stream())?, size.map(|len| 0..len), pe.from_slice(input)?);
    let pencils = |pes| Field::new(pe, &Grid::new(team, size, pes)?);
    let fields = [pencils([1, 0, 0])?, pencils([0, 1, 0])?, pencils([0, 0, 1])?];
    if team.rank() == 0 {
        fields[0].put(q, all.clone(), &whole)?;
    }
    q.sync(team)?;

    for (axis, field) in fields.iter().enumerate() {
        if axis > 0 {
            field.transpose_from(q, &fields[axis - 1])?;
        }
        method.transform(pe, q, field.view(), field.shape(), axis)?;
    }

    q.sync(team)?;
    if team.rank() == 0 {
        fields[2].get(q, &whole, all)?;
    }
    Ok(q.to_vec(&whole)?)
}

/// The last element of the transform, from its definition.
fn last_coefficient(input: &[Complex], [nz, ny, nx]: [usize; 3]) -> Complex {
    let sum = input.iter().enumerate().fold([0.0; 2], |[re, im], (i, &element)| {
        let turns = [(i / nx / ny, nz), (i / nx, ny), (i, nx)]
            .map(|(at, len)| (at % len) as f64 / len as f64);
        let ((sine, cosine), [a, b]) =
            ((TAU * turns.iter().sum::<f64>()).sin_cos(), element.map(f64::from));
        [re + a * cosine - b * sine, im + a * sine + b * cosine]
    });
    sum.map(|part| part as f32)
}

fn main() -> Result<(), Box<dyn Error>> {
    let Options { pes, size, lines } = Options::parse();
    let size = <[_; 3]>::try_from(size).map_err(|_| "--size takes three lengths, as in 6,5,7")?;

    Ok(Job::new().pes(pes).run(|pe| {
        let (mut random, len) = (fastrand::Rng::with_seed(1), size.iter().product());
        let input = Vec::from_iter((0..len).map(|_| [random.f32() - 0.5, random.f32() - 0.5]));
        let (_, alone) = pe.world().split_2d(pe.size())?;
        let (spread, single) =
            (fft(pe, pe.world(), &input, size, lines)?, fft(pe, &alone, &input, size, lines)?);
        if pe.id().index() == 0 {
            let is_close = |a: &Complex, b: &Complex| {
                (a[0] - b[0]).hypot(a[1] - b[1]) < 1e-4 * (len as f32).sqrt()
            };
            assert!(
                spread.iter().zip(&single).all(|(a, b)| is_close(a, b)),
                "the two results differ"
            );
            assert!(is_close(&spread[len - 1], &last_coefficient(&input, size)), "both are wrong");
            println!("{} PEs agree with one on {len} coefficients", pe.size());
        }
        Ok(())
    })?)
}
