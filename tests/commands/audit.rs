//! `audit`, and `audit --plan` against what the webhook then patches.

use std::collections::BTreeSet;

use serde_json::{Value, json};

use crate::{common::*, support::*};

fn virtual_machine(name: &str, kind: &str) -> Value {
    let labels = json!({"apps.cozystack.io/application.kind": kind, "apps.cozystack.io/application.group": "apps.cozystack.io"});
    merged(helm_release("vms", name), json!({"metadata": {"labels": labels}}))
}

fn definition(kind: &str, disable_wait: &str) -> Value {
    let definition = object("cozystack.io/v1alpha1", "ApplicationDefinition", "", &kind.to_lowercase());
    let definition = merged(definition, json!({"spec": {"application": {"kind": kind}}}));
    annotated(definition, "release.cozystack.io/helm-install-disable-wait", disable_wait)
}

fn break_things(cluster: &Cluster) {
    let class = object("scheduling.k8s.io/v1", "PriorityClass", "", "reader");
    let [stripped, shared] = ["stripped", "shared"].map(|name| data("ui", name, SECRET_VALUE));
    deploy(
        cluster,
        Helm::V4,
        "ui/web",
        &[stripped, shared.clone(), class.clone(), cluster_issuer("corp-ca")],
    )
    .ok();
    deploy_chart(cluster, Helm::V3, "ui/taker", &Chart::new(&[shared]), &["--take-ownership"]).ok();
    cluster.replace(&config_map("ui", "stripped")).ok();
    cluster.replace(&class).ok();

    let orphan = cluster.create(&owned_by(object("v1", "ServiceAccount", "ui", "orphan"), "ui/gone")).ok();
    let parent = json!([{"apiVersion": "v1", "kind": "ServiceAccount", "name": "orphan", "uid": orphan["metadata"]["uid"]}]);
    cluster
        .create(&merged(
            owned_by(config_map("ui", "child"), "ui/gone"),
            json!({"metadata": {"ownerReferences": parent}}),
        ))
        .ok();
    let labels = json!({"owner": "helm", "name": "damaged", "version": "1", "status": "deployed"});
    let record = json!({"metadata": {"labels": labels}, "stringData": {"release": SECRET_VALUE}});
    cluster.create(&merged(object("v1", "Secret", "ui", "sh.helm.release.v1.damaged.v1"), record)).ok();

    let acme = json!({"spec": {"acme": {"privateKeySecretRef": {"name": "account"}}}});
    for issuer in [
        cluster_issuer("acme-a"),
        cluster_issuer("acme-b"),
        object("cert-manager.io/v1", "Issuer", "ui", "apart"),
    ] {
        cluster.create(&merged(issuer, acme.clone())).ok();
    }

    cluster.create(&definition("VM", "true")).ok();
    cluster.create(&definition("Disk", "yes")).ok();
    cluster.create(&virtual_machine("healthy", "VM")).ok();
    cluster
        .create(&merged(helm_release("vms", "client"), json!({"spec": {"dependsOn": [{"name": "healthy"}]}})))
        .ok();
    cluster.create(&virtual_machine("looping", "VM")).ok();
    let failed = json!({"type": "Ready", "status": "False", "reason": "InstallFailed", "message": "", "lastTransitionTime": "2026-01-01T00:00:00Z"});
    let status = json!({"status": {"conditions": [failed]}}).to_string();
    cluster
        .kubectl(&["patch", "hr/looping", "-n", "vms", "--subresource=status", "--type=merge", "-p", &status])
        .ok();
}

#[test]
fn each_fault_is_found_and_the_plan_is_what_enforcing_patches() {
    let cluster = Cluster::start();
    for namespace in ["ui", "vms", "tidy"] {
        cluster.namespace(namespace);
    }
    let role = object("rbac.authorization.k8s.io/v1", "ClusterRole", "", "tidy");
    deploy(
        &cluster,
        Helm::V4,
        "tidy/web",
        &[data("tidy", "settings", SECRET_VALUE), role, cluster_issuer("tidy")],
    )
    .ok();
    says(&titledeed(&cluster, "audit --plan"), 0, &["0 findings", "would patch 0 objects"]);

    break_things(&cluster);
    let claim = json!({
        "object": {"kind": "ConfigMap", "namespace": "ui", "name": "stripped"},
        "release": {"name": "web", "namespace": "ui"},
        "restoreData": true,
    });
    let spec = json!({"claims": [claim], "reservedIssuers": [{"name": "corp-ca"}]});
    let file = write(cluster.folder(), "policy.yaml", stream(&[policy("platform", spec.clone())]));
    let audit = |flags: &str, code| {
        json_of(&titledeed(&cluster, &format!("audit --policy {file} -o json {flags}")), code)
    };

    let report = audit("--plan", 1);
    let in_vms = ["depends-on-no-wait client", "wait-setting healthy", "wait-setting looping"];
    let mut expected = Vec::from(in_vms);
    expected.extend([
        "field-conflict shared",
        "former-owner-deletes shared",
        "former-owner-deletes shared",
        "invalid-wait-annotation disk",
        "listed-twice shared",
        "missing-keys stripped",
        "orphaned orphan",
        "reserved-issuer corp-ca",
        "shared-acme-key acme-a",
        "unowned reader",
        "unowned stripped",
        "unreadable-record sh.helm.release.v1.damaged.v1",
    ]);
    expected.sort();
    assert_eq!(findings(&report), expected, "{report:#}");
    assert_eq!(findings(&audit("-n vms", 1)), in_vms);
    assert_eq!(audit("-n tidy", 0)["findings"], json!([]));
    says(&titledeed(&cluster, "audit -n tdiy"), 2, &["namespace tdiy does not exist"]);
    says(
        &titledeed(&cluster, "audit -n vms --plan"),
        1,
        &["Flux would then retry:\n  HelmRelease vms/looping\n\n"],
    );
    let tenant = confined(&cluster, "tidy", "tenant", &["get", "list"]);
    says(
        &titledeed(&cluster, &format!("audit -n tidy --kubeconfig {tenant}")),
        2,
        &["no permission to list", "deployments.apps"],
    );

    let planned = |report: &Value| -> BTreeSet<String> {
        report["plan"]
            .as_array()
            .unwrap()
            .iter()
            .map(|it| it["object"]["name"].as_str().unwrap().into())
            .collect()
    };
    let flags = "--plan --mode audit --audit-rules wait --trusted-namespaces ui --guard PriorityClass.scheduling.k8s.io";
    assert_eq!(Vec::from_iter(planned(&audit(flags, 1))), ["reader", "stripped"]);
    assert_eq!(report["plan"][0]["rules"], json!(["free-fields", "restore-data", "stamp"]));

    let versions = || -> BTreeSet<(String, String)> {
        let kinds = [
            ("v1", "ConfigMap"),
            ("helm.toolkit.fluxcd.io/v2", "HelmRelease"),
            ("cert-manager.io/v1", "ClusterIssuer"),
        ];
        let objects = kinds.into_iter().flat_map(|(version, kind)| cluster.list(version, kind, "", ""));
        let text = |it: &Value, field: &str| it["metadata"][field].as_str().unwrap_or_default().to_owned();
        objects
            .filter(|it| text(it, "namespace") != "kube-system")
            .map(|it| (text(&it, "name"), text(&it, "resourceVersion")))
            .collect()
    };
    let before = versions();
    let _titledeed = cluster.titledeed(json!({"policies": {"platform": spec}}));
    eventually("nothing is left to patch", || planned(&audit("--plan", 1)).is_empty());
    let patched: BTreeSet<_> = before.difference(&versions()).map(|(name, _)| name.clone()).collect();
    assert_eq!(patched, planned(&report));
    assert_eq!(Vec::from_iter(patched), ["healthy", "looping", "stripped"]);
    assert_eq!(cluster.get(&config_map("ui", "stripped")).ok()["data"]["key"], SECRET_VALUE);
}
