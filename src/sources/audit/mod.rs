//! The checks behind `titledeed audit` and the server's scan. They only read.

mod flux;
mod issuers;
mod next_deploy;
mod ownership;
mod records;

use std::collections::{BTreeMap, BTreeSet};

use serde_json::Value;

use crate::{
    assess::findings::{Code, Commands, Finding, Report},
    cluster::Api,
    model::{
        cache::{Cache, Index, View},
        helm::HistoryId,
        object::{CLUSTER_ISSUER, HELM_RELEASE, Identity, Kind, ObjectKey, POLICY},
        policy,
    },
};

/// The kinds of which the checks read more than the metadata.
pub const WHOLE: [Kind; 3] = [HELM_RELEASE, CLUSTER_ISSUER, Kind::known("cert-manager.io", "Issuer")];

/// Objects judged for each look at the index. The server's reviews need the same lock.
const CHUNK: usize = 64;

/// An index that can be looked at for a moment.
pub trait Look: Sync {
    fn look<T>(&self, at: impl FnOnce(&View) -> T) -> T;
}

impl Look for Index {
    fn look<T>(&self, at: impl FnOnce(&View) -> T) -> T {
        at(&View::of_snapshot(self))
    }
}

impl Look for Cache {
    fn look<T>(&self, at: impl FnOnce(&View) -> T) -> T {
        at(&View::of_cache(&self.read()))
    }
}

#[derive(Default)]
pub struct Scope {
    pub namespace: Option<String>,
    /// With a namespace: the objects outside it that its releases list.
    pub beyond: BTreeSet<ObjectKey>,
    pub release: Option<Identity>,
    /// The scan's scope: the kinds that the server watches, outside excluded namespaces.
    pub is_scan: bool,
    /// Only then does a release with no record count as not installed.
    pub sees_all_records: bool,
}

impl Scope {
    fn covers(&self, view: &View, key: &ObjectKey) -> bool {
        self.namespace.as_ref().is_none_or(|only| key.namespace() == only || self.beyond.contains(key))
            && !(self.is_scan && (view.index.excludes(key) || !view.settings.watches(key)))
    }

    fn covers_release(&self, view: &View, id: &HistoryId) -> bool {
        let release =
            view.history(id).and_then(|history| history.active().last()).map(|it| &it.listing.release);
        let is_in =
            |only: &String| id.namespace() == only || release.is_some_and(|it| *it.namespace == **only);
        self.namespace.as_ref().is_none_or(is_in)
            && self
                .release
                .as_ref()
                .is_none_or(|only| release.map_or(id.name() == &*only.name, |release| release == only))
            && !(self.is_scan && view.index.excludes(&id.record(0)))
    }
}

/// Remembers what it has read, so that a second run reads only what has changed.
pub struct Auditor {
    pub api: Api,
    pub commands: Commands,
    pub scope: Scope,
    /// HelmReleases and issuers, less their values and metadata, each with the version that was read.
    bodies: BTreeMap<ObjectKey, (u64, Value)>,
    deploys: next_deploy::Verdicts,
}

impl Auditor {
    pub fn new(api: Api, commands: Commands, scope: Scope) -> Self {
        Self { api, commands, scope, bodies: BTreeMap::new(), deploys: Default::default() }
    }

    pub fn keep_body(&mut self, key: ObjectKey, version: u64, json: &[u8]) {
        let mut body: Value = serde_json::from_slice(json).unwrap_or_default();
        let pick = |body: &mut Value, pointer| body.pointer_mut(pointer).map(Value::take);
        let spec = serde_json::json!({"dependsOn": pick(&mut body, "/spec/dependsOn"), "acme": {"privateKeySecretRef": pick(&mut body, "/spec/acme/privateKeySecretRef")}});
        self.bodies.insert(key, (version, serde_json::json!({"spec": spec})));
    }

    pub async fn run(&mut self, index: &impl Look) -> Report {
        let mut report = Report::default();
        index.look(|view| self.policies(view, &mut report));
        self.objects(index, &mut report).await;
        issuers::shared_keys(&self.bodies, &mut report);
        let ids: Vec<_> = index.look(|view| view.index.releases.iter().map(|(id, _)| id.clone()).collect());
        let ids: Vec<_> =
            ids.into_iter().filter(|id| index.look(|view| self.scope.covers_release(view, id))).collect();
        for id in &ids {
            index.look(|view| records::check(view, self, id, &mut report));
            tokio::task::yield_now().await;
        }
        self.next_deploys(index, ids, &mut report).await;

        if let Some(release) = &self.scope.release {
            let lists = |key: ObjectKey| {
                index.look(|view| {
                    crate::model::ownership::Ownership::of(view, &key, None).recorded_by(release).is_some()
                })
            };
            report.findings.retain(|it| {
                [&it.release, &it.owner].contains(&&Some(release.clone())) || it.key().is_some_and(lists)
            });
        }
        report.accept_annotated(|key| index.look(|view| view.index.objects.existing(key)?.accepted.clone()));
        report.findings.sort_by_cached_key(|finding| (finding.key(), finding.code.name()));
        report
    }

    fn policies(&self, view: &View, report: &mut Report) {
        if self.scope.namespace.is_some() {
            return;
        }
        for (name, policy) in &view.index.policies {
            for (entry, fault) in policy::faults(&policy.spec) {
                report.add(Finding::on(
                    Code::InvalidPolicy,
                    &POLICY.key("", name),
                    format!("is invalid: {entry}: {fault}"),
                ));
            }
        }
        flux::definitions(view, report);
    }

    async fn objects(&mut self, index: &impl Look, report: &mut Report) {
        let (mut cursor, mut whole) = (None, BTreeSet::new());
        loop {
            let chunk: Vec<_> = index.look(|view| {
                let chunk = view.index.objects.after(cursor.as_ref()).take(CHUNK);
                chunk
                    .map(|(key, seen)| (key.clone(), self.scope.covers(view, key).then_some(seen.version)))
                    .collect()
            });
            let Some((last, _)) = chunk.last() else { break };
            cursor = Some(last.clone());
            for (key, version) in chunk.into_iter().filter_map(|(key, version)| Some((key, version?))) {
                if WHOLE.iter().any(|kind| key.is(kind)) {
                    if self.bodies.get(&key).is_none_or(|(known, _)| *known != version)
                        && let Some(json) = report.attempt(self.api.get(&key).await).flatten()
                    {
                        self.keep_body(key.clone(), version, &json);
                    }
                    whole.insert(key.clone());
                }
                index.look(|view| {
                    let Some(facts) = view.index.objects.existing(&key) else { return };
                    ownership::check(view, self, &key, facts, report);
                    flux::check(view, self, &key, facts, report);
                });
            }
            tokio::task::yield_now().await;
        }
        self.bodies.retain(|key, _| whole.contains(key));
    }
}
