//! Data flows one way: cluster or files -> `cache` -> `rules` -> a webhook answer, a backfill write or
//! a report. See docs/architecture.md.

mod admission;
mod app;
mod audit;
mod cache;
mod certs;
mod clock;
mod cluster;
mod commands;
mod events;
mod findings;
mod forecast;
mod helm;
mod helmfile;
mod input;
#[cfg(test)]
mod layer_tests;
mod metrics;
mod names;
mod object;
mod ownership;
mod patch;
mod policy;
mod probe;
mod rendered;
mod rules;
mod scan;
mod server;
mod settings;
mod sync;
mod tasks;
#[cfg(test)]
mod testing;
mod text;
mod yaml;

use std::{io::Write, process::ExitCode};

/// A pod with no CPU limit sees every core of its node, and each thread costs memory.
const MAX_WORKERS: usize = 4;

fn main() -> ExitCode {
    let cli = commands::Cli::from_environment();
    let workers = std::thread::available_parallelism().map_or(1, |cores| cores.get().min(MAX_WORKERS));
    let runtime = tokio::runtime::Builder::new_multi_thread().worker_threads(workers).enable_all().build();
    match runtime.map_err(Into::into).and_then(|runtime| runtime.block_on(cli.run())) {
        Ok(code) => code,
        Err(error) => {
            let _ = writeln!(std::io::stderr(), "titledeed: {}", text::printable(&format!("{error:#}")));
            ExitCode::from(2)
        }
    }
}
