//! The chart's CRDs against the cluster's. Helm never upgrades `crds/`, so the chart's objects may need a CRD that
//! is not there. The forecast then goes on with the CRD as the cure leaves it.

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
    simulate::World,
};

/// Continues a sentence that starts with a custom resource.
pub const UNCONVERTIBLE: &str = "has a field that is unknown to an API version at which it was written before, \
    which stops a server-side apply; deploy with --server-side=false";

/// A CRD that the chart ships.
#[derive(Debug)]
pub struct Redefinition {
    /// In [`Deploy::next`].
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
    Refused(BTreeSet<String>),
    /// The write succeeds without these fields.
    Dropped(BTreeSet<String>),
}

/// For each object, the fields at which a dry run has met a rule that the chart's CRD changes.
pub type Outdated = BTreeMap<ObjectKey, BTreeSet<String>>;

impl Redefinition {
    /// Whether the chart's objects will meet it, by Helm's doing or the cure's.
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
        self.server_side || (is_overwritten && deploy.deployer.program.overwrites_strictly)
    }

    /// Whether Helm writes the object of `crds/`.
    pub(super) fn writes_crd(&self, deploy: &Deploy, exists: bool) -> bool {
        let program = deploy.deployer.program;
        let updates = program.updates_crds && (self.server_side || program.upgrades_crds);
        deploy.deployer.installs_crds && (self.is_install || program.upgrades_crds) && (updates || !exists)
    }

    fn runs(&self, deploy: &Deploy, object: &ManifestObject) -> bool {
        match &object.role {
            Role::Template => true,
            Role::Hook(hook) => deploy.deployer.runs_hooks && hook.runs_in(self.event),
            Role::Crd => false,
        }
    }

    pub(super) fn compare_crds(&mut self, world: &World, deploy: &Deploy, outdated: &Outdated) {
        // What Helm is sure to write counts before `crds/`.
        let (left, written): (Vec<_>, Vec<_>) =
            deploy.next.iter().enumerate().partition(|(_, object)| object.role == Role::Crd);
        for (position, crd) in written.into_iter().chain(left) {
            let (Some(kind), Some(new)) = (crd.defines(), crd.body()) else { continue };
            let Some(live) = world.live.get(crd.key()).filter(|_| world.serves(crd)) else { continue };
            let is_written = match crd.role {
                Role::Crd => self.writes_crd(deploy, live.is_some()),
                _ => self.runs(deploy, crd),
            };
            let is_settled = self.redefinitions.contains_key(&kind) || deploy.coming_kinds.contains(&kind);
            if is_settled || !(is_written || crd.role == Role::Crd) {
                continue;
            }
            let mut objects: Vec<_> =
                deploy.next.iter().filter(|it| it.key().is(&kind) && self.runs(deploy, it)).collect();
            let mut change = Redefinition { position, is_written, needs: BTreeMap::new() };
            let old = live.as_ref().filter(|_| !objects.is_empty()).map(Live::value).unwrap_or_default();
            let [old, new] = [&old, new].map(Definition);
            // Where nothing changes, the dry runs judge better than we can.
            if old.is_like(new) {
                objects.clear();
            }
            for object in objects.iter().filter(|_| !is_written) {
                let need = self.need(world, deploy, object, [old, new], outdated);
                change.needs.extend(need.map(|need| (object.key().clone(), need)));
            }
            if change.stops_helm() {
                self.fail(crd.key(), Cause::StaleCrd);
            }
            for object in objects.into_iter().filter(|_| change.comes()) {
                let (refused, _) = self.verdict(world, deploy, object, new);
                if !refused.is_empty() {
                    let why = format!("does not fit the chart's own CRD at {}", text::first_few(refused));
                    self.fail(object.key(), Cause::Rejected(why));
                } else if self.server_side && misfits_an_earlier_version(world, object, new) {
                    self.fail(object.key(), Cause::Rejected(UNCONVERTIBLE.into()));
                } else if self.server_side
                    && world.get(object.key()).is_some_and(|live| names_lost_version(live, new))
                {
                    self.fail(object.key(), Cause::StaleManagedFields);
                }
            }
            self.redefinitions.insert(kind, change);
        }
    }

    /// What the `new` CRD would take of the object, and the `old` one does not.
    fn need(
        &self,
        world: &World,
        deploy: &Deploy,
        object: &ManifestObject,
        [old, new]: [Definition; 2],
        outdated: &Outdated,
    ) -> Option<CrdNeed> {
        if !old.serves(object.api_version()) || !new.serves(object.api_version()) {
            return new
                .serves(object.api_version())
                .then(|| CrdNeed::Version(object.api_version().to_owned()));
        }
        let [before, after] = [old, new].map(|crd| self.verdict(world, deploy, object, crd));
        let refused = &before.0 - &after.0;
        let dropped = &before.1 - &after.1;
        match outdated.get(object.key()) {
            _ if !refused.is_empty() => Some(CrdNeed::Refused(refused)),
            Some(fields) => Some(CrdNeed::Refused(fields.clone())),
            None => (!dropped.is_empty()).then_some(CrdNeed::Dropped(dropped)),
        }
    }

    /// The fields for which `crd` refuses the object, and those that it drops.
    fn verdict(
        &self,
        world: &World,
        deploy: &Deploy,
        object: &ManifestObject,
        crd: Definition,
    ) -> (BTreeSet<String>, BTreeSet<String>) {
        let live = world.get(object.key());
        let version = object.api_version();
        let mut found = crd.misfits(version, object.body().unwrap_or(&Value::Null));
        // An update may leave a field as invalid as it was, or rely on another writer's value for a required one.
        if let Some(mut stored) = live.map(Live::value).filter(|_| !found.invalid.is_empty()) {
            let before = crd.misfits(version, &stored).invalid;
            json_patch::merge(&mut stored, object.body().unwrap_or(&Value::Null));
            found.invalid = &crd.misfits(version, &stored).invalid - &before;
        }
        // As a rule a write sets no status, whatever the chart says there.
        found.invalid.retain(|field| field.split('.').next() != Some("status"));
        if self.is_strict(deploy, object, live.is_some()) {
            found.invalid.append(&mut found.unknown);
        }
        (found.invalid, found.unknown)
    }

    /// Whether the cluster's CRD has refused a dry run at `fields` only for rules that the chart's CRD changes.
    /// The API server names no field where one is unknown or has the wrong type.
    pub fn is_outdated(
        &self,
        world: &World,
        deploy: &Deploy,
        object: &ManifestObject,
        fields: &[String],
    ) -> bool {
        let Some((crd, _)) = self.redefinition(deploy, &object.key().kind()) else { return false };
        let (Some(old), Some(new)) = (world.get(crd.key()).map(Live::value), crd.body()) else {
            return false;
        };
        let old = Definition(&old);
        let new = Definition(new);
        if fields.is_empty() {
            let [(before, _), (after, _)] = [old, new].map(|crd| self.verdict(world, deploy, object, crd));
            return !before.is_subset(&after);
        }
        fields.iter().all(|field| !old.rules_alike(new, object.api_version(), field))
    }
}

/// To merge an apply, the API server converts the object to each writer's version. With no webhook it stays as it is.
fn misfits_an_earlier_version(world: &World, object: &ManifestObject, crd: Definition) -> bool {
    let Some((live, body)) = world.get(object.key()).zip(object.body()) else { return false };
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
