//! Starts the ranks of one host as child processes, and ends them all if one fails.

use std::ffi::OsString;
use std::os::unix::process::{CommandExt, ExitStatusExt};
use std::path::Path;
use std::process::{Child, Command, ExitStatus, Stdio};
use std::sync::OnceLock;
use std::time::{Duration, Instant};

use gpushuffle::comm;

use crate::copy_queues::restore_copy_queues;
use crate::{Result, shuffle_error, signals};

/// The variable that names the file for a rank's error. The launcher prints only one of them.
const ERROR_FILE: &str = "GPUSHUFFLE_ERROR_FILE";
/// Marks an error that another rank's failure caused. The launcher prefers any other error.
const SECONDARY: &str = "secondary: ";
/// After a failure, the other ranks get this long to notice it and clean up.
const GRACE_PERIOD: Duration = Duration::from_secs(3);
const POLL_INTERVAL: Duration = Duration::from_millis(5);

/// The program and arguments that start a copy of this process. The command's `main` sets it.
pub static COMMAND_LINE: OnceLock<Vec<OsString>> = OnceLock::new();

/// Runs `command_line` as `size` ranks, and waits for them. `variables` gives a rank's additional
/// environment variables.
pub fn launch(
    size: usize,
    command_line: &[OsString],
    variables: impl Fn(usize) -> Vec<(&'static str, String)>,
) -> Result<()> {
    let (program, arguments) = (&command_line[0], &command_line[1..]);
    signals::catch();
    let directory = tempfile::tempdir()?;
    let mut children = Children(Vec::new());
    for rank in 0..size {
        let mut command = Command::new(program);
        command.args(arguments).envs(variables(rank));
        restore_copy_queues(&mut command);
        configure_rank(&mut command, rank, size, directory.path());
        children.0.push(
            command
                .spawn()
                .map_err(|error| format!("cannot start {}: {error}", program.display()))?,
        );
    }
    let failures = children.wait()?;
    let has_succeeded = children
        .0
        .iter_mut()
        .all(|child| matches!(child.try_wait(), Ok(Some(status)) if status.success()));
    drop(children);
    let describe = |&(rank, status): &(usize, ExitStatus)| {
        std::fs::read_to_string(directory.path().join(rank.to_string())).unwrap_or_else(|_| {
            match status.signal() {
                Some(signal) => format!("rank {rank} was killed by signal {signal}"),
                None => format!("rank {rank} ended with {status}"),
            }
        })
    };
    match failures.iter().map(describe).min_by_key(|message| message.starts_with(SECONDARY)) {
        _ if signals::was_interrupted() && !has_succeeded => Err("interrupted".into()),
        Some(message) => Err(message.trim_start_matches(SECONDARY).into()),
        None => Ok(()),
    }
}

/// Tells a child which rank it is, and has it killed if the launcher dies.
fn configure_rank(command: &mut Command, rank: usize, size: usize, directory: &Path) {
    let numbers = [("RANK", rank), ("LOCAL_RANK", rank), ("SIZE", size), ("LOCAL_SIZE", size)];
    command.envs(numbers.map(|(name, number)| (format!("GPUSHUFFLE_{name}"), number.to_string())));
    command.env("GPUSHUFFLE_RENDEZVOUS", directory.join("rendezvous"));
    command.env(ERROR_FILE, directory.join(rank.to_string()));
    if rank > 0 {
        command.stdin(Stdio::null());
    }
    let launcher = std::process::id();
    let die_with_launcher = move || {
        // SAFETY: with `PR_SET_PDEATHSIG`, `prctl` takes no pointer, and nor does `getppid`.
        let parent = unsafe {
            libc::prctl(libc::PR_SET_PDEATHSIG, libc::SIGKILL);
            libc::getppid()
        };
        if parent as u32 == launcher { Ok(()) } else { Err(std::io::ErrorKind::Interrupted.into()) }
    };
    // SAFETY: a closure that runs after a fork must be async-signal-safe. This one makes two system
    // calls, and neither allocates nor locks.
    unsafe { command.pre_exec(die_with_launcher) };
}

/// The ranks' processes. Dropping this kills those that are still running.
struct Children(Vec<Child>);

impl Children {
    /// Waits until all have ended, or the grace period has. Returns the failures in the order seen.
    fn wait(&mut self) -> Result<Vec<(usize, ExitStatus)>> {
        let (mut running, mut failures, mut deadline) =
            (Vec::from_iter(0..self.0.len()), Vec::new(), None);
        while !running.is_empty() && deadline.is_none_or(|deadline| Instant::now() < deadline) {
            std::thread::sleep(POLL_INTERVAL);
            for rank in std::mem::take(&mut running) {
                match self.0[rank].try_wait()? {
                    None => running.push(rank),
                    Some(status) => failures.extend((!status.success()).then_some((rank, status))),
                }
            }
            let is_interrupted = signals::was_interrupted();
            if deadline.is_none() && (is_interrupted || !failures.is_empty()) {
                deadline = Some(Instant::now() + GRACE_PERIOD);
                for &rank in running.iter().filter(|_| is_interrupted) {
                    // SAFETY: the id must still be the child's, which it is until it is reaped.
                    unsafe { libc::kill(self.0[rank].id() as _, libc::SIGTERM) };
                }
            }
        }
        Ok(failures)
    }
}

impl Drop for Children {
    fn drop(&mut self) {
        self.0.iter_mut().for_each(|child| _ = child.kill());
        self.0.iter_mut().for_each(|child| _ = child.wait());
    }
}

/// Writes this rank's error to a file for the launcher to print. Returns false if that fails, or
/// if no launcher of ours started this process.
pub fn report_to_launcher(error: &(dyn std::error::Error + 'static)) -> bool {
    use comm::Error::{Join, PeerFailed, PeerLost, PeerOutOfMemory};
    let comm_error = match shuffle_error(error) {
        Some(gpushuffle::Error::Comm(error)) => Some(error),
        _ => error.downcast_ref(),
    };
    let is_secondary = matches!(
        comm_error,
        Some(Join { .. } | PeerFailed { .. } | PeerLost { .. } | PeerOutOfMemory { .. })
    );
    let message = format!("{}{error}", if is_secondary { SECONDARY } else { "" });
    std::env::var_os(ERROR_FILE).is_some_and(|path| std::fs::write(path, message).is_ok())
}
