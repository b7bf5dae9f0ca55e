//! Sets of waits, ordering by a group, maxloc, multicast, and what later releases added.

use half::f16;
use nvshmem::{Module, Outcome, Pe, include_module};

use crate::rig::{Rig, SCOPES, grid, run};

const IMAGES: &[&[u8]] = &[
    include_module!("test_cuda"),
    #[cfg(feature = "rust-kernels")]
    include_module!("test_rust"),
];

fn in_each_language(pe: &Pe, check: impl Fn(&Rig) -> Outcome) -> Outcome {
    IMAGES.iter().try_for_each(|image| check(&Rig::new(pe, Module::load(pe, image)?)?))
}

#[nvshmem::test(pes = [1, 3])]
fn every_release_has_these(pe: &Pe) -> Outcome {
    in_each_language(pe, |rig| {
        [watches, deliveries, maxloc, multicast].iter().try_for_each(|check| check(rig))
    })
}

fn watches(rig: &Rig) -> Outcome {
    const NONE: usize = usize::MAX;
    let pe = &rig.pe;
    let (words, status) = (pe.zeros::<i32>(4)?, pe.zeros::<i32>(4)?);
    let (values, indices) = (pe.from_slice(&[5, 6, 7, 8])?, pe.zeros::<usize>(4)?);
    let out = pe.zeros::<usize>(13)?;
    run!(rig, "watches", grid(1, 1), words, values, status, indices, out);
    assert_eq!(rig.q.to_vec(&out)?, [0, NONE, 1, 2, 2, NONE, 1, 0, 2, 2, 2, 0, NONE]);
    Ok(())
}

fn deliveries(rig: &Rig) -> Outcome {
    let pe = &rig.pe;
    for ((scope, threads), fences) in SCOPES.into_iter().flat_map(|it| [(it, false), (it, true)]) {
        let len = threads as usize;
        let (marks, seen, sent) = (pe.zeros::<i32>(len)?, pe.zeros::<i32>(len)?, pe.signals(1)?);
        run!(rig, format!("deliver_{scope}"), grid(1, threads), fences, marks, seen, sent);
        let expected = vec![pe.previous().as_raw() + 1; len];
        assert_eq!(rig.q.to_vec(&seen)?, expected, "by a {scope}, with a fence: {fences}");
    }
    Ok(())
}

fn maxloc(rig: &Rig) -> Outcome {
    let (pe, last) = (&rig.pe, (rig.pe.size() - 1) as f64);
    let me = pe.id().index() as f64;
    let src = pe.from_slice(&[[me, me + 10.0], [-1.0 - me, me], [4.0, me + 20.0]])?;
    let dst = pe.zeros::<[f64; 2]>(3)?;
    for dst in [&dst, &src] {
        run!(rig, "maxloc", grid(1, 40), *pe.world(), *dst, src);
        assert_eq!(rig.q.to_vec(dst)?, [[last, last + 10.0], [-1.0, 0.0], [4.0, 20.0]]);
    }
    Ok(())
}

fn multicast(rig: &Rig) -> Outcome {
    let (pe, me, size) = (&rig.pe, rig.pe.id().as_raw(), rig.pe.size() as i32);
    let table = pe.zeros::<i32>(4 * pe.size())?;
    let floats = pe.from_slice(&[[0.0; 4], [1.0, me as f32, -0.5, 0.0]].concat())?;
    let shorts =
        pe.from_slice(&[[0; 8], [-1 - me as i16, me as i16, 0, 0, 0, 0, 0, 9]].concat())?;
    run!(rig, "multicast", grid(1, 1), *pe.world(), table, floats, shorts);

    assert_eq!(rig.q.to_vec(&table)?, Vec::from_iter((0..size).flat_map(|pe| [pe, 1, 2, -pe])));
    let (count, sum) = (size as f32, (0..size).sum::<i32>() as f32);
    assert_eq!(rig.q.to_vec(&floats)?[..4], [count, sum, -0.5 * count, 0.0]);
    assert_eq!(rig.q.to_vec(&shorts)?[..8], [-1, size as i16 - 1, 0, 0, 0, 0, 0, 9]);
    Ok(())
}

#[nvshmem::test(pes = 1, should_fail = "PE 0: a kernel ended the job with status 3")]
fn a_kernel_can_end_the_job(pe: &Pe) -> Outcome {
    let rig = Rig::new(pe, Module::load(pe, IMAGES[0])?)?;
    run!(rig, "give_up", grid(1, 1), 3);
    Ok(rig.q.wait()?)
}

#[nvshmem::test(pes = 3)]
#[cfg_attr(not(nvshmem_3_7), ignore = "needs NVSHMEM 3.7")]
fn flush_and_float_atomics_need_3_7(pe: &Pe) -> Outcome {
    in_each_language(pe, |rig| {
        let (dst, src) = (pe.zeros::<i32>(64)?, pe.from_slice(&[pe.id().as_raw() + 1; 64])?);
        let (halves, singles, doubles) =
            (pe.zeros::<f16>(1)?, pe.zeros::<f32>(2)?, pe.zeros::<f64>(1)?);
        run!(rig, "newer", grid(1, 64), dst, src, halves, singles, doubles);

        let q = &rig.q;
        assert_eq!(q.to_vec(&dst)?, [pe.previous().as_raw() + 1; 64]);
        let mut fetched = pe.all_gather_value(pe.world(), q.to_vec(&singles)?[1])?;
        fetched.sort_by(f32::total_cmp);
        assert_eq!(fetched, [0.0, 1.5, 3.0]);
        if pe.id().index() == 0 {
            let sums = (q.to_vec(&halves)?[0], q.to_vec(&singles)?[0], q.to_vec(&doubles)?[0]);
            assert_eq!(sums, (f16::from_f32(1.5), 4.5, 0.75));
        }
        Ok(())
    })
}

#[test]
#[cfg_attr(nvshmem_3_7, ignore = "needs an NVSHMEM older than 3.7")]
fn a_call_that_the_sdk_lacks_names_the_release() {
    let source = "#include <nvshmem_rs.cuh>
        using namespace nvshmem_rs;
        __global__ void add(Span<float> sum) { atomic_add(sum.at(0), 0, 1); flush<Warp>(); }";
    let error = nvshmem::CudaSource::new(source).compile(90).unwrap_err().to_string();
    for call in ["atomic addition of floats", "flush"] {
        assert!(error.contains(&format!("{call} needs NVSHMEM 3.7")), "{error}");
    }
}

#[test]
fn the_manual_maps_c_names_to_what_there_is() {
    let sources = |folder: &str| -> String {
        let files = std::fs::read_dir(format!("{}/{folder}", env!("CARGO_MANIFEST_DIR"))).unwrap();
        files.map(|file| std::fs::read_to_string(file.unwrap().path()).unwrap()).collect()
    };
    let languages = ["nvshmem/cuda/nvshmem_rs", "nvshmem-device/src/kernel"].map(sources);
    let (_, table) = include_str!("../../docs/coverage.md").split_once("## In kernels").unwrap();
    let rows: Vec<_> = table.lines().filter(|line| line.starts_with("| ")).collect();
    assert!(rows.len() > 20);
    for (cell, source) in rows.iter().flat_map(|row| row.split(" | ").skip(1).zip(&languages)) {
        for name in cell.split('`').skip(1).step_by(2).flat_map(|path| path.rsplit("::").next()) {
            let declared = ["(", "<"].iter().any(|next| source.contains(&format!(" {name}{next}")));
            assert!(declared, "there is no `{name}`");
        }
    }
}
