//! Wall-clock time, read at the edges and passed to the rules.

use std::time::{SystemTime, UNIX_EPOCH};

/// Milliseconds since the Unix epoch.
pub type Millis = i64;

pub fn now() -> Millis {
    SystemTime::now().duration_since(UNIX_EPOCH).map_or(0, millis)
}

pub fn millis(duration: std::time::Duration) -> Millis {
    duration.as_millis().try_into().unwrap_or(Millis::MAX)
}

/// Reads an RFC 3339 time. Returns None for an unset time, which Helm 3 writes as "", and its early versions as year 1.
pub fn parse(text: &str) -> Option<Millis> {
    let millis = text.parse::<k8s_openapi::jiff::Timestamp>().ok()?.as_millisecond();
    if millis > 0 { Some(millis) } else { None }
}
