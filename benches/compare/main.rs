//! Prints the table of costs in docs/evidence.md, which gives the method of each section.
//!
//! `cargo bench --bench compare -- [--quick] [SECTION...]`

#![allow(clippy::expect_used, clippy::indexing_slicing, clippy::panic, clippy::unwrap_used)]

#[path = "../../tests/support/mod.rs"]
mod support;

#[path = "../../tests/support/commits.rs"]
mod commits;

mod check;
mod client;
mod constant;
mod fleet;
mod helm;
mod kyverno;
mod measure;
mod opa;
mod overload;
mod plan;
mod real_commit;
mod registration;
mod releases;
mod reviews;
mod scale;
mod webhooks;
mod writes;

use std::{
    panic::catch_unwind,
    path::PathBuf,
    time::{Duration, Instant},
};

use clap::{Parser, ValueEnum};

use fleet::Shape;

#[derive(Clone, Copy, Debug, PartialEq, ValueEnum)]
enum Section {
    /// The API server's CPU for updates that no rule concerns
    Registration,
    /// Repaired writes through the API server, against a constant patch
    Writes,
    /// `helm uninstall` with and without titledeed
    Helm,
    /// The CPU that a repair adds, against Kyverno, if `kyverno` is on PATH
    Kyverno,
    /// Reviews a second, against OPA
    Opa,
    /// Floods of large reviews
    Overload,
    /// `check` and `check --base`, against kustomize, and against `flux-local` if it is on PATH
    Check,
    /// `check --base` of a public commit, against `flux-local`, if HOME_OPS names a clone of onedr0p/home-ops
    Commit,
    /// `plan`, against `helm upgrade --dry-run=server`
    Plan,
    /// Peak memory, start-up and `audit`, with 100 and 2,000 releases and their objects
    Scale,
    /// Peak memory with the records of 20,000 releases
    Largest,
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
    /// Be the webhook with a constant patch, with the certificate in this folder.
    #[arg(long, hide = true, num_args = 2, value_names = ["FOLDER", "PORT"])]
    constant: Option<Vec<String>>,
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

pub fn is_on_path(program: &str) -> bool {
    let path = std::env::var_os("PATH").unwrap_or_default();
    std::env::split_paths(&path).any(|folder| folder.join(program).is_file())
}

fn main() {
    let args = Args::parse();
    if let Some([folder, port]) = args.constant.as_deref() {
        return constant::serve(&PathBuf::from(folder), port.parse().unwrap());
    }
    if !args.bench {
        return;
    }
    let effort = Effort(if args.quick { 10 } else { 1 });
    let mut failed = Vec::new();
    println!("| Measure | Result |\n|---|---|");
    let wanted = |section: &&Section| args.sections.is_empty() || args.sections.contains(section);
    for section in Section::value_variants().iter().filter(wanted) {
        let start = Instant::now();
        // One section's failure should not cost the others' results.
        let outcome = catch_unwind(|| match section {
            Section::Registration => registration::run(effort),
            Section::Writes => writes::run(effort),
            Section::Helm => helm::run(effort),
            Section::Kyverno if !is_on_path("kyverno") => {
                measure::row("Against Kyverno", "not run: `kyverno` is not on PATH")
            }
            Section::Kyverno => kyverno::run(effort),
            Section::Opa => opa::run(effort),
            Section::Overload => overload::run(effort),
            Section::Check => check::run(effort),
            Section::Commit => real_commit::run(effort),
            Section::Plan => plan::run(effort),
            Section::Scale => {
                for releases in [100, 2000] {
                    scale::run(effort, effort.count(releases), Shape { revisions: 5, has_objects: true });
                }
            }
            Section::Largest => {
                scale::run(effort, effort.count(20_000), Shape { revisions: 1, has_objects: false })
            }
        });
        eprintln!("{section:?} took {} s", start.elapsed().as_secs());
        failed.extend(outcome.err().map(|_| *section));
    }
    assert!(failed.is_empty(), "these sections failed: {failed:?}");
}
