//! Counts what the stories covered.

use std::{collections::BTreeMap, fmt};

#[derive(Default)]
pub struct Tally(BTreeMap<String, usize>);

impl Tally {
    pub fn count(&mut self, event: impl Into<String>) {
        *self.0.entry(event.into()).or_default() += 1;
    }

    pub fn has(&self, event: &str) -> bool {
        self.0.contains_key(event)
    }

    pub fn absorb(&mut self, other: &Self) {
        for (event, count) in &other.0 {
            *self.0.entry(event.clone()).or_default() += count;
        }
    }
}

impl fmt::Display for Tally {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let counts: Vec<_> = self.0.iter().map(|(event, count)| format!("{event} {count}")).collect();
        f.write_str(&counts.join(", "))
    }
}
