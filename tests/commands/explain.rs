//! `explain`, against what Helm then does.

use serde_json::{Value, json};

use crate::{common::*, support::*};

fn lines(list: &Value, fields: [&str; 2]) -> Vec<String> {
    let text = |value: &Value| value.as_str().map_or(value.to_string(), String::from);
    let line = |it: &Value| {
        format!(
            "{} {} {}",
            it["release"]["name"].as_str().unwrap_or("other"),
            text(&it[fields[0]]),
            text(&it[fields[1]])
        )
    };
    list.as_array().unwrap().iter().map(line).collect()
}

#[test]
fn it_names_the_claims_and_foretells_what_helm_does() {
    let cluster = Cluster::start_without_crds();
    cluster.install_crds(&[find(&render(&json!({})), "CustomResourceDefinition").clone()]);
    cluster.namespace("ui");
    let role = object("rbac.authorization.k8s.io/v1", "ClusterRole", "", "reader");
    let (shared, spared) = (data("ui", "shared", SECRET_VALUE), kept(data("ui", "spared", SECRET_VALUE)));
    deploy(&cluster, Helm::V3, "ui/first", &[shared.clone(), spared.clone(), role.clone()]).ok();
    let second = Chart::new(&[kept(shared.clone())]);
    deploy_chart(&cluster, Helm::V3, "ui/second", &second, &["--take-ownership"]).ok();
    let explain = |object| json_of(&titledeed(&cluster, &format!("explain {object} -n ui -o json")), 0);

    let explained = explain("cm/shared");
    assert_eq!(explained["owner"], json!({"namespace": "ui", "name": "second"}));
    assert_eq!(
        lines(&explained["claims"], ["basis", "trusted"]),
        ["first recorded true", "second recorded true"]
    );
    assert_eq!(
        lines(&explained["next"], ["action", "outcome"]),
        [
            "first upgrade takes",
            "first upgrade-without keeps",
            "first uninstall deletes",
            "second upgrade updates",
            "second upgrade-without keeps",
            "second uninstall keeps",
            "other install fails",
        ]
    );
    let phrases = ["belongs to release ui/second", "Secret ui/sh.helm.release.v1.first.v1 (deployed)"];
    says(&titledeed(&cluster, "explain configmap/shared -n ui"), 0, &phrases);
    cluster.replace(&role).ok();
    assert_eq!(
        lines(&explain("clusterroles.rbac.authorization.k8s.io/reader")["claims"], ["basis", "trusted"]),
        ["first recorded false"]
    );

    deploy(&cluster, Helm::V3, "ui/third", std::slice::from_ref(&shared))
        .fails_with("invalid ownership metadata");
    deploy(&cluster, Helm::V3, "ui/first", &[shared.clone(), spared.clone()]).ok();
    assert_eq!(owner(&cluster.get(&shared).ok()).as_deref(), Some("ui/first"));
    cluster.helm(Helm::V3, &["uninstall", "first", "-n", "ui"]).ok();
    assert!(!cluster.exists(&shared));
    assert_eq!(
        lines(&explain("cm/spared")["next"], ["action", "outcome"]),
        ["first install adopts", "other install fails"]
    );
    assert_eq!(explain("cm/shared")["exists"], false);

    let claim = json!({"object": {"kind": "ConfigMap", "namespace": "ui", "name": "bare"}, "release": {"name": "web", "namespace": "ui"}});
    cluster.create(&policy("platform", json!({"claims": [claim]}))).ok();
    cluster.create(&config_map("ui", "bare")).ok();
    let phrases = [
        "has no owner",
        "OwnershipPolicy platform",
        "invalid ownership metadata",
        "stamp for release ui/web",
    ];
    says(&titledeed(&cluster, "explain cm/bare -n ui"), 0, &phrases);
    says(&titledeed(&cluster, "adopt cm/bare -n ui --release other"), 1, &["is declared for release ui/web"]);

    says(&titledeed(&cluster, "explain cm/bare"), 2, &["ConfigMap default/bare does not exist"]);
    says(&titledeed(&cluster, "explain nonsense/bare"), 2, &["serves no kind called nonsense"]);
    let tenant = confined(&cluster, "ui", "tenant", &["get", "list"]);
    says(
        &titledeed(&cluster, &format!("explain cm/bare -n ui --kubeconfig {tenant}")),
        0,
        &["no permission to list", "ownershippolicies"],
    );
}
