use nvshmem_device::kernel::{Cells, Group, block_idx, math};
use nvshmem_device::{Sum, kernel};

/// Scales each row of 1,024 values to a length of 1, with a block for each row.
#[kernel(threads = 256)]
fn normalise(rows: Cells<f32>) {
    let block = Group::block();
    let quad = 256 * block_idx().x as usize + block.rank();
    let values: [f32; 4] = rows.load_wide(quad);
    let squares = block.reduce(Sum, values.iter().map(|x| x * x).sum::<f32>());
    assert!(squares > 0.0);
    rows.store_wide(quad, values.map(|x| x * math::rsqrt(squares)));
}
