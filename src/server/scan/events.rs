//! Sends one Event when a finding appears, however many replicas see the finding.

use std::{
    collections::{BTreeMap, BTreeSet},
    hash::{DefaultHasher, Hash, Hasher},
};

use super::{LocatedFinding, release_of};
use crate::{
    cluster::{Api, ApiError},
    server::events::{Event, Subject},
};

/// Further Events wait for the next scan, so that the first scan of a neglected cluster does not flood it.
const PER_SCAN: usize = 50;
const MAX_REMEMBERED: usize = 4096;

#[derive(Default)]
pub struct Announcer {
    /// The identities of the current findings that have had their Event.
    announced: BTreeSet<u64>,
    /// How often each finding has gone away. The count is part of the Event's name, so that a finding that comes back
    /// gets a new Event.
    times_resolved: BTreeMap<u64, u32>,
}

fn identity(located: &LocatedFinding) -> u64 {
    let mut hash = DefaultHasher::new();
    (located.finding.code.name(), &located.subject, release_of(&located.finding)).hash(&mut hash);
    hash.finish()
}

impl Announcer {
    pub async fn announce(
        &mut self,
        api: &Api,
        found: &[LocatedFinding],
        is_complete: bool,
    ) -> Result<(), ApiError> {
        let found: BTreeMap<_, _> = found.iter().map(|located| (identity(located), located)).collect();
        if self.times_resolved.len() > MAX_REMEMBERED {
            self.times_resolved.clear();
        }
        for gone in self.announced.extract_if(.., |id| is_complete && !found.contains_key(id)) {
            *self.times_resolved.entry(gone).or_default() += 1;
        }
        let due: Vec<_> =
            found.into_iter().filter(|(id, _)| !self.announced.contains(id)).take(PER_SCAN).collect();
        let mut outcome = Ok(());
        for (id, located) in due {
            // Every replica picks the same name, so the API server keeps only the first.
            let name = format!("titledeed-{id:016x}-{}", self.times_resolved.get(&id).unwrap_or(&0));
            match send(api, &name, located).await {
                // After a passing fault, the next scan tries again.
                Err(error) if !(400..500).contains(&error.code) || error.code == 429 => return Err(error),
                // A retry would be refused again, and would use up the place of another finding.
                Err(error) if !error.is_conflict() => outcome = Err(error),
                _ => {}
            }
            self.announced.insert(id);
        }
        outcome
    }
}

async fn send(api: &Api, name: &str, located: &LocatedFinding) -> Result<(), ApiError> {
    let subject = Subject { api_version: &located.api_version(api), uid: "" };
    let message = format!("{}: {}", located.finding.code, located.message());
    Event::new(&located.subject, &subject, "Warning", "Finding", &message).send(api, Some(name)).await
}
