//! What only later releases of the library have.

use nvshmem::{Outcome, Pe};

/// Sends a source twice, with a change between that only the flush makes safe.
fn flush(pe: &Pe) -> Outcome {
    let (q, src, dst) = (pe.on(pe.stream())?, pe.from_slice(&[1u32])?, pe.zeros::<u32>(2)?);
    if pe.library_version() < (3, 7, 0) {
        refused!(q.flush(), NeedsRelease { needs: (3, 7, 0) }, "3.7.0 or later", "library is 3.");
        return Ok(());
    }
    q.put_nbi(dst.element(0)?.at(pe.next()), &src)?;
    q.flush()?;
    q.put_value(src.at(pe.id()), 2)?;
    q.put_nbi(dst.element(1)?.at(pe.next()), &src)?;
    q.barrier_all()?;
    assert_eq!(q.to_vec(&dst)?, [1, 2]);
    Ok(())
}

#[nvshmem::test(pes = 2)]
fn a_flush_works_or_names_its_release(pe: &Pe) -> Outcome {
    flush(pe)
}

#[nvshmem::test(pes = 2, machine = "infiniband:newest")]
fn a_flush_frees_a_source_that_crosses_a_network(pe: &Pe) -> Outcome {
    assert!(pe.library_version() >= (3, 7, 0));
    flush(pe)
}
