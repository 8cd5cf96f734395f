//! Whether each entry of a policy is in force in the cluster as it is now.

use std::{collections::BTreeSet, fmt};

use super::{outcome::EntryOutcome, wait_rules::MatchedRules};
use crate::{
    model::{
        cache::{Topic, View},
        data::Data,
        object::{CLUSTER_ISSUER, Facts, HELM_RELEASE, Kind},
        ownership::{Holder, Ownership},
        policy::{Claim, DataKind, PolicySpec, ReservedIssuer, WaitRule},
        settings::{Rule, Settings},
        text,
    },
    rules::{self, Write},
    server::tasks::passes::RECORDS,
};

/// One entry of a spec, with its position in its list.
pub enum PolicyEntry<'a> {
    Claim(usize, &'a Claim),
    ReservedIssuer(usize, &'a ReservedIssuer),
    WaitRule(usize, &'a WaitRule),
    DataKind(usize, &'a DataKind),
}

pub fn all(spec: &PolicySpec) -> impl Iterator<Item = PolicyEntry<'_>> {
    let claims = spec.claims.iter().enumerate().map(|(position, claim)| PolicyEntry::Claim(position, claim));
    let issuers = spec.reserved_issuers.iter().enumerate();
    let wait_rules = spec.wait_rules.iter().enumerate();
    let data_kinds = spec.data_kinds.iter().enumerate();
    claims
        .chain(issuers.map(|(position, issuer)| PolicyEntry::ReservedIssuer(position, issuer)))
        .chain(wait_rules.map(|(position, rule)| PolicyEntry::WaitRule(position, rule)))
        .chain(data_kinds.map(|(position, kind)| PolicyEntry::DataKind(position, kind)))
}

/// The watches that the states of a policy's entries depend on.
pub fn sources(settings: &Settings, spec: &PolicySpec) -> BTreeSet<Topic> {
    let mut topics = BTreeSet::from([Topic::Policies, Topic::Namespaces]);
    let claimed_kinds: BTreeSet<_> =
        spec.claims.iter().map(|claim| (&claim.object.group, &claim.object.kind)).collect();
    for (group, name) in claimed_kinds {
        let kind = Kind::new(group, name);
        if settings.watches(&kind.first_key()) {
            topics.extend(RECORDS);
            topics.insert(Topic::Objects(kind));
        }
    }
    if !spec.reserved_issuers.is_empty() {
        topics.insert(Topic::Objects(CLUSTER_ISSUER));
    }
    if !spec.wait_rules.is_empty() {
        topics.insert(Topic::Objects(HELM_RELEASE));
    }
    topics
}

impl PolicyEntry<'_> {
    /// The state of this entry. `matched_rules` must come from the same policy.
    pub fn assess(&self, view: &View, matched_rules: Option<&MatchedRules>) -> EntryOutcome {
        let outcome = match self {
            Self::Claim(_, claim) => claim.check().map(|()| assess_claim(view, claim)),
            Self::ReservedIssuer(_, issuer) => issuer.check().map(|()| assess_reservation(view, issuer)),
            Self::WaitRule(position, rule) => {
                rule.check().map(|_| assess_wait_rule(*position, matched_rules))
            }
            Self::DataKind(_, kind) => kind.check().map(|()| assess_data_kind(view, kind)),
        };
        outcome.unwrap_or_else(EntryOutcome::invalid)
    }
}

impl fmt::Display for PolicyEntry<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Claim(position, _) => write!(f, "claims[{position}]"),
            Self::ReservedIssuer(position, _) => write!(f, "reservedIssuers[{position}]"),
            Self::WaitRule(position, _) => write!(f, "waitRules[{position}]"),
            Self::DataKind(position, _) => write!(f, "dataKinds[{position}]"),
        }
    }
}

fn assess_claim(view: &View, claim: &Claim) -> EntryOutcome {
    let key = claim.object.key();
    let release = claim.release.identity();
    let unmatched = |why: &str| EntryOutcome::unmatched(format!("{key} {why}"));
    if !view.settings.watches(&key) {
        return unmatched("is not of a guarded or common kind, so only the release gate applies");
    }
    if view.index.excludes(&key) {
        return unmatched("is in an excluded namespace");
    }
    // Replicas differ in what they remember of a deleted object. Using only existing objects makes them all write the
    // same status.
    let stored = view.index.objects.existing(&key);
    let no_facts = Facts::default();
    let ownership = Ownership::of(view, &key, Some(stored.map_or(&no_facts, |facts| facts)));
    if let Holder::Tie(releases) = ownership.holder() {
        return EntryOutcome::conflict(format!("releases {} all claim {key}", text::listed(releases)));
    }
    let Some(facts) = stored else { return unmatched("does not exist; the claim applies once it does") };
    if facts.opted_out {
        unmatched("has opted out")
    } else if !facts.agrees_with(&release) {
        EntryOutcome::conflict(format!("{key} names another release"))
    } else if facts.left_for_gitops() {
        EntryOutcome::conflict(format!("a GitOps tool manages {key}"))
    } else if facts.owner().is_none() && !rules::backfills(view.settings, &key) {
        unmatched("has no owner, and backfill leaves its kind alone; run titledeed adopt")
    } else {
        EntryOutcome::in_force(format!("{key} belongs to release {release}"))
    }
}

fn assess_reservation(view: &View, issuer: &ReservedIssuer) -> EntryOutcome {
    let key = issuer.key();
    let Some(facts) = view.index.objects.existing(&key) else {
        return EntryOutcome::in_force(format!("{key} is reserved"));
    };
    let decision = rules::validate(view, &Write::unchanged(&key, facts));
    let is_violated = decision.verdicts.iter().any(|verdict| verdict.rule == Rule::ReservedIssuer);
    match facts.annotated_release() {
        Some(release) if is_violated => {
            EntryOutcome::conflict(format!("{key} exists and comes from release {release}"))
        }
        None if is_violated => EntryOutcome::conflict(format!("{key} exists and comes from a Helm chart")),
        Some(release) => EntryOutcome::in_force(format!("{key} is reserved for release {release}")),
        None => EntryOutcome::in_force(format!("{key} is reserved")),
    }
}

fn assess_wait_rule(position: usize, matched_rules: Option<&MatchedRules>) -> EntryOutcome {
    match matched_rules.and_then(|matched| matched.get(&position)) {
        Some(outcome) => outcome.clone(),
        None => EntryOutcome::unmatched("matches no HelmRelease"),
    }
}

fn assess_data_kind(view: &View, entry: &DataKind) -> EntryOutcome {
    let kind = Kind::new(&entry.group, &entry.kind);
    if entry.holds_data {
        EntryOutcome::in_force(format!("{kind} holds data"))
    } else if view.policies().declared_data(&kind.first_key()) == Some(Data::Yes) {
        EntryOutcome::conflict(format!("another entry says that {kind} holds data, and that one counts"))
    } else {
        EntryOutcome::in_force(format!("{kind} holds no data"))
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;
    use crate::testing;

    #[test]
    fn a_data_kind_is_in_force_unless_it_is_invalid_or_overruled() {
        let entry =
            |kind, holds_data| json!({"group": "db.example.com", "kind": kind, "holdsData": holds_data});
        let kinds =
            [entry("Database", true), entry("Database", false), entry("Backup", false), entry("*", true)];
        let app = testing::app(&[], &[testing::policy(json!({"dataKinds": kinds[..3]}))]);
        let spec: PolicySpec = serde_json::from_value(json!({"dataKinds": kinds})).unwrap();
        let index = app.cache.read();
        let view = View::of_cache(&index);

        let states: Vec<_> =
            all(&spec).map(|entry| format!("{entry} {:?}", entry.assess(&view, None).state)).collect();

        assert_eq!(
            states,
            ["dataKinds[0] InForce", "dataKinds[1] Conflict", "dataKinds[2] InForce", "dataKinds[3] Invalid"]
        );
    }
}
