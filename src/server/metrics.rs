//! Prometheus metrics. Every label comes from a fixed set or from the configuration.

use prometheus::{
    Gauge, HistogramOpts, HistogramVec, IntCounter, IntCounterVec, IntGauge, IntGaugeVec, Opts, Registry,
    TextEncoder, core::Collector,
};

use super::logging;
use crate::{
    cluster::sync::FeedMetrics,
    model::{
        cache::{Cache, View},
        helm::HistoryId,
        manifest::ManifestObject,
        object::{CLUSTER_ISSUER, ObjectKey},
        ownership::Ownership,
        settings::Settings,
    },
};

pub struct Metrics {
    registry: Registry,
    pub decisions: IntCounterVec,
    pub reviews: IntCounterVec,
    pub review_duration: HistogramVec,
    pub failed_open: IntCounterVec,
    pub feeds: FeedMetrics,
    pub backfill_writes: IntCounterVec,
    pub repair_loops: IntCounterVec,
    pub certificate_expiry: Gauge,
    pub certificate_errors: IntCounter,
    dropped_log_lines: IntCounter,
    cache_entries: IntGaugeVec,
    cache_synced: IntGaugeVec,
    cache_stale: IntGaugeVec,
    untrusted_claims: IntGauge,
    paused: IntGauge,
    pub ready: IntGauge,
}

const BUCKETS: [f64; 14] =
    [0.00005, 0.0001, 0.00025, 0.0005, 0.001, 0.0025, 0.005, 0.01, 0.025, 0.1, 0.25, 0.5, 1.0, 3.0];

/// Registers a new metric, and returns it.
fn add<C: Collector + Clone + 'static>(
    registry: &Registry,
    metric: prometheus::Result<C>,
) -> prometheus::Result<C> {
    let metric = metric?;
    registry.register(Box::new(metric.clone()))?;
    Ok(metric)
}

impl Metrics {
    pub fn new() -> prometheus::Result<Self> {
        let registry = Registry::new();

        let opts = |name: &str, help: &str| Opts::new(name, help).namespace("titledeed");
        let counters =
            |name, help, labels: &[&str]| add(&registry, IntCounterVec::new(opts(name, help), labels));
        let counter = |name, help| add(&registry, IntCounter::with_opts(opts(name, help)));
        let gauges = |name, help, label| add(&registry, IntGaugeVec::new(opts(name, help), &[label]));
        let gauge = |name, help| add(&registry, IntGauge::with_opts(opts(name, help)));

        #[cfg(target_os = "linux")]
        registry.register(Box::new(prometheus::process_collector::ProcessCollector::for_self()))?;
        gauges("build_info", "The running version.", "version")?
            .with_label_values(&[env!("CARGO_PKG_VERSION")])
            .set(1);
        let duration = HistogramOpts::from(opts(
            "review_duration_seconds",
            "Time from a review's headers to its answer.",
        ));
        let expiry = opts("certificate_expiry_timestamp_seconds", "When the certificate in use expires.");
        let metrics = Self {
            decisions: counters(
                "decisions_total",
                "What the rules concluded.",
                &["rule", "kind", "outcome"],
            )?,
            reviews: counters("reviews_total", "Webhook calls by HTTP status.", &["route", "code"])?,
            review_duration: add(&registry, HistogramVec::new(duration.buckets(BUCKETS.into()), &["route"]))?,
            failed_open: counters(
                "failed_open_total",
                "Reviews that passed without their full check.",
                &["reason"],
            )?,
            feeds: FeedMetrics::new(&registry)?,
            backfill_writes: counters(
                "backfill_writes_total",
                "Backfill's attempts at a repair.",
                &["result"],
            )?,
            repair_loops: counters("repair_loops_total", "Repairs that something keeps undoing.", &["kind"])?,
            certificate_expiry: add(&registry, Gauge::with_opts(expiry))?,
            certificate_errors: counter(
                "certificate_errors_total",
                "Failures to load, renew or publish a certificate.",
            )?,
            dropped_log_lines: counter(
                "log_lines_dropped_total",
                "Log lines lost because standard error was not read in time.",
            )?,
            cache_entries: gauges("cache_entries", "What the cache holds.", "type")?,
            cache_synced: gauges("cache_synced", "1 once a source has been listed in full.", "source")?,
            cache_stale: gauges(
                "cache_stale",
                "1 while a source is not following the API server.",
                "source",
            )?,
            untrusted_claims: gauge(
                "untrusted_claims",
                "Claims on guarded kinds set aside for lack of trust.",
            )?,
            paused: gauge("paused", "1 while the Pause annotation is set.")?,
            ready: gauge("ready", "1 while the replica has its certificate and has listed every source.")?,
            registry,
        };
        // A counter that first appears at 1 shows no increase, so alerts would miss it.
        for reason in ["not_ready", "unchecked", "unreadable", "overload"] {
            metrics.failed_open.with_label_values(&[reason]);
        }
        for result in ["repaired", "conflict", "failed"] {
            metrics.backfill_writes.with_label_values(&[result]);
        }
        Ok(metrics)
    }

    /// Adds series that another module keeps.
    pub fn register(&self, collector: Box<dyn Collector>) -> prometheus::Result<()> {
        self.registry.register(collector)
    }

    /// The `kind` label. A review can name any kind, so only the watched kinds get a value of their own.
    pub fn kind<'a>(settings: &Settings, key: &'a ObjectKey) -> &'a str {
        if settings.watches(key) { key.kind_name() } else { "other" }
    }

    /// The text of a scrape. This walks every claim, so do not call it on a thread that answers reviews.
    pub fn render(&self, cache: &Cache) -> prometheus::Result<String> {
        for (topic, feed) in cache.feeds() {
            let source = [topic.to_string()];
            self.cache_synced.with_label_values(&source).set(feed.synced.into());
            let is_stale = !feed.synced || feed.fault.is_some();
            self.cache_stale.with_label_values(&source).set(is_stale.into());
            // Naming a series creates it at 0.
            self.feeds.watch_errors.with_label_values(&source);
        }
        self.dropped_log_lines.inc_by(logging::dropped_lines().saturating_sub(self.dropped_log_lines.get()));
        let index = cache.read();
        let count = |n: usize| i64::try_from(n).unwrap_or(i64::MAX);
        let remembered =
            index.remembered.namespaces().into_iter().flat_map(|namespace| index.remembered.of(namespace));
        for (what, entries) in [
            ("releases", index.releases.iter().len()),
            ("claims", index.releases.claim_count()),
            ("objects", index.objects.count()),
            ("policies", index.policies.len()),
            ("definitions", index.definitions.len()),
            ("remembered", remembered.map(|uninstall| uninstall.objects.len()).sum()),
        ] {
            self.cache_entries.with_label_values(&[what]).set(count(entries));
        }
        for kind in index.settings.guarded_kinds() {
            self.repair_loops.with_label_values(&[&*kind.kind]);
        }
        self.paused.set(index.is_paused().into());
        drop(index);
        self.untrusted_claims.set(count(untrusted_claims(cache)));
        TextEncoder::new().encode_to_string(&self.registry.gather())
    }
}

/// Counts the claims of deployed revisions that are ignored for lack of trust. The lock is taken for a hundred releases
/// at a time, so that the feeds can go on.
fn untrusted_claims(cache: &Cache) -> usize {
    let mut count = 0;
    let mut cursor = None;
    loop {
        let index = cache.read();
        let view = View::of_cache(&index);
        for (id, history) in index.releases.after(cursor.take().as_ref()).take(100) {
            let claims = history.deployed().into_iter().flat_map(|deployed| &deployed.listing.objects);
            count += claims.filter(|listed| is_untrusted_claim(&view, id, listed)).count();
            cursor = Some(id.clone());
        }
        if cursor.is_none() {
            return count;
        }
    }
}

fn is_untrusted_claim(view: &View, id: &HistoryId, listed: &ManifestObject) -> bool {
    if listed.is_hook() || !view.settings.guards(&listed.key) {
        return false;
    }
    // For a kind that `--guard` adds, only an object in the cache shows whether the kind is cluster-scoped.
    let is_cluster_scoped = listed.key.is(&CLUSTER_ISSUER)
        || (view.settings.guard.iter().any(|kind| listed.key.is(kind))
            && view.index.objects.get(&listed.key.cluster_scoped()).is_some());
    let key = if is_cluster_scoped { listed.key.cluster_scoped() } else { listed.key.clone() };
    key.namespace() != id.namespace()
        && Ownership::of(view, &key, None).recorded.iter().any(|claim| claim.id == id && !claim.is_trusted())
}
