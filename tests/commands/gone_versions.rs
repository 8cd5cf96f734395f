//! A release that was last deployed before the cluster stopped serving one of its API versions.

use serde_json::{Value, json};

use crate::{common::*, place::*, support::*};

const PLAN: &str = "titledeed plan upgrade web ./chart";

fn budget(at: &Place, version: &str) -> Value {
    merged(object(version, "PodDisruptionBudget", &at.ns, "budget"), json!({"spec": {"minAvailable": 1}}))
}

fn ingress(at: &Place, name: &str) -> Value {
    let backend = json!({"service": {"name": "web", "port": {"number": 80}}});
    merged(
        object("networking.k8s.io/v1", "Ingress", &at.ns, name),
        json!({"spec": {"defaultBackend": backend}}),
    )
}

/// Makes each record look as an old cluster's would, with a PodSecurityPolicy too.
fn backdate(at: &Place) {
    for record in at.records_of(&at.release("web")) {
        at.rewrite(&record, |release| {
            let manifest = release["manifest"].as_str().unwrap().replace("policy/v1", "policy/v1beta1");
            let gone = stream(&[object("policy/v1beta1", "PodSecurityPolicy", "", "psp")]);
            release["manifest"] =
                (manifest.replace("networking.k8s.io/v1", "extensions/v1beta1") + &gone).into();
        });
    }
}

#[test]
fn fix_writes_a_revision_with_served_versions_and_each_object_keeps_its_uid() {
    with_each_helm("gone", |at| {
        let (staying, dropped) = ([budget(at, "policy/v1"), ingress(at, "stays")], ingress(at, "dropped"));
        at.deploy("web", &[&staying[..], std::slice::from_ref(&dropped)].concat());
        backdate(at);
        let (uids, records) =
            (|| staying.each_ref().map(|it| at.uid(it)), || at.records_of(&at.release("web")));
        let (before, stored) = (uids(), release_in(&records()[0]));

        at.chart("chart", &[budget(at, "policy/v1beta1")]);
        says(
            &at.sh(&format!("{PLAN} --fix --yes")),
            1,
            &["does not serve at policy/v1beta1", "Nothing was changed"],
        );
        at.chart("chart", &staying);
        let report = at.report(PLAN, 1);
        assert_eq!(
            findings(&report),
            ["budget", "dropped", "psp", "stays"].map(|it| format!("kind-not-served {it}"))
        );
        let deletes = report["steps"].as_array().unwrap().iter().filter(|step| step["action"] == "delete");
        assert_eq!(Vec::from_iter(deletes.map(|step| &step["object"]["name"])), ["dropped"]);
        at.sh("helm upgrade web ./chart").fails_with("no matches for kind");

        at.sh(&format!("{PLAN} --fix --yes && titledeed undo --yes")).ok();
        assert_eq!(Vec::from_iter(records().iter().map(release_in)), [stored]);

        at.sh(&format!("{PLAN} --fix --yes && {PLAN} && helm upgrade web ./chart")).ok();
        assert!(uids() == before && !at.exists(&dropped));
    });
}

#[test]
fn a_stored_hook_at_a_version_that_is_gone_no_longer_stops_the_uninstall() {
    with_each_helm("gone-hook", |at| {
        let hook = |object| annotated(object, "helm.sh/hook", "pre-delete");
        at.deploy("web", &[config_map("", "a"), hook(budget(at, "policy/v1")), hook(config_map("", "psp"))]);
        at.rewrite(&at.records_of(&at.release("web"))[0], |release| {
            for stored in release["hooks"].as_array_mut().unwrap() {
                let old = match stored["name"].as_str() {
                    Some("psp") => object("policy/v1beta1", "PodSecurityPolicy", "", "psp"),
                    _ => budget(at, "policy/v1beta1"),
                };
                stored["manifest"] = stream(&[hook(old)]).into();
            }
        });
        for line in ["plan uninstall web", "audit --release web"] {
            let report = at.report(&format!("titledeed {line}"), 1);
            assert_eq!(findings(&report), ["kind-not-served budget", "kind-not-served psp"]);
        }

        at.sh(
            "titledeed plan uninstall web --fix --yes && titledeed plan uninstall web && helm uninstall web",
        )
        .ok();

        assert!(at.exists(&budget(at, "policy/v1")) && !at.exists(&config_map(&at.ns, "a")));
    });
}

#[test]
fn the_fix_that_audit_prints_lets_a_failed_release_be_uninstalled() {
    with_each_helm("gone-failed", |at| {
        at.deploy("web", &[budget(at, "policy/v1")]);
        at.chart("chart", &[budget(at, "policy/v1"), ingress(at, "later"), config_map("", "Bad_name")]);
        at.sh("helm upgrade web ./chart").fails_with("RFC 1123");
        backdate(at);

        let report = at.report("titledeed audit --release web", 1);
        at.sh(&format!("{} --yes", report["findings"][0]["fix"].as_str().unwrap())).ok();

        // An uninstall reads the failed revision, which has one more such object.
        at.sh(
            "titledeed plan uninstall web --fix --yes && titledeed plan uninstall web && helm uninstall web",
        )
        .ok();
        assert!(!at.exists(&budget(at, "policy/v1")) && !at.exists(&ingress(at, "later")));
    });
}
