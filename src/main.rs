//! Each module uses only those that docs/contributing.md lists for it, from `model` at the bottom to `cli` at the top.

mod assess;
mod change;
mod check;
mod cli;
mod cluster;
mod findings;
mod helm;
mod inspect;
#[cfg(test)]
mod layer_tests;
mod model;
mod preview;
mod repository;
mod rules;
mod server;
mod simulate;
mod system;
#[cfg(test)]
mod testing;

use std::{io::Write, process::ExitCode};

/// A pod with no CPU limit sees every core of its node, and each thread costs memory.
const MAX_WORKERS: usize = 4;

fn main() -> ExitCode {
    let cli = cli::Cli::from_environment();
    let workers = std::thread::available_parallelism().map_or(1, |cores| cores.get().min(MAX_WORKERS));
    let runtime = tokio::runtime::Builder::new_multi_thread().worker_threads(workers).enable_all().build();
    match runtime.map_err(Into::into).and_then(|runtime| runtime.block_on(cli.run())) {
        Ok(code) => code,
        Err(error) => {
            let _ =
                writeln!(std::io::stderr(), "titledeed: {}", model::text::printable(&format!("{error:#}")));
            ExitCode::from(2)
        }
    }
}
