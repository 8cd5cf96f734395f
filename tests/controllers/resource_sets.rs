//! Commits to ResourceSets under the Flux Operator: `check --base` foretells each loss, and no other.

use crate::{commits::*, harness::*};

/// Each is the namespace of one case, in alphabetical order.
const HARMFUL: [&str; 6] = ["disabled", "input", "other-mark", "provider", "removed", "renamed"];
const HARMLESS: [&str; 2] = ["marked", "paused"];

const PRUNE: &str = "fluxcd.controlplane.io/prune";
const RECONCILE: &str = "fluxcd.controlplane.io/reconcile";

/// Writes a set that makes a claim of each input's name, and returns it.
fn write(git: &Git, namespace: &str, is_changed: bool) -> Value {
    let mut template = merged(claim(namespace), json!({"metadata": {"name": "<< inputs.name >>"}}));
    match (namespace, is_changed) {
        ("marked", _) => template = marked(&template, PRUNE, "disabled"),
        ("other-mark", _) => template = marked(&template, "kustomize.toolkit.fluxcd.io/prune", "disabled"),
        ("disabled", true) => template = marked(&template, RECONCILE, "disabled"),
        _ => {}
    }
    let mut spec = json!({"inputs": [{"name": "data"}, {"name": "other"}], "resources": [template]});
    let mut name = "set";
    let mut objects = Vec::new();
    match (namespace, is_changed) {
        ("input" | "marked" | "other-mark", true) => spec["inputs"] = json!([{"name": "other"}]),
        ("renamed" | "paused", true) => {
            name = "another";
            // The old set spares what the new one has already applied. The dependency settles that race for the worse.
            spec["dependsOn"] = json!([{"apiVersion": "v1", "kind": "Namespace", "name": "slow"}]);
        }
        ("provider", _) => {
            let provider = object(OPERATOR_VERSION, "ResourceSetInputProvider", namespace, "inputs");
            let values = json!({"name": if is_changed { "store" } else { "data" }});
            objects.push(merged(provider, json!({"spec": {"type": "Static", "defaultValues": values}})));
            spec["inputs"] = json!([]);
            spec["inputsFrom"] = json!([{"kind": "ResourceSetInputProvider", "name": "inputs"}]);
        }
        _ => {}
    }
    let set = merged(object(OPERATOR_VERSION, "ResourceSet", namespace, name), json!({"spec": spec}));
    let is_removed = namespace == "removed" && is_changed;
    objects.push(if is_removed { config_map(namespace, "stays") } else { set.clone() });
    git.file(&format!("cluster/{namespace}.yaml"), &objects);
    set
}

#[test]
fn each_foretold_loss_happens_and_no_other() {
    let fleet = Fleet::start();
    let git = &fleet.git;
    let _operator = flux_operator(&fleet);
    let cases = [&HARMFUL[..], &HARMLESS].concat();
    cases.iter().for_each(|namespace| fleet.namespace(namespace));
    let sets: Vec<_> = cases.iter().map(|namespace| write(git, namespace, false)).collect();
    fleet.push();
    sets.iter().for_each(|set| _ = until(&fleet, set, "is ready", is_ready));
    let paused = marked(&write(git, "paused", false), RECONCILE, "disabled");
    git.file("cluster/paused.yaml", std::slice::from_ref(&paused));
    fleet.push();
    let kept = HARMLESS.map(|namespace| identity(&fleet, &claim(namespace)).expect(namespace));
    HARMFUL.iter().for_each(|namespace| _ = identity(&fleet, &claim(namespace)).expect(namespace));

    cases.iter().for_each(|namespace| _ = write(git, namespace, true));
    assert_eq!(namespaces_of_lost_claims(git), HARMFUL);
    fleet.push();
    for namespace in HARMFUL {
        until(&fleet, &claim(namespace), "is deleted", is_deleted);
    }
    until(&fleet, &paused, "is gone", Value::is_null);
    until(&fleet, &write(git, "marked", true), "has applied the commit", is_ready);
    assert_eq!(HARMLESS.map(|namespace| identity(&fleet, &claim(namespace))), kept.map(Some));
}
