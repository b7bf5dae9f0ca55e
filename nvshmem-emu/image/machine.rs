//! The machine that the emulator pretends to be.

use std::ffi::{c_int, c_void};
use std::sync::LazyLock;

use crate::{os, settings};

const VARIABLE: &str = "NVSHMEM_RS_MACHINE";

/// Major, minor and patch numbers.
pub type Release = [c_int; 3];

#[derive(Clone, Copy, Debug, Hash, PartialEq)]
pub enum Kind {
    /// A GPU for each PE and nothing special. It allows whatever some real machine gets right.
    Plain,
    Shared,
    NvSwitch,
    Pcie,
    InfiniBand,
    Mixed,
}

/// Reads a name such as `nvswitch` or `pcie:newest`.
fn parse(text: &str) -> Option<(Kind, Option<Release>)> {
    let text = text.to_lowercase();
    let (name, release) = text.split_once(':').map_or((&*text, None), |(a, b)| (a, Some(b)));
    let kind = match name.trim() {
        "shared" => Kind::Shared,
        "nvswitch" => Kind::NvSwitch,
        "pcie" => Kind::Pcie,
        "infiniband" => Kind::InfiniBand,
        "mixed" => Kind::Mixed,
        _ => return None,
    };
    match release.map(str::trim) {
        None => Some((kind, None)),
        Some("oldest") => Some((kind, Some([3, 4, 5]))),
        Some("newest") => Some((kind, Some([3, 9, 1]))),
        Some(_) => None,
    }
}

static CHOICE: LazyLock<(Kind, Release)> = LazyLock::new(|| {
    let (kind, release) = settings::text(VARIABLE).map_or((Kind::Plain, None), |text| {
        parse(&text).unwrap_or_else(|| {
            fail!(
                "{VARIABLE} is {text:?}; it must be shared, nvswitch, pcie, infiniband or mixed, \
                 which `:oldest` or `:newest` may follow"
            )
        })
    });
    (kind, release.unwrap_or_else(linked_release))
});

/// The release of the library that it pretends to have.
pub fn release() -> Release {
    CHOICE.1
}

/// That of the real library that the program is linked with, or else the oldest.
fn linked_release() -> Release {
    type Query = extern "C" fn(&mut c_int, &mut c_int, &mut c_int);
    let [mut major, mut minor, mut patch] = [3, 4, 5];
    if let Some(real) = os::next_symbol(c"nvshmemx_vendor_get_version_info") {
        // SAFETY: that is the function's signature, and it needs no start-up.
        let real = unsafe { std::mem::transmute::<*mut c_void, Query>(real.as_ptr()) };
        real(&mut major, &mut minor, &mut patch);
    }
    [major, minor, patch]
}

/// Whether its GPUs are joined by a switch that can multicast.
pub fn has_switch() -> bool {
    matches!(CHOICE.0, Kind::NvSwitch | Kind::InfiniBand) && !settings::no_mps()
}

/// Where one PE runs. Both are named by their first PE.
#[derive(Clone, Copy, Debug, Hash, PartialEq)]
pub struct Position {
    pub node: usize,
    pub gpu: usize,
}

/// The library's ways of reaching a peer, with its codes. It takes the worst for the whole job.
#[derive(Clone, Copy, Debug, Hash, PartialEq, PartialOrd)]
pub enum Reach {
    NativeAtomics = 1,
    NoAtomics = 2,
    TransportAtomics = 4,
    Network = 8,
    FlushedNetwork = 16,
}

/// The machine, with a job on it.
#[derive(Debug, Hash)]
pub struct Machine {
    pub kind: Kind,
    pub release: Release,
    pub pes: Vec<Position>,
    pub reach: Reach,
    /// Whether PEs share a GPU without MPS.
    pub limited: bool,
    pub multicast: bool,
    pub nccl: bool,
    pub gdrcopy: bool,
    pub heap_on_host: bool,
    pub heap_grows: bool,
}

impl Machine {
    pub fn new(size: usize) -> Self {
        let ((kind, release), flag) = (*CHOICE, settings::flag);
        let is =
            |name, word: &str| settings::text(name).is_some_and(|it| it.eq_ignore_ascii_case(word));
        let nodes = settings::number("NVSHMEM_RS_EMULATE_NODES");
        require!(nodes != Some(0), "NVSHMEM_RS_EMULATE_NODES is 0; it must be at least 1");
        let pes = spread(kind, release, size, nodes, settings::no_mps());
        let differ = |key: fn(&Position) -> usize| pes.iter().any(|pe| key(pe) != 0);
        let gdrcopy = !flag("NVSHMEM_DISABLE_GDRCOPY");
        let reach = match kind {
            _ if differ(|pe| pe.node) && gdrcopy => Reach::Network,
            _ if differ(|pe| pe.node) => Reach::FlushedNetwork,
            Kind::Pcie if !differ(|pe| pe.gpu) => Reach::NativeAtomics,
            Kind::Pcie if is("NVSHMEM_REMOTE_TRANSPORT", "none") => Reach::NoAtomics,
            Kind::Pcie => Reach::TransportAtomics,
            _ => Reach::NativeAtomics,
        };
        let shared = pes.iter().enumerate().any(|(index, pe)| pe.gpu != index);
        let heap_on_host = is("NVSHMEM_HEAP_KIND", "sysmem");
        let heap_grows = !heap_on_host && !flag("NVSHMEM_DISABLE_CUDA_VMM");
        Self {
            kind,
            release,
            reach,
            limited: shared && settings::no_mps(),
            multicast: has_switch() && heap_grows && !flag("NVSHMEM_DISABLE_NVLS"),
            nccl: kind == Kind::InfiniBand && !shared && !flag("NVSHMEM_DISABLE_NCCL"),
            gdrcopy,
            heap_on_host,
            heap_grows,
            pes,
        }
    }

    pub fn has_transport(&self) -> bool {
        self.reach >= Reach::TransportAtomics
    }

    /// Whether it has a fault that some machines have, and that the given release mends.
    pub fn has_fault_until(&self, mended: Release) -> bool {
        self.kind != Kind::Plain && self.release < mended
    }

    pub fn shares_gpus(&self) -> bool {
        self.pes.iter().enumerate().any(|(index, pe)| pe.gpu != index)
    }

    pub fn on_one_node(&self, pes: &[usize]) -> bool {
        pes.iter().all(|&pe| self.pes[pe].node == self.pes[pes[0]].node)
    }

    pub fn multicasts_to(&self, pes: &[usize]) -> bool {
        self.multicast && pes.len() > 1 && self.on_one_node(pes)
    }
}

/// Places `size` PEs. Before 3.9 the library needs equal nodes, and hangs if some GPUs are shared
/// and others are not, so a mixed machine is then less mixed.
fn spread(
    kind: Kind,
    release: Release,
    size: usize,
    nodes: Option<usize>,
    no_mps: bool,
) -> Vec<Position> {
    let lenient = release >= [3, 9, 0];
    let nodes = nodes.or(match kind {
        _ if no_mps => Some(1),
        Kind::InfiniBand => Some(2),
        Kind::Mixed if lenient => None,
        Kind::Mixed if size >= 4 && size.is_multiple_of(2) => Some(2),
        _ => Some(1),
    });
    // It takes more nodes than asked for until they are equal.
    let each =
        nodes.map(|least| (least..size).find(|n| size.is_multiple_of(*n)).map_or(1, |n| size / n));
    let place = |pe: usize| {
        // Nodes of 3 and of 2 PEs in turn, if they need not be equal.
        let node = each.map_or(pe / 5 * 5 + pe % 5 / 3 * 3, |each| pe / each * each);
        let gpu = match (kind, pe - node) {
            _ if no_mps || kind == Kind::Shared => node,
            (Kind::Mixed, rank) if lenient => {
                if rank < 2 && node.is_multiple_of(5) {
                    node
                } else {
                    pe
                }
            }
            (Kind::Mixed, rank) => {
                node + (rank / 2).min(each.unwrap_or(1).saturating_sub(2) / 2) * 2
            }
            _ => pe,
        };
        Position { node, gpu }
    };
    (0..size).map(place).collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn names_take_any_letter_case_and_blanks() {
        assert_eq!(parse("NVSwitch"), Some((Kind::NvSwitch, None)));
        assert_eq!(parse("pcie : Newest"), Some((Kind::Pcie, Some([3, 9, 1]))));
        assert_eq!([parse("dgx"), parse("pcie:"), parse("pcie:3.5")], [None; 3]);
    }

    #[test]
    fn pes_are_spread_over_nodes_and_gpus() {
        // A digit for each PE, with a blank between GPUs and a bar between nodes.
        for (name, size, nodes, expected) in [
            ("shared", 3, None, "012"),
            ("shared", 4, Some(2), "01|23"),
            ("pcie", 3, None, "0 1 2"),
            ("infiniband", 4, None, "0 1|2 3"),
            ("infiniband", 3, None, "0|1|2"),
            ("infiniband", 1, None, "0"),
            ("nvswitch", 8, Some(3), "0 1|2 3|4 5|6 7"),
            ("mixed:oldest", 5, None, "01 234"),
            ("mixed:oldest", 6, None, "012|345"),
            ("mixed:oldest", 8, None, "01 23|45 67"),
            ("mixed:newest", 3, None, "01 2"),
            ("mixed:newest", 9, None, "01 2|3 4|56 7|8"),
        ] {
            let (kind, release) = parse(name).unwrap();
            let pes = spread(kind, release.unwrap_or([3, 4, 5]), size, nodes, false);
            let draw = |(pe, at): (usize, &Position)| match pe {
                0 => "0".into(),
                _ if at.node == pe => format!("|{pe}"),
                _ if at.gpu == pe => format!(" {pe}"),
                _ => pe.to_string(),
            };
            assert_eq!(pes.iter().enumerate().map(draw).collect::<String>(), expected, "{name}");
        }
    }
}
