//! The same layer on an `UnevenExchange`: its kernels do not communicate, and it needs no signal.

use nvshmem::{Blocks, Buffer, Pe, Queue, UnevenExchange};

use super::layer::Tokens;
use super::types::{Bf16Pack, Message, PACKS, Progress, Route, THREADS, TOP_K};

nvshmem::kernels!(struct Kernels = "moe");

const EXPERT_BLOCKS: usize = 256;

/// A choice is one of a token's experts. Here they are sorted by that expert's PE.
pub struct Unfused {
    kernels: Kernels,
    exchange: UnevenExchange,
    counts: Buffer<u32>,
    chosen_tokens: Buffer<u32>,
    chosen_experts: Buffer<i16>,
    /// Where each choice has gone in that order.
    places: Buffer<u32>,
    outbox: Buffer<Message>,
    inbox: Buffer<Message>,
    experts: Buffer<i16>,
    results: Buffer<Bf16Pack>,
    returned: Buffer<Bf16Pack>,
}

impl Unfused {
    /// Allocates for so many tokens a PE in the worst routing, in which all go to one PE. Collective.
    pub fn new(pe: &Pe, tokens: usize) -> nvshmem::Result<Self> {
        let (choices, most) = (tokens * TOP_K, pe.size() * tokens * TOP_K);
        Ok(Self {
            kernels: Kernels::load(pe)?,
            exchange: UnevenExchange::new(pe, pe.world())?,
            counts: pe.zeros(pe.size())?,
            chosen_tokens: pe.zeros(choices)?,
            chosen_experts: pe.zeros(choices)?,
            places: pe.zeros(choices)?,
            outbox: pe.zeros(tokens)?,
            inbox: pe.zeros(most)?,
            experts: pe.zeros(most)?,
            results: pe.zeros(most * PACKS)?,
            returned: pe.zeros(choices * PACKS)?,
        })
    }

    /// Queues one step and returns at once. Collective.
    pub fn step(
        &self,
        q: &Queue,
        Tokens { values, routes, output }: &Tokens,
    ) -> nvshmem::Result<()> {
        assert_eq!(
            routes.len(),
            self.outbox.len(),
            "the layer was made for another number of tokens"
        );
        let Self { kernels: k, exchange, counts, chosen_tokens, chosen_experts, places, .. } = self;
        let Self { outbox, inbox, experts, results, returned, .. } = self;
        let blocks = |count| Blocks::new(count, THREADS as u32);
        let total = exchange.offsets().element(counts.len())?;

        // SAFETY: `new` sized the buffers for these grids, and `Tokens::new` checked the routes.
        unsafe {
            k.sort_choices(q, blocks(1), counts, chosen_tokens, chosen_experts, places, routes)?;
            k.quantise_tokens(q, blocks(routes.len()), outbox, values)?;
            exchange.all_to_all_v(q, experts, chosen_experts, 1, counts)?;
            exchange.all_to_all_v_indexed(q, inbox, outbox, 1, counts, chosen_tokens)?;
            k.run_received(
                q,
                blocks(EXPERT_BLOCKS.min(inbox.len())),
                results,
                inbox,
                experts,
                total,
            )?;
            exchange.reverse(q, returned, results, PACKS)?;
            k.combine_returned(
                q,
                Blocks::covering(output.len(), THREADS as u32),
                output,
                returned,
                places,
                routes,
            )
        }
    }
}
