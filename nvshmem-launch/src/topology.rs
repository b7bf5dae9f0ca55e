//! What a running job's machine is like. Each PE observes its own part, and all combine them alike.

use std::collections::BTreeMap;
use std::ffi::{c_int, c_void};
use std::hash::{DefaultHasher, Hash, Hasher};
use std::{fmt, fs};

use crate::{Driver, Result};

/// The library's ways of reaching a peer, from the best to the worst. It takes one for the whole job.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub enum Reach {
    /// Every GPU maps every other, with native atomics.
    #[default]
    NativeAtomics = 1,
    /// All are mapped, some without native atomics, and there is no transport to carry those.
    NoAtomics = 2,
    /// All are mapped, and a transport carries every atomic update.
    TransportAtomics = 4,
    /// A transport also carries the transfers of some pairs.
    Network = 8,
    /// The same, and what it has written must be flushed before a kernel reads it.
    FlushedNetwork = 16,
}

/// What one PE sees, as words that it can send to the others.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[repr(C)]
pub struct Placement {
    /// Its GPU's UUID.
    pub gpu: [u64; 2],
    /// The first PE of its node.
    pub node: u64,
    /// A digest of the set of PEs that it maps, which includes itself.
    pub mapped: u64,
    /// The size of that set.
    pub mapped_pes: u64,
    /// The value of a [`Reach`].
    pub reach: u64,
    /// The constants of this type that hold for it.
    pub features: u64,
}

// SAFETY: nothing but `u64`s, so there is no padding and every bit pattern is valid.
unsafe impl bytemuck::Zeroable for Placement {}
// SAFETY: as above.
unsafe impl bytemuck::Pod for Placement {}

/// The library's functions that observing needs. They only read its state.
#[derive(Clone, Copy, Debug)]
#[allow(missing_docs, reason = "each field is the C function of that name")]
pub struct Queries {
    pub nvshmem_n_pes: unsafe extern "C" fn() -> c_int,
    pub nvshmemx_init_status: unsafe extern "C" fn() -> c_int,
    pub nvshmem_team_translate_pe: unsafe extern "C" fn(c_int, c_int, c_int) -> c_int,
    pub nvshmem_ptr: unsafe extern "C" fn(*const c_void, c_int) -> *mut c_void,
    pub nvshmemx_mc_ptr: unsafe extern "C" fn(c_int, *const c_void) -> *mut c_void,
}

/// Offsets in the state that the library gives kernels, and in a team. Both are versioned, and only
/// grow within a major release. No function tells these things.
mod offset {
    pub const PROXY: u64 = 24;
    pub const REACH: u64 = 32;
    pub const HEAP_ON_HOST: u64 = 72;
    pub const TEAMS: u64 = 96;
    pub const IBGDA: u64 = 768;
    pub const NCCL_IN_TEAM: u64 = 96;
}

impl Placement {
    /// It shares its GPU without MPS.
    pub const LIMITED: u64 = 1;
    /// The PEs that it maps have NVLink multicast.
    pub const MULTICAST: u64 = 1 << 1;
    /// The library hands collectives to NCCL.
    pub const NCCL: u64 = 1 << 2;
    /// A transport that the CPU drives is up.
    pub const PROXY: u64 = 1 << 3;
    /// A transport that the GPU drives is up.
    pub const IBGDA: u64 = 1 << 4;
    /// Its only transport is `ibrc`, without GDRCopy.
    pub const NO_GDRCOPY: u64 = 1 << 5;
    /// Its heap was taken whole at start-up.
    pub const FIXED_HEAP: u64 = 1 << 6;
    /// Its heap is in host memory.
    pub const HOST_HEAP: u64 = 1 << 7;

    /// Asks the library and the driver.
    ///
    /// # Safety
    /// The library is running, its context is current and no other thread calls it. `module` is
    /// registered with it, and `symmetric` is an address in its heap.
    pub unsafe fn observe(queries: Queries, module: *mut c_void, symmetric: u64) -> Result<Self> {
        const STATUS_LIMITED: c_int = 3;
        const PROXY_FULL: u32 = 2;
        let [world, shared, node] = [0, 1, 2];
        let (driver, address) = (Driver::load()?, symmetric as *const c_void);
        // SAFETY: the caller's promise covers the library's calls, and the offsets are within what
        // the library has written.
        unsafe {
            let state = driver.global(module, c"nvshmemi_device_state_d")?;
            let first_team: u64 = driver.read(driver.read(state + offset::TEAMS)?)?;
            let proxy = driver.read::<u32>(state + offset::PROXY)? == PROXY_FULL;
            let ibgda = driver.read::<u8>(state + offset::IBGDA)? != 0;
            let features = [
                (Self::LIMITED, (queries.nvshmemx_init_status)() == STATUS_LIMITED),
                (Self::MULTICAST, !(queries.nvshmemx_mc_ptr)(shared, address).is_null()),
                (Self::NCCL, driver.read::<u64>(first_team + offset::NCCL_IN_TEAM)? != 0),
                (Self::PROXY, proxy),
                (Self::IBGDA, ibgda),
                (Self::NO_GDRCOPY, proxy && !ibgda && is_ibrc_without_gdrcopy()),
                (Self::FIXED_HEAP, !driver.is_virtual_memory(symmetric)),
                (Self::HOST_HEAP, driver.read::<u8>(state + offset::HEAP_ON_HOST)? != 0),
            ];
            let is_mapped = |pe: &c_int| !(queries.nvshmem_ptr)(address, *pe).is_null();
            let mapped: Vec<_> = (0..(queries.nvshmem_n_pes)()).filter(is_mapped).collect();
            let mut digest = DefaultHasher::new();
            mapped.hash(&mut digest);
            Ok(Self {
                gpu: driver.current_uuid()?,
                node: (queries.nvshmem_team_translate_pe)(node, 0, world) as u64,
                mapped: digest.finish(),
                mapped_pes: mapped.len() as u64,
                reach: driver.read::<u32>(state + offset::REACH)?.into(),
                features: features.iter().filter(|(_, holds)| *holds).map(|(bit, _)| bit).sum(),
            })
        }
    }
}

/// A transport that uses GDRCopy keeps its device open.
fn is_ibrc_without_gdrcopy() -> bool {
    let transport = crate::variables::text("NVSHMEM_REMOTE_TRANSPORT");
    let files = fs::read_dir("/proc/self/fd").into_iter().flatten().flatten();
    let mut paths = files.filter_map(|file| fs::read_link(file.path()).ok());
    transport.is_none_or(|name| name.eq_ignore_ascii_case("ibrc"))
        && !paths.any(|path| path.to_string_lossy().contains("gdrdrv"))
}

/// Every PE's placement.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Topology {
    /// In order of PE.
    pub pes: Box<[Placement]>,
    /// The worst of any PE.
    pub reach: Reach,
    /// Those of any PE.
    features: u64,
}

impl Topology {
    /// Combines what the PEs observed.
    pub fn new(pes: impl Into<Box<[Placement]>>) -> Self {
        use Reach::*;
        let pes = pes.into();
        let worst = pes.iter().map(|pe| pe.reach).max().unwrap_or_default();
        let known = [NativeAtomics, NoAtomics, TransportAtomics, Network];
        let reach =
            known.into_iter().find(|&reach| worst <= reach as u64).unwrap_or(FlushedNetwork);
        Self { reach, features: pes.iter().fold(0, |all, pe| all | pe.features), pes }
    }

    /// Whether any PE has any of these constants of [`Placement`].
    #[inline]
    pub fn has(&self, features: u64) -> bool {
        self.features & features != 0
    }

    /// The PEs that have the same `key`, in order of their first.
    pub fn groups<K: Ord>(&self, key: impl Fn(&Placement) -> K) -> Vec<Vec<usize>> {
        let mut groups = BTreeMap::<K, Vec<usize>>::new();
        for (index, pe) in self.pes.iter().enumerate() {
            groups.entry(key(pe)).or_default().push(index);
        }
        let mut groups: Vec<_> = groups.into_values().collect();
        groups.sort();
        groups
    }
}

/// Names numbers for a message, folding runs of three or more: "0, 1, 4-9".
pub fn name_numbers(numbers: &[usize]) -> String {
    let name = |run: &[usize]| match run {
        [only] => only.to_string(),
        [first, second] => format!("{first}, {second}"),
        _ => format!("{}-{}", run[0], run[run.len() - 1]),
    };
    numbers.chunk_by(|a, b| a + 1 == *b).map(name).collect::<Vec<_>>().join(", ")
}

impl fmt::Display for Topology {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let count = |n: usize, thing| format!("{n} {thing}{}", if n == 1 { "" } else { "s" });
        let list = |groups: &[Vec<usize>]| {
            let several = groups.iter().filter(|group| group.len() > 1);
            let named: Vec<_> = several.map(|group| format!("[{}]", name_numbers(group))).collect();
            if named.is_empty() { "none".into() } else { named.join(" ") }
        };
        let either = |feature, yes, no| if self.has(feature) { yes } else { no };
        let (gpus, nodes) = (self.groups(|pe| pe.gpu), self.groups(|pe| pe.node));
        let (pes, gpu_count) = (count(self.pes.len(), "PE"), count(gpus.len(), "GPU"));
        writeln!(f, "{pes} on {gpu_count} in {}", count(nodes.len(), "node"))?;
        writeln!(f, "share a node:   {}", list(&nodes))?;
        let mps = either(Placement::LIMITED, ", without MPS", "");
        writeln!(f, "share a GPU:    {}{mps}", list(&gpus))?;
        writeln!(f, "map each other: {}", list(&self.groups(|pe| pe.mapped)))?;
        let atomics = match self.reach {
            Reach::NativeAtomics => "native",
            Reach::NoAtomics => {
                "none: the GPUs lack them between each other, and no transport is up"
            }
            _ => either(
                Placement::NO_GDRCOPY,
                "by the transport, without GDRCopy",
                "by the transport",
            ),
        };
        writeln!(f, "atomics:        {atomics}")?;
        let proxy = either(Placement::PROXY, "driven by the CPU", "none");
        writeln!(f, "transport:      {}", either(Placement::IBGDA, "driven by the GPU", proxy))?;
        writeln!(f, "multicast:      {}", either(Placement::MULTICAST, "yes", "no"))?;
        writeln!(f, "NCCL:           {}", either(Placement::NCCL, "yes", "no"))?;
        let on_gpu = either(Placement::FIXED_HEAP, "of fixed size", "grows");
        write!(f, "heap:           {}", either(Placement::HOST_HEAP, "in host memory", on_gpu))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_description_groups_pes_and_takes_the_worst_reach() {
        let pe = |(gpu, node, reach, features)| Placement {
            gpu: [gpu, 0],
            node,
            mapped: node,
            reach,
            features,
            ..Placement::default()
        };
        let far = (4, 4, 16, Placement::PROXY | Placement::NO_GDRCOPY);
        let topology =
            Topology::new([(9, 0, 8, 0), (9, 0, 8, 0), (2, 0, 8, 0), (3, 0, 8, 0), far].map(pe));
        assert_eq!(topology.reach, Reach::FlushedNetwork);
        let expected = "\
            5 PEs on 4 GPUs in 2 nodes\n\
            share a node:   [0-3]\n\
            share a GPU:    [0, 1]\n\
            map each other: [0-3]\n\
            atomics:        by the transport, without GDRCopy\n\
            transport:      driven by the CPU\n\
            multicast:      no\n\
            NCCL:           no\n\
            heap:           grows";
        assert_eq!(topology.to_string(), expected);
    }
}
