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
        document::Document,
        helm::{Driver, Payload},
        names,
        object::{CONFIG_MAP, DEFINITION, Facts, NAMESPACE, Object, ObjectKey, POLICY},
        policy,
        settings::Settings,
    },
    system::input,
};

/// The objects of the files. They stand in for the API server when a rule asks for a live read.
#[derive(Default)]
pub struct Snapshot {
    pub objects: HashMap<ObjectKey, Arc<Facts>>,
    pub records: BTreeMap<ObjectKey, Payload>,
}

pub fn load(paths: &[PathBuf], index: &mut Index, metrics: &FeedMetrics) -> anyhow::Result<Snapshot> {
    let mut snapshot = Snapshot::default();
    for path in paths {
        for document in input::read(path).context("--objects")?.objects().context("--objects")? {
            add(&document, index, &mut snapshot, metrics)
                .with_context(|| format!("--objects: {}", document.place))?;
        }
    }
    Ok(snapshot)
}

/// Indexes one object as the watches would have.
pub fn add(
    document: &Document,
    index: &mut Index,
    snapshot: &mut Snapshot,
    metrics: &FeedMetrics,
) -> anyhow::Result<()> {
    let json = document.json();
    let object = Object::parse(&json)?;
    let key = document.key("default", |_| None);
    let facts = Facts::read(&key, &object)?;
    for topic in topics_of(&key, &object, &facts, &index.settings) {
        let update = match (Update::read(&topic, &key, &object, &json, &index.settings), &topic) {
            (Ok(Update::Record(head, _)), Topic::Records(driver)) => {
                let payload = Payload::of(*driver, &object);
                let listing = match &payload {
                    Ok(payload) => payload.listing(&head.history, None),
                    Err(cause) => Err(*cause),
                };
                if let Ok(payload) = payload {
                    snapshot.records.insert(key.clone(), payload);
                }
                metrics.note_record(&key, listing.as_ref());
                Update::Record(head, listing.into())
            }
            (Err(cause), Topic::Records(_)) => {
                metrics.note_undecodable(&key, &cause);
                continue;
            }
            (update, _) => update?,
        };
        if let Update::Policy(policy) = &update {
            policy::refuse_unknown_fields(&document.value)?;
            if let Some((path, fault)) = policy::faults(&policy.spec).first() {
                bail!("{key}: {path}: {fault}");
            }
        }
        index.put(key.clone(), update, clock::now());
    }
    snapshot.objects.insert(key, Arc::new(facts));
    Ok(())
}

/// The topics whose watches would deliver the object.
fn topics_of(key: &ObjectKey, object: &Object, facts: &Facts, settings: &Settings) -> Vec<Topic> {
    let mut topics = Vec::new();
    let is_watched = settings.watches(key) || key.kind().is_read_whole();
    if is_watched && !facts.is_storage {
        topics.push(Topic::Objects(key.kind()));
    }
    let holds_remembered_claims = key.is(&CONFIG_MAP)
        && object.metadata.label(names::REMEMBERED_FOR).is_some()
        && key.namespace() == settings.own_namespace;
    match Driver::of(key) {
        Some(driver) if facts.is_storage => topics.push(Topic::Records(driver)),
        _ if key.is(&POLICY) => topics.push(Topic::Policies),
        _ if key.is(&DEFINITION) => topics.push(Topic::Definitions),
        _ if key.is(&NAMESPACE) => topics.push(Topic::Namespaces),
        _ if holds_remembered_claims => topics.push(Topic::Remembered),
        _ => {}
    }
    topics
}
