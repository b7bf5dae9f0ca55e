//! What Rust kernels have besides NVSHMEM, and the guards that keep them safe.
#![forbid(unsafe_code)]

use nvshmem::{Blocks, Config, Error, Outcome, Pe, Queue};

nvshmem::kernels!(struct Kernels = "test_rust" {
    tallies, shuffles, sharing, local_atomics, maths, shorts, store_on_peer, prints, misuse
});

struct Rig {
    pe: Pe,
    q: Queue,
    kernels: Kernels,
}

fn rig(pe: &Pe) -> nvshmem::Result<Rig> {
    Ok(Rig { pe: pe.clone(), q: pe.on(pe.stream())?, kernels: Kernels::load(pe)? })
}

#[nvshmem::test(pes = 2)]
fn kernels_compute(pe: &Pe) -> Outcome {
    let rig = rig(pe)?;
    let checks = [tallies, shuffles, sharing, local_atomics, maths, shorts, store_on_peer];
    checks.iter().try_for_each(|check| check(&rig))
}

fn tallies(rig: &Rig) -> Outcome {
    let tally = |size: i64| {
        let (ranks, last) = (0..size, size - 1);
        let sum = ranks.clone().sum::<i64>() + (size << 40);
        [sum, 5 - last.min(99), last, ranks.fold(0, |all, rank| all ^ rank), last / 3 + 1, 1, 0, 1]
    };
    for threads in [1, 20, 32, 77, 128] {
        let out = rig.pe.zeros::<[[i64; 8]; 3]>(threads as usize)?;
        rig.kernels.tallies(&rig.q, Blocks::new(1, threads as u32), &out)?;
        let warp = if threads == 77 { [0; 8] } else { tally(threads.min(32)) };
        let expected = vec![[tally(1), warp, tally(threads)]; out.len()];
        assert_eq!(rig.q.to_vec(&out)?, expected, "{threads} threads");
    }
    Ok(())
}

fn shuffles(rig: &Rig) -> Outcome {
    let (out, mut ballots) =
        (rig.pe.zeros::<[[u16; 3]; 4]>(64)?, rig.pe.stream().alloc_zeros::<u32>(64)?);
    let refused = rig.kernels.shuffles(&rig.q, Blocks::new(1, 32), &out, &mut ballots);
    assert!(matches!(refused, Err(Error::InvalidLaunch { .. })), "{refused:?}");
    rig.kernels.shuffles(&rig.q, Blocks::new(1, 64), &out, &mut ballots)?;
    for (rank, (seen, ballot)) in (0..).zip(rig.q.to_vec(&out)?.iter().zip(rig.q.to_vec(&ballots)?))
    {
        let (first, lane): (u16, u16) = (rank / 32 * 32, rank % 32);
        let (up, down) =
            (lane.checked_sub(3).unwrap_or(lane), lane + if lane < 30 { 2 } else { 0 });
        assert_eq!(*seen, [5, up, down, lane ^ 9].map(|lane| [first + lane, 7, !(first + lane)]));
        assert_eq!(ballot, (0..32).map(|lane| u32::from((first + lane) % 5 == 0) << lane).sum());
    }
    Ok(())
}

fn sharing(rig: &Rig) -> Outcome {
    let out = rig.pe.zeros::<[u32; 4]>(80)?;
    rig.kernels.sharing(&rig.q, Blocks::new(2, 40).shared::<u8>(4 * 42 + 3), &out)?;
    let opposites = (0..80).map(|thread| thread / 40 * 1000 + 39 - thread % 40);
    let expected = opposites.map(|word| [word, word + 100, word + 200, 42]);
    assert_eq!(rig.q.to_vec(&out)?, Vec::from_iter(expected));
    Ok(())
}

fn local_atomics(rig: &Rig) -> Outcome {
    let (pe, q) = (&rig.pe, &rig.q);
    let narrow = pe.from_slice(&[0, 0, 0, 0, 0, -1])?;
    let wide = pe.from_slice(&[0, u64::MAX, 0, 0, 0, u64::MAX, 0])?;
    let (floats, counts) = (pe.zeros::<f32>(4)?, pe.zeros::<u32>(5)?);
    rig.kernels.local_atomics(&rig.q, Blocks::new(3, 35), &narrow, &wide, &floats, &counts)?;

    let (sum, xor) = ((-50..55).sum(), (-50..55).fold(0, |all, value| all ^ value));
    assert_eq!(q.to_vec(&narrow)?, [sum, -50, 54, 7, xor, 0]);
    assert_eq!(q.to_vec(&wide)?, [sum as u64, 0, u64::MAX, 7 << 40, xor as u64, 0, 315]);
    assert_eq!((q.to_vec(&floats)?[0], q.to_vec(floats.cast::<f64>()?)?[1]), (52.5, 26.25));
    assert_eq!(q.to_vec(&counts)?, [3, 105, 35, 35, 35]);
    Ok(())
}

fn maths(rig: &Rig) -> Outcome {
    let (singles, doubles) = (rig.pe.zeros::<[f32; 17]>(1)?, rig.pe.zeros::<[f64; 17]>(1)?);
    for (x, y, erf) in
        [(-2.5f64, 3.0f64, -0.999_593_047_982_555), (0.75, 0.5, 0.711_155_633_653_515)]
    {
        rig.kernels.maths(&rig.q, Blocks::new(1, 1), x as f32, y, &singles, &doubles)?;
        let exact = [y.sqrt(), 1.0 / y.sqrt(), x * y + x, x.floor(), x.ceil(), x.trunc()];
        let powers = [x.round_ties_even(), x.exp(), x.exp2(), y.ln(), y.log2(), y.powf(x)];
        let expected =
            [&exact[..], &powers, &[x.sin(), x.cos(), x.atan2(y), x.tanh(), erf]].concat();
        let found = [rig.q.to_vec(&singles)?[0].map(f64::from), rig.q.to_vec(&doubles)?[0]];
        for (found, error) in found.iter().zip([1e-6, 1e-14]) {
            let close = |(a, b): (&f64, &f64)| (a - b).abs() <= error * b.abs();
            assert!(found.iter().zip(&expected).all(close), "{found:?}, not {expected:?}");
        }
    }
    Ok(())
}

fn shorts(rig: &Rig) -> Outcome {
    let out = rig.pe.zeros::<[f32; 3]>(3)?;
    rig.kernels.shorts(&rig.q, Blocks::new(1, 1), [1.1, -0.003, 1001.0], &out)?;
    let halves = [1.099_609_4, -0.003_000_259_4, 1001.0];
    let brains = [1.101_562_5, -0.003_005_981_4, 1000.0];
    assert_eq!(rig.q.to_vec(&out)?, [halves, brains, [1.125, -0.003_906_25, 448.0]]);
    Ok(())
}

fn store_on_peer(rig: &Rig) -> Outcome {
    let word = rig.pe.from_slice(&[-1])?;
    // It has a barrier, so its launch is collective without being asked.
    let refused = rig.kernels.store_on_peer(&rig.q, Blocks::new(1 << 20, 1), &word);
    assert!(matches!(refused, Err(Error::GridTooLarge { .. })), "{refused:?}");
    rig.kernels.store_on_peer(&rig.q, Blocks::new(1, 1), &word)?;
    assert_eq!(rig.q.to_vec(&word)?, [rig.pe.previous().as_raw()]);
    Ok(())
}

/// Only a failed job's output can be compared.
#[nvshmem::test(pes = 1, should_fail = "PE 0: -3 of 00ff, {12.5} 12.50% 1.2e+01")]
fn a_kernel_prints(pe: &Pe) -> Outcome {
    let rig = rig(pe)?;
    rig.kernels.prints(&rig.q, Blocks::new(1, 1), -3i8, 12.5f32)?;
    Ok(rig.q.wait()?)
}

fn misuse(pe: &Pe, which: u32) -> Outcome {
    let (rig, data, signals) = (rig(pe)?, pe.zeros::<i32>(4)?, pe.signals(1)?);
    if pe.id().index() == 0 {
        rig.kernels.misuse(&rig.q, Blocks::new(1, 64), which, &data, &signals)?;
    }
    Ok(rig.q.wait()?)
}

fn no_transport() -> Config {
    Config::new().set("NVSHMEM_REMOTE_TRANSPORT", "none")
}

fn no_gdrcopy() -> Config {
    Config::new().set("NVSHMEM_REMOTE_TRANSPORT", "ibrc").set("NVSHMEM_DISABLE_GDRCOPY", "1")
}

macro_rules! traps {
    ($($name:ident($($option:tt)*) = $which:literal, $message:literal;)*) => {$(
        #[nvshmem::test($($option)*, should_fail = $message)]
        fn $name(pe: &Pe) -> Outcome {
            misuse(pe, $which)
        }
    )*};
}

traps! {
    a_block_with_different_arguments_traps(pes = 1) = 0, "all 64 threads of the group must make";
    a_warp_with_different_arguments_traps(pes = 1) = 1, "all 32 threads of the group must make";
    a_block_that_lacks_a_thread_traps(pes = 1) = 2, "all 64 threads of the group must make";
    a_warp_that_lacks_a_thread_traps(pes = 1) = 3, "all 32 threads of the group must make";
    a_vote_cannot_stand_in_for_a_call(pes = 1) = 4, "all 64 threads of the group must make";
    a_warp_in_different_calls_traps(pes = 1) = 5, "all 32 threads of the group must make";
    a_block_in_different_calls_traps(pes = 3, emulated) = 12, "all 64 threads of the group must make";
    shared_memory_has_bounds(pes = 1) = 6, "is out of bounds for 60 elements";
    a_wide_store_must_be_aligned(pes = 1) = 7, "is not aligned to 8 bytes";
    a_wide_store_has_bounds(pes = 1) = 8, "group 2 of 2 is out of bounds for 4 elements";
    two_groups_in_a_collective_trap(pes = 2, emulated) = 9, "another group of this PE is in a";
    an_atomic_that_no_link_carries_traps(pes = 2, machine = "pcie", config = no_transport) = 10, "no atomic reaches PE 1";
    an_addition_that_could_be_lost_traps(pes = 2, machine = "pcie", config = no_transport) = 11, "no atomic reaches PE 1";
    an_atomic_that_needs_gdrcopy_traps(pes = 2, machine = "infiniband:oldest", config = no_gdrcopy) = 10, "without GDRCopy, only a 64";
}
