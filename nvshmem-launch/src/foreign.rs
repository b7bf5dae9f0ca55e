//! Recognises a job that another launcher started.

use std::hash::{DefaultHasher, Hash, Hasher};
use std::io::{self, Read, Write};
use std::os::unix::net::{SocketAddr, UnixListener, UnixStream};
use std::thread;
use std::time::{Duration, Instant};

use rustix::net::sockopt::socket_peercred;
use rustix::process::geteuid;

use crate::error::Context;
use crate::reservation::private_address;
use crate::{Error, Result, variables};

/// The launchers, innermost first: mpirun and torchrun are often themselves run by srun.
/// Each has a name and the variables for the rank, the size and the rank on the node.
const LAUNCHERS: [(&str, &str, &str, &str); 4] = [
    ("torchrun", "RANK", "WORLD_SIZE", "LOCAL_RANK"),
    ("mpirun", "OMPI_COMM_WORLD_RANK", "OMPI_COMM_WORLD_SIZE", "OMPI_COMM_WORLD_LOCAL_RANK"),
    ("mpiexec", "PMI_RANK", "PMI_SIZE", "MPI_LOCALRANKID"),
    ("srun", "SLURM_PROCID", "SLURM_STEP_NUM_TASKS", "SLURM_LOCALID"),
];

/// This process's place in another launcher's job.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Foreign {
    /// The launcher's command.
    pub name: &'static str,
    /// This process's number.
    pub rank: usize,
    /// The number of processes.
    pub size: usize,
    /// This process's number among those on its node.
    pub local_rank: usize,
    /// How the processes can find each other.
    pub meeting: Meeting,
}

/// How the processes of another launcher's job can find each other.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Meeting {
    /// Through the plugin of the library that this variable, with this value, selects.
    Plugin(&'static str, &'static str),
    /// At a socket, since they are all on this node. The text tells this job from others.
    Local(String),
    /// Not at all. The text gives the remedy.
    Impossible(&'static str),
}

impl Foreign {
    /// Looks at this process's variables.
    pub fn detect() -> Result<Option<Self>> {
        Self::from_variables(variables::text)
    }

    fn from_variables(get: impl Fn(&str) -> Option<String>) -> Result<Option<Self>> {
        let set = |name| get(name).is_some();
        let number =
            |name| get(name).map(|text| variables::parse::<usize>(name, &text)).transpose();
        let found = LAUNCHERS.into_iter().find(|&(name, rank, size, local_rank)| {
            let its_own = match name {
                // The names are too common to go by alone.
                "torchrun" => set(local_rank) && set("MASTER_PORT"),
                // srun sets them too, under `--mpi=pmi2`.
                "mpiexec" => set(local_rank) || !set("SLURM_STEP_NUM_TASKS"),
                // An interactive shell is a step as well, but nobody's PE.
                "srun" => !set("SLURM_PTY_PORT") || get(size).is_some_and(|size| size != "1"),
                _ => true,
            };
            its_own && set(rank) && set(size)
        });
        let Some((name, rank_name, size_name, local_rank)) = found else {
            if set("PMIX_RANK") && !set("SLURM_PTY_PORT") {
                return Err(Error::Refused(
                    "PMIX_RANK is set, but by no launcher that gives the job's size (mpirun, \
                     mpiexec, srun or torchrun). Call `nvshmem::init` with the rank and the size"
                        .into(),
                ));
            }
            return Ok(None);
        };
        let (rank, size) = (number(rank_name)?.unwrap_or(0), number(size_name)?.unwrap_or(0));
        if rank >= size {
            let problem = format!("{rank_name} is {rank}, but {size_name} is only {size}");
            return Err(Error::Refused(problem));
        }

        let local = |names: &[&str]| {
            let parts: Vec<_> = names.iter().filter_map(|name| get(name)).collect();
            Meeting::Local(format!("{name} {}", parts.join(" ")))
        };
        let pmi = |version| Meeting::Plugin("NVSHMEM_BOOTSTRAP_PMI", version);
        // PMIx is the last resort: NVSHMEM 3.4.5's plugin does not load against PMIx 4.2.
        let meeting = match name {
            "torchrun" if number("LOCAL_WORLD_SIZE")? == Some(size) => {
                local(&["MASTER_ADDR", "MASTER_PORT", "TORCHELASTIC_RESTART_COUNT"])
            }
            "torchrun" => Meeting::Impossible(
                "Across nodes, broadcast a `UniqueId` through torch.distributed and call \
                 `nvshmem::init`",
            ),
            "mpirun" if number("OMPI_COMM_WORLD_LOCAL_SIZE")? == Some(size) => {
                local(&["PMIX_NAMESPACE", "PMIX_SERVER_URI2"])
            }
            "mpirun" => Meeting::Plugin("NVSHMEM_BOOTSTRAP", "MPI"),
            "mpiexec" => pmi("PMI"),
            _ if number("SLURM_STEP_NUM_NODES")? == Some(1) => {
                local(&["SLURM_JOB_ID", "SLURM_STEP_ID"])
            }
            _ if set("PMIX_RANK") => pmi("PMIX"),
            _ if set("PMI_RANK") => pmi("PMI-2"),
            _ => Meeting::Impossible("Pass `--mpi=pmi2` or `--mpi=pmix` to srun"),
        };
        let local_rank = number(local_rank)?.unwrap_or(rank);
        Ok(Some(Self { name, rank, size, local_rank, meeting }))
    }

    /// On rank 0 of a [`Meeting::Local`], hands `id` to every other rank and to no other user.
    pub fn send_id(&self, job: &str, id: &[u8], limit: Duration) -> Result<()> {
        let action = format!("pass the unique id to the other processes of {}", self.name);
        let listener = UnixListener::bind_addr(&address(job)?).cannot(&action)?;
        listener.set_nonblocking(true).cannot(&action)?;
        let started = Instant::now();
        for _ in 1..self.size {
            let mut peer = retry(started, limit, || ours(listener.accept()?.0)).cannot(&action)?;
            peer.write_all(id).cannot(&action)?;
        }
        Ok(())
    }

    /// On the other ranks, fetches it.
    pub fn receive_id(&self, job: &str, limit: Duration) -> Result<Vec<u8>> {
        let (address, mut id) = (address(job)?, Vec::new());
        retry(Instant::now(), limit, || ours(UnixStream::connect_addr(&address)?))
            .and_then(|mut root| root.read_to_end(&mut id))
            .cannot(format!("get the unique id from rank 0 of {}", self.name))?;
        Ok(id)
    }
}

fn address(job: &str) -> Result<SocketAddr> {
    let mut hasher = DefaultHasher::new();
    job.hash(&mut hasher);
    private_address(&format!("job/{:x}", hasher.finish()))
}

/// An abstract socket has no permissions, so each end checks who the other is.
fn ours(peer: UnixStream) -> io::Result<UnixStream> {
    if socket_peercred(&peer)?.uid == geteuid() {
        Ok(peer)
    } else {
        Err(io::ErrorKind::ConnectionRefused.into())
    }
}

/// Repeats `attempt` for as long as the other side is not there.
fn retry<T>(
    started: Instant,
    limit: Duration,
    attempt: impl Fn() -> io::Result<T>,
) -> io::Result<T> {
    use io::ErrorKind::{ConnectionRefused, TimedOut, WouldBlock};
    loop {
        match attempt() {
            Err(error) if matches!(error.kind(), ConnectionRefused | WouldBlock) => {}
            result => return result,
        }
        if started.elapsed() > limit {
            return Err(io::Error::new(TimedOut, format!("no answer within {limit:?}")));
        }
        thread::sleep(Duration::from_millis(5));
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn detect(variables: &str) -> Result<Option<Foreign>> {
        Foreign::from_variables(|name| {
            let mut pairs = variables.split_whitespace().filter_map(|pair| pair.split_once('='));
            pairs.find(|pair| pair.0 == name).map(|pair| pair.1.to_owned())
        })
    }

    const STEP: &str = "SLURM_PROCID=5 SLURM_STEP_NUM_TASKS=8 SLURM_LOCALID=1";
    const TORCH: &str = "RANK=1 WORLD_SIZE=2 LOCAL_RANK=1 MASTER_ADDR=a MASTER_PORT=9";

    #[test]
    fn each_launcher_is_recognised_even_inside_a_slurm_step() {
        let open_mpi = "OMPI_COMM_WORLD_RANK=3 OMPI_COMM_WORLD_SIZE=4 OMPI_COMM_WORLD_LOCAL_RANK=0";
        let pmi = |version| Meeting::Plugin("NVSHMEM_BOOTSTRAP_PMI", version);
        let one_node = "SLURM_STEP_NUM_NODES=1 SLURM_JOB_ID=7 SLURM_STEP_ID=0";
        for (variables, name, place, meeting) in [
            (open_mpi, "mpirun", (3, 4, 0), Meeting::Plugin("NVSHMEM_BOOTSTRAP", "MPI")),
            (
                &format!("{open_mpi} OMPI_COMM_WORLD_LOCAL_SIZE=4 PMIX_NAMESPACE=6"),
                "mpirun",
                (3, 4, 0),
                Meeting::Local("mpirun 6".into()),
            ),
            ("PMI_RANK=2 PMI_SIZE=3 MPI_LOCALRANKID=0", "mpiexec", (2, 3, 0), pmi("PMI")),
            ("PMIX_RANK=5", "srun", (5, 8, 1), pmi("PMIX")),
            ("PMI_RANK=5 PMI_SIZE=8", "srun", (5, 8, 1), pmi("PMI-2")),
            (one_node, "srun", (5, 8, 1), Meeting::Local("srun 7 0".into())),
            (
                &format!("{TORCH} LOCAL_WORLD_SIZE=2"),
                "torchrun",
                (1, 2, 1),
                Meeting::Local("torchrun a 9".into()),
            ),
        ] {
            let (rank, size, local_rank) = place;
            let expected = Foreign { name, rank, size, local_rank, meeting };
            assert_eq!(detect(&format!("{variables} {STEP}")).unwrap(), Some(expected));
        }
    }

    #[test]
    fn nodes_with_no_way_to_meet_are_told_so() {
        for variables in [STEP, &format!("{TORCH} LOCAL_WORLD_SIZE=1")] {
            assert!(matches!(detect(variables).unwrap().unwrap().meeting, Meeting::Impossible(_)));
        }
    }

    #[test]
    fn a_batch_script_or_an_interactive_shell_is_no_job() {
        for variables in [
            "",
            "RANK=captain WORLD_SIZE=large",
            "SLURM_PROCID=0 SLURM_NTASKS=8 SLURM_LOCALID=0",
            "SLURM_PROCID=0 SLURM_STEP_NUM_TASKS=1 SLURM_PTY_PORT=4000 PMIX_RANK=0",
        ] {
            assert_eq!(detect(variables).unwrap(), None, "{variables}");
        }
    }

    #[test]
    fn nonsense_is_refused_by_name() {
        for (variables, expected) in [
            ("PMI_RANK=4 PMI_SIZE=4", "PMI_RANK is 4, but PMI_SIZE is only 4"),
            ("PMI_RANK=-1 PMI_SIZE=4", "PMI_RANK is \"-1\""),
            ("PMIX_RANK=0", "PMIX_RANK is set"),
        ] {
            assert!(detect(variables).unwrap_err().to_string().contains(expected), "{variables}");
        }
    }

    #[test]
    #[ignore = "needs root, to act as a second user"]
    fn another_user_is_refused_the_id() {
        let foreign = detect("PMI_RANK=0 PMI_SIZE=2").unwrap().unwrap();
        let (job, limit) = (format!("guard {}", std::process::id()), Duration::from_secs(60));
        let address = address(&job).unwrap();
        let as_nobody = || {
            let nobody = rustix::process::Uid::from_raw(65_534);
            rustix::thread::set_thread_uid(nobody).unwrap();
            let connect = || UnixStream::connect_addr(&address);
            io::read_to_string(retry(Instant::now(), limit, connect).unwrap()).unwrap()
        };
        thread::scope(|scope| {
            scope.spawn(|| foreign.send_id(&job, b"secret", limit).unwrap());
            let heard = scope.spawn(as_nobody).join();
            assert_eq!(foreign.receive_id(&job, limit).unwrap(), b"secret");
            assert_eq!(heard.unwrap(), "");
        });
    }

    #[test]
    fn the_id_reaches_every_rank_and_an_absent_one_is_an_error() {
        let foreign = detect("PMI_RANK=0 PMI_SIZE=3").unwrap().unwrap();
        let (job, limit) = (format!("test {}", std::process::id()), Duration::from_secs(60));
        thread::scope(|scope| {
            for _ in 1..3 {
                scope.spawn(|| assert_eq!(foreign.receive_id(&job, limit).unwrap(), b"secret"));
            }
            foreign.send_id(&job, b"secret", limit).unwrap();
        });
        let alone = foreign.send_id(&job, b"secret", Duration::ZERO).unwrap_err();
        assert!(alone.to_string().contains("no answer"));
    }
}
