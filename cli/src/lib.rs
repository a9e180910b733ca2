//! The `gpushuffle` command, as a function for the programs that install it.

mod bench;
mod device;
mod group;
mod info;
mod job;
mod join;
mod launcher;
mod limits;
#[cfg(any(test, doctest))]
mod manual;
mod ranks;
mod scheme;
mod shuffle;
mod signals;
mod summary;
mod verify;

use std::ffi::OsString;
use std::io::Write;
use std::sync::{Mutex, OnceLock};

use clap::{Parser, Subcommand, ValueEnum};

type Result<T, E = Box<dyn std::error::Error + Send + Sync>> = std::result::Result<T, E>;

/// An out-of-core shuffle for Arrow tables, on the GPU or the CPU.
#[derive(Parser)]
#[command(name = "gpushuffle", version)]
struct Arguments {
    #[command(subcommand)]
    command: Command,
}

#[derive(Subcommand)]
enum Command {
    /// Partition Parquet and Arrow IPC files into one file per partition
    Shuffle(Box<shuffle::Options>),
    /// Join two tables on equal keys
    Join(Box<join::Options>),
    /// Aggregate the rows of each key
    GroupBy(Box<group::GroupByOptions>),
    /// Keep the first row of each key
    Distinct(Box<group::DistinctOptions>),
    /// Check a result against its manifest, and that every row is in the right partition
    Verify(verify::Options),
    /// Start a program once for each rank, on this host
    Launch(launcher::Options),
    /// Show the driver, the GPUs and NCCL
    Info,
    /// Measure speed and memory
    #[command(subcommand)]
    Bench(bench::Command),
}

/// The first panic. The Parquet decoder's are caught and become errors, so none is printed at once.
static PANIC: Mutex<String> = Mutex::new(String::new());

/// The program and arguments that start a copy of this process.
static COMMAND_LINE: OnceLock<Vec<OsString>> = OnceLock::new();

/// Runs the command, and returns its exit status. `program` is the words that come before
/// `arguments` when it starts copies of itself.
///
/// It takes over the process's panic hook, signals and environment, and may exit. So call it once,
/// before any thread starts.
#[doc(hidden)]
pub fn main(program: &[OsString], arguments: &[OsString]) -> u8 {
    COMMAND_LINE.get_or_init(|| [program, arguments].concat());
    let command = Arguments::parse_from([&["gpushuffle".into()], arguments].concat()).command;
    if std::env::var_os("RUST_BACKTRACE").is_none() {
        std::panic::set_hook(Box::new(|panic| {
            if let Ok(mut first) = PANIC.lock()
                && first.is_empty()
            {
                *first = panic.to_string();
            }
        }));
    }
    let run = || match command {
        Command::Shuffle(options) => shuffle::run(&options),
        Command::Join(options) => join::run(&options),
        Command::GroupBy(options) => group::run_group_by(&options),
        Command::Distinct(options) => group::run_distinct(&options),
        Command::Verify(options) => verify::run(&options),
        Command::Launch(options) => launcher::run(&options),
        Command::Info => info::run(),
        Command::Bench(command) => bench::run(&command),
    };
    let message = match std::panic::catch_unwind(run) {
        Ok(Ok(())) => return 0,
        Ok(Err(error)) if launcher::leave_word(&*error) => return 1,
        Ok(Err(error)) => error.to_string(),
        Err(_) => {
            format!("a fault in gpushuffle: {}", PANIC.lock().map_or(String::new(), |p| p.clone()))
        }
    };
    _ = writeln!(std::io::stderr(), "error: {}", message.replace('\n', " "));
    1
}

/// The shuffle's error, whichever layer has passed it on.
fn shuffle_error<'a>(
    error: &'a (dyn std::error::Error + 'static),
) -> Option<&'a gpushuffle::Error> {
    match (error.downcast_ref(), error.downcast_ref()) {
        (Some(gpushuffle_files::Error::Shuffle(error)), _)
        | (_, Some(gpushuffle_ops::Error::Shuffle(error))) => Some(error),
        _ => error.downcast_ref(),
    }
}

fn refuse_url(path: &std::path::Path) -> Result<()> {
    gpushuffle::memory::internal::refuse_url(path)
        .map_err(|error| format!("cannot use {}: {error}", path.display()).into())
}

/// A choice as it is written on the command line.
fn name_of(choice: impl ValueEnum) -> serde_json::Value {
    choice.to_possible_value().expect("none is skipped").get_name().into()
}

/// Prints a line. A reader that has gone away, as `head` does, is no failure.
fn say(line: impl std::fmt::Display) -> Result<()> {
    match writeln!(std::io::stdout(), "{line}") {
        Err(error) if error.kind() != std::io::ErrorKind::BrokenPipe => Err(error.into()),
        _ => Ok(()),
    }
}
