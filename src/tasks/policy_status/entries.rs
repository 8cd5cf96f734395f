//! What each entry of a policy amounts to in the cluster as it is now.

use std::collections::BTreeMap;

use k8s_openapi::{
    apimachinery::pkg::apis::meta::v1::{Condition, Time},
    jiff::Timestamp,
};

use crate::{
    cache::View,
    object::{Facts, HELM_RELEASE},
    ownership::{Holder, Ownership},
    policy::{Claim, EntryState, EntryStatus, OwnershipPolicy, PolicyStatus, ReservedIssuer, faults},
    rules::{
        self, Write,
        wait::{self, WaitSource},
    },
    settings::Rule,
    text,
};

type State = (EntryState, String);

pub fn of(view: &View, name: &str, policy: &OwnershipPolicy) -> PolicyStatus {
    let spec = &policy.spec;
    let mut invalid: BTreeMap<_, _> = faults(spec).into_iter().collect();
    let mut entries = Vec::new();
    let mut add = |list: &str, states: Vec<State>| {
        for (position, state) in states.into_iter().enumerate() {
            let entry = format!("{list}[{position}]");
            let (state, message) = invalid.remove(&entry).map_or(state, |fault| (EntryState::Invalid, fault));
            entries.push(EntryStatus { entry, state, message: text::printable(&message).into() });
        }
    };
    add("claims", spec.claims.iter().map(|claim| claim_state(view, claim)).collect());
    add(
        "reservedIssuers",
        spec.reserved_issuers.iter().map(|issuer| reservation_state(view, issuer)).collect(),
    );
    add("waitRules", wait_states(view, name, spec.wait_rules.len()));

    let count = |state| entries.iter().filter(|entry| entry.state == state).count();
    let (conflicts, invalid) = (count(EntryState::Conflict), count(EntryState::Invalid));
    let reason = if invalid > 0 {
        "Invalid"
    } else if conflicts > 0 {
        "Conflict"
    } else {
        "InForce"
    };
    let status = if invalid + conflicts == 0 { "True" } else { "False" };
    let (in_force, unmatched) = (count(EntryState::InForce), count(EntryState::Unmatched));
    let before = policy
        .status
        .iter()
        .flat_map(|status| &status.conditions)
        .find(|c| c.type_ == "Ready" && c.status == status);
    let now = || Time(Timestamp::from_second(view.now / 1000).unwrap_or_default());
    let ready = Condition {
        type_: "Ready".into(),
        status: status.into(),
        reason: reason.into(),
        message: format!(
            "{in_force} in force, {unmatched} unmatched, {conflicts} in conflict, {invalid} invalid"
        ),
        observed_generation: policy.metadata.generation,
        last_transition_time: before.map_or_else(now, |before| before.last_transition_time.clone()),
    };
    PolicyStatus { conditions: vec![ready], entries }
}

fn claim_state(view: &View, claim: &Claim) -> State {
    let (key, release) = (claim.object.key(), claim.release.identity());
    let unmatched = |why: &str| (EntryState::Unmatched, format!("{key} {why}"));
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
        return (EntryState::Conflict, format!("releases {} all claim {key}", text::listed(releases)));
    }
    match stored {
        None => unmatched("does not exist; the claim applies once it does"),
        Some(facts) if facts.opted_out => unmatched("has opted out"),
        Some(facts) if !facts.agrees_with(&release) => {
            (EntryState::Conflict, format!("{key} names another release"))
        }
        Some(facts) if facts.left_for_gitops() => {
            (EntryState::Conflict, format!("a GitOps tool manages {key}"))
        }
        Some(_) => (EntryState::InForce, format!("{key} belongs to release {release}")),
    }
}

fn reservation_state(view: &View, issuer: &ReservedIssuer) -> State {
    let key = issuer.key();
    let Some(facts) = view.index.objects.existing(&key) else {
        return (EntryState::InForce, format!("{key} is reserved"));
    };
    let verdicts = rules::validate(view, &Write::unchanged(&key, facts)).verdicts;
    match (facts.annotated_release(), verdicts.iter().any(|verdict| verdict.rule == Rule::ReservedIssuer)) {
        (Some(release), false) => (EntryState::InForce, format!("{key} is reserved for release {release}")),
        (Some(release), true) => {
            (EntryState::Conflict, format!("{key} exists and comes from release {release}"))
        }
        (None, true) => (EntryState::Conflict, format!("{key} exists and comes from a Helm chart")),
        (None, false) => (EntryState::InForce, format!("{key} is reserved")),
    }
}

fn wait_states(view: &View, policy: &str, rules: usize) -> Vec<State> {
    let mut states = vec![(EntryState::Unmatched, "matches no HelmRelease".to_owned()); rules];
    let kind = HELM_RELEASE;
    for (key, seen) in view.index.objects.of_kind(&kind).take_while(|_| rules > 0) {
        let Some(release) = seen.facts.helm_release.as_ref().filter(|_| !view.index.excludes(key)) else {
            continue;
        };
        for rule in view
            .policies()
            .wait_rules(key.namespace(), &release.labels)
            .iter()
            .filter(|rule| rule.policy == policy)
        {
            let Some(state) = states.get_mut(rule.position).filter(|state| state.0 != EntryState::Conflict)
            else {
                continue;
            };
            *state = match wait::source(view, key, release) {
                WaitSource::Unclear(cause) => (EntryState::Conflict, format!("for {key}, {cause}")),
                _ => (EntryState::InForce, "matches at least one HelmRelease".into()),
            };
        }
    }
    states
}
