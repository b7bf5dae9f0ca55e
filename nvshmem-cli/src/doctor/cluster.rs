//! What jobs across nodes need: MPI and a network.

use std::fs::{self, File};
use std::path::Path;
use std::process::Command;

use nvshmem_launch::variables;

use super::{Report, ask, probe};

/// What makes the library use EFA. It compares the provider's name letter for letter.
const FOR_EFA: &str = "NVSHMEM_REMOTE_TRANSPORT=libfabric and NVSHMEM_LIBFABRIC_PROVIDER=efa";

/// What the network's checks ask of this node, apart from reading `/sys`.
struct Software {
    /// Why GDRCopy cannot be used, if it cannot.
    gdrcopy: Result<(), String>,
    transport: Option<String>,
    provider: Option<String>,
}

impl Software {
    fn here() -> Self {
        let device = File::options().read(true).write(true).open("/dev/gdrdrv");
        let gdrcopy = probe::load("libgdrapi.so.2".as_ref())
            .and_then(|_| device.map(drop).map_err(|error| format!("/dev/gdrdrv: {error}")));
        let [transport, provider] =
            ["NVSHMEM_REMOTE_TRANSPORT", "NVSHMEM_LIBFABRIC_PROVIDER"].map(variables::text);
        Self { gdrcopy, transport, provider }
    }
}

pub(super) fn check_mpi(report: &mut Report) {
    let Ok(version) = ask(Command::new("mpirun").arg("--version")) else {
        report.ok("mpi", "no mpirun on PATH; jobs on one machine need none");
        return;
    };
    let version = version.lines().next().unwrap_or_default();
    let is_open_mpi = ["Open MPI", "OpenRTE"].iter().any(|name| version.contains(name));
    if is_open_mpi && probe::load("libmpi.so.40".as_ref()).is_ok() {
        report.ok("mpi", format!("{version}, with the ABI that NVSHMEM's MPI plugin needs"));
    } else {
        report.warning(
            "mpi",
            format!(
                "{version}, without the libmpi.so.40 of Open MPI that NVSHMEM's MPI plugin needs"
            ),
            "With Open MPI, put its libraries on LD_LIBRARY_PATH. With another MPI, use `Job::run` \
             or start from a communicator through the `mpi` feature.",
        );
    }
}

pub(super) fn check_network(report: &mut Report, sys: &Path) {
    judge_network(report, sys, Software::here);
}

fn judge_network(report: &mut Report, sys: &Path, software: impl FnOnce() -> Software) {
    let names = |dir: &str| {
        let entries = fs::read_dir(sys.join(dir)).into_iter().flatten().flatten();
        let mut names: Vec<_> = entries.filter_map(|e| e.file_name().into_string().ok()).collect();
        names.sort();
        names
    };
    let read =
        |file: &str| fs::read_to_string(sys.join(file)).unwrap_or_default().trim().to_owned();

    let (devices, mut ports) = (names("class/infiniband"), Vec::new());
    for device in &devices {
        for port in names(&format!("class/infiniband/{device}/ports")) {
            let [state, layer, rate] = ["state", "link_layer", "rate"]
                .map(|file| read(&format!("class/infiniband/{device}/ports/{port}/{file}")));
            let state = state.rsplit(' ').next().unwrap_or_default();
            ports.push((
                state == "ACTIVE",
                format!("{device} port {port}: {state}, {layer}, {rate}"),
            ));
        }
    }
    let interfaces = format!("interfaces: {}", names("class/net").join(", "));
    let details = ports.iter().map(|port| &port.1).chain([&interfaces]);

    let active = ports.iter().filter(|port| port.0).count();
    let has_peer_memory =
        ["nvidia_peermem", "nv_peer_mem"].iter().any(|name| sys.join("module").join(name).exists());
    match active {
        0 if ports.is_empty() => {
            report.ok("network", "no RDMA device; jobs on one machine need none")
        }
        0 => report.warning(
            "network",
            "no RDMA port is active, so jobs cannot span nodes",
            "Check the cables and the subnet manager, with `ibstat`.",
        ),
        _ if !has_peer_memory => report.warning(
            "network",
            "nvidia_peermem is not loaded, so RDMA reaches GPU memory only if DMA-BUF works",
            "If start-up across nodes fails, run `modprobe nvidia_peermem`.",
        ),
        _ => report.ok("network", format!("active RDMA ports: {active}")),
    }
    .details(details);

    // Its devices are often named by their PCI address, so only their driver tells.
    let is_efa = |device: &String| {
        let driver = fs::read_link(sys.join(format!("class/infiniband/{device}/device/driver")));
        driver.is_ok_and(|driver| driver.ends_with("efa"))
    };
    if !devices.is_empty() {
        judge_software(report, software(), devices.iter().any(is_efa));
    }
}

fn judge_software(report: &mut Report, software: Software, has_efa: bool) {
    let install = "Install GDRCopy 2 on every node, and load its module with `modprobe gdrdrv`. In \
                   a container, also pass `--device /dev/gdrdrv`.";
    let loss = if has_efa {
        "no job can start over EFA"
    } else {
        "atomics across nodes exit, apart from signals and 64-bit additions that fetch nothing"
    };
    match software.gdrcopy {
        Ok(()) => _ = report.ok("gdrcopy", "libgdrapi.so.2 loads, and /dev/gdrdrv opens"),
        Err(why) => {
            report.warning("gdrcopy", format!("unusable, so {loss}"), install).details([why])
        }
    }

    let is_chosen = software.transport.is_some_and(|name| name.eq_ignore_ascii_case("libfabric"))
        && software.provider.as_deref() == Some("efa");
    if has_efa && is_chosen {
        report.ok("efa", format!("chosen by {FOR_EFA}"));
    } else if has_efa {
        let remedy = format!("Set {FOR_EFA}, and put AWS's libfabric on LD_LIBRARY_PATH.");
        report.warning(
            "efa",
            "this node has EFA, which the library's options do not choose",
            remedy,
        );
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn software(has_gdrcopy: bool, transport: &str, provider: &str) -> Software {
        let gdrcopy = if has_gdrcopy { Ok(()) } else { Err("/dev/gdrdrv: absent".into()) };
        Software { gdrcopy, transport: Some(transport.into()), provider: Some(provider.into()) }
    }

    #[test]
    fn an_rdma_device_needs_gdrcopy_and_efa_its_variables() {
        for (driver, software, expected) in [
            ("mlx5_core", software(true, "", ""), "ok      gdrcopy"),
            ("mlx5_core", software(false, "", ""), "gdrcopy  unusable, so atomics across nodes"),
            ("efa", software(false, "libfabric", "efa"), "so no job can start over EFA"),
            ("efa", software(true, "Libfabric", "efa"), "ok      efa"),
            ("efa", software(true, "libfabric", "EFA"), "warning efa"),
            ("efa", software(true, "ibrc", "efa"), "Set NVSHMEM_REMOTE_TRANSPORT=libfabric"),
        ] {
            let sys = tempfile::tempdir().unwrap();
            let device = sys.path().join("class/infiniband/rdmap16s27/device");
            fs::create_dir_all(&device).unwrap();
            std::os::unix::fs::symlink(format!("../drivers/{driver}"), device.join("driver"))
                .unwrap();
            let mut report = Report::default();
            judge_network(&mut report, sys.path(), || software);
            let text = report.to_string();
            assert!(text.contains(expected) && report.can_run(), "{text}");
            assert_eq!(text.contains("PROVIDER=efa"), driver == "efa", "{text}");
        }
    }

    #[test]
    fn the_network_is_judged_by_its_ports_and_its_module() {
        let sys = tempfile::tempdir().unwrap();
        let verdict = || {
            let mut report = Report::default();
            judge_network(&mut report, sys.path(), || software(true, "", ""));
            report.to_string()
        };
        assert!(verdict().contains("no RDMA device") && !verdict().contains("gdrcopy"));

        let port = sys.path().join("class/infiniband/mlx5_0/ports/1");
        fs::create_dir_all(&port).unwrap();
        fs::write(port.join("state"), "1: DOWN\n").unwrap();
        assert!(verdict().contains("no RDMA port is active"));

        fs::write(port.join("state"), "4: ACTIVE\n").unwrap();
        assert!(verdict().contains("modprobe nvidia_peermem"));

        fs::create_dir_all(sys.path().join("module/nvidia_peermem")).unwrap();
        assert!(verdict().starts_with("ok") && verdict().contains("mlx5_0 port 1: ACTIVE"));
    }
}
