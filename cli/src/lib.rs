//! The `gpushuffle` command, as a function for the programs that install it.

mod bench;
mod device;
mod info;
mod launcher;
mod limits;
mod ranks;
mod scheme;
mod shuffle;
mod summary;
mod verify;

use std::ffi::OsString;
use std::io::Write;
use std::sync::{Mutex, OnceLock};

use clap::{Parser, Subcommand};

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

/// Prints a line. A reader that has gone away, as `head` does, is no failure.
fn say(line: impl std::fmt::Display) -> Result<()> {
    match writeln!(std::io::stdout(), "{line}") {
        Err(error) if error.kind() != std::io::ErrorKind::BrokenPipe => Err(error.into()),
        _ => Ok(()),
    }
}
