//! One Event as a finding appears, however many replicas see it.

use std::{
    collections::{BTreeMap, BTreeSet},
    hash::{DefaultHasher, Hash, Hasher},
};

use k8s_openapi::jiff::Timestamp;
use serde_json::json;

use super::{Located, release_of};
use crate::{
    cluster::{Api, ApiError},
    object::{Kind, Object},
};

const EVENT: Kind = Kind::known("", "Event");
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
    (located.finding.code, &located.subject, release_of(&located.finding)).hash(&mut hash);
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
    let mut subject = located.reference(api);
    // `kubectl describe` finds an Event by the uid.
    if let Ok(Some(json)) = api.get_as(&located.subject, true).await
        && let (Ok(object), Some(subject)) = (Object::parse(&json), subject.as_object_mut())
    {
        subject.insert("uid".into(), (*object.metadata.uid).into());
    }
    let now = format!("{:.0}", Timestamp::now());
    let event = json!({
        "apiVersion": "v1",
        "kind": "Event",
        "metadata": {"name": name},
        "involvedObject": subject,
        "type": "Warning",
        "reason": "Finding",
        "message": format!("{}: {}", located.finding.code, located.message()),
        "source": {"component": "titledeed"},
        "firstTimestamp": now,
        "lastTimestamp": now,
        "count": 1,
    });
    let namespace = Some(located.subject.namespace()).filter(|name| !name.is_empty()).unwrap_or("default");
    api.create(&EVENT.key(namespace, name), &event).await.map(drop)
}
