//! Waiting on conditions.

use std::{
    thread,
    time::{Duration, Instant},
};

/// Generous, because tests share the machine. Use `within` where the time is the point.
const DEADLINE: Duration = Duration::from_secs(60);

#[track_caller]
pub fn eventually(what: &str, holds: impl FnMut() -> bool) {
    within(DEADLINE, what, holds);
}

#[track_caller]
pub fn eventually_some<T>(what: &str, mut attempt: impl FnMut() -> Option<T>) -> T {
    let mut found = None;
    eventually(what, || {
        found = attempt();
        found.is_some()
    });
    found.unwrap()
}

#[track_caller]
pub fn within(deadline: Duration, what: &str, mut holds: impl FnMut() -> bool) {
    let start = Instant::now();
    while !holds() {
        assert!(start.elapsed() < deadline, "waited {deadline:?} in vain until {what}");
        // A long wait asks less often, which leaves the cores to other tests.
        thread::sleep((start.elapsed() / 20).clamp(Duration::from_millis(40), Duration::from_millis(400)));
    }
}
