//! Reading the Prometheus text format.

/// Metrics that have no series until they first count something, each with its labels.
const SPARSE: [(&str, &[&str]); 9] = [
    ("titledeed_decisions_total", &["rule", "kind", "outcome"]),
    ("titledeed_reviews_total", &["route", "code"]),
    ("titledeed_review_duration_seconds_sum", &["route"]),
    ("titledeed_repair_loops_total", &["kind"]),
    ("titledeed_cache_relists_total", &["source"]),
    ("titledeed_watch_errors_total", &["source"]),
    ("titledeed_findings", &["code", "release_namespace", "release"]),
    ("apiserver_admission_webhook_fail_open_count", &["name"]),
    ("apiserver_admission_webhook_request_total", &["name"]),
];
const OUTCOMES: [&str; 6] = ["repaired", "denied", "warned", "would_repair", "would_deny", "noted"];

pub struct Metrics(pub String);

impl Metrics {
    /// The sum of the series that have all these labels. A misspelt name fails the test, and does not read as 0.
    #[track_caller]
    pub fn sum(&self, name: &str, labels: &[(&str, &str)]) -> f64 {
        let has = |series: &str, (key, value): &(&str, &str)| {
            ['{', ','].iter().any(|before| series.contains(&format!("{before}{key}=\"{value}\"")))
        };
        let is_sparse = SPARSE.iter().any(|(sparse, keys)| {
            let is_known = |(key, value): &(&str, &str)| {
                keys.contains(key) && (*key != "outcome" || OUTCOMES.contains(value))
            };
            *sparse == name && labels.iter().all(is_known)
        });
        self.0
            .lines()
            .filter_map(|line| line.strip_prefix(name)?.rsplit_once(' '))
            .filter(|(series, _)| series.is_empty() || series.starts_with('{'))
            .filter(|(series, _)| labels.iter().all(|label| has(series, label)))
            .map(|(_, value)| value.parse::<f64>().unwrap())
            .reduce(|sum, value| sum + value)
            .or(is_sparse.then_some(0.0))
            .unwrap_or_else(|| panic!("there is no series {name} with {labels:?}"))
    }
}
