//! Merging one policy at a time gives what reading all of them would.

use std::collections::BTreeMap;

use kube::core::{Selector, SelectorExt};
use proptest::{prelude::*, test_runner::RngSeed};
use serde_json::{Value, json};

use super::{Policies, PolicySpec, wait_rules::WaitRules};
use crate::model::object::{CLUSTER_ISSUER, CONFIG_MAP};

fn spec() -> impl Strategy<Value = PolicySpec> {
    let few = |item: BoxedStrategy<Value>| proptest::collection::vec(item, 0..3);
    let name = || proptest::sample::select(&["a", "b", "c"][..]);
    let claim = (name(), name()).prop_map(|(object, release)| {
        let object = json!({"kind": "ConfigMap", "namespace": "ui", "name": object});
        json!({"object": object, "release": {"name": release, "namespace": "ui"}})
    });
    let issuer =
        (name(), name()).prop_map(|(name, user)| json!({"name": name, "reason": user, "users": [user]}));
    let term = (name(), 0..4, name(), name()).prop_map(|(key, operator, one, other)| match operator {
        0 => json!({"key": key, "operator": "In", "values": [one, other]}),
        1 => json!({"key": key, "operator": "NotIn", "values": [one]}),
        2 => json!({"key": key, "operator": "Exists"}),
        _ => json!({"key": key, "operator": "DoesNotExist"}),
    });
    let labels = proptest::collection::btree_map(name(), name(), 0..2);
    let rule = (labels, few(term.boxed()), proptest::collection::vec(name(), 0..3)).prop_map(
        |(labels, terms, namespaces)| {
            let selector = json!({"matchLabels": labels, "matchExpressions": terms});
            json!({"selector": selector, "namespaces": namespaces, "wait": "Disabled"})
        },
    );
    (few(claim.boxed()), few(issuer.boxed()), few(rule.boxed())).prop_map(|(claims, issuers, rules)| {
        serde_json::from_value(json!({"claims": claims, "reservedIssuers": issuers, "waitRules": rules}))
            .unwrap()
    })
}

proptest! {
    #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..Default::default() })]

    #[test]
    fn after_any_edits_the_lookups_agree_with_a_scan_of_every_policy(
        edits in proptest::collection::vec(("[p-s]", proptest::option::weighted(0.8, spec())), 1..12),
        labels in proptest::collection::btree_map("[a-c]", "[a-c]", 0..4),
        name in "[a-c]",
    ) {
        let mut merged = Policies::default();
        let mut specs = BTreeMap::<String, PolicySpec>::new();
        for (policy, spec) in edits {
            if let Some(old) = specs.remove(&policy) {
                merged.remove(&policy, &old);
            }
            if let Some(spec) = spec {
                merged.add(&policy, &spec);
                specs.insert(policy, spec);
            }
        }
        let mut claims = Vec::new();
        let mut issuers = Vec::new();
        let mut rules = Vec::new();
        for (policy, spec) in &specs {
            let claimed = spec.claims.iter().filter(|claim| claim.object.name == name);
            claims.extend(claimed.map(|claim| (policy, claim.release.identity())));
            let reserved = spec.reserved_issuers.iter().filter(|issuer| issuer.name == name);
            issuers.extend(reserved.map(|issuer| (policy, issuer)));
            for (position, rule) in spec.wait_rules.iter().enumerate() {
                let is_in_scope = rule.namespaces.is_empty() || rule.namespaces.contains(&name);
                if is_in_scope && Selector::try_from(rule.selector.clone()).unwrap().matches(&labels) {
                    rules.push((policy, position));
                }
            }
        }
        let declared = merged.declared(&CONFIG_MAP.key("ui", &name));
        prop_assert_eq!(declared.iter().map(|claim| (&claim.policy, claim.release.clone())).collect::<Vec<_>>(), claims);
        let users: Vec<_> = issuers.iter().flat_map(|(_, issuer)| issuer.users.clone()).collect();
        prop_assert_eq!(
            merged.reservation(&CLUSTER_ISSUER.key("", &name)).map(|found| (&found.policy, &found.reason, &found.users)),
            issuers.first().map(|(policy, issuer)| (*policy, &issuer.reason, &users))
        );
        let matching = merged.wait_rules(&name, &labels);
        prop_assert_eq!(matching.iter().map(|rule| (&rule.policy, rule.position)).collect::<Vec<_>>(), rules);
    }
}

#[test]
fn a_helm_release_is_tested_against_few_of_500_rules_that_share_a_label() {
    let mut rules = WaitRules::default();
    let labels =
        |n| BTreeMap::from([("env".to_owned(), "prod".to_owned()), ("team".into(), format!("t{n}"))]);
    for n in 0..500 {
        let rule = json!({"selector": {"matchLabels": labels(n)}, "wait": "Disabled"});
        let rule: super::WaitRule = serde_json::from_value(rule).unwrap();
        rules.add(&format!("p{n}"), 0, &rule, rule.selector.clone().try_into().unwrap());
    }
    assert_eq!((rules.candidates("ui", &labels(7)).len(), rules.matching("ui", &labels(7)).len()), (2, 1));
}
