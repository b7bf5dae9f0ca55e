//! The driver, the GPUs and MPS.

use std::ffi::{CStr, c_int};
use std::fmt;
use std::process::Command;

use nvshmem_launch::{Driver, Error, Result};

use super::{Report, ask};

const COMPUTE_MODE: c_int = 20;
const CAPABILITY_MAJOR: c_int = 75;
const CAPABILITY_MINOR: c_int = 76;

/// A release of CUDA.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(super) struct Cuda(pub(super) u32, pub(super) u32);

impl fmt::Display for Cuda {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "CUDA {}.{}", self.0, self.1)
    }
}

#[derive(Debug)]
struct Gpu {
    name: String,
    bytes: usize,
    capability: (c_int, c_int),
    /// Whether its compute mode lets several processes in.
    shareable: bool,
    /// The other GPUs whose memory it cannot address.
    unreachable: Vec<c_int>,
}

/// Returns the newest CUDA that the driver supports.
pub(super) fn check(report: &mut Report, emulated: bool) -> Option<Cuda> {
    let missing = if emulated { Report::warning } else { Report::error };
    let Ok((driver, version)) = Driver::load().and_then(|driver| Ok((driver, version(driver)?)))
    else {
        let remedy = "Install NVIDIA's driver, or start the container with `--gpus all`. Without \
                      a GPU, NVSHMEM_RS_EMULATE=1 runs jobs on the CPU emulator.";
        missing(report, "driver", "libcuda.so.1 does not load".to_owned(), remedy);
        return None;
    };
    if version < Cuda(12, 5) {
        let remedy = "Install driver 555 or later.";
        missing(report, "driver", format!("supports {version}, and 12.5 is the least"), remedy);
    } else {
        report.ok("driver", format!("supports {version}"));
    }

    let gpus = driver.gpus().and_then(|count| {
        (0..count as c_int)
            .map(|gpu| describe(driver, gpu, count as c_int))
            .collect::<Result<Vec<_>>>()
    });
    match gpus {
        Ok(gpus) => judge(report, &gpus),
        Err(error) => {
            let remedy = "See that `nvidia-smi` works and CUDA_VISIBLE_DEVICES hides nothing. \
                          After a driver update, reboot.";
            missing(report, "gpus", error.to_string(), remedy);
        }
    }
    Some(version)
}

fn judge(report: &mut Report, gpus: &[Gpu]) {
    let lines = gpus.iter().enumerate().map(|(index, Gpu { name, bytes, capability, .. })| {
        format!("{index}: {name}, {} GiB, sm_{}{}", bytes >> 30, capability.0, capability.1)
    });
    report.ok("gpus", format!("{} visible", gpus.len())).details(lines);

    for (index, gpu) in gpus.iter().enumerate() {
        if gpu.capability < (7, 0) {
            let remedy = "Hide it with CUDA_VISIBLE_DEVICES.";
            report.warning(
                "gpus",
                format!("GPU {index} is older than NVSHMEM's least, sm_70"),
                remedy,
            );
        }
        if !gpu.shareable {
            let summary = format!("GPU {index}'s compute mode lets in one process at most");
            report.warning(
                "gpus",
                summary,
                "Run one job at a time on it; its PEs share it by MPS.",
            );
        }
    }
    let gaps: Vec<_> = (gpus.iter().enumerate())
        .filter(|(_, gpu)| !gpu.unreachable.is_empty())
        .map(|(index, gpu)| format!("GPU {index} cannot reach {:?}", gpu.unreachable))
        .collect();
    if !gaps.is_empty() {
        let remedy = "Pick GPUs that reach each other with CUDA_VISIBLE_DEVICES, or see that the \
                      network works: jobs on these GPUs go through it.";
        report.warning("peers", "some GPUs have no peer access", remedy).details(gaps);
    } else if gpus.len() > 1 {
        report.ok("peers", "every GPU reaches every other");
    }
}

fn version(driver: Driver) -> Result<Cuda> {
    let mut version = 0_u32;
    // SAFETY: that is the function's signature, and the number is never negative.
    unsafe {
        driver.call("cuDriverGetVersion", |f: unsafe extern "C" fn(*mut u32) -> c_int| {
            f(&raw mut version)
        })?;
    }
    Ok(Cuda(version / 1000, version % 1000 / 10))
}

fn describe(driver: Driver, ordinal: c_int, count: c_int) -> Result<Gpu> {
    type Query = unsafe extern "C" fn(*mut c_int, c_int, c_int) -> c_int;
    let query = |name, first, second| {
        let mut answer = 0;
        // SAFETY: both functions named below have this signature.
        unsafe { driver.call(name, |f: Query| f(&raw mut answer, first, second)) }?;
        Ok::<_, Error>(answer)
    };
    let gpu = handle(driver, ordinal)?;
    let attribute = |attribute| query("cuDeviceGetAttribute", attribute, gpu);

    let (mut name, mut bytes) = ([0_u8; 256], 0);
    // SAFETY: these are the functions' signatures, and `name` is longer than it is said to be.
    unsafe {
        driver.call(
            "cuDeviceGetName",
            |f: unsafe extern "C" fn(*mut u8, c_int, c_int) -> c_int| {
                f(name.as_mut_ptr(), 255, gpu)
            },
        )?;
        driver.call(
            "cuDeviceTotalMem_v2",
            |f: unsafe extern "C" fn(*mut usize, c_int) -> c_int| f(&raw mut bytes, gpu),
        )?;
    }
    let mut unreachable = Vec::new();
    for other in (0..count).filter(|&other| other != ordinal) {
        if query("cuDeviceCanAccessPeer", gpu, handle(driver, other)?)? == 0 {
            unreachable.push(other);
        }
    }
    Ok(Gpu {
        name: CStr::from_bytes_until_nul(&name).unwrap_or_default().to_string_lossy().into_owned(),
        bytes,
        capability: (attribute(CAPABILITY_MAJOR)?, attribute(CAPABILITY_MINOR)?),
        shareable: attribute(COMPUTE_MODE)? == 0,
        unreachable,
    })
}

/// The driver's handle for the GPU with this number.
pub(super) fn handle(driver: Driver, ordinal: c_int) -> Result<c_int> {
    type Get = unsafe extern "C" fn(*mut c_int, c_int) -> c_int;
    let mut gpu = 0;
    // SAFETY: that is the function's signature.
    unsafe { driver.call("cuDeviceGet", |f: Get| f(&raw mut gpu, ordinal)) }?;
    Ok(gpu)
}

pub(super) fn check_mps(report: &mut Report) {
    let shell = |script| ask(Command::new("/bin/sh").args(["-c", script]));
    if shell("command -v nvidia-cuda-mps-control").is_err() {
        report.warning(
            "mps",
            "nvidia-cuda-mps-control is not on PATH, so PEs that share a GPU get no collectives",
            "Install the driver's compute utilities (on Ubuntu, nvidia-compute-utils-VERSION), or \
             run one PE on each GPU.",
        );
    } else if shell("echo get_server_list | timeout 5 nvidia-cuda-mps-control").is_ok() {
        report.ok("mps", "a daemon is running, and jobs use it");
    } else {
        report.ok("mps", "installed; a job whose PEs share a GPU starts a daemon of its own");
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn old_exclusive_and_unreachable_gpus_are_named() {
        let gpu = |capability, shareable, unreachable| Gpu {
            name: "A card".into(),
            bytes: 16 << 30,
            capability,
            shareable,
            unreachable,
        };
        let mut report = Report::default();
        judge(&mut report, &[gpu((9, 0), false, vec![1]), gpu((6, 1), true, vec![])]);
        let text = report.to_string();
        for expected in [
            "0: A card, 16 GiB, sm_90",
            "GPU 0's compute",
            "GPU 1 is older",
            "GPU 0 cannot reach [1]",
        ] {
            assert!(text.contains(expected), "{text}");
        }
        assert!(report.can_run());
    }
}
