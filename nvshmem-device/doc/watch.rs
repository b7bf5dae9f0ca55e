use nvshmem_device::kernel::{Group, Watch, my_pe, n_pes};
use nvshmem_device::{Compare, PeId, Span, kernel};

/// For one thread. Raises this PE's flag everywhere, then takes each PE's as it comes.
#[kernel(collective)]
fn take_flags(flags: Span<u32>, taken: Span<i32>) {
    for pe in (0..n_pes()).map(PeId::new) {
        Group::thread().atomic_set(flags.at(pe), my_pe().index(), 1);
    }
    let untaken = Watch::new(flags, Compare::Ne, 0).skip(taken);
    while let Some(index) = untaken.wait_until_any() {
        taken.store(index, 1);
    }
    assert!((0..n_pes()).all(|index| taken.load(index) == 1));
}
