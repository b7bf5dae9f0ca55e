//! Each PE sends its number to the next one, round a ring.
//!
//! ```text
//! cargo run --release --example ring -- --pes 4
//! cargo run --release --example ring -- --pes 4 --scope block
//! ```

#![forbid(unsafe_code)]

use clap::{Parser, ValueEnum};
use nvshmem::{Block, Job, Thread, Warp};

/// Each PE sends its number to the next one, round a ring.
#[derive(Parser)]
struct Options {
    /// How many PEs to start [default: one on each GPU]
    #[arg(long)]
    pes: Option<usize>,
    /// Issue the put from the GPU, by this group of threads, instead of from the host
    #[arg(long)]
    scope: Option<Scope>,
}

#[derive(Clone, Copy, ValueEnum)]
enum Scope {
    Thread,
    Warp,
    Block,
}

fn main() -> nvshmem::Result<()> {
    let options = Options::parse();
    let mut job = Job::new().emulate_without_gpu(true);
    if let Some(pes) = options.pes {
        job = job.pes(pes);
    }

    // Each PE is a process, which goes on from `launch`.
    job.launch()?.run(|pe| {
        // Allocation is collective: every PE gets a buffer of the same shape.
        let mine = pe.from_slice(&[pe.id().index() as i32])?;
        let inbox = pe.from_slice(&[-1])?;

        let queue = pe.on(pe.stream())?;
        let next = inbox.at(pe.next());
        match options.scope {
            None => queue.put(next, &mine)?,
            Some(Scope::Thread) => queue.scoped::<Thread>().put(next, &mine)?,
            Some(Scope::Warp) => queue.scoped::<Warp>().put(next, &mine)?,
            Some(Scope::Block) => queue.scoped::<Block>().put(next, &mine)?,
        }
        // Once the stream is past the barrier, every PE's put has landed.
        queue.barrier_all()?;

        let received = queue.to_vec(&inbox)?[0];
        println!("PE {} received {received}", pe.id());
        assert_eq!(received, pe.previous().index() as i32);
        Ok(())
    })
}
