//! What the library should do without, given the GPUs of a job.

/// How many of a node's GPUs its PEs take in turn.
///
/// Before release 3.9 the library hangs at start-up if some PEs share a GPU and others do not, so
/// some GPUs then stay idle.
pub fn gpus_in_use(pes: usize, gpus: usize) -> usize {
    if pes > gpus { gpus.min(pes / 2) } else { gpus }
}

/// The library's features to switch off, unless the user has chosen.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Defaults {
    /// Starting a network transport takes time, and can fail on a card that the job does not need.
    pub no_network: bool,
    /// Multicast needs a GPU for each PE.
    pub no_multicast: bool,
}

impl Defaults {
    /// For a job on one node, given each PE's GPU.
    ///
    /// `is_coherent` says whether one GPU has peer access to another, with native atomics. Where
    /// one has not, the library sends transfers or atomics through its network transport.
    pub(crate) fn for_one_node<G: Ord>(gpus: &[G], is_coherent: impl Fn(&G, &G) -> bool) -> Self {
        let distinct = std::collections::BTreeSet::from_iter(gpus);
        let reaches_all = |from: &&G| distinct.iter().all(|to| from == to || is_coherent(from, to));
        Self {
            no_network: distinct.iter().all(reaches_all),
            no_multicast: distinct.len() < gpus.len(),
        }
    }

    /// The library's variables that say so.
    pub fn variables(self) -> impl Iterator<Item = (&'static str, &'static str)> {
        let network = self.no_network.then_some(("NVSHMEM_REMOTE_TRANSPORT", "none"));
        network.into_iter().chain(self.no_multicast.then_some(("NVSHMEM_DISABLE_NVLS", "1")))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn every_gpu_in_use_is_shared_or_none_is() {
        for (pes, gpus, used) in [(3, 8, 8), (8, 8, 8), (9, 8, 4), (3, 2, 1), (5, 2, 2), (16, 8, 8)]
        {
            assert_eq!(gpus_in_use(pes, gpus), used, "{pes} PEs on {gpus} GPUs");
        }
    }

    #[test]
    fn the_network_goes_if_every_pair_is_coherent_and_multicast_if_a_gpu_is_shared() {
        // GPUs 0 to 2 are on NVLink, 3 is on PCIe, and 4 reaches 0 but not the other way round.
        let is_coherent = |&from: &u8, &to: &u8| from.max(to) < 3 || (from, to) == (4, 0);
        for (gpus, no_network, no_multicast) in [
            (&[3][..], true, false),
            (&[3, 3], true, true),
            (&[0, 1, 2], true, false),
            (&[0, 1, 2, 0], true, true),
            (&[0, 1, 3], false, false),
            (&[0, 3, 0, 3], false, true),
            (&[4, 0], false, false),
        ] {
            let expected = Defaults { no_network, no_multicast };
            assert_eq!(Defaults::for_one_node(gpus, is_coherent), expected, "{gpus:?}");
        }
    }
}
