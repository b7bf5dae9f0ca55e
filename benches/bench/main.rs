//! Times this crate's calls against the same calls from compiled C, and against plain copies.
//!
//! ```text
//! cargo bench --bench bench -- results.csv --pes 2,4,8
//! ```

mod allocation;
mod apps;
mod batches;
mod collectives;
mod compiling;
mod graphs;
mod harness;
mod header_cost;
mod interpreter;
mod patterns;
mod pytorch;
mod reference;
mod transfers;
mod width;

use std::fs::OpenOptions;
use std::io::Write;
use std::path::PathBuf;

use clap::Parser;
use nvshmem::{Config, Job};
// The compiled C loops are linked into this package's library.
use nvshmem_workspace as _;

use crate::harness::{Bench, HEADER};

/// Times this crate's calls against the same calls from compiled C. It needs a GPU.
#[derive(Parser)]
struct Options {
    /// The CSV file to write
    #[arg(default_value = "bench.csv")]
    output: PathBuf,
    /// The numbers of PEs to run with
    #[arg(long, value_delimiter = ',', default_value = "2,4,8")]
    pes: Vec<usize>,
    /// Run only the cases whose names begin with one of these
    #[arg(long, value_delimiter = ',')]
    cases: Vec<String>,
    /// Instead, measure on the emulator how the host's work grows with the number of PEs
    #[arg(long)]
    width: bool,
    /// Instead, measure how fast the emulator runs kernels, on one PE
    #[arg(long, conflicts_with_all = ["width", "pes"])]
    interpreter: bool,
    /// Passed by `cargo bench`
    #[arg(long, hide = true)]
    bench: bool,
}

fn main() -> nvshmem::Result<()> {
    let options = Options::parse();
    let sizes = if options.interpreter { &[1] } else { &options.pes[..] };
    for (index, &pes) in sizes.iter().enumerate() {
        let job = Job::new().pes(pes).config(Config::new().checked(false));
        let job = if options.width || options.interpreter { job.emulate_nodes(1) } else { job };
        job.run(|pe| {
            let (first, mut output) = (index == 0, None);
            if pe.id().index() == 0 {
                let mut open = OpenOptions::new();
                let mut file = open
                    .create(true)
                    .write(true)
                    .truncate(first)
                    .append(!first)
                    .open(&options.output)?;
                if first {
                    writeln!(file, "{HEADER}")?;
                }
                output = Some(file);
            }
            let bench = Bench::new(pe, &options.cases, output)?;
            if options.width {
                return width::run(&bench);
            }
            if options.interpreter {
                return interpreter::run(&bench);
            }
            if nvshmem::is_emulated() {
                return Err("the emulator gives no timings. Run the benchmark on a GPU".into());
            }
            transfers::run(&bench)?;
            batches::run(&bench)?;
            collectives::run(&bench)?;
            graphs::run(&bench)?;
            patterns::run(&bench)?;
            header_cost::run(&bench)?;
            apps::run(&bench)?;
            compiling::run(&bench)?;
            allocation::run(&bench)
        })?;
    }
    Ok(())
}
