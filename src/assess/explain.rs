//! The assessment of one object: who claims it, on what evidence, and what the webhook makes of it.

use std::collections::BTreeSet;

use serde::Serialize;

use super::next::{self, Next, Revisions};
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
    pub claims: Vec<Claim>,
    pub next: Vec<Next>,
    /// What the webhook's rules make of it.
    pub webhook: Vec<String>,
    /// What Flux or Argo CD deletes when this HelmRelease, Kustomization or Application is deleted.
    pub also_deleted: Vec<ObjectRef>,
}

#[derive(Serialize)]
pub struct Claim {
    pub release: ReleaseId,
    pub basis: &'static str,
    pub trusted: bool,
    pub evidence: String,
}

impl World<'_> {
    /// The releases that the object names or that claim it or have a hook of its name, and those that list what could take it along.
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
        let namesakes = view
            .index
            .releases
            .iter()
            .filter(|(id, _)| releases.iter().any(|it| *it.release.name == *id.name()));
        for (record, fault) in namesakes.flat_map(|(id, history)| ownership::damaged_records(id, history)) {
            report.skip(format!("{record} {fault}"));
        }
        if let Some(release) =
            ownership.named.as_ref().filter(|it| ownership::is_gone(view, it) && report.unchecked.is_empty())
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
            webhook: self.webhook_on(key),
        }
    }

    fn webhook_on(&self, key: &ObjectKey) -> Vec<String> {
        let view = &self.view;
        let mut said = Vec::from_iter(
            view.policies()
                .reservation(key)
                .map(|it| format!("its name is reserved by OwnershipPolicy {}", it.policy)),
        );
        said.extend(self.guards(key).then(|| "its deletion is guarded".into()));
        if view.index.excludes(key) {
            said.push("its namespace is excluded".into());
        } else if !view.settings.watches(key) {
            said.push(format!("its ownership keys are not repaired, short of --guard {}", key.kind()));
        } else if let Some(live @ Live { facts, .. }) = self.get(key) {
            said.extend(
                (!rules::backfills(view.settings, key))
                    .then(|| "its kind is repaired at admission only, with no backfill".into()),
            );
            said.extend(facts.opted_out.then(|| format!("it has opted out with {}", names::IGNORE)));
            let decisions = [
                rules::backfill(view, key, facts, Some(&live.object())),
                rules::validate(view, &Write::unchanged(key, facts)),
            ];
            said.extend(
                decisions.into_iter().flat_map(|decision| decision.verdicts).map(|verdict| verdict.message),
            );
        }
        if self.setup.webhook == Webhook::Absent && !said.is_empty() {
            said.insert(0, "it is not installed, and this is what it would do".into());
        }
        said
    }
}

fn claims(view: &View, ownership: &Ownership) -> Vec<Claim> {
    let claim = |release: &ReleaseId, basis: Basis, trusted, evidence| Claim {
        release: release.clone(),
        basis: basis.name(),
        trusted,
        evidence,
    };
    let declared = ownership
        .declared
        .iter()
        .map(|it| claim(&it.release, Basis::Declared, true, format!("OwnershipPolicy {}", it.policy)));
    let recorded = ownership.listed_by().into_iter().map(|it| {
        let state = if it.is_deployed() { "deployed" } else { "pending or failed" };
        claim(it.release, Basis::Recorded, it.is_trusted(), format!("{} ({state})", it.record()))
    });
    let remembered = ownership.remembered().map(|(release, _)| {
        let evidence =
            format!("its uninstall, noted in {}", view.index.remembered_key(ownership.key.namespace()));
        claim(release, Basis::Remembered, true, evidence)
    });
    declared.chain(recorded).chain(remembered).collect()
}
