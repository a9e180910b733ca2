//! The `gpushuffle` command.

use std::env;
use std::process::ExitCode;

fn main() -> ExitCode {
    let program = env::current_exe().unwrap_or_else(|_| "gpushuffle".into());
    let arguments = Vec::from_iter(env::args_os().skip(1));
    gpushuffle_cli::internal::main(&[program.into()], &arguments).into()
}
