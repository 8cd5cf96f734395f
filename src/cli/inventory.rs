//! Lists kinds as metadata, and keeps in the snapshot the objects that have something to do with Helm.

use std::collections::BTreeSet;

use anyhow::ensure;
use bytes::Bytes;
use futures::StreamExt;

use super::{reader::Reader, snapshot::Snapshot};
use crate::{
    assess::findings::Report,
    cluster::{Query, Resource, watch::Pages},
    model::{
        cache::Topic,
        object::{Kind, Live, NAMESPACE, Object, ObjectKey},
        text,
    },
    sources::{
        audit::{Scope, WHOLE},
        probe::PARALLEL_READS,
        progress::progress,
        rendered,
    },
};

#[derive(Default)]
pub struct Inventory {
    pub count: usize,
    /// HelmReleases and issuers, which are read whole.
    pub whole: Vec<Live>,
}

/// With one namespace in scope, adds to it the objects elsewhere that its releases list.
pub async fn widen(reader: &Reader, snapshot: &Snapshot, scope: &mut Scope) -> anyhow::Result<()> {
    let Some(namespace) = &scope.namespace else { return Ok(()) };
    // A misspelt name would otherwise be clean.
    let found = reader.api.get_as(&NAMESPACE.key("", namespace), true).await;
    ensure!(!matches!(found, Ok(None)), "namespace {namespace} does not exist");
    let (discovery, revisions) =
        (reader.api.discovery(), snapshot.index.releases.iter().flat_map(|(_, it)| it.active()));
    let own = revisions.filter(|active| *active.listing.release.namespace == **namespace);
    let listed = own.flat_map(|active| &active.listing.objects).map(|listed| discovery.resolve(&listed.key));
    scope.beyond = listed.filter(|key| key.namespace() != namespace).collect();
    Ok(())
}

pub async fn take(
    reader: &Reader,
    snapshot: &mut Snapshot,
    scope: &Scope,
    wants: impl Fn(&Kind) -> bool,
    report: &mut Report,
) -> Inventory {
    let (discovery, mut inventory) = (reader.api.discovery(), Inventory::default());
    discovery
        .stale_groups()
        .for_each(|group| report.skip(format!("API group {group} does not answer discovery")));
    // Helm cannot own what cannot be patched, and Events are many.
    let resources: Vec<_> = (discovery.resources())
        .filter(|it| ["list", "patch"].iter().all(|verb| it.verbs.iter().any(|has| has == verb)))
        .filter(|it| it.plural != "events" && (it.namespaced || scope.namespace.is_none()) && wants(&it.kind))
        .collect();
    let bar = progress("Listing each kind", resources.len());
    let shared = std::cell::RefCell::new((&mut *snapshot, &mut inventory, &mut *report));
    let list = async |resource: &Resource| {
        let is_whole = WHOLE.contains(&resource.kind);
        let query = Query {
            namespace: scope.namespace.clone().unwrap_or_default(),
            metadata_only: !is_whole,
            page_size: if is_whole { 50 } else { 500 },
            ..Query::metadata(resource.kind.clone())
        };
        let mut pages = Pages::new(&reader.api, &query, resource);
        while let Some(page) = pages.next().await? {
            let (snapshot, inventory, report) = &mut *shared.borrow_mut();
            page.into_iter().for_each(|json| inventory.add(snapshot, &resource.kind, json, report));
        }
        Ok::<_, crate::cluster::ApiError>(())
    };
    let lists = futures::stream::iter(&resources).map(|resource| list(resource)).buffered(PARALLEL_READS);
    let results: Vec<_> = lists.inspect(|_| bar.inc(1)).collect().await;
    drop(bar);
    let mut forbidden = BTreeSet::new();
    for (resource, listed) in resources.iter().zip(results) {
        match listed {
            Err(error) if error.code == 403 => _ = forbidden.insert(resource.to_string()),
            listed => _ = report.attempt(listed),
        }
    }
    if !forbidden.is_empty() {
        report.skip(format!("no permission to list {}", text::listed(forbidden)));
    }
    reader.read_objects(snapshot, scope.beyond.iter().cloned(), report).await;
    inventory.count += snapshot.existing().count();
    inventory
}

impl Inventory {
    fn add(&mut self, snapshot: &mut Snapshot, kind: &Kind, json: Bytes, report: &mut Report) {
        self.count += 1;
        let Ok(key) = Object::parse(&json).map(|object| object.metadata.key(kind)) else {
            return report.skip(format!("a {kind} has metadata that cannot be read"));
        };
        let Some(live) = report.attempt(Live::new(key, json).map_err(|cause| format!("{cause:#}"))) else {
            return;
        };
        if !live.facts.is_storage && matters(snapshot, &live.key, &live) {
            report.attempt(rendered::put(
                &mut snapshot.index,
                &Topic::Objects(kind.clone()),
                &live.key,
                &live.json,
            ));
            self.whole.extend(WHOLE.contains(kind).then_some(live));
        }
    }
}

fn matters(snapshot: &Snapshot, key: &ObjectKey, live: &Live) -> bool {
    let (view, facts) = (snapshot.view(), &live.facts);
    WHOLE.iter().any(|kind| key.is(kind))
        || facts.annotated_release().is_some()
        || facts.opted_out
        || facts.is_hook
        || view.settings.guards(key)
        || !view.policies().declared(key).is_empty()
        || view.index.releases.listing(key).next().is_some()
}
