//! The server's periodic audit. `series` publishes its findings as metrics, `events` as Events, and `reports` as
//! OpenReports objects.

mod events;
mod reports;
mod series;

use std::{collections::BTreeSet, sync::Arc, time::Duration};

use tokio_util::sync::CancellationToken;

use super::metrics::Metrics;
use crate::{
    assess::audit::Scope,
    cluster::Api,
    findings::{Finding, Report},
    inspect::auditor::Auditor,
    model::{
        cache::{Cache, Topic, View},
        object::{ObjectKey, ReleaseId},
        ownership,
        settings::Mode,
        text::{self, printable},
    },
    simulate::{Setup, Webhook},
};

/// The first scan waits this long, so that backfill has repaired what it can and a start stays cheap.
const FIRST_SCAN_DELAY: Duration = Duration::from_secs(30);
const POLL_INTERVAL: Duration = Duration::from_millis(200);

pub struct Scan {
    cache: Arc<Cache>,
    auditor: Auditor,
    writes_reports: bool,
    series: series::ScanMetrics,
    events: events::Announcer,
    /// What the last scan could not do, so that a lasting fault is logged once.
    faults: String,
    /// The topics whose watches were broken during the last scan.
    missed: BTreeSet<Topic>,
}

/// A finding, with the object that its Event and report refer to. For a finding about a whole release, that is the
/// newest record.
struct LocatedFinding {
    finding: Finding,
    subject: ObjectKey,
}

/// The release under which a finding is counted.
fn release_of(finding: &Finding) -> Option<&ReleaseId> {
    finding.release.as_ref().or(finding.owner.as_ref())
}

impl Scan {
    pub fn new(cache: Arc<Cache>, api: Api, metrics: &Metrics, writes_reports: bool) -> anyhow::Result<Self> {
        let scope = Scope { is_scan: true, ..Scope::default() };
        let setup = Setup {
            webhook: Webhook::Unknown,
            knows_flux: true,
            knows_kustomizations: true,
            sees_all_records: true,
            ..Setup::default()
        };
        Ok(Self {
            auditor: Auditor::new(api, setup, scope),
            cache,
            writes_reports,
            series: series::ScanMetrics::register(metrics)?,
            events: events::Announcer::default(),
            faults: String::new(),
            missed: BTreeSet::new(),
        })
    }

    pub async fn run(mut self, interval: Duration) {
        while !self.cache.is_synced() {
            tokio::time::sleep(POLL_INTERVAL).await;
        }
        tokio::time::sleep(interval.min(FIRST_SCAN_DELAY)).await;
        loop {
            let Some(scan) = self.scan_on_own_thread().await else { return };
            self = scan;
            wait_for_next_scan(&self.cache, &std::mem::take(&mut self.missed), interval).await;
        }
    }

    /// Parsing a big manifest takes long enough to delay a review, so a scan does not run on the async workers. Returns
    /// None if the scan was cancelled or panicked.
    async fn scan_on_own_thread(mut self) -> Option<Self> {
        let stop = CancellationToken::new();
        let runtime = tokio::runtime::Handle::current();
        // The process cannot exit while that thread runs, so dropping this task cancels the scan.
        let _stop_with_this_task = stop.clone().drop_guard();
        let scan = async move {
            tokio::select! {
                biased;
                () = stop.cancelled() => return None,
                () = self.scan_once() => {}
            }
            Some(self)
        };
        tokio::task::spawn_blocking(move || runtime.block_on(scan)).await.ok()?
    }

    async fn scan_once(&mut self) {
        let api = self.auditor.api.clone();
        let mut unchecked_parts = Report::default();
        unchecked_parts.attempt(api.discover().await);
        self.note_broken_watches(&mut unchecked_parts);
        // With a record missing from the cache, its release would look uninstalled. So the last findings are kept.
        if self.missed.iter().any(|topic| matches!(topic, Topic::Records(_))) {
            self.series.count_scan(false);
            return self.log_faults(&unchecked_parts);
        }
        let mut report = self.auditor.run(&self.cache).await;
        self.note_broken_watches(&mut unchecked_parts);
        report.absorb(unchecked_parts);

        let located: Vec<_>;
        let is_enforcing;
        {
            let index = self.cache.read();
            let view = View::of_cache(&index);
            located = report.findings.iter().filter_map(|finding| locate(&view, finding)).collect();
            is_enforcing = index.settings.mode == Mode::Enforce && !index.is_paused();
        }
        let is_complete = report.unchecked.is_empty();
        self.series.set(&report.findings);
        if self.writes_reports {
            let written = reports::publish(&api, &located, &report.unchecked).await;
            report.attempt(written);
        }
        if is_enforcing {
            let sent = self.events.announce(&api, &located, is_complete).await;
            report.attempt(sent);
        }
        self.series.count_scan(is_complete);
        self.log_faults(&report);
    }

    fn note_broken_watches(&mut self, unchecked_parts: &mut Report) {
        for topic in self.cache.feeds().into_keys().filter(|topic| !self.cache.follows(topic)) {
            unchecked_parts.skip(format!("the cache does not follow {topic}"));
            self.missed.insert(topic);
        }
    }

    fn log_faults(&mut self, report: &Report) {
        let faults = text::listed(&report.unchecked);
        if !faults.is_empty() && faults != self.faults {
            tracing::warn!(faults = &*printable(&faults), "the scan could not do everything");
        }
        self.faults = faults;
    }
}

/// Waits for `interval`, or less if a watch that the last scan `missed` recovers.
async fn wait_for_next_scan(cache: &Cache, missed: &BTreeSet<Topic>, interval: Duration) {
    if missed.is_empty() {
        return tokio::time::sleep(interval).await;
    }
    let recovery = async {
        // A watch that keeps breaking must not cause one scan after another.
        tokio::time::sleep(FIRST_SCAN_DELAY).await;
        while !missed.iter().any(|topic| cache.follows(topic)) {
            tokio::time::sleep(POLL_INTERVAL).await;
        }
    };
    let _ = tokio::time::timeout(interval, recovery).await;
}

fn locate(view: &View, finding: &Finding) -> Option<LocatedFinding> {
    let newest_record = || {
        let id = ownership::history_of(view, release_of(finding)?)?;
        Some(id.record(view.history(&id)?.newest()?.number))
    };
    Some(LocatedFinding { subject: finding.key().or_else(newest_record)?, finding: finding.clone() })
}

impl LocatedFinding {
    /// The finding and its fix, as one line for an Event or a report.
    fn message(&self) -> String {
        let fix = self.finding.fix.as_ref().map(|fix| format!(". Fix: {fix}")).unwrap_or_default();
        text::clipped(&printable(&format!("{}{fix}", self.finding.message)), 1000).to_string()
    }

    fn api_version(&self, api: &Api) -> String {
        api.discovery().get(&self.subject.kind()).map(|resource| resource.api_version()).unwrap_or_default()
    }

    fn reference(&self, api: &Api) -> serde_json::Value {
        serde_json::json!({
            "apiVersion": self.api_version(api),
            "kind": self.subject.kind_name(),
            "namespace": self.subject.namespace(),
            "name": self.subject.name(),
        })
    }
}

#[cfg(test)]
mod tests {
    use tokio::time::{Instant, sleep};

    use super::*;
    use crate::testing::app;

    #[tokio::test(start_paused = true)]
    async fn a_scan_that_missed_a_source_is_repeated_soon_after_that_is_back() {
        for (missed, back_after, expected) in [
            (&[][..], 1, 600),
            (&[Topic::Policies], 1, 30),
            (&[Topic::Policies], 100, 100),
            (&[Topic::Policies], 1000, 600),
            (&[Topic::Namespaces], 1, 600),
        ] {
            let cache = app(&[], &[]).cache.clone();
            let start = Instant::now();
            for topic in [Topic::Policies, Topic::Namespaces] {
                cache.report(&topic, Some("down".into()));
            }
            let resting = async {
                wait_for_next_scan(&cache, &missed.iter().cloned().collect(), Duration::from_secs(600)).await;
                start.elapsed().as_secs()
            };
            let recovery = async {
                sleep(Duration::from_secs(back_after)).await;
                cache.report(&Topic::Policies, None)
            };
            assert_eq!(tokio::join!(resting, recovery).0, expected, "{missed:?}, back after {back_after} s");
        }
    }
}
