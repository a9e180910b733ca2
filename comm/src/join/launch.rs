//! Reads this process's rank and the job's size from a launcher's environment variables.

use std::path::PathBuf;

use crate::{Error, Rank, Result};

/// This process's place in a job that `gpushuffle launch`, `torchrun`, `mpirun` or `srun` started.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Launch {
    /// Its rank.
    pub rank: Rank,
    /// How many ranks there are.
    pub size: usize,
    /// Its number among the ranks of its host.
    pub local_rank: usize,
    /// How many ranks its host has at least. A [`Rendezvous`](super::Rendezvous) counts them.
    pub local_size: usize,
    /// The rendezvous file, if `GPUSHUFFLE_RENDEZVOUS` names one.
    pub rendezvous: Option<PathBuf>,
    /// Tells this job's rendezvous file from that of another waiting job. It is no secret.
    pub(super) job: String,
    /// Whether the launcher starts all ranks again when one fails.
    pub(super) may_restart: bool,
}

/// The variables for rank, size, local rank and local size, and those that name the job. The first
/// match wins, since a launcher may run inside one that is listed after it.
const LAUNCHERS: [([&str; 4], &[&str]); 5] = [
    (["GPUSHUFFLE_RANK", "GPUSHUFFLE_SIZE", "GPUSHUFFLE_LOCAL_RANK", "GPUSHUFFLE_LOCAL_SIZE"], &[]),
    (
        ["RANK", "WORLD_SIZE", "LOCAL_RANK", "LOCAL_WORLD_SIZE"],
        &["TORCHELASTIC_RUN_ID", RESTART_COUNT],
    ),
    (
        [
            "OMPI_COMM_WORLD_RANK",
            "OMPI_COMM_WORLD_SIZE",
            "OMPI_COMM_WORLD_LOCAL_RANK",
            "OMPI_COMM_WORLD_LOCAL_SIZE",
        ],
        &["PMIX_NAMESPACE"],
    ),
    (["PMI_RANK", "PMI_SIZE", "MPI_LOCALRANKID", "MPI_LOCALNRANKS"], &[]),
    // A batch script has a task count but no step, and is no rank.
    (
        ["SLURM_PROCID", "SLURM_STEP_NUM_TASKS", "SLURM_LOCALID", "SLURM_STEP_TASKS_PER_NODE"],
        &["SLURM_JOB_ID", "SLURM_STEP_ID"],
    ),
];

const RESTART_COUNT: &str = "TORCHELASTIC_RESTART_COUNT";

impl Launch {
    /// For ranks that were started some other way, all on one host.
    pub fn new(rank: Rank, size: usize) -> Self {
        Launch {
            rank,
            size,
            local_rank: rank.index(),
            local_size: size,
            rendezvous: None,
            job: String::new(),
            may_restart: false,
        }
    }

    /// `None` if no launcher started this process.
    pub fn from_env() -> Result<Option<Self>> {
        let has_terminal = || std::fs::File::open("/dev/tty").is_ok();
        Self::from_variables(|name| std::env::var(name).ok(), has_terminal)
    }

    fn from_variables(
        get: impl Fn(&str) -> Option<String>,
        has_terminal: impl Fn() -> bool,
    ) -> Result<Option<Self>> {
        let is_set =
            |(names, _): &&([&str; 4], _)| names[..3].iter().all(|name| get(name).is_some());
        let Some((names, job)) = LAUNCHERS.iter().find(is_set) else { return Ok(None) };
        // `srun --pty` gives its terminal to one task, and what that shell starts is no task itself.
        let is_task = || get("SLURM_TASK_PID") == Some(std::process::id().to_string());
        if names[0] == "SLURM_PROCID"
            && get("SLURM_PTY_PORT").is_some()
            && !is_task()
            && has_terminal()
        {
            return Ok(None);
        }
        let number = |name: &str| {
            let text = get(name).unwrap_or_default();
            let node = || get("SLURM_NODEID")?.parse().ok();
            let parsed = text.parse::<u32>().ok().or_else(|| tasks_on_node(&text, node()?));
            parsed
                .map(|number| number as usize)
                .ok_or_else(|| Error::join(format!("{name} is {text:?}, which is not a number")))
        };
        let (rank, size, local_rank) = (number(names[0])?, number(names[1])?, number(names[2])?);
        let local_size = if get(names[3]).is_some() { number(names[3])? } else { local_rank + 1 };
        if rank >= size || local_rank >= local_size {
            return Err(Error::join(format!(
                "{} or {} is not less than the number of ranks in the job or on the host",
                names[0], names[2]
            )));
        }
        // Each host counts its own restarts, so the count is in the job's name only on one host.
        let is_one_host = get(names[3]).is_some() && local_size == size;
        let job = job.iter().filter(|&&name| is_one_host || name != RESTART_COUNT);
        let job = Vec::from_iter(job.filter_map(|name| get(name))).join(" ");
        let may_restart = get(RESTART_COUNT).is_some();
        let rendezvous = get("GPUSHUFFLE_RENDEZVOUS").map(PathBuf::from);
        Ok(Some(Launch {
            rank: Rank(rank as u32),
            size,
            local_rank,
            local_size,
            rendezvous,
            job,
            may_restart,
        }))
    }
}

/// Reads Slurm's `2(x3),1`, which is three nodes of two tasks and then a node of one.
fn tasks_on_node(list: &str, mut node: u32) -> Option<u32> {
    for entry in list.split(',') {
        let (tasks, nodes) = entry
            .strip_suffix(')')
            .and_then(|entry| entry.split_once("(x"))
            .unwrap_or((entry, "1"));
        match node.checked_sub(nodes.parse().ok()?) {
            Some(later) => node = later,
            None => return tasks.parse().ok(),
        }
    }
    None
}

#[cfg(test)]
mod tests {
    use super::*;

    fn read(variables: &str, has_terminal: bool) -> Result<Option<Launch>> {
        let get = |name: &str| {
            variables
                .split(' ')
                .find_map(|pair| pair.strip_prefix(name)?.strip_prefix('='))
                .map(str::to_owned)
        };
        Launch::from_variables(get, || has_terminal)
    }

    fn launch(variables: &str) -> Result<Option<[usize; 4]>> {
        Ok(read(variables, false)?.map(|l| [l.rank.index(), l.size, l.local_rank, l.local_size]))
    }

    #[test]
    fn what_a_shell_under_srun_starts_is_no_rank() {
        let step = "SLURM_PROCID=0 SLURM_STEP_NUM_TASKS=4 SLURM_LOCALID=0 SLURM_PTY_PORT=4000";
        assert_eq!(read(&format!("{step} SLURM_TASK_PID=1"), true).unwrap(), None);
        // The tasks of an `srun` that is typed into that shell inherit the port, but no terminal.
        assert!(read(&format!("{step} SLURM_TASK_PID=1"), false).unwrap().is_some());
        let task = format!("{step} SLURM_TASK_PID={}", std::process::id());
        assert!(read(&task, true).unwrap().is_some());
    }

    #[test]
    fn a_restart_is_another_job_unless_hosts_may_count_differently() {
        let job = |on_host: usize, restarts: usize| {
            let place = format!("RANK=0 WORLD_SIZE=4 LOCAL_RANK=0 LOCAL_WORLD_SIZE={on_host}");
            read(&format!("{place} {RESTART_COUNT}={restarts}"), false).unwrap().unwrap().job
        };
        assert_ne!(job(4, 0), job(4, 1));
        assert_eq!(job(2, 0), job(2, 1));
    }

    #[test]
    fn each_launcher_gives_rank_size_and_local_rank() {
        let slurm = "SLURM_PROCID=6 SLURM_STEP_NUM_TASKS=7 SLURM_LOCALID=0 SLURM_STEP_TASKS_PER_NODE=2(x3),1";
        assert_eq!(launch(&format!("{slurm} SLURM_NODEID=3")).unwrap(), Some([6, 7, 0, 1]));
        assert_eq!(launch(&format!("{slurm} SLURM_NODEID=2")).unwrap(), Some([6, 7, 0, 2]));
        let torch = "RANK=5 WORLD_SIZE=8 LOCAL_RANK=1 LOCAL_WORLD_SIZE=4";
        assert_eq!(launch(&format!("{slurm} {torch}")).unwrap(), Some([5, 8, 1, 4]));
        assert_eq!(launch("SLURM_PROCID=0 SLURM_NTASKS=8 SLURM_LOCALID=0").unwrap(), None);
        assert!(launch("RANK=8 WORLD_SIZE=8 LOCAL_RANK=0").is_err());
        assert!(launch("RANK=one WORLD_SIZE=8 LOCAL_RANK=0").is_err());
    }
}
