//! The scan's metrics.

use std::collections::{BTreeMap, BTreeSet};

use prometheus::{IntCounterVec, IntGauge, IntGaugeVec, Opts};

use super::release_of;
use crate::{
    findings::Finding,
    model::{clock, text},
    server::metrics::Metrics,
};

/// Anyone who can annotate an object can invent a release's name, and each series costs Prometheus memory.
const MAX_SERIES: usize = 500;
/// The release label of all findings past [`MAX_SERIES`]. No release can have this name.
const OVERFLOW: &str = "(others)";

/// The finding's code, and the release's namespace and name.
type SeriesLabels = [String; 3];

pub struct ScanMetrics {
    findings: IntGaugeVec,
    completed_at: IntGauge,
    scans: IntCounterVec,
    exported: BTreeSet<SeriesLabels>,
}

impl ScanMetrics {
    pub fn register(metrics: &Metrics) -> prometheus::Result<Self> {
        let series = Self {
            findings: IntGaugeVec::new(
                Opts::new("titledeed_findings", "Findings of the last scan"),
                &["code", "release_namespace", "release"],
            )?,
            completed_at: IntGauge::new(
                "titledeed_scan_completed_timestamp_seconds",
                "When a scan last read everything; 0 before the first",
            )?,
            scans: IntCounterVec::new(
                Opts::new("titledeed_scans_total", "Scans, complete or incomplete"),
                &["result"],
            )?,
            exported: BTreeSet::new(),
        };
        for result in ["complete", "incomplete"] {
            series.scans.with_label_values(&[result]);
        }
        metrics.register(Box::new(series.findings.clone()))?;
        metrics.register(Box::new(series.completed_at.clone()))?;
        metrics.register(Box::new(series.scans.clone()))?;
        Ok(series)
    }

    /// Updates the series one by one. If they were all reset first, a scrape could see none, which would clear every
    /// alert.
    pub fn set(&mut self, findings: &[Finding]) {
        let counts = count(findings);
        for (labels, count) in &counts {
            self.findings.with_label_values(labels).set(*count);
        }
        for gone in self.exported.iter().filter(|labels| !counts.contains_key(*labels)) {
            let _ = self.findings.remove_label_values(gone);
        }
        self.exported = counts.into_keys().collect();
    }

    pub fn count_scan(&self, is_complete: bool) {
        if is_complete {
            self.completed_at.set(clock::now() / 1000);
        }
        self.scans.with_label_values(&[if is_complete { "complete" } else { "incomplete" }]).inc();
    }
}

fn count(findings: &[Finding]) -> BTreeMap<SeriesLabels, i64> {
    // A finding that concerns a deploy names a real release, so those get their series first.
    let (of_deploys, others): (Vec<_>, Vec<_>) =
        findings.iter().partition(|finding| finding.release.is_some());
    let label = |name: &str| text::clipped(&text::printable(name), 64).to_string();
    let mut counts = BTreeMap::new();
    for finding in of_deploys.into_iter().chain(others) {
        let code = finding.code.to_string();
        let mut labels = match release_of(finding) {
            Some(release) => [code, label(&release.namespace), label(&release.name)],
            None => [code, String::new(), String::new()],
        };
        if counts.len() >= MAX_SERIES && !counts.contains_key(&labels) {
            labels = [finding.code.name(), "", OVERFLOW].map(String::from);
        }
        *counts.entry(labels).or_default() += 1;
    }
    counts
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::findings::Code;
    use crate::model::object::ReleaseId;

    #[test]
    fn invented_names_neither_flood_the_series_nor_crowd_out_a_failing_release() {
        let orphan = |number| {
            Finding::new(Code::Orphaned, String::new())
                .owner(Some(ReleaseId::new("ui", &format!("r{number}"))))
        };
        let mut findings: Vec<_> = (0..2000).map(orphan).collect();
        findings
            .push(Finding::new(Code::FieldConflict, String::new()).of_release(&ReleaseId::new("ui", "web")));

        let counts = count(&findings);

        assert_eq!(counts.len(), MAX_SERIES + 1);
        assert_eq!(counts.values().sum::<i64>(), 2001);
        assert_eq!(counts[&["field-conflict", "ui", "web"].map(String::from)], 1);
        assert_eq!(counts[&["orphaned", "", OVERFLOW].map(String::from)], 1501);
    }
}
