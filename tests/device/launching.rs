//! Collective and ordinary launches.

use cudarc::driver::sys::{CUgraphInstantiate_flags, CUstreamCaptureMode};
use cudarc::driver::{LaunchConfig, PushKernelArg};
use nvshmem::{Error, Module, Outcome, Pe, Sum, Update, include_module};

use crate::rig::{Rig, grid, run};

#[nvshmem::test(pes = [1, 2, 4])]
fn launches(pe: &Pe) -> Outcome {
    let rig = Rig::new(pe, Module::load(pe, include_module!("test_cuda"))?)?;
    limits(&rig)?;
    ordinary(&rig)?;
    captured(rig)
}

fn limits(rig: &Rig) -> Outcome {
    let (pe, q, kernel) = (&rig.pe, &rig.q, rig.module.kernel("resident")?);
    let most = kernel.max_blocks(256, 0)?;
    assert!(kernel.max_blocks(256, 48 << 10)? < most && most < kernel.max_blocks(64, 0)?);

    let (arrived, late, total) =
        (pe.zeros::<u32>(1)?, pe.zeros::<u32>(1)?, pe.from_slice(&[most])?);
    q.all_reduce(pe.world(), Sum, &total, &total)?;
    let total = q.to_vec(&total)?[0];
    // SAFETY: these are the kernel's arguments.
    let launch =
        |shape| unsafe { q.launch(&kernel).arg(&arrived).arg(&total).arg(&late).collective(shape) };

    let cube = LaunchConfig { grid_dim: (most, 2, 3), ..grid(1, 256) };
    for (shape, asked) in [(grid(most + 1, 256), most + 1), (cube, most * 6)] {
        let Err(Error::GridTooLarge { blocks, allowed, .. }) = launch(shape) else {
            panic!("{asked} blocks were not refused");
        };
        assert_eq!((blocks, allowed), (asked.into(), most));
    }
    let greedy = LaunchConfig { shared_mem_bytes: 1 << 20, ..grid(1, 32) };
    for shape in [grid(0, 256), grid(1, 0), grid(1, 2048), greedy] {
        let outcome = launch(shape);
        assert!(matches!(outcome, Err(Error::InvalidLaunch { .. })), "{shape:?}: {outcome:?}");
    }

    // Where the blocks land varies from one launch to the next.
    for _ in 0..50 {
        q.write(&arrived, &[0])?;
        q.barrier_all()?;
        launch(grid(most, 256))?;
        assert_eq!(q.to_vec(&late)?, [0], "{total} blocks, {most} a PE, were not all resident");
        q.barrier_all()?;
    }
    Ok(())
}

/// In C such a put is the work of a copy engine, so it must not wait for a multiprocessor here.
#[nvshmem::test(pes = 1)]
fn a_put_from_host_memory_passes_a_full_grid(pe: &Pe) -> Outcome {
    let rig = Rig::new(pe, Module::load(pe, include_module!("test_cuda"))?)?;
    let most = rig.module.kernel("resident")?.max_blocks(256, 0)?;
    let (arrived, late, signals) = (pe.zeros::<u32>(1)?, pe.zeros::<u32>(1)?, pe.signals(1)?);
    let (other, total) = (pe.on(&pe.context().new_stream()?)?, most + 1);
    arrived.allow_races();
    let release = pe.register(vec![total])?.slice(..)?;
    run!(rig, "resident", grid(most, 256), arrived, total, late);
    while pe.get_value(arrived.element(0)?.at(pe.id()))? < most {}
    other.put_signal(arrived.at(pe.id()), &release, signals.get(0)?, Update::Set(1))?;
    assert_eq!(rig.q.to_vec(&late)?, [0], "the grid gave up waiting for the put");
    Ok(other.wait()?)
}

/// Far more blocks than fit at once.
fn ordinary(rig: &Rig) -> Outcome {
    let (pe, kernel) = (&rig.pe, rig.module.kernel("tickets")?);
    let blocks = 4 * kernel.max_blocks(64, 0)?;
    let threads = blocks as usize * 64;
    let (counter, drawn) = (pe.zeros::<u32>(1)?, pe.zeros_max::<u32>(threads)?);
    // SAFETY: these are the kernel's arguments, and each thread has an element.
    unsafe {
        pe.stream()
            .launch_builder(kernel.function())
            .arg(&counter)
            .arg(&drawn)
            .launch(grid(blocks, 64))
    }?;
    rig.q.barrier_all()?;
    // PEs that share a GPU have smaller grids.
    let total = pe.all_gather_value(pe.world(), threads)?.into_iter().sum();
    let expected: usize = if pe.id().index() == 0 { total } else { 0 };
    assert_eq!(rig.q.to_vec(&counter)?, [expected as u32]);
    Ok(())
}

/// A graph keeps its kernel loaded.
fn captured(rig: Rig) -> Outcome {
    let (pe, q) = (rig.pe.clone(), rig.pe.on(rig.pe.stream())?);
    let (counter, drawn) = (pe.zeros::<u32>(1)?, pe.zeros::<u32>(32)?);
    pe.stream().begin_capture(CUstreamCaptureMode::CU_STREAM_CAPTURE_MODE_THREAD_LOCAL)?;
    run!(rig, "tickets", grid(1, 32), counter, drawn);
    let refused = Module::load(&pe, include_module!("test_cuda"));
    assert!(matches!(refused, Err(Error::NotCapturable { .. })));
    let flags = CUgraphInstantiate_flags::CUDA_GRAPH_INSTANTIATE_FLAG_AUTO_FREE_ON_LAUNCH;
    let graph = pe.stream().end_capture(flags)?.ok_or("nothing was captured")?;
    drop(rig);
    pe.reclaim()?;

    (0..3).try_for_each(|_| graph.launch())?;
    q.barrier_all()?;
    let expected = if pe.id().index() == 0 { 3 * 32 * pe.size() } else { 0 };
    assert_eq!(q.to_vec(&counter)?, [expected as u32]);
    Ok(())
}
