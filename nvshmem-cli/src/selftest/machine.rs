//! The head of the report: versions, GPUs, the topology and the settings.

use std::{env, fs};

use nvshmem::cudarc::driver::sys::cuDriverGetVersion;
use nvshmem::{Pe, Result, is_emulated};
use nvshmem_launch::topology::name_numbers;

use crate::log::gather;

/// The variables whose values are shown, after `NVSHMEM_` or whole. `*` stands for any ending.
const LIBRARY_SETTINGS: &str = "BARRIER_* BCAST_* BOOTSTRAP BOOTSTRAP_PMI BYPASS_* CUMEM_* \
    DISABLE_* ENABLE_* FCOLLECT_* HCA_* HEAP_KIND IB_* IBGDA_* LIBFABRIC_PROVIDER MAX_* REDUCE* \
    REMOTE_TRANSPORT SYMMETRIC_SIZE RS_ALGORITHM RS_CHECKED RS_EMULATE* RS_MACHINE RS_MPS RS_SEED \
    RS_STRICT_VERSIONS RS_TIMEOUT";
const OTHER_SETTINGS: &str = "CUDA_DEVICE_MAX_CONNECTIONS CUDA_DEVICE_ORDER CUDA_LAUNCH_BLOCKING \
    CUDA_MODULE_LOADING CUDA_MPS_ACTIVE_THREAD_PERCENTAGE CUDA_VISIBLE_DEVICES NCCL_ALGO NCCL_PROTO";

/// A report is meant to be published, so it has only what is known to hold no secret or address.
fn is_shown(name: &str) -> bool {
    let (name, known) = match name.strip_prefix("NVSHMEM_") {
        Some(rest) => (rest, LIBRARY_SETTINGS),
        None => (name, OTHER_SETTINGS),
    };
    let fits = |it: &str| it.strip_suffix('*').map_or(name == it, |start| name.starts_with(start));
    known.split(' ').any(fits)
}

/// Collective, since PEs may differ.
pub fn describe(pe: &Pe) -> Result<String> {
    let (context, (major, minor, patch)) = (pe.context(), pe.library_version());
    let (name, sm) = (context.name()?, context.compute_capability()?);
    let mut facts = vec![
        format!("crate:          {}", env!("CARGO_PKG_VERSION")),
        format!("library:        NVSHMEM {major}.{minor}.{patch}"),
        format!("driver:         {}", driver()?),
        format!("GPU:            {name}, sm_{}{}", sm.0, sm.1),
    ];
    let mut variables = Vec::from_iter(env::vars_os());
    variables.retain(|(name, _)| name.to_str().is_some_and(is_shown));
    variables.sort();
    for (name, value) in variables {
        facts.push(format!("setting:        {}={value:?}", name.display()));
    }

    let mut holders: Vec<(String, Vec<usize>)> = Vec::new();
    for (holder, fact) in gather(pe, &facts)? {
        match holders.iter_mut().find(|known| known.0 == fact) {
            Some((_, pes)) => pes.push(holder),
            None => holders.push((fact, vec![holder])),
        }
    }
    let line = |(fact, mut pes): (String, Vec<usize>)| {
        pes.sort_unstable();
        let only = (pes.len() < pe.size()).then(|| format!(" (PE {})", name_numbers(&pes)));
        format!("{fact}{}\n", only.unwrap_or_default())
    };
    let facts: String = holders.into_iter().map(line).collect();
    Ok(format!("nvshmem selftest\n\n{facts}topology:       {}\n", pe.topology()))
}

fn driver() -> Result<String> {
    let mut cuda = 0;
    // SAFETY: the pointer is to an `int`. cudarc has no safe form of this call.
    unsafe { cuDriverGetVersion(&raw mut cuda) }.result()?;
    // Some containers hide it.
    let text = fs::read_to_string("/proc/driver/nvidia/version").unwrap_or_default();
    let is_release = |word: &&str| word.contains('.') && word.starts_with(char::is_numeric);
    let release = text.split_whitespace().find(is_release).unwrap_or("release unknown");
    let release = if is_emulated() { "the emulator's" } else { release };
    Ok(format!("{release}, for CUDA {}.{}", cuda / 1000, cuda % 1000 / 10))
}

#[cfg(test)]
mod tests {
    use super::is_shown;

    #[test]
    fn only_known_settings_are_shown() {
        let shown = ["NVSHMEM_DISABLE_NVLS", "NVSHMEM_BOOTSTRAP", "CUDA_VISIBLE_DEVICES"];
        assert_eq!(shown.map(is_shown), [true; 3]);
        let hidden = ["NVSHMEM_BOOTSTRAP_UID_SESSION_ID", "NVSHMEM_HOME", "CUDA_TOKEN", "MAX_JOBS"];
        assert_eq!(hidden.map(is_shown), [false; 4]);
    }
}
