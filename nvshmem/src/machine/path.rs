//! The paths of operations between two PEs.
//!
//! The rule: make the library's call, unless it is wrong, or ours is at least 1.5 times faster.

use nvshmem_device::PeId;
use nvshmem_launch::topology::{Placement, Reach};

use super::description::Machine;
use super::quirks::Quirk;
use crate::error::{Error, Result};

/// What the path of a put or a get depends on.
#[derive(Clone, Copy, Debug, Default)]
pub(crate) struct TransferKind {
    /// Whether this GPU maps the other PE.
    pub mapped: bool,
    /// Whether the local side is pageable host memory.
    pub pageable: bool,
    pub strided: bool,
    pub with_signal: bool,
    /// Whether it may be left for a later `quiet` to complete.
    pub nbi: bool,
    /// The code of the scope that issues it, if not the host.
    pub scope: Option<u32>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum TransferPath {
    /// The library's put or get. A signal follows by its own path.
    Library { nbi: bool },
    /// The library's put with a signal.
    LibraryWithSignal { nbi: bool },
    /// Our kernel of loads and stores. A signal follows by its own path.
    CopyKernel,
    /// Our kernel that makes the library's device calls, in the scope with this code.
    DeviceCalls(u32),
    /// The library's put or get, from or to a piece of symmetric memory at a time.
    Bounce,
}

#[inline]
pub(crate) fn transfer(machine: &Machine, kind: TransferKind) -> TransferPath {
    const THREAD: u32 = 0;
    match kind {
        TransferKind { scope: Some(scope), .. } => TransferPath::DeviceCalls(scope),
        TransferKind { mapped: false, pageable: true, .. } => TransferPath::Bounce,
        // The library exits on rows that cross the network.
        TransferKind { mapped: false, strided: true, .. } => TransferPath::DeviceCalls(THREAD),
        TransferKind { mapped: false, with_signal: true, nbi, .. } => {
            let nbi = nbi && !machine.quirks.has(Quirk::SignalOvertakesData);
            TransferPath::LibraryWithSignal { nbi }
        }
        TransferKind { mapped: false, nbi, .. } => TransferPath::Library { nbi },
        // It copies rows one by one, in 3 to 5 times the time.
        TransferKind { strided: true, .. } => TransferPath::CopyKernel,
        // The driver would copy from host to host on this thread, after waiting for the stream.
        TransferKind { pageable: false, .. } if machine.has(Placement::HOST_HEAP) => {
            TransferPath::CopyKernel
        }
        // Its non-blocking form forks to a stream that never rejoins, which allocation waits for.
        TransferKind { .. } => TransferPath::Library { nbi: false },
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum SignalPath {
    Library,
    /// Our kernel, which can `complete` an update that a transport carries.
    Kernel {
        complete: bool,
    },
}

/// Whether a transport carries a signal's update, which is then complete only after a `quiet`.
#[inline]
pub(crate) fn posts_signal(machine: &Machine, mapped: bool, add: bool) -> bool {
    !mapped || add && machine.reach() >= Reach::TransportAtomics
}

/// The path of a signal's update. The library only posts one to its transport, where a later update
/// can overtake it; and in a graph it reads the value from a dead stack frame, and has no fence.
#[inline]
pub(crate) fn signal(machine: &Machine, mapped: bool, add: bool, captured: bool) -> SignalPath {
    let complete = posts_signal(machine, mapped, add);
    if complete || captured { SignalPath::Kernel { complete } } else { SignalPath::Library }
}

/// Whether the library's wait for a signal makes the data that came before it visible. If not, its
/// wait for an integer does.
#[inline]
pub(crate) fn has_signal_wait(machine: &Machine) -> bool {
    machine.reach() != Reach::FlushedNetwork || !machine.quirks.has(Quirk::SignalWaitLacksFlush)
}

/// Whether one value can be stored by a put from the caller's stack. If not, a kernel carries it.
#[inline]
pub(crate) fn puts_from_stack(machine: &Machine, mapped: bool, captured: bool) -> bool {
    mapped && !captured && !machine.has(Placement::HOST_HEAP)
}

/// Whether memory from the stream-ordered pool can be registered. A transport refuses it.
pub(crate) fn registers_pool_memory(machine: &Machine) -> bool {
    !machine.has(Placement::PROXY | Placement::IBGDA)
}

const NO_ATOMICS: &str = "its GPUs have no atomics between each other, as is usual over PCIe, and \
    no network transport is up to carry them. Start one (NVSHMEM_REMOTE_TRANSPORT), or use \
    `Update::Set` or `put_value` with a word for each sender";

/// Refuses an addition to a signal on `pe` that another GPU's could undo.
#[inline]
pub(crate) fn admit_signal_add(machine: &Machine, call: &'static str, pe: PeId) -> Result<()> {
    if machine.reach() == Reach::NoAtomics && !machine.shares_gpu(pe) {
        return Err(Error::Unsupported { call, reason: NO_ATOMICS });
    }
    Ok(())
}

/// Refuses an atomic on which the library would fault or exit. `plain_add` is a 64-bit addition
/// that fetches nothing.
#[inline]
pub(crate) fn admit_atomic(machine: &Machine, call: &'static str, plain_add: bool) -> Result<()> {
    let lacks_gdrcopy =
        || machine.has(Placement::NO_GDRCOPY) && machine.quirks.has(Quirk::AtomicsNeedGdrcopy);
    let reason = match machine.reach() {
        Reach::NoAtomics => NO_ATOMICS,
        reach if reach > Reach::NoAtomics && !plain_add && lacks_gdrcopy() => {
            "without GDRCopy, InfiniBand's default transport carries no atomic but a 64-bit \
             addition that fetches nothing. Install GDRCopy, or set NVSHMEM_REMOTE_TRANSPORT=ibdevx"
        }
        _ => return Ok(()),
    };
    Err(Error::Unsupported { call, reason })
}

#[cfg(test)]
mod tests {
    use super::TransferPath::*;
    use super::*;

    fn oldest(reach: Reach, features: u64) -> Machine {
        Machine::example(Machine::OLDEST, reach, features, &[(0, 0), (0, 0), (0, 1)])
    }

    fn newest(reach: Reach, features: u64) -> Machine {
        Machine::example(Machine::NEWEST, reach, features, &[(0, 0), (0, 0), (0, 1)])
    }

    #[test]
    fn transfers() {
        let far = TransferKind::default();
        let near = TransferKind { mapped: true, ..far };
        let signalling = TransferKind { with_signal: true, nbi: true, ..far };
        let (old, new) = (&oldest(Reach::Network, 0), &newest(Reach::Network, 0));
        let host_heap = &oldest(Reach::NativeAtomics, Placement::HOST_HEAP);
        for (machine, kind, expected) in [
            (old, near, Library { nbi: false }),
            (old, TransferKind { nbi: true, with_signal: true, ..near }, Library { nbi: false }),
            (old, TransferKind { pageable: true, ..near }, Library { nbi: false }),
            (old, TransferKind { strided: true, ..near }, CopyKernel),
            (old, TransferKind { scope: Some(2), ..near }, DeviceCalls(2)),
            (host_heap, near, CopyKernel),
            (host_heap, TransferKind { pageable: true, ..near }, Library { nbi: false }),
            (old, TransferKind { nbi: true, ..far }, Library { nbi: true }),
            (old, TransferKind { pageable: true, ..far }, Bounce),
            (old, TransferKind { strided: true, ..far }, DeviceCalls(0)),
            (old, signalling, LibraryWithSignal { nbi: false }),
            (new, signalling, LibraryWithSignal { nbi: true }),
        ] {
            assert_eq!(transfer(machine, kind), expected, "{kind:?}");
        }
    }

    #[test]
    fn signals() {
        let (set, add, posted) = (false, true, SignalPath::Kernel { complete: true });
        for (reach, mapped, update, captured, expected) in [
            (Reach::NativeAtomics, true, add, false, SignalPath::Library),
            (Reach::NativeAtomics, true, set, true, SignalPath::Kernel { complete: false }),
            (Reach::TransportAtomics, true, set, false, SignalPath::Library),
            (Reach::TransportAtomics, true, add, false, posted),
            (Reach::Network, false, set, false, posted),
        ] {
            assert_eq!(signal(&oldest(reach, 0), mapped, update, captured), expected, "{reach:?}");
        }
        assert!(has_signal_wait(&oldest(Reach::Network, 0)));
        assert!(!has_signal_wait(&oldest(Reach::FlushedNetwork, 0)));
        assert!(has_signal_wait(&newest(Reach::FlushedNetwork, 0)));
    }

    #[test]
    fn atomics() {
        let bare = Placement::NO_GDRCOPY;
        // Whether a plain addition, any other atomic, and an addition to another GPU's signal pass.
        for (machine, expected) in [
            (oldest(Reach::NativeAtomics, bare), [true; 3]),
            (newest(Reach::NoAtomics, 0), [false; 3]),
            (oldest(Reach::TransportAtomics, 0), [true; 3]),
            (oldest(Reach::TransportAtomics, bare), [true, false, true]),
            (newest(Reach::FlushedNetwork, bare), [true; 3]),
        ] {
            let [add, other] = [true, false].map(|add| admit_atomic(&machine, "", add).is_ok());
            let [here, there] =
                [1, 2].map(|pe| admit_signal_add(&machine, "", PeId::new(pe)).is_ok());
            assert_eq!(([add, other, there], here), (expected, true), "{:?}", machine.reach());
        }
    }
}
