//! The ways to issue a call.

use std::fmt;

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Way {
    Blocking,
    Stream,
    Graph,
    Thread,
    Warp,
    Block,
    BlockInGraph,
}

use Way::*;

impl Way {
    pub const ALL: &[Self] = &[Blocking, Stream, Graph, Thread, Warp, Block, BlockInGraph];
    /// Those of a call that has no blocking form.
    pub const QUEUED: &[Self] = Self::ALL.split_at(1).1;
    /// Those of a call that has no scoped form.
    pub const BY_HOST: &[Self] = Self::ALL.split_at(3).0;

    pub fn is_captured(self) -> bool {
        matches!(self, Graph | BlockInGraph)
    }
}

impl fmt::Display for Way {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(match self {
            Blocking => "blocking",
            Stream => "on a stream",
            Graph => "in a graph",
            Thread => "by threads",
            Warp => "by warps",
            Block => "by blocks",
            BlockInGraph => "by blocks in a graph",
        })
    }
}

/// Makes a call on the queue of a way.
macro_rules! queued {
    ($rig:expr, $way:expr, $($call:tt)+) => {{
        use crate::way::Way::*;
        match $way {
            Blocking => unreachable!("this call has no blocking form"),
            Stream | Graph => $rig.q.$($call)+,
            Thread => $rig.q.scoped::<nvshmem::Thread>().$($call)+,
            Warp => $rig.q.scoped::<nvshmem::Warp>().$($call)+,
            Block | BlockInGraph => $rig.q.scoped::<nvshmem::Block>().$($call)+,
        }
    }};
}

/// Makes a call that every way has.
macro_rules! via {
    ($rig:expr, $way:expr, $($call:tt)+) => {
        match $way {
            crate::way::Way::Blocking => $rig.pe.$($call)+,
            way => queued!($rig, way, $($call)+),
        }
    };
}
