//! The examples in the documentation of `nvshmem-device`, which assert on the GPU.

use nvshmem::{Blocks, Channel, Outcome, Pe};

nvshmem::kernels!(struct Examples = "test_rust" {
    count_members, draw_tickets, highest_rank, mirror_ranks, normalise, pass_on, put_and_get,
    send_and_wait, swap_lanes, take_flags
});

#[nvshmem::test(pes = 3)]
fn the_rust_examples_hold(pe: &Pe) -> Outcome {
    let (examples, q, team) = (Examples::load(pe)?, &pe.on(pe.stream())?, pe.world());
    let (block, thread) = (Blocks::new(1, 64), Blocks::new(1, 1));
    let (zeros, mine) = (|| pe.zeros::<u32>(3), || pe.from_slice(&[pe.id().index() as u32; 3]));
    examples.put_and_get(q, block, &zeros()?, &mine()?)?;
    examples.highest_rank(q, block, team, &mine()?)?;
    examples.draw_tickets(q, block, &zeros()?)?;
    examples.send_and_wait(q, thread, &zeros()?, &mine()?, &pe.signals(1)?)?;
    examples.take_flags(q, thread, &zeros()?, &pe.zeros(3)?)?;
    let channel = Channel::new(pe, team, Some(pe.next()), 3, 1)?;
    examples.pass_on(q, block, channel.slots(), channel.state(), &mine()?)?;
    examples.mirror_ranks(q, block)?;
    examples.swap_lanes(q, block)?;
    examples.count_members(q, thread, team, &pe.from_slice(&[1.0; 4])?)?;

    let rows = pe.from_slice(&[2.0; 2048])?;
    examples.normalise(q, Blocks::new(2, 256), &rows)?;
    assert!(q.to_vec(&rows)?.iter().all(|x| (32.0 * x - 1.0).abs() < 1e-6));
    Ok(())
}
