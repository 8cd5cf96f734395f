//! What each entry of a policy amounts to in the cluster as it is now.

use std::{collections::BTreeSet, fmt};

use super::wait_rules::Matched;
use crate::{
    model::{
        cache::{Topic, View},
        object::{CLUSTER_ISSUER, Facts, HELM_RELEASE, Kind},
        ownership::{Holder, Ownership},
        policy::{Claim, EntryState, PolicySpec, ReservedIssuer, WaitRule},
        settings::{Rule, Settings},
        text,
    },
    rules::{self, Write},
    server::tasks::turns::RECORDS,
};

#[derive(Clone, PartialEq)]
pub struct Standing {
    pub state: EntryState,
    pub message: String,
}

impl Standing {
    pub fn new(state: EntryState, message: impl Into<String>) -> Self {
        Self { state, message: message.into() }
    }
}

/// One entry of a spec, with its position in its list.
pub enum Entry<'a> {
    Claim(usize, &'a Claim),
    ReservedIssuer(usize, &'a ReservedIssuer),
    WaitRule(usize, &'a WaitRule),
}

pub fn all(spec: &PolicySpec) -> impl Iterator<Item = Entry<'_>> {
    (spec.claims.iter().enumerate().map(|(at, claim)| Entry::Claim(at, claim)))
        .chain(spec.reserved_issuers.iter().enumerate().map(|(at, issuer)| Entry::ReservedIssuer(at, issuer)))
        .chain(spec.wait_rules.iter().enumerate().map(|(at, rule)| Entry::WaitRule(at, rule)))
}

/// The sources that the states of these entries rest on.
pub fn sources(settings: &Settings, spec: &PolicySpec) -> BTreeSet<Topic> {
    let mut topics = BTreeSet::from([Topic::Policies, Topic::Namespaces]);
    let kinds: BTreeSet<_> =
        spec.claims.iter().map(|claim| (&claim.object.group, &claim.object.kind)).collect();
    let is_watched = |kind: &Kind| settings.watches(&kind.first_key());
    for kind in kinds.into_iter().map(|(group, kind)| Kind::new(group, kind)).filter(is_watched) {
        topics.extend(RECORDS.into_iter().chain([Topic::Objects(kind)]));
    }
    topics.extend((!spec.reserved_issuers.is_empty()).then_some(Topic::Objects(CLUSTER_ISSUER)));
    topics.extend((!spec.wait_rules.is_empty()).then_some(Topic::Objects(HELM_RELEASE)));
    topics
}

impl Entry<'_> {
    /// `waits` holds the wait rules of the same policy that match a HelmRelease.
    pub fn state(&self, view: &View, waits: Option<&Matched>) -> Standing {
        let checked = match self {
            Self::Claim(_, claim) => claim.check().map(|()| claim_state(view, claim)),
            Self::ReservedIssuer(_, issuer) => issuer.check().map(|()| reservation_state(view, issuer)),
            Self::WaitRule(position, rule) => rule.check().map(|_| {
                let matched = waits.and_then(|waits| waits.get(position)).cloned();
                matched.unwrap_or_else(|| Standing::new(EntryState::Unmatched, "matches no HelmRelease"))
            }),
        };
        checked.unwrap_or_else(|fault| Standing::new(EntryState::Invalid, fault))
    }
}

impl fmt::Display for Entry<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Claim(position, _) => write!(f, "claims[{position}]"),
            Self::ReservedIssuer(position, _) => write!(f, "reservedIssuers[{position}]"),
            Self::WaitRule(position, _) => write!(f, "waitRules[{position}]"),
        }
    }
}

fn claim_state(view: &View, claim: &Claim) -> Standing {
    let (key, release) = (claim.object.key(), claim.release.identity());
    let unmatched = |why: &str| Standing::new(EntryState::Unmatched, format!("{key} {why}"));
    if !view.settings.watches(&key) {
        return unmatched("is not of a guarded or common kind, so only the release gate applies");
    }
    if view.index.excludes(&key) {
        return unmatched("is in an excluded namespace");
    }
    // What a replica last saw of a deleted object is left out, so that all replicas write the same status.
    let (stored, absent) = (view.index.objects.existing(&key), Facts::default());
    if let Holder::Tie(releases) =
        Ownership::of(view, &key, Some(stored.map_or(&absent, |facts| facts))).holder()
    {
        return Standing::new(
            EntryState::Conflict,
            format!("releases {} all claim {key}", text::listed(releases)),
        );
    }
    match stored {
        None => unmatched("does not exist; the claim applies once it does"),
        Some(facts) if facts.opted_out => unmatched("has opted out"),
        Some(facts) if !facts.agrees_with(&release) => {
            Standing::new(EntryState::Conflict, format!("{key} names another release"))
        }
        Some(facts) if facts.left_for_gitops() => {
            Standing::new(EntryState::Conflict, format!("a GitOps tool manages {key}"))
        }
        Some(facts) if facts.owner().is_none() && !rules::backfills(view.settings, &key) => {
            unmatched("has no owner, and backfill leaves its kind alone; run titledeed adopt")
        }
        Some(_) => Standing::new(EntryState::InForce, format!("{key} belongs to release {release}")),
    }
}

fn reservation_state(view: &View, issuer: &ReservedIssuer) -> Standing {
    let key = issuer.key();
    let Some(facts) = view.index.objects.existing(&key) else {
        return Standing::new(EntryState::InForce, format!("{key} is reserved"));
    };
    let verdicts = rules::validate(view, &Write::unchanged(&key, facts)).verdicts;
    match (facts.annotated_release(), verdicts.iter().any(|verdict| verdict.rule == Rule::ReservedIssuer)) {
        (Some(release), false) => {
            Standing::new(EntryState::InForce, format!("{key} is reserved for release {release}"))
        }
        (Some(release), true) => {
            Standing::new(EntryState::Conflict, format!("{key} exists and comes from release {release}"))
        }
        (None, true) => {
            Standing::new(EntryState::Conflict, format!("{key} exists and comes from a Helm chart"))
        }
        (None, false) => Standing::new(EntryState::InForce, format!("{key} is reserved")),
    }
}
