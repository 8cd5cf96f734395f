//! titledeed beside OPA, Kyverno, the built-in admission policy and its own floor. See docs/evidence.md.
//!
//! `cargo bench --bench compare -- [--quick] [SECTION...]`

#![allow(clippy::expect_used, clippy::indexing_slicing, clippy::panic, clippy::unwrap_used)]

#[path = "../../tests/support/mod.rs"]
mod support;

mod background;
mod client;
mod fleet;
mod floor;
mod helm;
mod kyverno;
mod measure;
mod overload;
mod policies;
mod reads;
mod registration;
mod releases;
mod reviews;
mod scale;
mod servers;
mod soak;
mod writes;

use std::{
    panic::{AssertUnwindSafe, catch_unwind},
    path::PathBuf,
    time::Duration,
};

use clap::{Parser, ValueEnum};

use fleet::{Fleet, Shape};

#[derive(Clone, Copy, Debug, PartialEq, ValueEnum)]
enum Section {
    /// Memory, start-up and latency by the number of releases
    Scale,
    /// `plan` beside the upgrade that it foresees
    Plan,
    /// Latency, CPU and memory beside Kyverno, if `kyverno` is on PATH
    Kyverno,
    /// The largest reviews and records, many at once
    Overload,
    /// Throughput and p99 beside OPA and the floor
    Servers,
    /// Writes through the API server beside a constant patch and the built-in policy
    Writes,
    /// The API server's CPU for updates that make no call
    Registration,
    /// `helm upgrade` and `helm uninstall` with and without titledeed
    Helm,
    /// Many policies, and one very large one
    Policies,
    /// CPU for a few changes in a large cluster, and a log that nobody reads
    Background,
    /// What listing the records costs the API server and the network
    Reads,
    /// Memory with 20,000 releases
    Largest,
    /// Five minutes of churn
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
    let (mut large, mut failed) = (None, Vec::new());
    let start_large = || Fleet::start(effort.count(2000), Shape::USUAL);
    println!("| Measure | Result | Target | Met |\n|---|---|---|---|");
    let wanted = |section: &&Section| args.sections.is_empty() || args.sections.contains(section);
    for section in Section::value_variants().iter().filter(wanted) {
        // The sections that share the large fleet come first. Left running, it would disturb the others.
        if !matches!(section, Section::Scale | Section::Plan | Section::Kyverno | Section::Overload) {
            large = None;
        }
        // A large fleet takes minutes to make, so one section's failure should not cost the others.
        let outcome = catch_unwind(AssertUnwindSafe(|| match section {
            Section::Scale => scale::run(effort, large.get_or_insert_with(start_large)),
            Section::Plan => helm::plan(effort, large.get_or_insert_with(start_large)),
            Section::Kyverno if !kyverno::is_on_path() => {
                println!("| Against Kyverno | not run: `kyverno` is not on PATH | | |")
            }
            Section::Kyverno => kyverno::run(effort, large.get_or_insert_with(start_large)),
            Section::Overload => overload::run(effort, large.get_or_insert_with(start_large)),
            Section::Servers => servers::run(effort),
            Section::Writes => writes::run(effort),
            Section::Registration => registration::run(effort),
            Section::Helm => helm::operations(effort),
            Section::Policies => policies::run(effort),
            Section::Background => background::run(effort),
            Section::Reads => reads::run(effort),
            Section::Largest => scale::largest(effort),
            Section::Soak => soak::run(effort, &Fleet::start(effort.count(200), Shape::USUAL)),
        }));
        failed.extend(outcome.err().map(|_| *section));
    }
    assert!(failed.is_empty(), "these sections failed: {failed:?}");
}
