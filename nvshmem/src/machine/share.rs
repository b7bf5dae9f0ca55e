//! A PE's share of a GPU.

use super::description::Machine;

/// How many of the `reported` multiprocessors this PE can fill while the others on its GPU do the same.
pub(crate) fn multiprocessors(machine: &Machine, reported: u32) -> u32 {
    let sharers = machine.gpu_sharers();
    if machine.is_limited() || sharers == 1 {
        return reported;
    }
    let percent =
        std::env::var("CUDA_MPS_ACTIVE_THREAD_PERCENTAGE").ok().and_then(|text| text.parse().ok());
    // The library accepts shares that add up to more than the GPU only when this is set.
    let overbooked = std::env::var_os("NVSHMEM_IGNORE_CUDA_MPS_ACTIVE_THREAD_PERCENTAGE").is_some();
    let percent = if overbooked { percent.unwrap_or(100.0) } else { 0.0 };
    safe_share(reported, percent, sharers)
}

/// Under MPS the driver reports a process's share, but two shares can be given the same
/// multiprocessors. Grids that fill three quarters of each then fail to be resident together.
fn safe_share(reported: u32, percent: f64, sharers: usize) -> u32 {
    let overbooking = (percent.min(100.0) * sharers as f64 / 100.0).max(1.0);
    ((f64::from(reported) / overbooking / 2.0) as u32).max(1)
}

#[cfg(test)]
mod tests {
    use super::safe_share;

    #[test]
    fn a_pe_counts_on_half_of_a_fair_share() {
        assert_eq!(safe_share(32, 25.0, 4), 16);
        assert_eq!(safe_share(66, 50.0, 4), 16);
        assert_eq!(safe_share(132, 100.0, 8), 8);
        assert_eq!(safe_share(1, 1.0, 48), 1);
    }
}
