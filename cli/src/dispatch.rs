//! Parses the arguments, runs the subcommand, and prints an error or a panic as one line.

use std::ffi::OsString;
use std::io::Write;
use std::sync::Mutex;

use gpushuffle_cli_common::{COMMAND_LINE, ask_for_one_copy_queue, report_to_launcher};

use crate::{Command, group, help, info, join, launch, shuffle, sort, verify};

/// The first panic's message. It is printed only if a panic reaches `main`, because those of the
/// Parquet decoder are caught and become errors.
static PANIC: Mutex<String> = Mutex::new(String::new());

/// Runs the command, and returns its exit status. `program` followed by `arguments` is the command
/// line that starts a copy of this process.
///
/// It takes over the process's panic hook, signals and environment, and may exit. So call it once,
/// before any thread starts.
pub fn main(program: &[OsString], arguments: &[OsString]) -> u8 {
    COMMAND_LINE.get_or_init(|| [program, arguments].concat());
    let command = help::parse(arguments).command;
    if !matches!(command, Command::Launch(_) | Command::Bench(_)) {
        // SAFETY: no thread has started yet, as this function requires.
        unsafe { ask_for_one_copy_queue() };
    }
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
        Command::Sort(options) => sort::run(&options),
        Command::Join(options) => join::run(&options),
        Command::GroupBy(options) => group::run_group_by(&options),
        Command::Distinct(options) => group::run_distinct(&options),
        Command::Verify(options) => verify::run(&options),
        Command::Launch(options) => launch::run(&options),
        Command::Info => info::run(),
        Command::Bench(command) => gpushuffle_bench::run(&command),
    };
    let message = match std::panic::catch_unwind(run) {
        Ok(Ok(())) => return 0,
        Ok(Err(error)) if report_to_launcher(&*error) => return 1,
        Ok(Err(error)) => error.to_string(),
        Err(_) => {
            format!("a bug in gpushuffle: {}", PANIC.lock().map_or(String::new(), |p| p.clone()))
        }
    };
    _ = writeln!(std::io::stderr(), "error: {}", message.replace('\n', " "));
    1
}
