//! Dispatch and combine for a mixture of experts, with no host step between them.
//!
//! ```sh
//! cargo run --release --example moe -- --pes 8
//! ```
//!
//! Each PE has 128 tokens of 7,168 values, and each token goes to 8 of 256 experts. A sender claims
//! a slot at the expert with a remote atomic and puts the token there in FP8. The result returns in
//! BF16, and signals say when all have arrived. The kernels are in `moe.cu`, and in Rust in
//! `kernel/`. `layer.rs` launches them. `unfused.rs` has the same layer on an uneven exchange, which
//! is less to write. Without a GPU, set `NVSHMEM_RS_EMULATE=1` and try `--tokens 4 --steps 1`.

mod layer;
mod reference;
mod types;
mod unfused;
mod workload;

use clap::{Parser, ValueEnum};
use nvshmem::Job;

use self::layer::{Language, Layer, TOKENS};
use self::unfused::Unfused;
use self::workload::{Routing, Workload};

/// Sends tokens to their experts and back, and checks every result against the CPU.
#[derive(Parser)]
struct Options {
    /// How many PEs to start
    #[arg(long, default_value_t = 8)]
    pes: usize,
    /// How many tokens each PE has
    #[arg(long, default_value_t = TOKENS as u16, value_parser = clap::value_parser!(u16).range(1..=1024))]
    tokens: u16,
    /// How many steps to run with each routing
    #[arg(long, default_value_t = 10)]
    steps: usize,
    /// Which kernels to run
    #[arg(long, value_enum, ignore_case = true, default_value_t = Language::Cuda)]
    kernels: Language,
    /// Move the tokens with an uneven exchange, between kernels that only compute
    #[arg(long, conflicts_with = "kernels")]
    unfused: bool,
    /// The routings, which take turns
    #[arg(long, value_enum, value_delimiter = ',', default_values_t = Routing::value_variants().to_vec())]
    routing: Vec<Routing>,
}

fn main() -> nvshmem::Result<()> {
    let Options { pes, tokens, steps, kernels, unfused, routing } = Options::parse();

    Job::new().pes(pes).run(|pe| {
        let q = &pe.on(pe.stream())?;
        let step: Box<dyn Fn(&Workload) -> _> = if unfused {
            let layer = Unfused::new(pe, tokens.into())?;
            Box::new(move |workload| layer.step(q, &workload.tokens))
        } else {
            let layer = Layer::new(pe, tokens.into(), kernels)?;
            Box::new(move |workload| layer.step(q, &workload.tokens))
        };
        let workloads = routing.iter().map(|&routing| Workload::new(pe, routing, tokens.into()));
        let workloads = workloads.collect::<Result<Vec<_>, _>>()?;

        for _ in 0..steps {
            workloads.iter().try_for_each(&step)?;
            workloads.iter().try_for_each(|workload| workload.check(q))?;
        }

        // A PE that found a wrong value never gets here.
        pe.barrier_all()?;
        if pe.id().index() == 0 {
            for Workload { routing, .. } in workloads {
                println!("{routing:?} routing: {steps} steps on {} PEs match the CPU", pe.size());
            }
        }
        Ok(())
    })
}
