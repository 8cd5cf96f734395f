//! No selector or condition hides a write that a rule would act on.
//!
//! Random dry runs are sent twice: under the chart's webhooks, and under two that are called for everything.

use std::collections::BTreeSet;

use base64::{Engine, prelude::BASE64_STANDARD};
use serde_json::{Value, json};

use crate::{dice::Dice, support::*};

const WRITES: usize = 1200;
const STORED: usize = 120;
const USERS: [&str; 6] = [
    "alice",
    "alice",
    "system:serviceaccount:kube-system:helm-installer",
    "system:serviceaccount:kube-system:statefulset-controller",
    "system:kube-controller-manager",
    "system:node:a",
];

fn any_object(dice: &mut Dice, name: &str) -> Value {
    let namespace = dice.pick(&["app", "app", "app", "app", "kube-system", "ignored"]);
    let claim =
        json!({"spec": {"accessModes": ["ReadWriteOnce"], "resources": {"requests": {"storage": "1Gi"}}}});
    match dice.below(7) {
        0 | 1 => config_map(namespace, name),
        2 => object("v1", "Secret", namespace, name),
        3 => merged(object("v1", "PersistentVolumeClaim", namespace, name), claim),
        4 => cluster_issuer(name),
        5 => helm_release(namespace, name),
        _ => object("v1", "Namespace", "", name),
    }
}

/// Adds some of the marks that rules or conditions read.
fn marked(dice: &mut Dice, bare: &Value) -> Value {
    let owner = dice.pick(&["", "", "app/web", "app/web", "app/leaving", "far/web", "app/"]);
    let mut object = if owner.is_empty() { bare.clone() } else { owned_by(bare.clone(), owner) };
    let controller = json!({"apiVersion": "v1", "kind": "Pod", "name": "a", "uid": "1", "controller": true});
    let [kind, namespace, name] = ["/kind", "/metadata/namespace", "/metadata/name"]
        .map(|pointer| bare.pointer(pointer).and_then(Value::as_str).unwrap_or_default());
    for (chance, metadata) in [
        (8, json!({"labels": {"app.kubernetes.io/managed-by": null}})),
        (8, json!({"labels": {"app.kubernetes.io/managed-by": "Helm"}})),
        (5, json!({"labels": {"app.kubernetes.io/managed-by": "operator"}})),
        (10, json!({"labels": {"owner": "helm"}})),
        (50, json!({"labels": {"colour": dice.pick(&["red", "blue"])}})),
        (5, json!({"annotations": {"meta.helm.sh/release-namespace": null}})),
        (8, json!({"annotations": {"titledeed.dev/ignore": dice.pick(&["true", "false"])}})),
        (5, json!({"annotations": {"helm.sh/hook": "pre-install"}})),
        (15, json!({"annotations": {"titledeed.dev/former-owners": dice.pick(&["far/web", "far/other"])}})),
        (
            20,
            json!({"annotations": {"argocd.argoproj.io/tracking-id": format!("far:/{kind}:{namespace}/{name}")}}),
        ),
        (
            10,
            json!({"labels": {"kustomize.toolkit.fluxcd.io/name": "apps", "kustomize.toolkit.fluxcd.io/namespace": "app"}}),
        ),
        (10, json!({"ownerReferences": [controller]})),
    ] {
        if dice.percent(chance) {
            object = merged(object, json!({"metadata": metadata}));
        }
    }
    object
}

fn record(release: &str, status: &str, objects: &[Value]) -> Value {
    let (namespace, name) = release.split_once('/').unwrap();
    let manifest: String = objects.iter().map(|object| format!("---\n{object}\n")).collect();
    let body = json!({"name": name, "namespace": namespace, "manifest": manifest, "apply_method": "ssa"});
    let fields = json!({
        "type": "helm.sh/release.v1",
        "metadata": {"labels": {"owner": "helm", "name": name, "version": "1", "status": status}},
        "data": {"release": BASE64_STANDARD.encode(BASE64_STANDARD.encode(body.to_string()))},
    });
    merged(object("v1", "Secret", namespace, &format!("sh.helm.release.v1.{name}.v1")), fields)
}

/// All that titledeed can change about an answer, less the name of the webhook.
fn outcome(reply: &Reply) -> Value {
    let metadata = &reply.body["metadata"];
    let warnings = BTreeSet::from_iter(&reply.warnings);
    let refusal = reply.message().split_once("denied the request").map(|(_, reason)| reason);
    json!([reply.code, refusal, warnings, metadata["labels"], metadata["annotations"]])
}

fn call_for_everything(cluster: &Cluster) {
    for kind in ["MutatingWebhookConfiguration", "ValidatingWebhookConfiguration"] {
        let name = object("admissionregistration.k8s.io/v1", kind, "", "titledeed");
        let mut stored = cluster.get(&name).ok();
        let groups = ["", "cert-manager.io", "helm.toolkit.fluxcd.io"];
        let rule =
            json!({"apiGroups": groups, "apiVersions": ["*"], "resources": ["*"], "operations": ["*"]});
        let wide = json!({"rules": [rule], "matchConditions": null, "objectSelector": null, "namespaceSelector": null});
        stored["webhooks"] = json!([merged(stored["webhooks"][0].take(), wide)]);
        cluster.replace(&stored).ok();
    }
    cluster.wait_for_webhook_changes();
}

#[test]
fn no_selector_or_condition_hides_a_write_that_a_rule_would_act_on() {
    let cluster = Cluster::start();
    let dice = &mut Dice(1);
    ["app", "far"].iter().for_each(|name| cluster.namespace(name));
    let ignored = json!({"metadata": {"labels": {"titledeed.dev/ignore": "true"}}});
    cluster.create(&merged(object("v1", "Namespace", "", "ignored"), ignored)).ok();
    // The first half exists, and the second is there to be created.
    let bare: Vec<_> = (0..2 * STORED).map(|n| any_object(dice, &format!("o{n}"))).collect();
    let stored: Vec<_> = bare[..STORED]
        .iter()
        .map(|object| cluster.manager("helm").apply(&marked(dice, object)).ok())
        .collect();
    for (release, status, chance) in
        [("app/web", "deployed", 70), ("app/leaving", "uninstalling", 30), ("far/web", "deployed", 30)]
    {
        let listed: Vec<_> = bare.iter().filter(|_| dice.percent(chance)).cloned().collect();
        cluster.create(&record(release, status, &listed)).ok();
    }
    let declared =
        bare.iter().filter(|object| object["kind"] == "ConfigMap" && dice.percent(40)).map(|object| {
            let object = merged(object["metadata"].clone(), json!({"kind": "ConfigMap"}));
            json!({"object": object, "release": {"namespace": "app", "name": "web"}})
        });
    let policies = json!({"declared": {"claims": Vec::from_iter(declared)}});
    let values = json!({"policies": policies, "auditRules": ["backfill"], "trustedNamespaces": ["app"], "scan": {"interval": 0}, "timeoutSeconds": 10});
    let titledeed = cluster.titledeed(values);

    let send_all = || {
        let dice = &mut Dice(2);
        let mut sent = Vec::new();
        for _ in 0..WRITES {
            let user = dice.pick(&USERS);
            let manager = dice.pick(&["operator", "kubectl-edit", "helm-controller"]);
            let api = cluster.dry_run().as_user(user).manager(manager);
            let at = dice.below(STORED);
            let operation = dice.pick(&["create", "update", "update", "delete"]);
            let new = marked(dice, &bare[if operation == "create" { at + STORED } else { at }]);
            let lacks_keys = |object: &Value| owner(object).is_none_or(|owner| owner.ends_with('/'));
            let reply = match operation {
                "create" => api.create(&new),
                "delete" => api.delete(&new),
                // This write alone is hidden on purpose, and left to backfill. Otherwise every update of an object outside
                // Helm would make a call.
                _ if lacks_keys(&stored[at]) && lacks_keys(&new) && new["kind"] != "HelmRelease" => continue,
                _ => api.replace(&new),
            };
            let old = &stored[at]["metadata"];
            sent.push((
                format!(
                    "{operation} by {user} as {manager}: {new}, over {} {}",
                    old["labels"], old["annotations"]
                ),
                outcome(&reply),
            ));
        }
        sent
    };
    let calls = || titledeed.metric("titledeed_reviews_total", &[]);
    let shipped = send_all();
    let shipped_calls = calls();
    call_for_everything(&cluster);
    let hidden: Vec<_> = (shipped.iter().zip(send_all()))
        .filter(|((_, got), (_, due))| got != due)
        .map(|((write, got), (_, due))| format!("{write}\n  got {got}\n  due {due}"))
        .collect();

    assert!(hidden.is_empty(), "{} writes differ:\n{}", hidden.len(), hidden.join("\n"));
    assert!(calls() > 3.0 * shipped_calls, "the second round must make many more calls");
    for rule in ["preserve", "stamp", "takeover", "claimed-issuer", "delete-guard", "edit-warning"] {
        assert!(
            titledeed.metric("titledeed_decisions_total", &[("rule", rule)]) > 0.0,
            "no write met {rule}"
        );
    }
}
