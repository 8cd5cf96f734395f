//! The assessment of one object: who claims it, on what evidence, and what the webhook makes of it.

use std::collections::BTreeSet;

use serde::Serialize;

use super::next::{self, NextOperation, Revisions};
use crate::{
    findings::Report,
    model::{
        cache::View,
        names,
        object::{Live, ObjectKey, ReleaseId},
        ownership::{self, Basis, Ownership},
        policy::ObjectRef,
    },
    rules::{self, Write},
    simulate::{Webhook, World},
};

#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
pub struct Explanation {
    pub object: ObjectRef,
    pub exists: bool,
    /// The release for which all three keys are in place.
    pub owner: Option<ReleaseId>,
    /// The Kustomization or Application that deploys it.
    pub deployed_by: Option<ObjectRef>,
    pub claims: Vec<ClaimRow>,
    pub next: Vec<NextOperation>,
    /// What the webhook does about the object.
    pub webhook: Vec<String>,
    /// What Flux or Argo CD deletes when this HelmRelease, Kustomization or Application is deleted.
    pub also_deleted: Vec<ObjectRef>,
}

#[derive(Serialize)]
pub struct ClaimRow {
    pub release: ReleaseId,
    pub basis: &'static str,
    pub trusted: bool,
    pub evidence: String,
}

impl World<'_> {
    /// The releases that can affect the object: the one that it names, those that claim it or have a hook of its name,
    /// and those that list a Namespace, CRD or owner whose deletion would delete it.
    pub fn releases_around(&self, key: &ObjectKey) -> BTreeSet<ReleaseId> {
        let ownership = self.ownership(key);
        let claimants = claims(&self.view, &ownership).into_iter().map(|claim| claim.release);
        let mut releases: BTreeSet<_> = ownership.named.iter().cloned().chain(claimants).collect();
        releases.extend(ownership.hooks().iter().map(|hook| hook.release.clone()));
        for holder in self.existing().map(|live| &live.key) {
            if self.followers(&[holder.clone()].into(), true).contains_key(key) {
                releases.extend(self.ownership(holder).recorded.iter().map(|claim| claim.release.clone()));
            }
        }
        releases
    }

    pub fn explain(&self, key: &ObjectKey, releases: &[Revisions], report: &mut Report) -> Explanation {
        let view = &self.view;
        let ownership = self.ownership(key);
        for (id, history) in view.index.releases.iter() {
            if releases.iter().any(|revisions| *revisions.release.name == *id.name()) {
                for (record, fault) in ownership::damaged_records(id, history) {
                    report.skip(format!("{record} {fault}"));
                }
            }
        }
        if let Some(release) = &ownership.named
            && ownership::is_gone(view, release)
            && report.unchecked.is_empty()
        {
            report.note(format!("it names release {release}, which has no record in this cluster"));
        }
        report.notes.extend(self.unchecked_owner(key));
        report.notes.extend(self.wrongful_prune(key).map(|finding| finding.message));
        Explanation {
            deployed_by: ownership.tool().map(ObjectRef::of),
            also_deleted: Vec::new(),
            object: ObjectRef::of(key),
            exists: self.get(key).is_some(),
            owner: self.facts(key).and_then(|facts| facts.owner()),
            claims: claims(view, &ownership),
            next: next::of(self, key, releases),
            webhook: self.webhook_remarks(key),
        }
    }

    fn webhook_remarks(&self, key: &ObjectKey) -> Vec<String> {
        let view = &self.view;
        let mut remarks = Vec::new();
        if let Some(reservation) = view.policies().reservation(key) {
            remarks.push(format!("its name is reserved by OwnershipPolicy {}", reservation.policy));
        }
        if self.guards(key) {
            remarks.push("its deletion is guarded".into());
        }
        if view.index.excludes(key) {
            remarks.push("its namespace is excluded".into());
        } else if !view.settings.watches(key) {
            remarks.push(format!("its ownership keys are not repaired, short of --guard {}", key.kind()));
        } else if let Some(live @ Live { facts, .. }) = self.get(key) {
            if !rules::backfills(view.settings, key) {
                remarks.push("its kind is repaired at admission only, with no backfill".into());
            }
            if facts.opted_out {
                remarks.push(format!("it has opted out with {}", names::IGNORE));
            }
            let repairs = rules::backfill(view, key, facts, Some(&live.object())).verdicts;
            let objections = rules::validate(view, &Write::unchanged(key, facts)).verdicts;
            remarks.extend(repairs.into_iter().chain(objections).map(|verdict| verdict.message));
        }
        if self.setup.webhook == Webhook::Absent && !remarks.is_empty() {
            remarks.insert(0, "it is not installed, and this is what it would do".into());
        }
        remarks
    }
}

fn claims(view: &View, ownership: &Ownership) -> Vec<ClaimRow> {
    let mut rows = Vec::new();
    let mut add = |release: &ReleaseId, basis: Basis, trusted, evidence| {
        rows.push(ClaimRow { release: release.clone(), basis: basis.name(), trusted, evidence });
    };
    for claim in ownership.declared.iter() {
        add(&claim.release, Basis::Declared, true, format!("OwnershipPolicy {}", claim.policy));
    }
    for claim in ownership.listed_by() {
        let state = if claim.is_deployed() { "deployed" } else { "pending or failed" };
        add(claim.release, Basis::Recorded, claim.is_trusted(), format!("{} ({state})", claim.record()));
    }
    if let Some((release, _)) = ownership.remembered() {
        let stored_in = view.index.remembered_key(ownership.key.namespace());
        add(release, Basis::Remembered, true, format!("its uninstall, noted in {stored_in}"));
    }
    rows
}
