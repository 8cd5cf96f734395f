//! One Event as a finding appears, however many replicas see it.

use std::{
    collections::{BTreeMap, BTreeSet},
    hash::{DefaultHasher, Hash, Hasher},
};

use super::{Located, release_of};
use crate::{
    cluster::{Api, ApiError},
    server::events::{Event, Subject},
};

/// The rest wait for the next scan, so that the first one on a neglected cluster is no flood.
const PER_SCAN: usize = 50;
const MAX_REMEMBERED: usize = 4096;

#[derive(Default)]
pub struct Announcer {
    announced: BTreeSet<u64>,
    /// How often each finding has gone away. One that comes back gets a new Event.
    cured: BTreeMap<u64, u32>,
}

fn identity(located: &Located) -> u64 {
    let mut hash = DefaultHasher::new();
    (located.finding.code.name(), &located.subject, release_of(&located.finding)).hash(&mut hash);
    hash.finish()
}

impl Announcer {
    pub async fn announce(
        &mut self,
        api: &Api,
        found: &[Located],
        is_complete: bool,
    ) -> Result<(), ApiError> {
        let found: BTreeMap<_, _> = found.iter().map(|located| (identity(located), located)).collect();
        if self.cured.len() > MAX_REMEMBERED {
            self.cured.clear();
        }
        for gone in self.announced.extract_if(.., |id| is_complete && !found.contains_key(id)) {
            *self.cured.entry(gone).or_default() += 1;
        }
        let due: Vec<_> =
            found.into_iter().filter(|(id, _)| !self.announced.contains(id)).take(PER_SCAN).collect();
        let mut outcome = Ok(());
        for (id, located) in due {
            // Every replica picks the same name, so the API server keeps only the first.
            let name = format!("titledeed-{id:016x}-{}", self.cured.get(&id).unwrap_or(&0));
            match send(api, &name, located).await {
                Err(error) if !(400..500).contains(&error.code) || error.code == 429 => return Err(error),
                // Such a refusal would only be repeated, and take the turn of another finding.
                Err(error) if error.code != 409 => outcome = Err(error),
                _ => {}
            }
            self.announced.insert(id);
        }
        outcome
    }
}

async fn send(api: &Api, name: &str, located: &Located) -> Result<(), ApiError> {
    let subject = Subject { api_version: &located.api_version(api), uid: "" };
    let message = format!("{}: {}", located.finding.code, located.message());
    Event::new(&located.subject, &subject, "Warning", "Finding", &message).send(api, Some(name)).await
}
