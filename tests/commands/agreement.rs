//! Every command says the same about the same situation. tests/differential has the random cases.

use std::sync::Arc;

use serde_json::{Value, json};

use crate::{common::*, place::*, support::*, verdicts::check};

/// What `explain` says of one release's next `action`.
#[track_caller]
fn next(at: &Place, object: &str, release: &str, action: &str) -> String {
    let explained = at.report(&format!("titledeed explain {object}"), 0);
    let is_it = |row: &&Value| row["release"]["name"] == release && row["action"] == action;
    let row =
        explained["next"].as_array().unwrap().iter().find(is_it).unwrap_or_else(|| panic!("{explained:#}"));
    format!("{} {}", row["outcome"].as_str().unwrap(), row["message"].as_str().unwrap())
}

fn actions(report: &Value) -> Vec<&Value> {
    report["steps"].as_array().unwrap().iter().map(|step| &step["action"]).collect()
}

#[test]
fn what_is_in_a_namespace_goes_with_it_whoever_lists_it() {
    let at = Place::shared(Helm::V4, "around");
    at.deploy("web", &[object("v1", "Namespace", "", "inner"), kept(config_map("inner", "kept"))]);
    assert_eq!(actions(&at.report("titledeed plan uninstall web", 0)), ["delete"; 2]);
    assert_eq!(next(&at, "cm/kept -n inner", "web", "uninstall"), "deletes along with Namespace inner");

    at.deploy("other", &[config_map("inner", "theirs")]);
    at.sh("helm install tenant ./chart -n inner --take-ownership && titledeed move cm/theirs -n inner --to tenant --yes").ok();
    assert_eq!(next(&at, "cm/theirs -n inner", "web", "uninstall"), "deletes along with Namespace inner");
    let report = at.report("titledeed plan uninstall web", 1);
    let (why, advice) = report["findings"][0]["message"].as_str().unwrap().split_once("first run: ").unwrap();
    assert!(why.contains("holds ConfigMap inner/theirs"), "{why}");
    at.sh(&format!("{advice} --yes && helm uninstall web")).ok();
    assert!(at.survives(&object("v1", "Namespace", "", "inner")));
}

#[test]
fn a_failed_takeover_of_older_objects_is_found_and_its_fix_ends_the_finding() {
    let at = Place::shared(Helm::V4, "taken-over");
    let older = [service(&at.ns, "front"), deployment(&at.ns, "server", "theirs")];
    older.iter().for_each(|object| _ = at.create(object).ok());
    at.wait_until_established(&older[1]);
    at.chart("chart", &[service("", "front"), deployment("", "server", "ours")]);
    at.sh("helm install web ./chart --take-ownership --force-conflicts").fails_with("immutable");
    let deletions = |report: &Value| {
        Vec::from_iter(findings(report).into_iter().filter(|it| it.starts_with("former-owner")))
    };
    let audit = at.report("titledeed audit -n taken-over", 1);

    assert_eq!(deletions(&audit), ["former-owner-deletes front", "former-owner-deletes server"]);
    assert_eq!(deletions(&at.report("titledeed plan uninstall web", 1)), deletions(&audit));
    for finding in
        audit["findings"].as_array().unwrap().iter().filter(|it| it["code"] == "former-owner-deletes")
    {
        at.sh(&format!("{} --yes", finding["fix"].as_str().unwrap())).ok();
    }
    at.sh("titledeed audit -n taken-over && titledeed plan uninstall web && helm uninstall web").ok();
    assert!(older.iter().all(|object| at.survives(object)));
}

#[test]
fn audit_prints_no_fix_that_would_change_nothing() {
    let at = Place::shared(Helm::V4, "fruitless");
    at.deploy("old", &[config_map("", "a")]);
    at.sh("helm install new ./chart --take-ownership").ok();
    at.create(&helm_release(&at.ns, "old")).ok();
    let report = at.report("titledeed audit -n fruitless", 1);
    assert!(!report.to_string().contains("\"fix\""), "{report:#}");
    let mut messages =
        report["findings"].as_array().unwrap().iter().map(|it| it["message"].as_str().unwrap());
    let steps = messages.find_map(|it| it.split_once("at once; first run: ")).unwrap().1;

    at.sh(&format!("{} --yes", steps.replace("; then run:", " &&"))).ok();

    at.report("titledeed audit -n fruitless", 0);
}

#[test]
fn a_hook_that_came_before_another_releases_object_is_found() {
    let at = Place::shared(Helm::V4, "hook-first");
    let hook = annotated(config_map("", "a"), "helm.sh/hook", "pre-install,pre-upgrade");
    at.deploy(
        "hooked",
        &[annotated(hook, "helm.sh/hook-delete-policy", "before-hook-creation,hook-succeeded")],
    );
    at.chart("other", &[config_map("", "a")]);
    at.sh("helm install other ./other").ok();

    for line in ["audit -n hook-first", "plan upgrade hooked ./chart"] {
        assert_eq!(findings(&at.report(&format!("titledeed {line}"), 1)), ["hook-replaces a"], "{line}");
    }
    assert!(next(&at, "cm/a", "hooked", "upgrade").starts_with("deletes"));
    at.sh("helm upgrade hooked ./chart").ok();
    assert!(!at.exists(&config_map(&at.ns, "a")));
}

#[test]
fn no_gate_refuses_where_no_webhook_is_installed() {
    let at = Place::shared(Helm::V4, "gateless");
    at.create(&cluster_issuer("gateless")).ok();
    at.chart("chart", &[cluster_issuer("gateless")]);
    says(&at.sh("titledeed plan install web ./chart --take-ownership"), 0, &["It would succeed."]);
    at.sh("helm install web ./chart --take-ownership").ok();
}

#[test]
fn flux_takes_nothing_where_its_helmrelease_says_so() {
    let at = Place::shared(Helm::V4, "untaken");
    at.deploy("web", &[]);
    at.create(&owned_by(config_map(&at.ns, "a"), &at.release("web"))).ok();
    at.sh("kubectl label cm/a app.kubernetes.io/managed-by-").ok();
    at.chart("chart", &[config_map("", "a")]);
    for (is_disabled, outcome) in [(false, "takes"), (true, "fails")] {
        at.apply(&merged(
            helm_release(&at.ns, "web"),
            json!({"spec": {"upgrade": {"disableTakeOwnership": is_disabled}}}),
        ))
        .ok();
        check(&at, "", is_disabled.into());
        assert!(next(&at, "cm/a", "web", "upgrade").starts_with(outcome));
    }
}

#[test]
fn an_upgrade_that_deletes_a_claim_is_a_finding_for_check_too() {
    let at = Place::shared(Helm::V4, "dropped-claim");
    at.deploy("web", &[volume_claim(""), config_map("", "a")]);
    at.chart("chart", &[config_map("", "a")]);
    let planned = at.report("titledeed plan upgrade web ./chart", 1);
    assert_eq!(findings(&planned), ["deletes-data db"]);
    assert_eq!(check(&at, "", 1)["findings"], planned["findings"]);
    check(&at, "--accept deletes-data", 0);
    says(
        &at.sh("titledeed plan upgrade web ./chart --accept no-such-code"),
        2,
        &["no finding has that code"],
    );
}

#[test]
fn every_command_knows_the_installed_webhook() {
    let cluster = Arc::new(Cluster::start());
    let _titledeed = cluster.titledeed(json!({"trustedNamespaces": ["ui"]}));
    let at = Place::new(&cluster, Helm::V4, "ui");
    at.deploy("old", &[volume_claim("")]);
    at.sh("helm install new ./chart --take-ownership").ok();

    assert_eq!(
        next(&at, "pvc/db", "old", "uninstall"),
        "keeps only as the delete guard refuses its deletion"
    );
    says(&at.sh("titledeed explain pvc/db"), 0, &["its deletion is guarded"]);
    assert_eq!(actions(&at.report("titledeed plan uninstall old", 1)), ["keep"]);
    at.sh("helm uninstall old").ok();
    assert!(at.survives(&volume_claim("ui")));

    // An object that changes hands gets the note, which makes its deletion fail closed.
    at.deploy("old", &[cluster_role("reader")]);
    let moved = at.sh("titledeed move clusterrole/reader --to new --dry-run");
    says(&moved, 0, &["meta.helm.sh/release-name", "titledeed.dev/former-owners"]);

    // Only a trusted record speaks for an object in another namespace that does not name its release.
    at.delete(&cluster_role("reader")).ok();
    assert_eq!(at.report("titledeed explain clusterrole/reader", 0)["claims"][0]["trusted"], true);
    let untrusting = at.report("titledeed explain clusterrole/reader --trusted-namespaces flux-system", 0);
    assert_eq!(untrusting["claims"][0]["trusted"], false);

    at.sh("kubectl patch deployment titledeed -n titledeed --type json -p '[{\"op\":\"add\",\"path\":\"/spec/template/spec/containers/0/args/-\",\"value\":\"--on-takeover=later\"}]'").ok();
    for line in ["list", "adopt pvc/db --release new", "move pvc/db --to new"] {
        says(&at.sh(&format!("titledeed {line}")), 0, &["the webhook's settings were not read"]);
    }
}

#[test]
fn a_tenant_with_every_right_in_one_namespace_gets_answers() {
    let at = Place::shared(Helm::V4, "own-rights");
    at.deploy("web", &[config_map("", "a")]);
    at.sh("kubectl create role all --verb '*' --resource '*.*' && kubectl create rolebinding all --role all --user tenant").ok();
    at.sh("kubectl config set users.test.act-as tenant").ok();
    eventually("the role is in force", || at.sh("kubectl auth can-i get secrets").succeeded());
    for line in ["audit -n own-rights", "list -n own-rights", "explain cm/a", "plan uninstall web"] {
        says(
            &at.sh(&format!("titledeed {line}")),
            0,
            &["no permission to list release records outside own-rights"],
        );
    }
}
