//! titledeed beside OPA, the built-in admission policy and its own floor. See docs/performance.md.
//!
//! `cargo bench --bench compare -- [--quick] [SECTION...]`

#![allow(clippy::expect_used, clippy::indexing_slicing, clippy::panic, clippy::unwrap_used)]

#[path = "../../tests/support/mod.rs"]
mod support;

mod client;
mod fleet;
mod floor;
mod measure;
mod overload;
mod releases;
mod reviews;
mod scale;
mod servers;
mod soak;
mod writes;

use std::{cell::LazyCell, path::PathBuf, time::Duration};

use clap::{Parser, ValueEnum};

use fleet::Fleet;

#[derive(Clone, Copy, PartialEq, ValueEnum)]
enum Section {
    /// Throughput and p99 beside OPA and the floor
    Servers,
    /// Writes through the API server beside the built-in policy
    Writes,
    /// `helm upgrade` with and without titledeed
    Helm,
    /// Memory, start-up and latency by the number of releases
    Scale,
    /// The largest reviews and records, many at once
    Overload,
    /// Ten minutes of churn
    Soak,
}

#[derive(Parser)]
struct Args {
    /// All of them, if none is named
    sections: Vec<Section>,
    /// A tenth of the time and of the releases: checks the answers, but the figures mean little
    #[arg(long)]
    quick: bool,
    /// Cargo passes this. `cargo test --all-targets` does not, and then nothing runs.
    #[arg(long, hide = true)]
    bench: bool,
    /// Be the floor, with the certificate in this folder.
    #[arg(long, hide = true, num_args = 2, value_names = ["FOLDER", "PORT"])]
    floor: Option<Vec<String>>,
}

/// What every count and duration is divided by.
#[derive(Clone, Copy)]
pub struct Effort(u32);

impl Effort {
    pub fn count(self, full: usize) -> usize {
        full.div_ceil(self.0 as usize)
    }

    pub fn seconds(self, full: u64) -> Duration {
        Duration::from_secs(full) / self.0
    }
}

fn main() {
    let args = Args::parse();
    if let Some([folder, port]) = args.floor.as_deref() {
        return floor::serve(&PathBuf::from(folder), port.parse().unwrap());
    }
    if !args.bench {
        return;
    }
    let effort = Effort(if args.quick { 10 } else { 1 });
    let small = LazyCell::new(|| Fleet::start(effort.count(200)));
    let mut large = None;
    let start_large = || Fleet::start(effort.count(2000));
    println!("| Measure | Result | Target | Met |\n|---|---|---|---|");
    let wanted = |section: &&Section| args.sections.is_empty() || args.sections.contains(section);
    for section in Section::value_variants().iter().filter(wanted) {
        match section {
            Section::Servers => servers::run(effort),
            Section::Writes => writes::single(effort),
            Section::Helm => writes::helm_upgrade(effort),
            Section::Scale => scale::run(effort, &small, large.get_or_insert_with(start_large)),
            Section::Overload => overload::run(effort, &large.take().unwrap_or_else(start_large)),
            Section::Soak => soak::run(effort, &small),
        }
    }
}
