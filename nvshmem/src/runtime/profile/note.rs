//! What a call does, in words and in bytes.

use std::collections::{BTreeMap, BTreeSet};

use nvshmem_device::PeId;

/// Bytes by the PE that they leave and the PE that they reach.
#[derive(Clone, Debug, Default)]
pub(crate) struct Flows(pub BTreeMap<[PeId; 2], u64>);

impl Extend<([PeId; 2], u64)> for Flows {
    fn extend<I: IntoIterator<Item = ([PeId; 2], u64)>>(&mut self, flows: I) {
        for (pair, bytes) in flows {
            *self.0.entry(pair).or_default() += bytes;
        }
    }
}

impl FromIterator<([PeId; 2], u64)> for Flows {
    fn from_iter<I: IntoIterator<Item = ([PeId; 2], u64)>>(flows: I) -> Self {
        let mut all = Self::default();
        all.extend(flows);
        all
    }
}

#[derive(Debug)]
pub(crate) struct Note {
    pub text: String,
    pub bytes: Option<u64>,
    pub flows: Flows,
}

impl Note {
    /// For a call whose bytes the host does not know.
    pub fn text(text: String) -> Self {
        Self { text, bytes: None, flows: Flows::default() }
    }

    /// For the transfers of PE `me`.
    pub fn transfers(me: PeId, flows: impl IntoIterator<Item = ([PeId; 2], u64)>) -> Self {
        let flows = Flows::from_iter(flows);
        let (bytes, pairs) = (flows.0.values().sum(), Vec::from_iter(flows.0.keys().copied()));
        let peer = |&[from, to]: &[PeId; 2]| if from == me { to } else { from };
        let text = match pairs[..] {
            [[from, to]] if from == me => format!("{bytes} B to PE {to}"),
            [[from, _]] => format!("{bytes} B from PE {from}"),
            _ => match Vec::from_iter(BTreeSet::from_iter(pairs.iter().map(peer)))[..] {
                [peer] => format!("{bytes} B with PE {peer}"),
                ref peers => format!("{bytes} B with {} PEs", peers.len()),
            },
        };
        Self { text, bytes: Some(bytes), flows }
    }
}
