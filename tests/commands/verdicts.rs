//! Verdicts and advice that once were wrong, each held against what Helm then does.

use std::sync::Arc;

use serde_json::{Value, json};

use crate::{common::*, place::*, support::*};

const UPGRADE: &str = "helm upgrade --install web ./chart";

/// `check --cluster` on `./chart`, for release `web`.
#[track_caller]
pub fn check(at: &Place, flags: &str, code: i32) -> Value {
    let version = if at.helm == Helm::V3 { 3 } else { 4 };
    let render = "helm template web ./chart --include-crds > rendered.yaml";
    at.report(&format!("{render} && titledeed check --cluster --release web --helm-version {version} rendered.yaml {flags}"), code)
}

#[track_caller]
fn is_a_choice(report: &Value, words: &str) {
    let finding = &report["findings"][0];
    assert!(finding["message"].as_str().unwrap().contains(words), "{report:#}");
    assert_eq!(finding["fix"], Value::Null, "{report:#}");
}

fn widgets(at: &Place) -> Value {
    crd(&format!("{}.test/v1", at.ns), "Widget", "Namespaced")
}

#[test]
fn an_unowned_deployment_with_another_selector_is_not_adopted() {
    with_each_helm("selector", |at| {
        let server = at.create(&deployment(&at.ns, "a", "theirs")).ok();
        at.chart("chart", &[deployment("", "a", "ours")]);

        let report = check(at, "", 1);

        assert_eq!(findings(&report), ["immutable-field a", "unowned a"]);
        assert!(!report.to_string().contains("\"fix\""), "{report:#}");
        says(&at.sh("titledeed adopt --release web rendered.yaml --yes"), 1, &["immutable-field"]);
        assert_eq!(at.get(&server).ok(), server);
    });
}

#[test]
fn a_field_that_an_autoscaler_holds_is_to_be_dropped_from_the_chart() {
    let at = Place::shared(Helm::V4, "scaled");
    let server = deployment(&at.ns, "a", "web");
    at.deploy("web", std::slice::from_ref(&server));
    let scale = r#"kubectl patch deployment/a --subresource=scale --field-manager=kube-controller-manager --type=merge -p '{"spec":{"replicas":8}}'"#;
    at.sh(scale).ok();

    is_a_choice(&check(&at, "", 1), "drop the field from the chart");
    at.sh(UPGRADE).fails_with("conflict");

    at.deploy("web", &[merged(server.clone(), json!({"spec": {"replicas": null}}))]);
    assert_eq!(at.get(&server).ok()["spec"]["replicas"], 8);
}

#[test]
fn a_fixed_name_that_a_second_install_meets_is_to_be_renamed() {
    with_each_helm("twice", |at| {
        at.chart("chart", &[cluster_role(&at.ns)]);
        at.sh(&format!("{UPGRADE} -n {}-first --create-namespace", at.ns)).ok();
        is_a_choice(&check(at, "", 1), "rename it in the chart");
        at.sh(UPGRADE).fails_with("invalid ownership metadata");
    });
}

#[test]
fn the_controller_of_an_unowned_object_is_named() {
    with_each_helm("controlled", |at| {
        let uid = at.create(&service(&at.ns, "parent")).ok()["metadata"]["uid"].take();
        let parent = json!([{"apiVersion": "v1", "kind": "Service", "name": "parent", "uid": uid, "controller": true}]);
        at.create(&merged(config_map(&at.ns, "a"), json!({"metadata": {"ownerReferences": parent}}))).ok();
        at.chart("chart", &[config_map("", "a")]);
        is_a_choice(&check(at, "", 1), "Service parent controls it");
    });
}

#[test]
fn a_subchart_named_crds_has_ordinary_templates() {
    with_each_helm("subchart", |at| {
        at.install_crds(&[widgets(at)]);
        at.chart("chart", &[]);
        at.file("chart/charts/crds/Chart.yaml", "apiVersion: v2\nname: crds\nversion: 1.0.0\n");
        at.file("chart/charts/crds/templates/widgets.yaml", stream(&[widgets(at)]));
        assert_eq!(findings(&check(at, "", 1)), [format!("unowned widgets.{}.test", at.ns)]);
        at.sh(UPGRADE).fails_with("invalid ownership metadata");
    });
}

#[test]
fn a_crd_that_moves_to_crds_is_deleted_unless_the_advice_is_followed() {
    with_each_helm("moved-crd", |at| {
        at.deploy("web", &[widgets(at), config_map("", "a")]);
        at.chart("chart", &[config_map("", "a")]);
        at.file("chart/crds/widgets.yaml", stream(&[widgets(at)]));
        let (report, expected) = (check(at, "", 1), [format!("deletes-shipped widgets.{}.test", at.ns)]);
        assert_eq!(findings(&report), expected);
        assert_eq!(findings(&at.report("titledeed plan upgrade web ./chart", 1)), expected);

        at.sh(report["findings"][0]["message"].as_str().unwrap().split_once("first run: ").unwrap().1).ok();

        check(at, "", 0);
        at.sh(UPGRADE).ok();
        assert_eq!(at.get(&widgets(at)).ok()["metadata"]["deletionTimestamp"], Value::Null);
    });
}

#[test]
fn only_helm_4_conflicts_with_a_crd_that_kubectl_applied() {
    with_each_helm("applied-crd", |at| {
        let named = |short: &str| merged(widgets(at), json!({"spec": {"names": {"shortNames": [short]}}}));
        at.manager("kubectl-client-side-apply").create(&named("old")).ok();
        at.chart("chart", &[config_map("", "a")]);
        at.file("chart/crds/widgets.yaml", stream(&[named("new")]));
        if at.helm == Helm::V4 {
            assert_eq!(check(at, "", 1)["findings"][0]["code"], "field-conflict");
            at.sh(UPGRADE).fails_with("conflict");
        } else {
            check(at, "", 0);
            at.sh(UPGRADE).ok();
        }
    });
}

#[test]
fn a_stored_kind_that_is_no_longer_served_is_found_by_check_and_audit() {
    with_each_helm("retired", |at| {
        let budget =
            merged(object("policy/v1", "PodDisruptionBudget", "", "a"), json!({"spec": {"minAvailable": 1}}));
        at.deploy("web", &[budget]);
        at.rewrite(&at.records_of(&at.release("web"))[0], |release| {
            release["manifest"] =
                release["manifest"].as_str().unwrap().replace("policy/v1", "policy/v1beta1").into();
        });

        assert_eq!(findings(&check(at, "", 1)), ["kind-not-served a"]);
        assert_eq!(findings(&at.report(&format!("titledeed audit -n {}", at.ns), 1)), ["kind-not-served a"]);
        at.sh(UPGRADE).fails_with("no matches for kind");
    });
}

#[test]
fn a_changed_value_in_a_release_that_flux_deploys_is_clean() {
    let at = Place::shared(Helm::V4, "under-flux");
    at.deploy("web", &[data("", "a", "old")]);
    at.create(&helm_release(&at.ns, "web")).ok();
    let labels = json!({"helm.toolkit.fluxcd.io/name": "web", "helm.toolkit.fluxcd.io/namespace": at.ns});
    let by_flux = merged(
        owned_by(data(&at.ns, "a", "flux"), &at.release("web")),
        json!({"metadata": {"labels": labels}}),
    );
    at.manager("helm-controller").force().apply(&by_flux).ok();
    at.chart("chart", &[data("", "a", "new")]);
    assert_eq!(check(&at, "", 0)["findings"], json!([]));
}

#[test]
fn a_helmrelease_that_names_another_release_would_uninstall_its_first() {
    let at = Place::shared(Helm::V4, "retarget");
    at.deploy("app", &[config_map("", "a")]);
    at.deploy("web", &[helm_release(&at.ns, "app")]);
    for field in ["releaseName", "targetNamespace", "storageNamespace"] {
        at.chart("chart", &[merged(helm_release(&at.ns, "app"), json!({"spec": {field: "other"}}))]);
        let report = check(&at, "", 1);
        assert_eq!(findings(&report), ["release-target app"]);
        is_a_choice(&report, "uninstall");
    }
}

#[test]
fn a_record_that_was_copied_to_another_namespace_is_found() {
    with_each_helm("copied", |at| {
        at.deploy("web", &[config_map("", "a")]);
        let (mut record, other) = (at.records_of(&at.release("web")).remove(0), format!("{}-copy", at.ns));
        record["metadata"] = json!({"name": record["metadata"]["name"], "namespace": other, "labels": record["metadata"]["labels"]});
        at.namespace(&other);
        at.create(&record).ok();

        let report = at.report(&format!("titledeed audit --release {}", at.release("web")), 1);

        assert!(findings(&report).contains(&"copied-record sh.helm.release.v1.web.v1".into()), "{report:#}");
    });
}

#[test]
fn an_adopted_crd_survives_a_rollback() {
    with_each_helm("adopted-crd", |at| {
        at.install_crds(&[widgets(at)]);
        at.deploy("web", &[config_map("", "a")]);
        says(
            &at.sh(&format!("titledeed adopt crd/widgets.{}.test --release web --yes", at.ns)),
            0,
            &["keep"],
        );
        at.deploy("web", &[config_map("", "a"), widgets(at)]);
        at.sh("helm rollback web 1").ok();
        assert_eq!(at.get(&widgets(at)).ok()["metadata"]["deletionTimestamp"], Value::Null);
    });
}

#[test]
fn a_release_that_a_confined_user_cannot_read_hides_no_other_finding() {
    let at = Place::shared(Helm::V4, "confined");
    at.create(&config_map(&at.ns, "bare")).ok();
    at.create(&owned_by(config_map(&at.ns, "theirs"), "default/hidden")).ok();
    at.chart("chart", &[config_map("", "bare"), config_map("", "theirs")]);
    let kubeconfig = confined(&at, &at.ns, "deployer", &["get", "list", "patch"]);

    let render = "helm template web ./chart > rendered.yaml";
    let output = at.sh(&format!("{render} && titledeed check --cluster --release confined/web rendered.yaml --kubeconfig {kubeconfig} -o json"));

    let report: Value = serde_json::from_str(&output.stdout).unwrap();
    assert_eq!(findings(&report), ["other-owner theirs", "unowned bare"], "{report:#}");
}

#[test]
fn plan_and_explain_use_the_installed_settings_and_agree_with_the_gate() {
    let cluster = Arc::new(Cluster::start());
    let guard = json!([{"kind": "LimitRange", "resource": "limitranges"}]);
    let _titledeed = cluster.titledeed(json!({"onTakeover": "deny", "guard": guard}));
    let at = Place::new(&cluster, Helm::V4, "ui");
    at.deploy("first", &[object("v1", "LimitRange", "", "a")]);
    let take = "upgrade --install web ./chart --take-ownership --force-conflicts";

    // The webhook denies the dry run too, so only the code shows that its settings were read.
    let report = at.report(&format!("titledeed plan {take}"), 1);
    assert_eq!((findings(&report), &report["succeeds"]), (vec!["takeover a".into()], &json!(false)));
    at.sh(&format!("helm {take}")).fails_with("belongs to release ui/first");

    at.replace(&object("v1", "LimitRange", "ui", "a")).warns("keep the ownership keys");
    says(&at.sh("titledeed explain limitrange/a"), 0, &["belongs to release ui/first"]);
    let webhook = at.report("titledeed explain limitrange/a", 0)["webhook"].to_string();
    assert!(!webhook.contains("not guarded"), "{webhook}");
}

#[test]
fn a_claim_that_is_only_in_the_policy_file_counts() {
    let at = Place::shared(Helm::V4, "policy-file");
    let claim = json!({"object": {"kind": "ConfigMap", "namespace": at.ns, "name": "a"}, "release": {"name": "other", "namespace": at.ns}});
    at.file("policy.yaml", stream(&[policy("platform", json!({"claims": [claim]}))]));
    at.create(&config_map(&at.ns, "a")).ok();
    at.chart("chart", &[config_map("", "a")]);

    let report = check(&at, "--policy policy.yaml", 1);

    assert!(report.to_string().contains("is declared for release policy-file/other"), "{report:#}");
    assert!(!report.to_string().contains("\"fix\""), "{report:#}");
    says(&at.sh("titledeed explain cm/a --policy policy.yaml"), 0, &["OwnershipPolicy platform"]);
}
