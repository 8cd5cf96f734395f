//! Fills the index from `--objects` files, for a server with no cluster.

use std::{
    collections::{BTreeMap, HashMap},
    path::PathBuf,
    sync::Arc,
};

use anyhow::{Context, bail};

use super::FeedMetrics;
use crate::{
    model::{
        cache::{Index, Topic, Update},
        clock,
        entry::Document,
        helm::{Driver, Payload},
        names,
        object::{CONFIG_MAP, DEFINITION, Facts, NAMESPACE, Object, ObjectKey, POLICY},
        policy,
    },
    system::input,
};

/// What stands in for the API server when a rule asks for something live.
#[derive(Default)]
pub struct Snapshot {
    pub objects: HashMap<ObjectKey, Arc<Facts>>,
    pub records: BTreeMap<ObjectKey, Payload>,
}

pub fn load(paths: &[PathBuf], index: &mut Index, metrics: &FeedMetrics) -> anyhow::Result<Snapshot> {
    let mut snapshot = Snapshot::default();
    for path in paths {
        for entry in input::read(path).context("--objects")?.objects().context("--objects")? {
            add(&entry, index, &mut snapshot, metrics)
                .with_context(|| format!("--objects: {}", entry.place))?;
        }
    }
    Ok(snapshot)
}

/// Indexes one object as the watches would have.
pub fn add(
    entry: &Document,
    index: &mut Index,
    snapshot: &mut Snapshot,
    metrics: &FeedMetrics,
) -> anyhow::Result<()> {
    let json = entry.json();
    let object = Object::parse(&json)?;
    let key = entry.key("default", |_| None);
    let meta = &object.metadata;
    let facts = Facts::read(&key, &object)?;
    let mut topics = Vec::from_iter(
        ((index.settings.watches(&key) || key.kind().is_read_whole()) && !facts.is_storage)
            .then(|| Topic::Objects(key.kind())),
    );
    topics.extend(match Driver::of(&key) {
        Some(driver) if facts.is_storage => Some(Topic::Records(driver)),
        _ if key.is(&POLICY) => Some(Topic::Policies),
        _ if key.is(&DEFINITION) => Some(Topic::Definitions),
        _ if key.is(&NAMESPACE) => Some(Topic::Namespaces),
        _ if key.is(&CONFIG_MAP) && meta.label(names::REMEMBERED_FOR).is_some() => {
            (key.namespace() == index.settings.own_namespace).then_some(Topic::Remembered)
        }
        _ => None,
    });
    for topic in topics {
        let item = match (Update::read(&topic, &key, &object, &json, &index.settings), &topic) {
            (Ok(Update::Record(head, _)), Topic::Records(driver)) => {
                let payload = Payload::of(*driver, &object);
                let listing =
                    payload.as_ref().map_err(|cause| *cause).and_then(|p| p.listing(&head.history, None));
                snapshot.records.extend(payload.ok().map(|payload| (key.clone(), payload)));
                metrics.note_record(&key, listing.as_ref());
                Update::Record(head, listing.into())
            }
            (Err(cause), Topic::Records(_)) => {
                metrics.note_undecodable(&key, &cause);
                continue;
            }
            (item, _) => item?,
        };
        if let Update::Policy(policy) = &item {
            policy::refuse_unknown_fields(&entry.value)?;
            if let Some((entry, fault)) = policy::faults(&policy.spec).first() {
                bail!("{key}: {entry}: {fault}");
            }
        }
        index.put(key.clone(), item, clock::now());
    }
    snapshot.objects.insert(key, Arc::new(facts));
    Ok(())
}
