//! The checks behind `titledeed audit` and the server's scan. Each looks at one object or one release, so that
//! the scan can let go of the cache between them.

mod flux;
mod issuers;
pub mod next_deploy;
mod objects;
mod records;

use std::collections::{BTreeMap, BTreeSet};

use serde::Deserialize;

use crate::{
    findings::{Code, Finding, Report},
    model::{
        cache::View,
        helm::HistoryId,
        object::{
            APPLICATION, CLUSTER_ISSUER, HELM_RELEASE, KUSTOMIZATION, Kind, ObjectKey, POLICY, ReleaseId,
        },
        policy,
    },
    simulate::World,
};

/// The kinds of which the checks read more than the metadata.
pub const WHOLE: [Kind; 5] =
    [HELM_RELEASE, KUSTOMIZATION, APPLICATION, CLUSTER_ISSUER, Kind::known("cert-manager.io", "Issuer")];

#[derive(Default)]
pub struct Scope {
    pub namespace: Option<String>,
    /// With a namespace: the objects outside it that its releases list.
    pub beyond: BTreeSet<ObjectKey>,
    pub release: Option<ReleaseId>,
    /// The scan's scope: the kinds that the server watches, outside excluded namespaces.
    pub is_scan: bool,
}

impl Scope {
    pub fn covers(&self, view: &View, key: &ObjectKey) -> bool {
        self.namespace.as_ref().is_none_or(|only| key.namespace() == only || self.beyond.contains(key))
            && !(self.is_scan && (view.index.excludes(key) || !view.settings.watches(key)))
    }

    pub fn covers_release(&self, view: &View, id: &HistoryId) -> bool {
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

/// What the checks need of a HelmRelease or an issuer.
pub struct Spec {
    /// That of the object in the index when this was read.
    pub version: u64,
    depends_on: Vec<ObjectKey>,
    acme_key: Option<String>,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct Body {
    spec: BodySpec,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct BodySpec {
    depends_on: Vec<Reference>,
    acme: Acme,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct Acme {
    private_key_secret_ref: Option<Reference>,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct Reference {
    name: String,
    namespace: String,
}

impl Spec {
    pub fn read(key: &ObjectKey, version: u64, json: &[u8]) -> Self {
        let Body { spec } = serde_json::from_slice(json).unwrap_or_default();
        let other = |reference: &Reference| {
            let namespace =
                if reference.namespace.is_empty() { key.namespace() } else { &reference.namespace };
            HELM_RELEASE.key(namespace, &reference.name)
        };
        let depends_on = spec.depends_on.iter().map(other).collect();
        Self { version, depends_on, acme_key: spec.acme.private_key_secret_ref.map(|secret| secret.name) }
    }
}

pub struct Audit<'a> {
    pub world: World<'a>,
    pub scope: &'a Scope,
    pub specs: &'a BTreeMap<ObjectKey, Spec>,
}

impl Audit<'_> {
    pub fn object(&self, key: &ObjectKey, report: &mut Report) {
        if let Some(facts) = self.world.facts(key) {
            self.ownership(key, facts, report);
            self.wait_settings(key, facts, report);
            self.release_target(key, facts, report);
        }
    }

    /// Adds the faults of the cluster as a whole, and leaves what the scope asks for, once each and in order.
    pub fn conclude(&self, report: &mut Report) {
        let world = &self.world;
        self.shared_acme_keys(report);
        if self.scope.namespace.is_none() {
            self.definitions(report);
            for (name, policy) in &world.view.index.policies {
                for (entry, fault) in policy::faults(&policy.spec) {
                    report.add(Finding::on(
                        Code::InvalidPolicy,
                        &POLICY.key("", name),
                        format!("is invalid: {entry}: {fault}"),
                    ));
                }
            }
        }
        if let Some(release) = &self.scope.release {
            let lists = |key: ObjectKey| world.ownership(&key).recorded_by(release).is_some();
            report.findings.retain(|it| {
                [&it.release, &it.owner].contains(&&Some(release.clone())) || it.key().is_some_and(lists)
            });
        }
        report.accept_annotated(|key| world.facts(key)?.accepted.clone());
        report
            .findings
            .sort_by_cached_key(|finding| (finding.key(), finding.code.name(), finding.release.clone()));
        // An object's own check and a release's forecast can come upon the same fault.
        report.findings.dedup_by(|later, first| {
            let is_same_release = first.release.is_none() || first.release == later.release;
            (later.code, &later.object) == (first.code, &first.object)
                && later.release.is_some()
                && is_same_release
        });
    }
}
