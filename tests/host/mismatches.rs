//! Collectives that differ between the members, outside checked mode. Each ends its sequence, so
//! each has a duplicate of its own, and the job can only fail.

use nvshmem::{Algorithm, Buffer, Config, Max, Outcome, Pe, PeId, Queue, Sum, Team};

use crate::graphs::capture;
use crate::support::{A_WHILE, unchecked};

fn many_teams() -> Config {
    unchecked().max_teams(64)
}

/// Ends a job whose stream may be held for good, once the other PEs have made their checks too.
fn as_expected() -> Outcome {
    std::thread::sleep(15 * A_WHILE);
    Err("all went as expected".into())
}

/// Makes the call, which is another on the PE that `differs`.
type Case = fn(&Queue, &Team, [&Buffer<u32>; 2], bool) -> nvshmem::Result<()>;

fn sum(q: &Queue, team: &Team, [dst, src]: [&Buffer<u32>; 2], len: usize) -> nvshmem::Result<()> {
    q.all_reduce(team, Sum, dst.slice(..len)?, src.slice(..len)?)
}

const CASES: [(&str, Case); 8] = [
    ("99000 x u32", |q, team, both, differs| {
        sum(q, team, both, if differs { 99_000 } else { 100_000 })
    }),
    ("0 x u32", |q, team, both, differs| sum(q, team, both, if differs { 0 } else { 100_000 })),
    ("4 x f32", |q, team, both, differs| match differs {
        true => {
            q.all_reduce(team, Sum, both[0].cast::<f32>()?.slice(..4)?, both[1].cast()?.slice(..4)?)
        }
        false => sum(q, team, both, 4),
    }),
    ("(Max, 4", |q, team, both, differs| match differs {
        true => q.all_reduce(team, Max, both[0].slice(..4)?, both[1].slice(..4)?),
        false => sum(q, team, both, 4),
    }),
    ("`broadcast(4", |q, team, both, differs| match differs {
        true => q.broadcast(team, both[0].slice(..4)?, both[1].slice(..4)?, PeId::new(0)),
        false => sum(q, team, both, 4),
    }),
    ("another team, root", |q, team, [dst, src], differs| {
        q.broadcast(team, dst.slice(..4)?, src.slice(..4)?, PeId::new(differs.into()))
    }),
    ("another team, root, element, buffer", |q, team, [dst, src], differs| {
        q.all_reduce(
            team,
            Sum,
            dst.slice(..90_000)?,
            src.slice(usize::from(differs)..)?.slice(..90_000)?,
        )
    }),
    ("5 x u32", |q, team, both, differs| {
        sum(q, &team.with_algorithm(Algorithm::Library), both, 4 + usize::from(differs))
    }),
];

#[nvshmem::test(pes = 3, config = many_teams, should_fail = "as expected")]
fn every_member_learns_of_it_and_no_destination_is_written(pe: &Pe) -> Outcome {
    let (dst, src) = (pe.zeros::<u32>(100_000)?, pe.from_slice(&[1; 100_000])?);
    let teams = CASES.map(|_| pe.world().duplicate());
    let (replayed, differs) = (pe.world().duplicate()?, pe.id().index() == 1);

    let q = pe.on(&pe.context().new_stream()?)?;
    let graph = capture(&q, || Ok(sum(&q, &replayed, [&dst, &src], 7 + usize::from(differs))?))?;
    graph.launch()?;
    refused!(q.wait(), Mismatch);

    for ((part, call), team) in CASES.into_iter().zip(teams) {
        let (team, q) = (team?, pe.on(&pe.context().new_stream()?)?);
        assert!(q.to_vec(&dst)?.iter().all(|&it| it == 0), "before {part}");
        call(&q, &team, [&dst, &src], differs)?;
        // The others may hear of it first from each other.
        refused!(q.wait(), Mismatch, if differs { part } else { "differs" });
        refused!(sum(&q, &team, [&dst, &src], 4), OutOfStep);
    }
    as_expected()
}

#[nvshmem::test(pes = 3, config = unchecked, should_fail = "as expected")]
fn a_blocking_call_on_the_librarys_path_reports_it(pe: &Pe) -> Outcome {
    let (dst, src) = (pe.zeros::<u32>(1000)?, pe.from_slice(&[1; 1000])?);
    let (team, len) =
        (pe.world().with_algorithm(Algorithm::Library), 1000 - pe.id().index() / 2 * 4);
    refused!(pe.all_reduce(&team, Sum, dst.slice(..len)?, src.slice(..len)?), Mismatch);
    as_expected()
}

#[nvshmem::test(pes = 2, config = unchecked, should_fail = "as expected")]
fn a_barrier_is_no_match_for_a_sum(pe: &Pe) -> Outcome {
    let (q, values) = (pe.on(pe.stream())?, pe.zeros::<u32>(4)?);
    // A call that loads one of the library's kernels waits, and so is the first to hear of it.
    let queued = match pe.id().index() {
        0 => q.barrier_all(),
        _ => q.all_reduce(pe.world(), Sum, &values, &values),
    };
    refused!(queued.and_then(|()| q.wait()), Mismatch, "a barrier and another collective");
    as_expected()
}

#[nvshmem::test(pes = 2, config = unchecked, should_fail = "5 x u32")]
fn the_end_of_the_job_finds_it_if_no_wait_has(pe: &Pe) -> Outcome {
    let (q, values, team) = (pe.on(pe.stream())?, pe.zeros(9)?, pe.world().duplicate()?);
    Ok(sum(&q, &team, [&values; 2], 4 + pe.id().index())?)
}

/// The last PE's collective is with PEs that have given up theirs.
#[nvshmem::test(pes = 3, config = unchecked, should_fail = "as expected")]
fn a_pe_that_waits_for_the_culprits_learns_of_it(pe: &Pe) -> Outcome {
    let (q, values) = (pe.on(pe.stream())?, pe.zeros(9)?);
    match pe.world().split_strided(0, 1, 2)? {
        Some(pair) => {
            let queued = sum(&q, &pair, [&values; 2], 4 + pe.id().index());
            refused!(queued.and_then(|()| q.wait()), Mismatch);
            std::thread::sleep(std::time::Duration::from_secs(20));
            Err("the last PE is still waiting".into())
        }
        None => {
            let queued = sum(&q, pe.world(), [&values; 2], 4);
            refused!(queued.and_then(|()| q.wait()), Mismatch, "takes part in none");
            as_expected()
        }
    }
}
