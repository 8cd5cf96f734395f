//! The checks behind `titledeed audit` and the server's scan. Each check looks at one object or one release, so that
//! the scan can release the cache's lock between them.
//!
//! `objects` and `flux` check one object, `records` and `next_deploy` check one release, and `issuers` compares issuers
//! with each other.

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

/// The kinds that are read whole. For any other kind, the checks need only the metadata.
pub const KINDS_READ_WHOLE: [Kind; 5] =
    [HELM_RELEASE, KUSTOMIZATION, APPLICATION, CLUSTER_ISSUER, Kind::known("cert-manager.io", "Issuer")];

#[derive(Default)]
pub struct Scope {
    pub namespace: Option<String>,
    /// The objects outside `namespace` that its releases list.
    pub beyond: BTreeSet<ObjectKey>,
    pub release: Option<ReleaseId>,
    /// The scan covers only the kinds that the server watches, and leaves out excluded namespaces.
    pub is_scan: bool,
}

impl Scope {
    pub fn covers(&self, view: &View, key: &ObjectKey) -> bool {
        if let Some(namespace) = &self.namespace
            && key.namespace() != namespace
            && !self.beyond.contains(key)
        {
            return false;
        }
        !self.is_scan || (!view.index.excludes(key) && view.settings.watches(key))
    }

    pub fn covers_release(&self, view: &View, id: &HistoryId) -> bool {
        // A release may be in another namespace than its records. None if no record can be read.
        let newest = view.history(id).and_then(|history| history.active().last());
        let release = newest.map(|newest| &newest.listing.release);
        let namespace_matches = self.namespace.as_ref().is_none_or(|only| {
            id.namespace() == only || release.is_some_and(|release| *release.namespace == **only)
        });
        let release_matches = match (&self.release, release) {
            (None, _) => true,
            (Some(only), Some(release)) => release == only,
            (Some(only), None) => id.name() == &*only.name,
        };
        namespace_matches && release_matches && !(self.is_scan && view.index.excludes(&id.record(0)))
    }
}

/// What the checks need of a HelmRelease or an issuer.
pub struct AuditedSpec {
    /// The object's version in the index at the time when this was read.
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
    depends_on: Vec<NameReference>,
    acme: Acme,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct Acme {
    private_key_secret_ref: Option<NameReference>,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct NameReference {
    name: String,
    namespace: String,
}

impl AuditedSpec {
    pub fn read(key: &ObjectKey, version: u64, json: &[u8]) -> Self {
        let Body { spec } = serde_json::from_slice(json).unwrap_or_default();
        let dependency = |reference: &NameReference| {
            let namespace =
                if reference.namespace.is_empty() { key.namespace() } else { &reference.namespace };
            HELM_RELEASE.key(namespace, &reference.name)
        };
        let depends_on = spec.depends_on.iter().map(dependency).collect();
        Self { version, depends_on, acme_key: spec.acme.private_key_secret_ref.map(|secret| secret.name) }
    }
}

pub struct Audit<'a> {
    pub world: World<'a>,
    pub scope: &'a Scope,
    pub specs: &'a BTreeMap<ObjectKey, AuditedSpec>,
}

impl Audit<'_> {
    pub fn object(&self, key: &ObjectKey, report: &mut Report) {
        if let Some(facts) = self.world.facts(key) {
            self.ownership(key, facts, report);
            self.wait_settings(key, facts, report);
            self.release_target(key, facts, report);
        }
    }

    /// Adds the faults of the cluster as a whole. Then drops the findings outside the scope, sorts, and removes repeats.
    pub fn conclude(&self, report: &mut Report) {
        let world = &self.world;
        self.shared_acme_keys(report);
        if self.scope.namespace.is_none() {
            self.definitions(report);
            for (name, policy) in &world.view.index.policies {
                for (entry, fault) in policy::faults(&policy.spec) {
                    let why = format!("is invalid: {entry}: {fault}");
                    report.add(Finding::on(Code::InvalidPolicy, &POLICY.key("", name), why));
                }
            }
        }
        if let Some(release) = &self.scope.release {
            let is_listed = |key: ObjectKey| world.ownership(&key).recorded_by(release).is_some();
            report.findings.retain(|finding| {
                finding.release.as_ref() == Some(release)
                    || finding.owner.as_ref() == Some(release)
                    || finding.key().is_some_and(is_listed)
            });
        }
        report.accept_annotated(|key| world.facts(key)?.accepted.clone());
        report
            .findings
            .sort_by_cached_key(|finding| (finding.key(), finding.code.name(), finding.release.clone()));
        // An object's own check and a release's forecast can come upon the same fault.
        report.findings.dedup_by(|later, first| {
            let is_same_release = first.release.is_none() || first.release == later.release;
            later.code == first.code
                && later.object == first.object
                && later.release.is_some()
                && is_same_release
        });
    }
}
