//! The `gpushuffle` command.

use std::env;
use std::process::ExitCode;

fn main() -> ExitCode {
    let program = env::current_exe().unwrap_or_else(|_| "gpushuffle".into());
    gpushuffle_cli::main(&[program.into()], &Vec::from_iter(env::args_os().skip(1))).into()
}
