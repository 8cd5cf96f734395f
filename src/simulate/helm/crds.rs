//! The chart's CRDs against the cluster's. Helm never upgrades `crds/`, so the chart's objects may need a CRD that
//! is not there. The forecast then goes on with the CRD as `--fix` would leave it.

use std::collections::{BTreeMap, BTreeSet};

use serde_json::Value;

use super::{Cause, Deploy, Forecast};
use crate::{
    model::{
        crd::{Definition, written_at},
        manifest::{ManifestObject, Role},
        object::{Kind, Live, ObjectKey},
        text,
    },
    simulate::{HOME_CLUSTER, State},
};

/// Continues a sentence that starts with a custom resource.
pub const UNCONVERTIBLE: &str = "has a field that is unknown to an API version at which it was written before, \
    which stops a server-side apply; deploy with --server-side=false";

/// A CRD that the chart ships.
#[derive(Debug)]
pub struct Redefinition {
    /// Its index in [`Deploy::next`].
    pub position: usize,
    /// Helm itself writes it.
    pub is_written: bool,
    /// What the cluster's CRD lacks for each of the chart's objects, if Helm does not write it.
    pub needs: BTreeMap<ObjectKey, CrdNeed>,
}

#[derive(Debug)]
pub enum CrdNeed {
    /// The cluster does not serve the object's apiVersion.
    Version(String),
    /// The write is refused for these fields.
    Refused(BTreeSet<String>),
    /// The write succeeds without these fields.
    Dropped(BTreeSet<String>),
}

/// For each object, the fields at which a dry run has met a rule that the chart's CRD changes.
pub type Outdated = BTreeMap<ObjectKey, BTreeSet<String>>;

/// The fields of an object that do not fit a CRD.
struct UnfitFields {
    /// The API server refuses the write for these.
    refused: BTreeSet<String>,
    /// The API server stores the object without these.
    dropped: BTreeSet<String>,
}

impl Redefinition {
    /// Whether the chart's objects will meet this CRD, because Helm or `--fix` writes it.
    pub fn comes(&self) -> bool {
        self.is_written || !self.needs.is_empty()
    }

    pub fn stops_helm(&self) -> bool {
        self.needs.values().any(|need| !matches!(need, CrdNeed::Dropped(_)))
    }
}

impl Forecast {
    /// The CRD that the chart ships for a kind.
    pub fn redefinition<'a>(
        &'a self,
        deploy: &'a Deploy,
        kind: &Kind,
    ) -> Option<(&'a ManifestObject, &'a Redefinition)> {
        let change = self.redefinitions.get(kind)?;
        Some((deploy.next.get(change.position)?, change))
    }

    pub fn redefinitions<'a>(
        &'a self,
        deploy: &'a Deploy,
    ) -> impl Iterator<Item = (&'a ManifestObject, &'a Redefinition)> {
        self.redefinitions.keys().filter_map(|kind| self.redefinition(deploy, kind))
    }

    /// Whether the write is refused for a field that its kind lacks. Otherwise the field is dropped.
    pub fn is_strict(&self, deploy: &Deploy, object: &ManifestObject, exists: bool) -> bool {
        let is_overwritten = self.overwrites && exists && object.role == Role::Template;
        self.server_side || (is_overwritten && deploy.options.program.overwrites_strictly)
    }

    /// Whether Helm writes the object of `crds/`.
    pub(super) fn writes_crd(&self, deploy: &Deploy, exists: bool) -> bool {
        let program = deploy.options.program;
        let updates = program.updates_crds && (self.server_side || program.upgrades_crds);
        deploy.options.installs_crds && (self.is_install || program.upgrades_crds) && (updates || !exists)
    }

    fn runs(&self, deploy: &Deploy, object: &ManifestObject) -> bool {
        match &object.role {
            Role::Template => true,
            Role::Hook(hook) => deploy.options.runs_hooks && hook.runs_in(self.event),
            Role::Crd => false,
        }
    }

    pub(super) fn compare_crds(&mut self, state: &dyn State, deploy: &Deploy, outdated: &Outdated) {
        // A CRD among the templates or hooks is sure to be written, so it counts before one in `crds/`.
        let (in_folder, others): (Vec<_>, Vec<_>) =
            deploy.next.iter().enumerate().partition(|(_, object)| object.role == Role::Crd);
        for (position, crd) in others.into_iter().chain(in_folder) {
            let (Some(kind), Some(new)) = (crd.defines(), crd.body()) else { continue };
            let live = state.live(HOME_CLUSTER, crd.key());
            let was_read = live.is_some() || state.is_absent(crd.key());
            if !was_read || !state.serves(crd) {
                continue;
            }
            let is_written = match crd.role {
                Role::Crd => self.writes_crd(deploy, live.is_some()),
                _ => self.runs(deploy, crd),
            };
            let is_settled = self.redefinitions.contains_key(&kind) || deploy.coming_kinds.contains(&kind);
            if is_settled || !(is_written || crd.role == Role::Crd) {
                continue;
            }
            let mut objects: Vec<_> = deploy
                .next
                .iter()
                .filter(|object| object.key().is(&kind) && self.runs(deploy, object))
                .collect();
            // A CRD can be large, so it is parsed only if the chart has an object of its kind.
            let old = match live {
                Some(live) if !objects.is_empty() => live.value(),
                _ => Value::Null,
            };
            let old = Definition(&old);
            let new = Definition(new);
            // Where the CRD does not change, the dry runs judge better than we can.
            if old.is_like(new) {
                objects.clear();
            }
            let mut change = Redefinition { position, is_written, needs: BTreeMap::new() };
            if !is_written {
                for object in &objects {
                    let need = self.need(state, deploy, object, [old, new], outdated);
                    change.needs.extend(need.map(|need| (object.key().clone(), need)));
                }
            }
            if change.stops_helm() {
                self.fail(crd.key(), Cause::StaleCrd);
            }
            if change.comes() {
                for object in objects {
                    self.check_fit(state, deploy, object, new);
                }
            }
            self.redefinitions.insert(kind, change);
        }
    }

    /// Fails the object if even the chart's own CRD would not take it.
    fn check_fit(&mut self, state: &dyn State, deploy: &Deploy, object: &ManifestObject, crd: Definition) {
        let live = state.live(HOME_CLUSTER, object.key());
        let refused = self.unfit_fields(state, deploy, object, crd).refused;
        if !refused.is_empty() {
            let reason = format!("does not fit the chart's own CRD at {}", text::first_few(refused));
            self.fail(object.key(), Cause::Rejected(reason));
        } else if self.server_side && live.is_some_and(|live| misfits_an_earlier_version(live, object, crd)) {
            self.fail(object.key(), Cause::Rejected(UNCONVERTIBLE.into()));
        } else if self.server_side && live.is_some_and(|live| names_lost_version(live, crd)) {
            self.fail(object.key(), Cause::StaleManagedFields);
        }
    }

    /// What the `new` CRD would take of the object, and the `old` one does not.
    fn need(
        &self,
        state: &dyn State,
        deploy: &Deploy,
        object: &ManifestObject,
        [old, new]: [Definition; 2],
        outdated: &Outdated,
    ) -> Option<CrdNeed> {
        let version = object.api_version();
        if !new.serves(version) {
            return None;
        }
        if !old.serves(version) {
            return Some(CrdNeed::Version(version.to_owned()));
        }
        let before = self.unfit_fields(state, deploy, object, old);
        let after = self.unfit_fields(state, deploy, object, new);
        let refused = &before.refused - &after.refused;
        let dropped = &before.dropped - &after.dropped;
        match outdated.get(object.key()) {
            _ if !refused.is_empty() => Some(CrdNeed::Refused(refused)),
            Some(fields) => Some(CrdNeed::Refused(fields.clone())),
            None => (!dropped.is_empty()).then_some(CrdNeed::Dropped(dropped)),
        }
    }

    fn unfit_fields(
        &self,
        state: &dyn State,
        deploy: &Deploy,
        object: &ManifestObject,
        crd: Definition,
    ) -> UnfitFields {
        let live = state.live(HOME_CLUSTER, object.key());
        let version = object.api_version();
        let mut found = crd.misfits(version, object.body().unwrap_or(&Value::Null));
        // An update may leave a field as invalid as it was, or rely on another writer's value for a required one.
        if let Some(live) = live
            && !found.invalid.is_empty()
        {
            let mut stored = live.value();
            let before = crd.misfits(version, &stored).invalid;
            json_patch::merge(&mut stored, object.body().unwrap_or(&Value::Null));
            found.invalid = &crd.misfits(version, &stored).invalid - &before;
        }
        // As a rule a write sets no status, whatever the chart says there.
        found.invalid.retain(|field| field.split('.').next() != Some("status"));
        if self.is_strict(deploy, object, live.is_some()) {
            found.invalid.append(&mut found.unknown);
        }
        UnfitFields { refused: found.invalid, dropped: found.unknown }
    }

    /// Whether the cluster's CRD has refused a dry run at `fields` only for rules that the chart's CRD changes.
    /// The API server names no field where one is unknown or has the wrong type.
    pub fn is_outdated(
        &self,
        state: &dyn State,
        deploy: &Deploy,
        object: &ManifestObject,
        fields: &[String],
    ) -> bool {
        let Some((crd, _)) = self.redefinition(deploy, &object.key().kind()) else { return false };
        let (Some(old), Some(new)) = (state.live(HOME_CLUSTER, crd.key()).map(Live::value), crd.body())
        else {
            return false;
        };
        let old = Definition(&old);
        let new = Definition(new);
        if fields.is_empty() {
            let before = self.unfit_fields(state, deploy, object, old).refused;
            let after = self.unfit_fields(state, deploy, object, new).refused;
            return !before.is_subset(&after);
        }
        fields.iter().all(|field| !old.rules_alike(new, object.api_version(), field))
    }
}

/// To merge an apply, the API server converts the object to each writer's version. With no webhook it stays as it is.
fn misfits_an_earlier_version(live: &Live, object: &ManifestObject, crd: Definition) -> bool {
    let Some(body) = object.body() else { return false };
    crd.converter().is_none()
        && written_at(&live.value())
            .any(|version| crd.version(version).is_some() && !crd.misfits(version, body).unknown.is_empty())
}

/// Whether one of the object's writers, that of its status included, has used a version that `crd` lacks.
pub fn names_lost_version(live: &Live, crd: Definition) -> bool {
    let object = live.value();
    let entries = object.pointer("/metadata/managedFields").and_then(Value::as_array).into_iter().flatten();
    entries
        .filter_map(|entry| entry.get("apiVersion")?.as_str())
        .any(|version| crd.version(version).is_none())
}
