//! Advice that must not lose data or mislead: the rename recipe, `adopt` after a stamp, and the scope of `audit`.

use std::sync::Arc;

use serde_json::json;

use crate::{
    advice::{last_command, message},
    common::*,
    place::*,
    support::*,
};

#[test]
fn a_rename_stops_at_the_data_that_the_old_release_would_delete() {
    for (name, shared) in [("rename-all", None), ("rename-some", Some(config_map("", "fixed")))] {
        let at = Place::shared(Helm::V4, name);
        let claim = |release: &str| {
            merged(volume_claim(&at.ns), json!({"metadata": {"name": format!("{release}-data")}}))
        };
        at.deploy("old", &Vec::from_iter([claim("{{ .Release.Name }}")].into_iter().chain(shared)));
        let take = "titledeed plan install new ./chart --take-from old --fix --yes";

        let report = at.report(take, 1);

        assert_eq!(findings(&report)[0], "deletes-data old-data");
        assert_eq!(at.records_of(&at.release("old")).len(), 1);
        let keep = last_command(&message(&report, "deletes-data")).to_owned();
        at.sh(&format!("{keep} --yes && {take} && helm install new ./chart && helm uninstall old")).ok();
        assert!(at.survives(&claim("old")));
    }
}

#[test]
fn a_split_leaves_the_old_release_its_data() {
    let at = Place::shared(Helm::V4, "split-data");
    at.deploy("app", &[volume_claim(""), config_map("", "settings")]);
    at.chart("chart", &[config_map("", "settings")]);
    at.report("titledeed plan install new ./chart --take-from app --fix --yes", 0);
}

#[test]
fn adopt_frees_an_object_that_a_controller_made_anew_and_the_webhook_stamped() {
    let cluster = Arc::new(Cluster::start());
    let _titledeed = cluster.titledeed(json!({}));
    let at = Place::new(&cluster, Helm::V4, "ui");
    at.deploy("web", &[data("ui", "settings", "from the chart")]);
    let theirs = data("ui", "settings", "from the controller");
    at.delete(&theirs).ok();
    at.manager("operator").apply(&theirs).ok();
    eventually("it is stamped", || at.owner_of(&theirs) == "web");
    let advice = message(&at.report("titledeed plan upgrade web ./chart", 1), "field-conflict");
    assert!(advice.contains("--force-conflicts"), "{advice}");

    says(&at.sh("titledeed adopt configmap/settings --release web --yes"), 0, &["Changed 1 object"]);

    at.sh("helm upgrade web ./chart").ok();
    assert_eq!(at.get(&theirs).ok()["data"]["key"], "from the chart");
}

#[test]
fn the_plugin_says_that_it_audited_one_namespace_and_its_help_names_helms_commands() {
    let at = Place::shared(Helm::V4, "one-namespace");
    at.install_plugin();
    says(
        &at.sh("helm titledeed audit"),
        0,
        &["0 findings", "Only namespace one-namespace was audited; -A audits all"],
    );
    assert_eq!(at.report("helm titledeed audit", 0)["namespace"], "one-namespace");
    says(
        &at.sh("helm titledeed --help"),
        0,
        &["helm titledeed install RELEASE", "helm titledeed upgrade RELEASE"],
    );
    let help = exits(&at.sh("helm titledeed upgrade --help"), 0);
    assert!(help.contains("--take-from") && !help.contains("--trusted-namespaces"), "{help}");
}

#[test]
fn undo_takes_our_marks_against_pruning_off_again() {
    let cluster = Arc::new(Cluster::start());
    for (tool, namespace) in Tool::BOTH.into_iter().zip(["flux", "argo"]) {
        let at = Place::new(&cluster, Helm::V4, namespace);
        let settings = data(namespace, "settings", "from Git");
        at.git_ops(tool, "apps").deploy(&[&settings]);
        let annotations = || at.get(&settings).ok()["metadata"]["annotations"].take();
        let before = annotations();
        at.sh("titledeed adopt configmap/settings --release web --yes").ok();
        assert!(annotations()["titledeed.dev/prune-mark"].is_string());

        at.sh("titledeed undo --yes").ok();

        assert_eq!(annotations(), before);
    }
}

#[test]
fn the_opt_out_that_disown_sets_ends_with_an_adoption() {
    let at = Place::shared(Helm::V4, "disowned");
    at.deploy("web", &[config_map("", "a")]);
    let opt_out =
        || at.get(&config_map(&at.ns, "a")).ok()["metadata"]["annotations"]["titledeed.dev/ignore"].take();
    at.sh("titledeed disown configmap/a --yes").ok();
    assert_eq!(opt_out(), "disowned");
    at.sh("titledeed adopt configmap/a --release next --yes").ok();
    assert!(opt_out().is_null());
}
