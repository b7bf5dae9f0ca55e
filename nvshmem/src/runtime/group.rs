//! A set of PEs that can hold agreements.

use std::hash::{DefaultHasher, Hash, Hasher};
use std::sync::Mutex;
use std::sync::atomic::AtomicU64;

use nvshmem_device::PeId;

/// A digest that is the same on every PE, since all run the same hasher with the same keys.
pub(crate) fn digest(value: &impl Hash) -> u64 {
    let mut hasher = DefaultHasher::new();
    value.hash(&mut hasher);
    hasher.finish()
}

/// The members of a team, as this member sees them.
#[derive(Debug)]
pub(crate) struct Group {
    /// The same on every member.
    pub id: u64,
    pub members: Box<[PeId]>,
    pub rank: usize,
    /// The exchanges of messages that this member has begun.
    pub exchanges: AtomicU64,
    /// The collectives that this member has queued, with unchecked barriers second; or `None` if other
    /// code may queue some too.
    pub collectives: Option<[AtomicU64; 2]>,
    /// A digest of each member's thread, at the last call where those were compared and differed.
    pub uneven_threads: Mutex<Vec<u64>>,
}

impl Group {
    /// The group as `me` sees it, if `me` is a member. `origin` tells equal sets of PEs apart.
    pub fn new(origin: u64, members: Box<[PeId]>, me: PeId, counted: bool) -> Option<Self> {
        Some(Self {
            id: digest(&(origin, &members)),
            rank: members.iter().position(|&member| member == me)?,
            members,
            exchanges: AtomicU64::new(0),
            collectives: counted.then(Default::default),
            uneven_threads: Mutex::default(),
        })
    }

    pub fn size(&self) -> usize {
        self.members.len()
    }

    pub fn me(&self) -> PeId {
        self.members[self.rank]
    }

    /// The member that is `distance` ranks further on, wrapping round.
    pub fn ahead(&self, distance: usize) -> PeId {
        self.members[(self.rank + distance) % self.size()]
    }

    pub fn rank_of(&self, pe: PeId) -> Option<usize> {
        match self.members.get(pe.index()) {
            Some(&member) if member == pe => Some(pe.index()),
            _ => self.members.iter().position(|&member| member == pe),
        }
    }
}
