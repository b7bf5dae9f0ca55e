//! Passes chunks down a line of PEs, through channels instead of barriers.
//!
//! PE 0 produces, the last PE consumes, and those between pass each chunk on from where it arrived.
//! A channel holds only a few chunks, so a slow PE holds back those before it. The host queues all of it
//! without waiting.
//!
//! ```text
//! cargo run --release --example pipeline -- --pes 4 --chunks 100
//! ```

#![forbid(unsafe_code)]

use clap::Parser;
use nvshmem::{Channel, Job};

/// The elements in a chunk.
const CHUNK: usize = 1024;
/// The chunks by which a PE may be ahead of the next.
const CAPACITY: usize = 2;

/// Passes chunks from the first PE to the last.
#[derive(Parser)]
struct Options {
    /// How many PEs to start
    #[arg(long, default_value_t = 2, value_parser = clap::value_parser!(u16).range(2..))]
    pes: u16,
    /// How many chunks to send
    #[arg(long, default_value_t = 20)]
    chunks: u16,
}

fn main() -> nvshmem::Result<()> {
    let options = Options::parse();
    let chunks = usize::from(options.chunks);

    Job::new().pes(options.pes.into()).emulate_without_gpu(true).run(|pe| {
        let queue = pe.on(pe.stream())?;
        let (produces, consumes) = (pe.id().index() == 0, pe.next().index() == 0);
        let message: Vec<u32> = (1..).take(chunks * CHUNK).collect();

        // The producer's holds the message, and the consumer's will.
        let whole = if produces { pe.from_slice(&message)? } else { pe.zeros(message.len())? };
        let line = Channel::new(pe, pe.world(), (!consumes).then(|| pe.next()), CHUNK, CAPACITY)?;

        for i in 0..chunks {
            let chunk = whole.slice(i * CHUNK..(i + 1) * CHUNK)?;
            if produces {
                line.send(&queue, chunk)?;
            } else if consumes {
                line.receive(&queue, chunk)?;
            } else {
                line.send(&queue, line.receive_in_place(&queue)?)?;
            }
        }

        queue.wait()?;
        if consumes {
            assert!(queue.to_vec(&whole)? == message, "the message changed on the way");
            println!("PE {} received {chunks} chunks, at most {CAPACITY} behind", pe.id());
        }
        Ok(())
    })
}
