//! Recognises a job that another launcher started.

use crate::{Defaults, Error, Result, variables};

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
    /// The number of processes on its node, or with srun on the fullest, if the launcher says.
    pub local_size: Option<usize>,
    /// What shows that the nodes hold different numbers of processes, if anything does.
    pub uneven: Option<String>,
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
        // A job script often copies its launcher's numbers into torchrun's variables.
        let is_copy = !set("TORCHELASTIC_RUN_ID")
            && LAUNCHERS[1..].iter().any(|outer| get(outer.2) == get("WORLD_SIZE"));
        let found = LAUNCHERS.into_iter().find(|&(name, rank, size, local_rank)| {
            let its_own = match name {
                // The names are too common to go by alone.
                "torchrun" => {
                    [local_rank, "LOCAL_WORLD_SIZE", "MASTER_PORT"].into_iter().all(set) && !is_copy
                }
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

        let local_size = match name {
            "torchrun" => number("LOCAL_WORLD_SIZE")?,
            "mpirun" => number("OMPI_COMM_WORLD_LOCAL_SIZE")?,
            "mpiexec" => number("MPI_LOCALNRANKS")?,
            _ => number("SLURM_STEP_NUM_NODES")?.map(|nodes| size.div_ceil(nodes.max(1))),
        };
        let is_local = local_size == Some(size);
        // Slurm writes equal counts as `4(x2)`, and unequal ones as a list.
        let counts = get("SLURM_STEP_TASKS_PER_NODE").filter(|_| name == "srun");
        let uneven = match (counts, local_size) {
            (Some(counts), _) if counts.contains(',') => Some(format!("srun has placed {counts}")),
            (_, Some(pes)) if !size.is_multiple_of(pes) => {
                Some(format!("{name} has placed {pes} of {size} on one"))
            }
            _ => None,
        };

        let local = |names: &[&str]| {
            let parts: Vec<_> = names.iter().filter_map(|name| get(name)).collect();
            Meeting::Local(format!("{name} {}", parts.join(" ")))
        };
        let pmi = |version| Meeting::Plugin("NVSHMEM_BOOTSTRAP_PMI", version);
        // PMIx is the last resort: NVSHMEM 3.4.5's plugin does not load against PMIx 4.2.
        let meeting = match name {
            "torchrun" if is_local => {
                local(&["MASTER_ADDR", "MASTER_PORT", "TORCHELASTIC_RESTART_COUNT"])
            }
            "torchrun" => Meeting::Impossible(
                "Across nodes, broadcast a `UniqueId` through torch.distributed and call \
                 `nvshmem::init`",
            ),
            "mpirun" if is_local => local(&["PMIX_NAMESPACE", "PMIX_SERVER_URI2"]),
            "mpirun" => Meeting::Plugin("NVSHMEM_BOOTSTRAP", "MPI"),
            "mpiexec" => pmi("PMI"),
            _ if is_local => local(&["SLURM_JOB_ID", "SLURM_STEP_ID"]),
            _ if set("PMIX_RANK") => pmi("PMIX"),
            _ if set("PMI_RANK") => pmi("PMI-2"),
            _ => Meeting::Impossible("Pass `--mpi=pmi2` or `--mpi=pmix` to srun"),
        };
        let local_rank = number(local_rank)?.unwrap_or(rank);
        Ok(Some(Self { name, rank, size, local_rank, local_size, uneven, meeting }))
    }

    /// What the library should do without if the PEs cannot compare their GPUs before it starts.
    ///
    /// Every PE of like nodes gets the same answer. One that sees a single GPU may have it to
    /// itself, which nothing here can tell, and multicast on a shared GPU fails.
    pub fn defaults(&self, visible_gpus: usize) -> Defaults {
        let no_multicast = self.local_size.is_some_and(|pes| pes > visible_gpus);
        Defaults { no_network: false, no_multicast }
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
            let job = detect(&format!("{variables} {STEP}")).unwrap().unwrap();
            let found = (job.name, (job.rank, job.size, job.local_rank), job.meeting);
            assert_eq!(found, (name, place, meeting));
        }
    }

    #[test]
    fn a_job_script_that_exports_torchruns_variables_is_not_torchrun() {
        let exported = "RANK=0 WORLD_SIZE=8 LOCAL_RANK=0 MASTER_PORT=9";
        let open_mpi = "OMPI_COMM_WORLD_RANK=3 OMPI_COMM_WORLD_SIZE=8";
        for (others, expected) in [
            ("", None),
            (STEP, Some(("srun", 5))),
            (open_mpi, Some(("mpirun", 3))),
            (&format!("{STEP} LOCAL_WORLD_SIZE=4"), Some(("srun", 5))),
            (&format!("{STEP} LOCAL_WORLD_SIZE=1 TORCHELASTIC_RUN_ID=a"), Some(("torchrun", 0))),
        ] {
            let job = detect(&format!("{exported} {others}")).unwrap();
            assert_eq!(job.map(|job| (job.name, job.rank)), expected, "{others}");
        }
    }

    #[test]
    fn the_pes_on_a_node_decide_on_multicast_and_show_uneven_nodes() {
        let open_mpi = "OMPI_COMM_WORLD_RANK=0 OMPI_COMM_WORLD_SIZE=9 OMPI_COMM_WORLD_LOCAL_SIZE=5";
        for (variables, shares_four_gpus, uneven) in [
            ("", false, None),
            ("SLURM_STEP_NUM_NODES=1", true, None),
            ("SLURM_STEP_NUM_NODES=2 SLURM_STEP_TASKS_PER_NODE=4(x2)", false, None),
            ("SLURM_STEP_NUM_NODES=3", false, Some("srun has placed 3 of 8 on one")),
            ("SLURM_STEP_TASKS_PER_NODE=2(x3),1(x2)", false, Some("srun has placed 2(x3),1(x2)")),
            (open_mpi, true, Some("mpirun has placed 5 of 9 on one")),
            ("PMI_RANK=0 PMI_SIZE=12 MPI_LOCALRANKID=0 MPI_LOCALNRANKS=6", true, None),
        ] {
            let job = detect(&format!("{variables} {STEP}")).unwrap().unwrap();
            let expected = Defaults { no_network: false, no_multicast: shares_four_gpus };
            assert_eq!((job.defaults(4), job.uneven.as_deref()), (expected, uneven), "{variables}");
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
}
