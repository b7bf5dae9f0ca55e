//! What a job on several GPUs switches off, against a stand-in for the CUDA driver.

use std::process::Command;
use std::time::Duration;
use std::{env, fs, process, thread};

use nvshmem_launch::{Defaults, Gathering, Launch, Output, Target, Transcript};

/// Four GPUs, whose handles are not their numbers. GPUs 0 and 1 are on NVLink, GPU 2 has peer access
/// without atomics, and GPU 3 is hidden from rank 0.
const DRIVER: &str = r"
int cuInit(unsigned flags) { return 0; }
int cuDeviceGetCount(int *count) { *count = 3; return 0; }
int cuDeviceGet(int *handle, int gpu) { *handle = 10 + gpu; return 0; }
int cuDeviceGetUuid_v2(char *uuid, int handle) { uuid[15] = handle; return 0; }
int cuDeviceGetP2PAttribute(int *has, int attribute, int from, int to) {
    *has = attribute == 2 || (attribute == 3 && from != 12 && to != 12);
    return from == to || from < 10 || to < 10 ? 101 : 0;
}
";

/// The transport and the multicast switch that PE 0 of our own launcher finds.
fn seen_by_pe_0(pes: usize, gpus: usize) -> String {
    let transcript = Transcript::default();
    let output = Output::Collected(transcript.clone());
    let launch = Launch { mps: false, output, ..Launch::new(pes, Target::Gpus(gpus)) };
    let show = || {
        let mut command = Command::new("sh");
        command
            .args(["-c", "echo ${NVSHMEM_REMOTE_TRANSPORT-unset} ${NVSHMEM_DISABLE_NVLS-unset}"]);
        command
    };
    launch.run(show).unwrap();
    transcript.of(0).trim().into()
}

/// What rank 1 of another launcher is told, if it takes that GPU and rank 0 takes GPU 0.
fn told_to_rank_1(gpu: usize) -> Defaults {
    let (job, limit) = (format!("gpus {}", process::id()), Duration::from_secs(60));
    thread::scope(|scope| {
        scope.spawn(|| Gathering::host(&job, 2, 0, limit).unwrap().send_id(b"id").unwrap());
        Gathering::attend(&job, gpu, limit).unwrap().0
    })
}

/// One test, since it sets the variables of the whole process.
#[test]
fn the_network_stays_on_unless_every_pair_of_gpus_has_native_atomics() {
    // SAFETY: this is the only test of its binary, and the harness's other thread only waits.
    unsafe {
        env::remove_var("NVSHMEM_REMOTE_TRANSPORT");
        env::remove_var("NVSHMEM_DISABLE_NVLS");
    }
    let dir = tempfile::tempdir().unwrap();
    fs::write(dir.path().join("driver.c"), DRIVER).unwrap();
    let mut cc = Command::new("cc");
    cc.args(["-shared", "-fPIC", "-Wl,-soname,libcuda.so.1", "-o", "driver.so", "driver.c"]);
    assert!(cc.current_dir(&dir).status().unwrap().success());
    // SAFETY: it has no initialisers. Once loaded, it answers to the driver's name.
    let _driver = unsafe { libloading::Library::new(dir.path().join("driver.so")) }.unwrap();

    for (pes, gpus, expected) in
        [(2, 1, "none 1"), (2, 3, "none unset"), (3, 2, "none 1"), (3, 3, "unset unset")]
    {
        assert_eq!(seen_by_pe_0(pes, gpus), expected, "{pes} PEs on {gpus} GPUs");
    }
    for (gpu, no_network, no_multicast) in
        [(0, true, true), (1, true, false), (2, false, false), (3, false, false)]
    {
        assert_eq!(told_to_rank_1(gpu), Defaults { no_network, no_multicast }, "GPU {gpu}");
    }
}
