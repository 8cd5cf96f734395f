//! What `audit`, `explain` and `list` foresee, with read permissions only.

use proptest::{
    prelude::Rng,
    test_runner::{RngAlgorithm, TestRng},
};
use serde_json::{Value, json};

use crate::{common::*, place::*, support::*};

/// What people and controllers do to a release's objects.
const EDITS: [&str; 22] = [
    "kubectl set image deployment/web main=two",
    "kubectl set image deployment/web main=one",
    "kubectl set env deployment/web MODE=debug",
    "kubectl set env deployment/web EXTRA=1",
    "kubectl set resources deployment/web --limits=cpu=500m",
    "kubectl set resources deployment/web --limits=cpu=2",
    "kubectl scale deployment/web --replicas=3",
    "kubectl scale deployment/web --replicas=1",
    "kubectl rollout restart deployment/web",
    "kubectl label deployment/web --overwrite tier=back",
    "kubectl label deployment/web tier-",
    "kubectl annotate service/web --overwrite note=hello",
    r#"kubectl patch service/web -p '{"spec":{"ports":[{"port":80,"targetPort":8080}]}}'"#,
    r#"kubectl patch service/web --type=merge -p '{"spec":{"selector":{"app":"other"}}}'"#,
    r#"kubectl patch cm/web -p '{"data":{"key":"edited"}}' --field-manager=operator"#,
    r#"kubectl patch cm/web -p '{"data":{"added":"x"}}'"#,
    r#"kubectl patch cm/web -p '{"data":{"key":"frozen"},"immutable":true}'"#,
    "kubectl delete cm/web",
    "kubectl delete cm/web && kubectl create cm web --from-literal key=other",
    r#"kubectl patch secret/web -p '{"stringData":{"key":"edited"}}'"#,
    r#"kubectl patch role/web -p '{"rules":[{"apiGroups":[""],"resources":["pods"],"verbs":["list"]}]}'"#,
    "kubectl delete deployment/web && kubectl create deployment web --image=one",
];

/// The codes for which the alert fires.
fn foretells_failure(report: &Value) -> bool {
    let alerts = std::fs::read_to_string(repository().join("deploy/chart/files/alerts.yaml")).unwrap();
    let codes = alerts.split("titledeed_findings{code=~\"").nth(1).unwrap().split('"').next().unwrap();
    report["findings"].as_array().unwrap().iter().any(|it| codes.split('|').any(|code| it["code"] == code))
}

fn application() -> Vec<Value> {
    let container = json!({"name": "main", "image": "one", "env": [{"name": "MODE", "value": "calm"}], "resources": {"limits": {"cpu": 0.5}}});
    let server = json!({"metadata": {"labels": {"tier": "front"}}, "spec": {"template": {"spec": {"containers": [container]}}}});
    let rules = json!({"rules": [{"apiGroups": [""], "resources": ["pods"], "verbs": ["get"]}]});
    vec![
        merged(deployment("", "web", "shop"), server),
        merged(
            service("", "web"),
            json!({"spec": {"selector": {"app": "shop"}, "ports": [{"port": 80, "targetPort": 81}]}}),
        ),
        data("", "web", SECRET_VALUE),
        merged(object("v1", "Secret", "", "web"), json!({"data": {"key": "b25l"}})),
        merged(object("rbac.authorization.k8s.io/v1", "Role", "", "web"), rules),
    ]
}

/// Each edit alone with Helm 4, and then seeded runs of three with either Helm.
#[test]
fn audit_foretells_a_failing_upgrade_exactly_when_helm_then_fails() {
    let (cluster, mut random) = (shared_cluster(), TestRng::from_seed(RngAlgorithm::ChaCha, &[12; 32]));
    let mut rows: Vec<_> = EDITS.iter().map(|edit| (Helm::V4, vec![*edit])).collect();
    rows.extend((0..12).map(|row| {
        (Helm::BOTH[row % 2], (0..3).map(|_| EDITS[random.next_u32() as usize % EDITS.len()]).collect())
    }));
    let (mut failures, mut wrong) = (0, Vec::new());
    for (number, (helm, edits)) in rows.iter().enumerate() {
        let at = Place::new(&cluster, *helm, &format!("edit-{number}"));
        at.deploy("web", &application());
        for edit in edits {
            // An earlier edit may have deleted or frozen the object.
            assert!(at.sh(edit).succeeded() || edits.len() > 1, "{edit}");
        }

        let audit = at.sh(&format!("titledeed audit -n {} --release web -o json", at.ns));
        let upgrade = at.sh("helm upgrade web ./chart");

        let report = json_of(&audit, audit.code.unwrap().min(1));
        failures += usize::from(!upgrade.succeeded());
        if foretells_failure(&report) == upgrade.succeeded() {
            wrong.push(format!("{helm:?} {edits:?}\n{report:#}\n{}", upgrade.text()));
        }
    }
    assert!(wrong.is_empty(), "{}", wrong.join("\n"));
    assert!((10..rows.len() - 10).contains(&failures), "{failures} of {} failed", rows.len());
}

#[test]
fn a_reader_sees_the_conflict_in_audit_and_explain() {
    let at = Place::shared(Helm::V4, "reader");
    at.deploy("web", &[data("", "a", "one")]);
    at.deploy("web", &[data("", "a", "two")]);
    at.sh(r#"kubectl patch cm/a -p '{"data":{"key":"edited"}}'"#).ok();
    let reader = format!("-n reader --kubeconfig {}", confined(&at, &at.ns, "viewer", &["get", "list"]));

    let audit: Value =
        serde_json::from_str(&at.sh(&format!("titledeed audit {reader} -o json")).stdout).unwrap();
    assert_eq!(findings(&audit), ["field-conflict a"]);

    let next = at.report("titledeed explain cm/a", 0)["next"].take();
    let outcome = |action: &str| {
        next.as_array().unwrap().iter().find(|it| it["action"] == action).unwrap()["outcome"].clone()
    };
    assert_eq!([outcome("upgrade"), outcome("rollback")], ["fails"; 2]);
    at.sh("helm rollback web").fails_with("conflict");
}

#[test]
fn a_stuck_release_is_a_note_while_young_and_then_a_finding_whose_fix_works() {
    let at = Place::shared(Helm::V3, "stuck");
    at.deploy("web", &[config_map("", "a")]);
    at.strand("web", "pending-install", 600);
    says(&at.sh("titledeed audit -n stuck"), 0, &["has been pending-install for 10m"]);
    at.strand("web", "pending-install", 1000);

    let report = at.report("titledeed audit -n stuck", 1);

    assert_eq!(findings(&report), ["release-busy -"]);
    at.sh(&format!("{} --yes && helm upgrade web ./chart", report["findings"][0]["fix"].as_str().unwrap()))
        .ok();
}

#[test]
fn leftovers_are_findings_until_they_are_accepted() {
    let at = Place::shared(Helm::V4, "accepted");
    at.deploy("gone", &[kept(config_map("", "left"))]);
    at.deploy("web", &[kept(config_map("", "dropped")), config_map("", "a")]);
    at.deploy("web", &[config_map("", "a")]);
    at.sh("helm uninstall gone && kubectl annotate cm/a titledeed.dev/ignore=true").ok();
    let audit = |flags: &str, code| at.report(&format!("titledeed audit -n accepted {flags}"), code);

    assert_eq!(findings(&audit("", 1)), ["orphaned left", "unlisted dropped"]);
    assert_eq!(findings(&audit("--release web", 1)), ["unlisted dropped"]);
    assert_eq!(findings(&audit("--accept unlisted:ConfigMap/dropped", 1)), ["orphaned left"]);
    at.sh("kubectl annotate cm/left titledeed.dev/accept=orphaned").ok();
    says(&at.sh("titledeed audit -n accepted --accept unlisted"), 0, &["accepted/left", "still opted out"]);
}

#[test]
fn audit_makes_all_its_fixes_at_once_and_one_undo_reverses_them() {
    let at = Place::shared(Helm::V4, "fixed");
    let [stripped, edited, taken, left] =
        ["stripped", "edited", "taken", "left"].map(|it| data(&at.ns, it, "one"));
    at.deploy("gone", &[kept(left)]);
    at.deploy("old", std::slice::from_ref(&taken));
    at.chart("chart", &[stripped.clone(), edited.clone(), taken.clone()]);
    at.sh("helm uninstall gone && helm install web ./chart --take-ownership").ok();
    at.manager("kubectl-replace").replace(&stripped).ok();
    at.manager("kubectl-edit").patch(&edited, json!({"data": {"key": "two"}})).ok();
    let before = findings(&at.report("titledeed audit -n fixed", 1));
    says(&at.sh("titledeed audit -n fixed --fix"), 1, &["pass --yes", "orphaned"]);

    let report = at.report("titledeed audit -n fixed --fix --yes", 1);

    assert_eq!(report["changes"].as_array().unwrap().len(), 2, "{report:#}");
    assert_eq!(findings(&at.report("titledeed audit -n fixed", 1)), ["orphaned left"]);
    at.sh("titledeed undo --yes").ok();
    assert_eq!(findings(&at.report("titledeed audit -n fixed", 1)), before);
    at.sh("titledeed audit -n fixed --fix --yes; helm upgrade web ./chart && helm uninstall old").ok();
    assert!(at.survives(&taken));
}

#[test]
fn list_shows_releases_and_their_objects() {
    let at = Place::shared(Helm::V4, "listed");
    at.deploy("web", &[config_map("", "a"), cluster_role("listed")]);
    says(
        &at.sh("titledeed list -n listed"),
        0,
        &["listed/web", "deployed", "helm-server-side", "1 release."],
    );
    says(&at.sh("titledeed list --release web"), 0, &["ConfigMap listed/a", "ClusterRole listed"]);
}

#[test]
fn a_null_storage_class_fails_the_next_upgrade_once_the_claim_has_a_class() {
    let cluster = crate::place::shared_cluster();
    for helm in Helm::BOTH {
        let ns = &format!("null-class-{}", helm.program());
        cluster.namespace(ns);
        let mut claim = volume_claim(ns);
        claim["spec"]["storageClassName"] = Value::Null;
        let upgrade = || deploy(&cluster, helm, &format!("{ns}/db"), std::slice::from_ref(&claim));
        upgrade().ok();
        exits(&titledeed(&cluster, &format!("audit -n {ns}")), 0);
        // As the default class's admission plugin does, it leaves no field manager but Helm.
        let managers = cluster.get(&claim).ok()["metadata"]["managedFields"].take();
        cluster.patch(&claim, json!({"spec": {"storageClassName": "standard"}})).ok();
        cluster.patch(&claim, json!({"metadata": {"managedFields": managers}})).ok();

        let audit = titledeed(&cluster, &format!("audit -n {ns}"));
        let upgraded = upgrade();
        assert!(upgraded.text().contains("spec is immutable"), "{}", upgraded.text());
        says(&audit, 1, &["immutable-field", "spec.storageClassName"]);
    }
}
