//! Channels between kernels and streams.

use nvshmem::{Channel, Outcome};

use crate::rig::{Rig, SCOPES, grid, run};

const LEN: usize = 100;
const MESSAGES: usize = 5;

/// Each PE's kernel passes its messages to the next. Then the host sends one and receives one.
pub fn check(rig: &Rig) -> Outcome {
    let (pe, q) = (&rig.pe, &rig.q);
    let ring = Channel::new(pe, pe.world(), Some(pe.next()), LEN, 1)?;
    let messages =
        |pe: nvshmem::PeId| Vec::from_iter((1000 * pe.index() as u32..).take(MESSAGES * LEN));
    let src = pe.from_slice(&messages(pe.id()))?;
    for (scope, threads) in SCOPES {
        let (dst, slots) = (pe.zeros::<u32>(src.len())?, ring.slots());
        ring.send(q, src.slice(..LEN)?)?;
        run!(rig, format!("channel_{scope}"), grid(1, threads), slots, *ring.state(), dst, src);
        ring.receive(q, dst.slice((MESSAGES - 1) * LEN..)?)?;
        assert_eq!(q.to_vec(&dst)?, messages(pe.previous()), "by a {scope}");
    }
    Ok(())
}
