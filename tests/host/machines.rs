//! What differs between machines, on the emulator's pretend ones. It fails a job on any call that
//! the real library would get wrong there.

use half::{bf16, f16};
use nvshmem::{
    Algorithm, Atomic, Block, Compare, Config, Link, Max, Outcome, Pe, PeId, Sum, Update,
};

use crate::graphs::capture;
use crate::reductions::Reducer;
use crate::support::trial::{Case, Collective, Trials};
use crate::support::{Operator, Way, assert_same, checked, everyone, nobody, pattern, unchecked};

/// Compares the links from PE 0, by their initials, and finds each of `lines` in the description.
fn assert_topology(pe: &Pe, links: &str, lines: &[&str]) {
    let (topology, first) = (pe.topology(), PeId::new(0));
    let initial = |other| format!("{:?}", topology.link(first, other).unwrap()).remove(0);
    assert_eq!(everyone(pe).map(initial).collect::<String>(), links);
    assert_eq!(topology.link(pe.id(), pe.id()), Some(Link::SameGpu));
    assert_eq!(topology.link(first, nobody(pe)), None);
    let text = topology.to_string().split_whitespace().collect::<Vec<_>>().join(" ");
    lines.iter().for_each(|line| assert!(text.contains(line), "no {line:?} in:\n{topology}"));
}

#[nvshmem::test(pes = 4, machine = "shared")]
fn shared_is_one_gpu(pe: &Pe) {
    assert_topology(pe, "SSSS", &["4 PEs on 1 GPU in 1 node", "share a GPU: [0-3] map"]);
}

#[nvshmem::test(pes = 4, machine = " NVSwitch : newest ")]
fn nvswitch_has_multicast(pe: &Pe) {
    assert_topology(pe, "SPPP", &["atomics: native", "multicast: yes", "NCCL: no", "heap: grows"]);
    assert_eq!(pe.library_version(), (3, 9, 1));
}

/// Whatever the environment says.
fn transport() -> Config {
    checked().set("NVSHMEM_REMOTE_TRANSPORT", "ibrc")
}

#[nvshmem::test(pes = 4, machine = "pcie", config = transport)]
fn pcie_has_no_native_atomics(pe: &Pe) {
    assert_topology(pe, "SPPP", &["atomics: by the transport transport: driven by the CPU"]);
}

#[nvshmem::test(pes = 4, machine = "infiniband")]
fn infiniband_has_nodes(pe: &Pe) {
    assert_topology(pe, "SPNN", &["share a node: [0, 1] [2, 3]", "multicast: yes", "NCCL: yes"]);
}

/// Nodes of different sizes must still lay their heaps out alike.
#[nvshmem::test(pes = 5, machine = "mixed:newest")]
fn mixed_is_uneven(pe: &Pe) -> Outcome {
    assert_topology(pe, "SSPNN", &["5 PEs on 4 GPUs in 2 nodes", "share a node: [0-2] [3, 4]"]);
    let trials = Trials::new(pe, 1 << 20)?;
    [pe.world(), pe.node()].iter().try_for_each(|team| trials.all::<u32>(team, Case::of(33)))
}

#[nvshmem::test(pes = 1, machine = "dgx", should_fail = "it must be shared, nvswitch, pcie")]
fn an_unknown_machine_is_refused(_: &Pe) {}

fn library_routes(pe: &Pe) -> nvshmem::Result<Vec<(Way, nvshmem::Team)>> {
    let queue = pe.on(pe.stream())?;
    let route = |algorithm| (Way::Host(queue.clone()), pe.world().with_algorithm(algorithm));
    Ok([Algorithm::Auto, Algorithm::Library].map(route).into())
}

/// Lengths on either side of each that the multicast kernels get wrong or treat differently.
fn multicast_collectives_are_right(pe: &Pe) -> Outcome {
    let (n, trials) = (pe.size(), Trials::new(pe, 4 << 20)?);
    // A large all-gather comes before any large reduction, and the first of each is captured.
    let (wide, q) = (pe.zeros::<f32>(n << 17)?, &trials.queue);
    let (all, one) = (pe.zeros::<f32>(n << 17)?, wide.slice(..1 << 17)?);
    for (_, team) in &library_routes(pe)? {
        let graph = capture(q, || {
            q.all_gather(team, &all, one)?;
            Ok(q.all_reduce(team, Sum, &all, &wide)?)
        })?;
        graph.launch()?;
        q.wait()?;
    }
    for block in [4, 5, 6, (1 << 18) / n / 4 * 4 + 4, (1 << 18) / n + 5] {
        trials.run::<u32>(Collective::AllGather, &library_routes(pe)?, Case::of(block))?;
    }
    for block in [2, 625, 626, (1 << 17) / n + 16, (1 << 17) / n / 32 * 32 + 32] {
        let reducer = Reducer::new(pe, block, library_routes(pe)?)?;
        reducer.check::<i32>(Sum, Operator::Sum)?;
        reducer.check::<u64>(Max, Operator::Max)?;
        reducer.check::<f32>(Sum, Operator::Sum)?;
        reducer.check::<f16>(Sum, Operator::Sum)?;
        reducer.check::<bf16>(Sum, Operator::Sum)?;
    }
    Ok(())
}

#[nvshmem::test(pes = [3, 8], machine = "nvswitch", config = unchecked)]
fn multicast(pe: &Pe) -> Outcome {
    multicast_collectives_are_right(pe)
}

#[nvshmem::test(pes = 4, machine = "nvswitch:newest", config = unchecked)]
fn multicast_on_the_newest_release(pe: &Pe) -> Outcome {
    multicast_collectives_are_right(pe)
}

/// The library exits when it has no slots for the copies of a new team.
#[nvshmem::test(pes = 2, machine = "nvswitch:newest")]
fn copies_of_multicast_teams_count_against_the_limit(pe: &Pe) -> Outcome {
    let mut teams = Vec::new();
    while let Ok(team) = pe.world().split_strided(0, 1, 2) {
        teams.push(team);
    }
    refused!(pe.world().split_strided(0, 1, 2), TeamLimit { limit: 256, reserved: 114 });
    assert_eq!(teams.len(), (256 - 114) / 16);
    teams.pop();
    assert!(pe.world().split_strided(0, 1, 2)?.is_some());
    Ok(())
}

fn too_few_teams() -> Config {
    checked().max_teams(100)
}

#[nvshmem::test(pes = 2, machine = "nvswitch:newest", config = too_few_teams, should_fail = "Give more")]
fn a_limit_below_the_librarys_own_teams_is_refused(_: &Pe) {}

fn no_transport() -> Config {
    checked().set("NVSHMEM_REMOTE_TRANSPORT", "none")
}

#[nvshmem::test(pes = 2, machine = "pcie", config = no_transport)]
fn without_atomics_they_are_refused_and_the_rest_works(pe: &Pe) -> Outcome {
    assert_topology(pe, "SP", &["atomics: none"]);
    let (q, signals, words) = (pe.on(pe.stream())?, pe.signals(1)?, pe.zeros::<u64>(2)?);
    let (signal, far, add) = (signals.get(0)?, words.element(0)?.at(pe.next()), Update::Add(1));
    refused!(q.atomic(far, Atomic::add(1)), Unsupported { call: "atomic" }, "PCIe", "Update::Set");
    refused!(pe.fetch_atomic(words.element(0)?.at(pe.id()), Atomic::fetch()), Unsupported);
    refused!(q.signal(signal, pe.next(), add), Unsupported);
    refused!(q.scoped::<Block>().put_signal(far, words.element(1)?, signal, add), Unsupported);
    refused!(pe.batch().signal(signal, pe.next(), add), Unsupported);

    pe.signal(signal, pe.id(), add)?;
    q.put_value(words.element(1)?.at(pe.id()), 7)?;
    q.barrier_all()?;
    q.put_signal(far, words.element(1)?, signal, Update::Set(5))?;
    q.wait_signal(signal, Compare::Eq, 5)?;
    assert_eq!(q.to_vec(&words)?, [7, 7]);
    Trials::new(pe, 1 << 20)?.all::<u32>(pe.world(), Case::of(5))
}

fn no_gdrcopy() -> Config {
    transport().set("NVSHMEM_DISABLE_GDRCOPY", "1")
}

#[nvshmem::test(pes = 4, machine = "infiniband", config = no_gdrcopy)]
fn without_gdrcopy_only_plain_additions_are_left(pe: &Pe) -> Outcome {
    assert_topology(pe, "SPNN", &["without GDRCopy"]);
    let (q, signals, words) = (pe.on(pe.stream())?, pe.signals(1)?, pe.zeros::<u64>(1)?);
    refused!(pe.fetch_atomic(words.at(pe.id()), Atomic::add(1)), Unsupported, "GDRCopy", "ibdevx");
    refused!(q.atomic(words.cast::<u32>()?.element(0)?.at(pe.next()), Atomic::add(1)), Unsupported);
    q.atomic(words.at(pe.next()), Atomic::add(3))?;
    q.signal(signals.get(0)?, pe.next(), Update::Add(1))?;
    q.wait_signal(signals.get(0)?, Compare::Ge, 1)?;
    assert_eq!(q.to_vec(&words)?, [3]);
    Ok(())
}

#[nvshmem::test(pes = 2, machine = "infiniband")]
fn a_cudarc_slice_is_registered_and_signalled_across_the_network(pe: &Pe) -> Outcome {
    let (q, signals, inbox) = (pe.on(pe.stream())?, pe.signals(1)?, pe.zeros::<u16>(99)?);
    let outbox = pe.register(pe.stream().clone_htod(&pattern::<u16>(pe.id(), 99))?)?;
    q.put_signal_nbi(inbox.at(pe.next()), &outbox, signals.get(0)?, Update::Set(1))?;
    q.wait_signal(signals.get(0)?, Compare::Eq, 1)?;
    assert_same(&q.to_vec(&inbox)?, &pattern(pe.previous(), 99), "the inbox");
    q.quiet()?;
    drop(outbox);
    assert_eq!(pe.reclaim()?.live_allocations, 2);
    Ok(())
}
