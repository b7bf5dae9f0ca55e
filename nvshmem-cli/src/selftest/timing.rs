//! Latency and bandwidth over each kind of link.

use std::time::Instant;

use nvshmem::{Buffer, PeId, Result, is_emulated};

use crate::links::{self, Pair};
use crate::trial::Rig;

/// The bytes of each transfer, and how many are timed.
const SMALL: (usize, u32) = (8, 500);
const LARGE: (usize, u32) = (64 << 20, 8);

/// One pair of each kind measures while the other PEs wait. Returns the report's table.
pub fn measure(rig: &Rig, pairs: &[Pair]) -> Result<String> {
    let Rig { pe, log, .. } = rig;
    log.begin("allocating for the timings");
    // The emulator makes the calls only to show that they are right.
    let [small, large] = if is_emulated() { [(8, 1); 2] } else { [SMALL, LARGE] };
    let buffers = [pe.zeros::<u8>(large.0)?, pe.zeros(large.0)?];
    let mut table = format!(
        "\n{:10}{:12}{:>14}{:>14}{:>18}{:>18}",
        "link", "PEs", "put 8 B, µs", "get 8 B, µs", "put 64 MiB, GB/s", "get 64 MiB, GB/s"
    );
    for pair in pairs.iter().filter(|pair| pair.link.is_some()) {
        log.begin(&format!("timing the link: {pair}"));
        let ([from, to], mut seconds) = (pair.first, [[0.0; 2]; 2]);
        if pe.id() == from {
            seconds = [time(rig, &buffers, to, small)?, time(rig, &buffers, to, large)?];
        }
        // Unlike a barrier, this spins on no GPU.
        let seconds = pe.all_gather_value(pe.world(), seconds)?[from.index()];
        table += &format!("\n{pair:10}{:12}{}", format!("{from} to {to}"), figures(seconds));
    }
    if is_emulated() {
        table = "\nThis is the emulator. Its timings mean nothing, so none are shown.".into();
    }
    Ok(match &links::missing(pairs)[..] {
        [] => table,
        missing => {
            format!("{table}\nLinks that this job lacks, so not run: {}", missing.join(", "))
        }
    })
}

/// The seconds that a put and a get take on a stream, each complete before the next begins.
fn time(
    rig: &Rig,
    buffers: &[Buffer<u8>; 2],
    peer: PeId,
    (bytes, count): (usize, u32),
) -> Result<[f64; 2]> {
    let (q, here, there) =
        (&rig.q, buffers[0].slice(..bytes)?, buffers[1].slice(..bytes)?.at(peer));
    let best_of_three = |transfer: &dyn Fn() -> Result<()>| {
        (0..3).try_fold(f64::INFINITY, |best, _| {
            let started = Instant::now();
            (0..count).try_for_each(|_| transfer())?;
            q.wait().map(|()| best.min((started.elapsed() / count).as_secs_f64()))
        })
    };
    Ok([best_of_three(&|| q.put(there, here))?, best_of_three(&|| q.get(here, there))?])
}

fn figures([small, large]: [[f64; 2]; 2]) -> String {
    let [put, get] = small.map(|seconds| seconds * 1e6);
    let [put_rate, get_rate] = large.map(|seconds| LARGE.0 as f64 / seconds / 1e9);
    format!("{put:14.1}{get:14.1}{put_rate:18.1}{get_rate:18.1}")
}

#[cfg(test)]
mod tests {
    #[test]
    fn figures_are_in_microseconds_and_gigabytes_a_second() {
        let text = super::figures([[2.5e-6, 4e-6], [1e-3, 0.5]]);
        assert_eq!(Vec::from_iter(text.split_whitespace()), ["2.5", "4.0", "67.1", "0.1"]);
    }
}
