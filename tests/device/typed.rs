//! Launches through `kernels!`, the builder's checks, and kernels' names.

use bytemuck::{Pod, Zeroable};
use cudarc::driver::sys::{CUgraphInstantiate_flags, CUstreamCaptureMode};
use cudarc::driver::{DeviceRepr, LaunchArgs, PushKernelArg};
use half::{bf16, f16};
use nvshmem::{Blocks, Buffer, CudaSource, Error, Module, Outcome, Pe, Queue};

#[derive(Clone, Copy, Pod, Zeroable)]
#[repr(C, align(16))]
struct Affine {
    scale: f32,
    offset: f32,
    padding: [u32; 2],
}

// SAFETY: it is plain data with C's layout.
unsafe impl DeviceRepr for Affine {}

type Colour = [u8; 3];

nvshmem::kernels!(struct Typed = "test_typed");

const MAP: Affine = Affine { scale: 2.0, offset: 0.5, padding: [0; 2] };

fn one() -> Blocks {
    Blocks::new(1, 1)
}

#[track_caller]
fn assert_refused<T: std::fmt::Debug>(outcome: nvshmem::Result<T>, part: &str) {
    let error = outcome.unwrap_err().to_string();
    assert!(error.contains(part), "{error}");
}

#[nvshmem::test(pes = 2)]
fn typed_launches(pe: &Pe) -> Outcome {
    let (k, q) = (Typed::load(pe)?, pe.on(pe.stream())?);
    arguments_arrive(pe, &q, &k)?;
    shapes(pe, &q, &k)?;
    names(pe, &q, &k)?;
    the_builder_checks(pe, &q, &k)?;
    graphs_pin(pe, &q, k)
}

fn arguments_arrive(pe: &Pe, q: &Queue, k: &Typed) -> Outcome {
    let (out, half) = (pe.zeros::<f64>(11)?, f16::from_f32(0.25));
    // SAFETY: the kernel has as many values as the span has elements.
    unsafe {
        k.numbers(
            q,
            one(),
            &out,
            -1,
            2,
            -3,
            1 << 40,
            1.5,
            2.5,
            true,
            half,
            1,
            [0.0, 7.0],
            [0, 0, 9],
            0,
        )
    }?;
    let expected = [-1.0, 2.0, -3.0, 2f64.powi(40), 1.5, 2.5, 1.0, 0.25, 1.0, 7.0, 9.0];
    assert_eq!(q.to_vec(&out)?, expected);

    let (input, symmetric) = (q.stream().clone_htod(&[1.0f32; 70])?, pe.zeros::<f32>(70)?);
    let (mut output, maps) = (q.stream().alloc_zeros::<f32>(70)?, pe.from_slice(&[MAP; 2])?);
    let three = pe.from_slice(&[bf16::from_f32(3.0)])?;
    // SAFETY: each pointer leads to as many elements as its kernel uses.
    unsafe {
        k.transform(q, Blocks::covering(70, 32), &symmetric, &input, 70, MAP)?;
        k.load_(q, one(), symmetric.element(0)?, &maps, std::ptr::null::<bf16>())?;
        k.load_(q, one(), symmetric.element(1)?, &maps, &three)?;
        k.transform(q, Blocks::covering(70, 32), &mut output, &symmetric, 70, MAP)?;
    }
    assert_eq!(q.stream().clone_dtoh(&output)?, [&[1.5, 6.5][..], &[5.5; 68]].concat());

    let tensor = |view: nvshmem::View<f32>| {
        pe.from_dlpack::<f32>(view.to_dlpack::<dlpark::versioned::Dlpack>(&[1])?)
    };
    let (mut to, from) = (tensor(symmetric.element(0)?)?, tensor(symmetric.element(2)?)?);
    // SAFETY: each tensor has one element.
    unsafe { k.transform(q, one(), &mut to, &from, 1, MAP) }?;
    assert_eq!(q.to_vec(&to)?, [5.5]);

    let (inbox, arrived) = (pe.zeros::<i32>(1)?, pe.signals(1)?);
    // SAFETY: there is an element and a signal, and both PEs launch it.
    unsafe { k.ring_bcast(q, Blocks::resident(256), &inbox, &arrived, pe.world(), pe.world()) }?;
    let most = k.kernel("ring_bcast")?.max_blocks(256, 0)? as i32;
    assert_eq!(q.to_vec(&inbox)?, [2 * most + pe.previous().as_raw()]);
    Ok(())
}

fn shapes(pe: &Pe, q: &Queue, k: &Typed) -> Outcome {
    let cells = pe.zeros::<u32>(11 * 7)?;
    // SAFETY: the kernel checks its bounds, and each launch that is accepted has a word a thread.
    let mark = |blocks| unsafe { k.mark(q, blocks, &cells, 11) };
    mark(Blocks::tiling([11, 7], [4, 2]).shared::<u32>(8))?;
    mark(Blocks::covering(0, 32))?;
    assert_eq!(q.to_vec(&cells)?, (0..77).collect::<Vec<_>>());

    let too_many = k.kernel("mark")?.max_blocks(32, 128)? as usize + 1;
    let beyond = Blocks::new(too_many, 32).shared::<u32>(32);
    assert!(matches!(mark(beyond.collective()), Err(Error::GridTooLarge { .. })));
    mark(beyond)?;
    for (blocks, part) in [
        (Blocks::covering(5, 0), "a block of 0 threads"),
        (Blocks::tiling([1, 1], [64, 64]), "a block of 4096 threads"),
        (Blocks::tiling([1; 3], [1, 1, 65]), "64 along z"),
        (Blocks::new(1 << 32, 1), "[4294967296, 1, 1] blocks"),
        (Blocks::tiling([1, 65_536], [1, 1]), "[1, 65536, 1] blocks"),
        (one().shared::<u64>(usize::MAX), "shared memory"),
        (Blocks::new(0, 1).collective(), "has no blocks"),
    ] {
        assert_refused(mark(blocks), part);
    }
    Ok(q.wait()?)
}

fn names(pe: &Pe, q: &Queue, k: &Typed) -> Outcome {
    let (ints, float) = (pe.zeros::<i32>(8)?, pe.zeros::<f32>(1)?);
    // SAFETY: each kernel writes one element.
    unsafe {
        k.step_float_4(q, one(), &float)?;
        k.app_step(q, one(), ints.element(0)?)?;
        k.step_int_8(q, one(), ints.element(1)?)?;
        k.hidden(q, one(), ints.element(2)?)?;
        k.fill_int(q, one(), ints.element(3)?, 5)?;
        k.fill_float(q, one(), ints.element(4)?, 5.0)?;
        for (at, name) in (5..).zip(["app::step", "step<int,8>", "hidden"]) {
            q.launch(&k.kernel(name)?).arg(&ints.element(at)?).enqueue(one())?;
        }
    }
    assert_eq!(
        (q.to_vec(&ints)?, q.to_vec(&float)?),
        (vec![-1, 8, 77, 5, -5, -1, 8, 77], vec![4.0])
    );
    assert_refused(k.kernel("step"), "app::step; step<float, 4>; step<int, 8>");
    assert_refused(k.kernel("fill"), "fill(int*, float); fill(int*, int)");
    assert_refused(k.kernel("ring"), " ring_bcast,");
    Ok(())
}

fn the_builder_checks(pe: &Pe, q: &Queue, k: &Typed) -> Outcome {
    let (transform, cells) = (k.kernel("transform")?, pe.from_slice(&[1.0f32])?);
    let start = || q.launch(&transform).arg(&cells).arg(&cells);
    for (launch, part) in [
        (start(), "takes 4 arguments, and was given 2: parameter 3 (`unsigned int n`) is missing"),
        (start().arg(&1u32).value(&MAP).arg(&0), "takes 4 arguments, and was given 5"),
        (
            start().arg(&1usize).value(&MAP),
            "parameter 3 (`unsigned int n`) has 4 bytes, and the `usize` given for it has 8",
        ),
        (start().arg(&cells).value(&MAP), "the `Buffer<f32>` given for it is a span"),
        (start().arg(&1u32).value(&[0f32; 2]), "(`const Affine map`) has 16 bytes"),
        (start().arg(&1u32).arg(pe.world()), "the `Team` given for it has 4"),
    ] {
        // SAFETY: it is refused.
        assert_refused(unsafe { launch.enqueue(one()) }, part);
    }
    // SAFETY: these are the kernel's arguments.
    unsafe { start().arg(&1u32).arg(&MAP).enqueue(one()) }?;
    assert_eq!(q.to_vec(&cells)?, [2.5]);
    // SAFETY: and so are these.
    unsafe { q.launch(&transform).arg(Twice(&cells)).arg(&1u32).arg(&MAP).enqueue(one()) }?;
    assert_eq!(q.to_vec(&cells)?, [5.5]);
    Ok(())
}

/// One argument for two parameters.
struct Twice<'a>(&'a Buffer<f32>);

// SAFETY: it pushes only what may be pushed.
unsafe impl<'a> PushKernelArg<Twice<'a>> for LaunchArgs<'a> {
    fn arg(&mut self, twice: Twice<'a>) -> &mut Self {
        self.arg(twice.0).arg(twice.0)
    }
}

/// The graph alone holds the kernel, and the memory that one launch of each kind reads.
fn graphs_pin(pe: &Pe, q: &Queue, k: Typed) -> Outcome {
    let (out, slice) = (pe.zeros::<f32>(3)?, q.stream().alloc_zeros::<f32>(1)?);
    let (first, second) = (pe.from_slice(&[1.0f32])?, pe.from_slice(&[2.0f32])?);
    let (maps, transform) = (pe.from_slice(&[MAP])?, k.kernel("transform")?);
    pe.reclaim()?;
    q.stream().begin_capture(CUstreamCaptureMode::CU_STREAM_CAPTURE_MODE_THREAD_LOCAL)?;
    // SAFETY: each pointer leads to an element.
    unsafe {
        k.transform(q, one(), out.element(0)?, &first, 1, MAP)?;
        let launch = q.launch(&transform);
        launch.arg(&out.element(1)?).arg(&second).arg(&1u32).value(&MAP).enqueue(one())?;
        k.load_(q, one(), out.element(2)?, &maps, std::ptr::null::<bf16>())?;
        assert_refused(k.transform(q, one(), &out, &slice, 1, MAP), "cudarc slice");
    }
    let flags = CUgraphInstantiate_flags::CUDA_GRAPH_INSTANTIATE_FLAG_AUTO_FREE_ON_LAUNCH;
    let graph = q.stream().end_capture(flags)?.ok_or("nothing was captured")?;
    drop((first, second, maps, transform, k));
    pe.reclaim()?;
    // These would take the place of whatever had been freed.
    let _others = (0..32).map(|_| pe.from_slice(&[9.0f32; 4])).collect::<Result<Vec<_>, _>>()?;
    graph.launch()?;
    assert_eq!(q.to_vec(&out)?, [2.5, 4.5, 0.5]);
    Ok(())
}

/// The header keeps its size and, as likely as not, its time.
#[nvshmem::test(pes = 1)]
fn compiled_kernels_follow_their_headers(pe: &Pe) -> Outcome {
    let (q, out, dir) = (pe.on(pe.stream())?, pe.zeros::<f32>(1)?, tempfile::tempdir()?);
    let text = "#include <base.h>
        template <class T, int N> __global__ void scale(T* out, T factor) { *out = BASE + N * factor; }";
    let source = CudaSource::new(text).include(dir.path()).instantiate("scale<float, 4>");
    for base in [1, 1, 2] {
        std::fs::write(dir.path().join("base.h"), format!("#define BASE {base}"))?;
        let scale = Module::compile(pe, &source)?.kernel("scale<float, 4>")?;
        // SAFETY: the first launch has the kernel's arguments, and the second is refused.
        unsafe {
            q.launch(&scale).arg(&out).arg(&1.5f32).enqueue(one())?;
            if base == 2 {
                let outcome = q.launch(&scale).arg(&out).arg(&1.5).enqueue(one());
                assert_refused(
                    outcome,
                    "2 (`float factor`) has 4 bytes, and the `f64` given for it",
                );
            }
        }
        assert_eq!(q.to_vec(&out)?, [base as f32 + 6.0]);
    }
    Ok(())
}
