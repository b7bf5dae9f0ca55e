//! The examples in the documentation of `nvshmem-device`.

#[path = "../../../../nvshmem-device/doc/atomics.rs"]
mod atomics;
#[path = "../../../../nvshmem-device/doc/cells.rs"]
mod cells;
#[path = "../../../../nvshmem-device/doc/channel.rs"]
mod channel;
#[path = "../../../../nvshmem-device/doc/collectives.rs"]
mod collectives;
#[path = "../../../../nvshmem-device/doc/lanes.rs"]
mod lanes;
#[path = "../../../../nvshmem-device/doc/multicast.rs"]
mod multicast;
#[path = "../../../../nvshmem-device/doc/shared.rs"]
mod shared;
#[path = "../../../../nvshmem-device/doc/signals.rs"]
mod signals;
#[path = "../../../../nvshmem-device/doc/transfers.rs"]
mod transfers;
#[path = "../../../../nvshmem-device/doc/watch.rs"]
mod watch;
