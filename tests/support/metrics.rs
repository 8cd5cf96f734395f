//! Reading the Prometheus text format.

pub struct Metrics(pub String);

impl Metrics {
    /// The sum of the series that have all these labels; 0 if there is none.
    pub fn sum(&self, name: &str, labels: &[(&str, &str)]) -> f64 {
        let has = |series: &str, (key, value): &(&str, &str)| {
            ['{', ','].iter().any(|before| series.contains(&format!("{before}{key}=\"{value}\"")))
        };
        self.0
            .lines()
            .filter_map(|line| line.strip_prefix(name)?.rsplit_once(' '))
            .filter(|(series, _)| series.is_empty() || series.starts_with('{'))
            .filter(|(series, _)| labels.iter().all(|label| has(series, label)))
            .fold(0.0, |sum, (_, value)| sum + value.parse::<f64>().unwrap())
    }
}
