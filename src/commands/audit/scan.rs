//! Lists every kind, and keeps in the index the objects that have something to do with Helm.

use std::collections::{BTreeMap, BTreeSet};

use anyhow::{Context, ensure};
use bytes::Bytes;
use futures::StreamExt;
use serde_json::Value;

use crate::{
    cache::Topic,
    cluster::{Query, watch::Pages},
    commands::{
        output::progress,
        survey::{PARALLEL_READS, Survey},
    },
    findings::Report,
    object::{CLUSTER_ISSUER, HELM_RELEASE, Kind, NAMESPACE, ObjectKey},
    rendered, text,
};

pub const ISSUER: Kind = Kind::known("cert-manager.io", "Issuer");

/// The kinds of which the checks read more than the metadata.
const WHOLE: [Kind; 3] = [HELM_RELEASE, CLUSTER_ISSUER, ISSUER];

#[derive(Default)]
pub struct Scan {
    pub only: Option<String>,
    /// With one namespace: the cluster-scoped objects that its releases list.
    beyond: BTreeSet<ObjectKey>,
    /// HelmReleases and issuers, less their values and managedFields.
    pub bodies: BTreeMap<ObjectKey, Value>,
    /// Objects with an ownerReference. Controllers copy annotations to these, as from Deployment to ReplicaSet.
    pub dependents: BTreeSet<ObjectKey>,
    pub count: usize,
}

pub async fn scan(survey: &Survey, only: Option<&str>, report: &mut Report) -> anyhow::Result<Scan> {
    let mut scan = Scan { only: only.map(Into::into), ..Scan::default() };
    let discovery = survey.api.discovery();
    if let Some(namespace) = only {
        // A misspelt name would otherwise be clean.
        let found = survey.api.get_as(&NAMESPACE.key("", namespace), true).await;
        ensure!(!matches!(found, Ok(None)), "namespace {namespace} does not exist");
        scan.beyond = survey.view(|view| {
            let listings = view.index.releases.iter().flat_map(|(_, history)| history.active());
            let own = listings
                .filter(|crate::cache::Active { listing, .. }| &*listing.release.namespace == namespace);
            let listed = own
                .flat_map(|crate::cache::Active { listing, .. }| &listing.objects)
                .filter(|listed| !listed.hook);
            listed
                .map(|listed| discovery.resolve(&listed.key))
                .filter(|key| key.namespace().is_empty())
                .collect()
        });
    }
    // Helm cannot own what cannot be patched, and Events are many.
    let resources: Vec<_> = (discovery.resources())
        .filter(|it| ["list", "patch"].iter().all(|verb| it.verbs.iter().any(|has| has == verb)))
        .filter(|it| it.plural != "events" && (it.namespaced || only.is_none()))
        .collect();

    let bar = progress("Listing each kind", resources.len());
    let lists = futures::stream::iter(resources).map(|resource| async move {
        let is_whole = WHOLE.contains(&resource.kind);
        let query = Query {
            namespace: only.unwrap_or_default().into(),
            metadata_only: !is_whole,
            page_size: if is_whole { 50 } else { 500 },
            ..Query::metadata(resource.kind.clone())
        };
        let (mut pages, mut part, mut faults) =
            (Pages::new(&survey.api, &query, resource), Scan::default(), Report::default());
        let listed = loop {
            match pages.next().await {
                Ok(Some(page)) => {
                    page.iter().for_each(|json| part.add(survey, &resource.kind, json, &mut faults))
                }
                ended => break ended.map(drop),
            }
        };
        (resource, part, faults, listed)
    });
    let (mut lists, mut forbidden) = (lists.buffer_unordered(PARALLEL_READS), BTreeSet::new());
    while let Some((resource, part, faults, listed)) = lists.next().await {
        bar.inc(1);
        scan.count += part.count;
        scan.bodies.extend(part.bodies);
        scan.dependents.extend(part.dependents);
        report.absorb(faults);
        match listed {
            Err(error) if error.code == 403 => _ = forbidden.insert(resource.to_string()),
            listed => _ = report.attempt(listed),
        }
    }
    drop(bar);
    if !forbidden.is_empty() {
        report.skip(format!("no permission to list {}", text::listed(forbidden)));
    }
    for read in survey.get_all(&Vec::from_iter(scan.beyond.clone())).await {
        if let Some(live) = report.attempt(read).flatten() {
            scan.add(survey, &live.key.kind(), &live.json, report);
        }
    }
    Ok(scan)
}

impl Scan {
    pub fn covers(&self, key: &ObjectKey) -> bool {
        self.only.as_ref().is_none_or(|only| key.namespace() == only || self.beyond.contains(key))
    }

    fn add(&mut self, survey: &Survey, kind: &Kind, json: &Bytes, report: &mut Report) {
        self.count += 1;
        report.attempt(self.keep(survey, kind, json).map_err(|cause| format!("{cause:#}")));
    }

    fn keep(&mut self, survey: &Survey, kind: &Kind, json: &Bytes) -> anyhow::Result<()> {
        let object = rendered::parse(json).with_context(|| format!("a {kind}"))?;
        let key = object.metadata.key(kind);
        let facts = rendered::facts(&key, json).with_context(|| key.to_string())?;
        let matters = WHOLE.contains(kind)
            || facts.annotated_release().is_some()
            || survey.view(|view| view.settings.guards(&key) || !view.policies().declared(&key).is_empty())
            || survey.cache.read().releases.listing(&key).next().is_some();
        if facts.is_storage || !matters {
            return Ok(());
        }
        if object.metadata.owner_references.iter().flatten().next().is_some() {
            self.dependents.insert(key.clone());
        }
        if WHOLE.contains(kind) {
            let mut body: Value = serde_json::from_slice(json).unwrap_or_default();
            json_patch::merge(&mut body, &serde_json::json!({"metadata": null, "spec": {"values": null}}));
            self.bodies.insert(key.clone(), body);
        }
        let mut put = Ok(());
        survey.cache.write(|index| {
            put = rendered::put(index, &Topic::Objects(kind.clone()), &key, json);
            false
        });
        put
    }
}
