//! Kernels that call NVSHMEM's own device API, and assert their results.

use nvshmem::{CudaSource, Module, Outcome, Pe, PeId};

use crate::rig::{Rig, grid, run};

#[nvshmem::test(pes = 4, timeout = 300)]
fn each_family_of_calls_works_in_each_scope(pe: &Pe) -> Outcome {
    let source = CudaSource::new(include_str!("kernels/raw.cu"));
    let rig = Rig::new(pe, Module::compile(pe, &source)?)?;
    let zeros = || pe.zeros::<u64>(8 * pe.size());

    let scoped = ["transfers", "collectives"].into_iter();
    let scoped = scoped.flat_map(|name| [1, 32, 80].map(|threads| (name, threads)));
    for (name, threads) in scoped.chain(["values", "atomics", "waits"].map(|name| (name, 1))) {
        let (a, b, signal) = (zeros()?, zeros()?, pe.signals(1)?);
        run!(rig, name, grid(1, threads), a, b, signal);
        rig.q.wait()?;
    }

    let (a, b) = (zeros()?, zeros()?);
    if let Some(odd) = pe.world().subset(&[1, 3].map(PeId::new))? {
        run!(rig, "teams", grid(1, 1), a, b, odd);
        rig.q.wait()?;
    }
    Ok(())
}
