//! The report of `check --base`: what merging a commit destroys, from the engine's outcome for each cluster.
//!
//! - `concerns` takes the outcomes apart into one concern for each object or deployer.
//! - `acceptance` decides which of those the user has accepted.
//! - `wording` makes one finding of the concerns that share a cause, and `remedy` says how to avoid it.
//! - `faults` finds the faults in files that the change brings.

mod acceptance;
mod concerns;
mod faults;
mod merge;
mod remedy;
#[cfg(test)]
mod tests;
mod wording;

use acceptance::Acceptances;
use concerns::Clusters;
pub use faults::new_faults;
pub use merge::Merge;
pub use wording::TRAILER;

use crate::findings::{Accepted, Code, Report};

/// One report from the merges, each with the name of its cluster's folder, and the `faults` that the change brings.
pub fn conclude(merges: Vec<(String, Merge)>, faults: Report, accepted: &[Accepted]) -> Report {
    let clusters = Clusters::of(&merges);
    let mut report = Report::default();
    let mut concerns = Vec::new();
    for (folder, merge) in &merges {
        concerns.extend(concerns::of(&merge.outcome, folder, &clusters));
        report.notes.extend(wording::notes(&merge.outcome));
    }
    let acceptances = Acceptances::new(accepted, &concerns, &clusters, &mut report);
    let (passed, open): (Vec<_>, Vec<_>) =
        concerns.into_iter().partition(|concern| acceptances.cover(concern));
    for group in concerns::grouped(passed) {
        report.note(format!("accepted {}: {}", group.code(), wording::finding(&group).summary()));
    }
    let mut findings: Vec<_> = concerns::grouped(open).iter().map(wording::finding).collect();

    let mut others = Report::default();
    merges.into_iter().for_each(|(_, merge)| others.absorb(merge.report));
    others.absorb(faults);
    others.accept(|finding| accepted.iter().any(|acceptance| acceptance.covers(finding)));
    findings.extend(others.findings.drain(..).map(wording::with_acceptance));
    report.absorb(others);

    for finding in findings {
        if finding.code == Code::NotChecked {
            report.skip(finding.message);
        } else {
            report.add(finding);
        }
    }
    report
}
