//! The ring shift from a kernel written in Rust, which is in `kernel/`.
#![forbid(unsafe_code)]

use clap::{Parser, ValueEnum};
use nvshmem::{Blocks, Job};

nvshmem::kernels!(struct Ring = "rust_ring");

#[derive(Clone, Copy, ValueEnum)]
enum Scope {
    Thread,
    Warp,
    Block,
}

/// Each PE sends its number to the next, from a Rust kernel.
#[derive(Parser)]
struct Options {
    /// How many PEs to start.
    #[arg(long, default_value_t = 2)]
    pes: usize,
    /// Who issues the put.
    #[arg(long, value_enum, default_value_t = Scope::Block)]
    scope: Scope,
}

const LEN: usize = 1000;

fn main() -> nvshmem::Result<()> {
    let options = Options::parse();
    let one_group = |threads| Blocks::new(1, threads).collective();

    Job::new().pes(options.pes).run(|pe| {
        let ring = Ring::load(pe)?;
        let mine = pe.from_slice(&[pe.id().as_raw(); LEN])?;
        let inbox = pe.from_slice(&[-1; LEN])?;
        let arrived = pe.signals(1)?;

        let q = pe.on(pe.stream())?;
        match options.scope {
            Scope::Thread => ring.shift_thread(&q, one_group(1), &inbox, &mine, &arrived)?,
            Scope::Warp => ring.shift_warp(&q, one_group(32), &inbox, &mine, &arrived)?,
            Scope::Block => ring.shift_block(&q, one_group(256), &inbox, &mine, &arrived)?,
        }

        let received = q.to_vec(&inbox)?;
        println!("PE {} received {}", pe.id(), received[0]);
        assert_eq!(received, [pe.previous().as_raw(); LEN]);
        Ok(())
    })
}
