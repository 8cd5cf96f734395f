//! A stored revision's objects, with bodies only where they are wanted.

use std::{collections::BTreeSet, sync::Arc};

use anyhow::Context;
use serde_json::Value;

use crate::{
    cluster::{
        Api, Discovery,
        sync::{Source, decode},
    },
    model::{
        cache::{History, Revision},
        document::{Document, Place},
        helm::{HistoryId, Payload, Release, Status, manifest, rewrite},
        manifest::{ManifestObject, Section},
        object::ObjectKey,
        ownership,
        yaml::{self, DocumentText},
    },
    simulate::helm::{StoredRelease, StoredRevision},
};

/// Which objects to parse whole. That is most of the cost of a manifest.
#[derive(Clone)]
pub enum Bodies {
    All,
    Of {
        keys: Arc<BTreeSet<ObjectKey>>,
        /// For the server: roughly the most memory that one revision's parsed objects may take. It also has
        /// tighter limits on each document.
        max_bytes: Option<usize>,
    },
}

/// A stored release that is damaged or too large to preview. Reading it again would not help.
#[derive(Debug, thiserror::Error)]
#[error("{0}")]
pub struct CannotPreview(pub String);

async fn payload(api: &Api, record: &ObjectKey) -> anyhow::Result<Payload> {
    Source::cluster(api.clone()).payload(record).await
}

/// None if the history has no revision.
pub async fn stored(
    api: &Api,
    id: &HistoryId,
    history: &History,
    bodies: &Bodies,
) -> anyhow::Result<Option<StoredRelease>> {
    let Some(last) = history.newest() else { return Ok(None) };
    let newest = Arc::new(revision(api, id, last, bodies).await?);
    let deployed = match history.revisions().iter().rfind(|revision| revision.status == Status::Deployed) {
        Some(deployed) if deployed.number == last.number => Some(newest.clone()),
        Some(deployed) => Some(Arc::new(revision(api, id, deployed, bodies).await?)),
        None => None,
    };
    // Records sort by name, so revision 9 comes after revision 10.
    let last_by_name =
        history.revisions().iter().max_by_key(|revision| revision.number.to_string()).unwrap_or(last).status;
    Ok(Some(StoredRelease { newest, deployed, last_by_name }))
}

pub async fn revision(
    api: &Api,
    id: &HistoryId,
    revision: &Revision,
    bodies: &Bodies,
) -> anyhow::Result<StoredRevision> {
    let record = id.record(revision.number);
    let discovery = api.discovery();
    let bodies = bodies.clone();
    let read = decode::run(payload(api, &record).await?, move |payload| {
        let release = payload.unpack()?;
        Ok((release.server_side, objects_in(&release, &discovery, &bodies)))
    });
    let (server_side, objects) = read.await.with_context(|| record.to_string())?;
    let objects = objects.with_context(|| record.to_string())?;
    let Revision { number, status, .. } = *revision;
    Ok(StoredRevision { number, status, started_at: ownership::busy_since(revision), server_side, objects })
}

/// The objects of a release's manifest and hooks.
pub fn objects_in(
    release: &Release,
    discovery: &Discovery,
    bodies: &Bodies,
) -> Result<Vec<ManifestObject>, CannotPreview> {
    let mut objects = Vec::new();
    let mut budget = if let Bodies::Of { max_bytes, .. } = bodies { *max_bytes } else { None };
    for (document, is_hook) in documents(release) {
        // The parser's own message could quote a value.
        let unreadable = || {
            let part = if is_hook { "hooks" } else { "manifest" };
            CannotPreview(format!("document {} of its {part} cannot be read", document.number))
        };
        let mut listed = Vec::new();
        manifest::list(document, &release.namespace, is_hook, &mut listed).map_err(|_| unreadable())?;
        let listed: Vec<_> = listed
            .into_iter()
            .map(|object| ManifestObject {
                key: discovery.resolve(&rewrite::regrouped(&object.key)),
                ..object
            })
            .collect();
        let is_wanted = |key| match bodies {
            Bodies::All => true,
            Bodies::Of { keys, .. } => is_hook || keys.contains(key),
        };
        match (listed.as_slice(), api_version(document)) {
            ([], _) => {}
            ([only], Some(api_version)) if !is_wanted(&only.key) => {
                objects.push(only.clone().with_api_version(api_version.into()));
            }
            _ => {
                let parsed = parse(document, budget.is_some()).ok_or_else(unreadable)?;
                if let Some(left) = &mut budget {
                    let needed = parsed.iter().map(|object| memory_of(&object.value)).sum();
                    *left = left
                        .checked_sub(needed)
                        .ok_or_else(|| CannotPreview("its manifest is too large".into()))?;
                }
                let named = parsed.into_iter().filter(|object| !object.text("/metadata/name").is_empty());
                for (listed, object) in listed.iter().cloned().zip(named) {
                    objects.push(listed.with_body(object.value));
                }
            }
        }
    }
    Ok(objects)
}

/// The objects that [`objects_in`] leaves out because they have only a `generateName`, which is used as their name here.
pub fn unnamed_in(release: &Release) -> Vec<ManifestObject> {
    let mut unnamed = Vec::new();
    for (document, is_hook) in documents(release) {
        if !document.text.contains("generateName") {
            continue;
        }
        for object in parse(document, false).unwrap_or_default() {
            if object.text("/metadata/name").is_empty() {
                let key = object.kind().key(&release.namespace, object.text("/metadata/generateName"));
                let section = if is_hook { Section::Hooks } else { Section::Templates };
                unnamed.push(ManifestObject::whole(key, object, section).at(None));
            }
        }
    }
    unnamed
}

/// The YAML documents of the manifest and the hooks, each with whether it is a hook.
fn documents(release: &Release) -> impl Iterator<Item = (DocumentText<'_>, bool)> {
    let templates = yaml::documents(release.manifest()).map(|document| (document, false));
    templates.chain(release.hooks().flat_map(yaml::documents).map(|document| (document, true)))
}

/// Roughly how much memory a parsed value takes. The length of its text is no guide: a dashboard in a string costs only
/// its length, but a YAML alias costs many times its own.
fn memory_of(value: &Value) -> usize {
    /// A map is a tree of such nodes, each with room for 11 entries and often half empty.
    const MAP_NODE: usize = 700;
    match value {
        Value::String(text) => text.capacity(),
        Value::Array(items) => {
            items.capacity() * size_of::<Value>() + items.iter().map(memory_of).sum::<usize>()
        }
        Value::Object(entries) => {
            let contents = entries.iter().map(|(key, value)| key.len() + memory_of(value));
            entries.len().div_ceil(6) * MAP_NODE + contents.sum::<usize>()
        }
        _ => 0,
    }
}

/// Finds a document's apiVersion without parsing it. None for a list, or unless it is in plain block style.
fn api_version(document: DocumentText<'_>) -> Option<&str> {
    let mut lines = document.text.lines();
    let version = lines.clone().rev().find_map(|line| line.strip_prefix("apiVersion: "))?.trim();
    let is_plain = version.bytes().all(|byte| byte.is_ascii_alphanumeric() || b"./-".contains(&byte));
    (is_plain && !version.is_empty() && !lines.any(|line| line.starts_with("items:"))).then_some(version)
}

/// The objects of a document: itself, or the items of a list. The server parses with tighter limits.
fn parse(document: DocumentText, is_for_server: bool) -> Option<Vec<Document>> {
    let value: Value = if is_for_server { document.parse_recorded() } else { document.parse() }.ok()?;
    let place = Place::new("", document.number, document.line);
    let mut objects = Vec::new();
    Document { place, value }.flatten(&mut objects).ok()?;
    Some(objects)
}
