//! Each piece of advice about an object that holds data, followed to its end.

use serde_json::{Value, json};

use crate::{common::*, place::*, records::releases, support::*};

#[track_caller]
pub fn message(report: &Value, code: &str) -> String {
    let finding = report["findings"].as_array().unwrap().iter().find(|it| it["code"] == code);
    finding.unwrap_or_else(|| panic!("no {code}: {report:#}"))["message"].as_str().unwrap().into()
}

/// The command at the end of a sentence.
pub fn last_command(advice: &str) -> &str {
    advice.rsplit_once(": ").unwrap().1
}

fn of_class(namespace: &str, class: &str) -> Value {
    merged(volume_claim(namespace), json!({"spec": {"storageClassName": class}}))
}

#[test]
fn a_claim_or_stateful_set_that_cannot_change_is_never_to_be_renamed() {
    with_each_helm("unrenamed", |at| {
        let set = |service: &str| {
            merged(stateful_set("", "set", "Retain"), json!({"spec": {"serviceName": service}}))
        };
        at.deploy("web", &[of_class("", "slow"), set("one")]);
        at.chart("chart", &[of_class("", "fast"), set("two")]);

        let report = at.report("titledeed plan upgrade web ./chart", 1);

        assert_eq!(findings(&report), ["immutable-field db", "immutable-field set"]);
        assert!(!report.to_string().contains("another name"), "{report:#}");
        assert!(message(&report, "immutable-field").contains("give the chart the live value"));
        at.deploy("web", &[of_class("", "slow"), set("one")]);
        assert!(at.survives(&volume_claim(&at.ns)));
    });
}

#[test]
fn a_claim_that_is_a_hook_is_to_become_a_template() {
    with_each_helm("hooked", |at| {
        let hook = annotated(volume_claim(""), "helm.sh/hook", "pre-install,pre-upgrade");
        at.deploy("web", std::slice::from_ref(&hook));
        let uid = at.uid(&volume_claim(&at.ns));
        for line in ["plan upgrade web ./chart", &format!("audit -n {}", at.ns)] {
            let advice = message(&at.report(&format!("titledeed {line}"), 1), "deletes-data");
            assert!(advice.contains("make it an ordinary template"), "{advice}");
        }
        if at.helm == Helm::V3 {
            at.chart("chart", &[annotated(hook.clone(), "helm.sh/hook-delete-policy", "hook-failed")]);
            let advice = message(&at.report("titledeed plan upgrade web ./chart", 1), "already-exists");
            assert!(advice.ends_with("make it an ordinary template and adopt it"), "{advice}");
        }

        at.chart("chart", &[volume_claim("")]);
        at.sh("titledeed plan upgrade web ./chart --fix --yes && helm upgrade web ./chart").ok();

        assert!(at.survives(&volume_claim(&at.ns)) && at.uid(&volume_claim(&at.ns)) == uid);
        at.chart("chart", &[hook]);
        assert!(
            message(&at.report("titledeed plan upgrade web ./chart", 1), "deletes-shipped")
                .ends_with("leave it an ordinary template")
        );
    });
}

#[test]
fn a_claim_that_two_releases_list_leaves_one_record_before_it_leaves_a_chart() {
    let at = Place::shared(Helm::V4, "shared-claim");
    at.deploy("old", &[volume_claim("")]);
    at.sh("helm install new ./chart --take-ownership").ok();
    let twice = message(&at.report("titledeed audit -n shared-claim", 1), "listed-twice");
    assert!(twice.contains("give it to one with `move`, and then remove it"), "{twice}");
    let own = message(&at.report("titledeed plan uninstall new", 1), "former-owner-deletes");

    at.sh(&format!("{} --yes && helm uninstall new", last_command(&own))).ok();

    assert!(at.survives(&volume_claim(&at.ns)));
    assert_eq!(at.owner_of(&volume_claim(&at.ns)), "old");
    at.report("titledeed audit -n shared-claim", 0);
}

#[test]
fn a_claim_that_has_passed_to_another_release_is_moved_before_it_is_dropped() {
    let at = Place::shared(Helm::V4, "passed-claim");
    at.deploy("old", &[volume_claim("")]);
    at.sh("kubectl annotate pvc/db --overwrite meta.helm.sh/release-name=new").ok();
    let advice = message(&at.report("titledeed plan upgrade old ./chart", 1), "field-conflict");

    at.sh(&format!("{} --yes", last_command(&advice))).ok();
    at.deploy("old", &[]);

    assert!(at.survives(&volume_claim(&at.ns)));
}

#[test]
fn a_claim_that_goes_with_a_renamed_owner_is_found_and_kept() {
    with_each_helm("operated", |at| {
        let (owner, claim) = (config_map(&at.ns, "cluster"), at.create(&volume_claim(&at.ns)).ok());
        at.deploy("web", std::slice::from_ref(&owner));
        at.make_owner(&owner, &claim);
        at.chart("chart", &[config_map("", "renamed")]);
        let advice = message(&at.report("titledeed plan upgrade web ./chart", 1), "deletes-data");
        assert!(advice.contains("along with ConfigMap"), "{advice}");

        at.sh(&format!(
            "{} && titledeed plan upgrade web ./chart && helm upgrade web ./chart",
            last_command(&advice)
        ))
        .ok();

        assert!(at.survives(&owner));
    });
}

#[test]
fn a_split_keeps_the_old_release_and_its_hooks_and_a_rename_keeps_its_data() {
    with_each_helm("parting", |at| {
        let hook = annotated(config_map("", "clean-up"), "helm.sh/hook", "pre-delete");
        let hooks = |release| releases(at, release).pop().unwrap()["hooks"].as_array().map_or(0, Vec::len);
        let last_step = |line: &str| {
            let steps =
                at.report(&format!("titledeed plan install {line} --fix --yes"), 0)["remaining"].take();
            steps.as_array().unwrap().last().unwrap().as_str().unwrap().to_owned()
        };
        at.deploy("app", &[volume_claim(""), service("", "front"), hook.clone()]);
        at.chart("db", &[volume_claim("")]);
        let step = last_step("db ./db --take-from app");
        assert!(step.starts_with("Remove the objects from the chart") && hooks("app") == 1, "{step}");
        at.sh("helm install db ./db").ok();
        at.deploy("app", &[service("", "front"), hook.clone()]);
        assert!(at.survives(&volume_claim(&at.ns)) && at.survives(&service(&at.ns, "front")));

        let named =
            |name: &str| merged(volume_claim(&at.ns), json!({"metadata": {"name": format!("{name}-data")}}));
        at.deploy("old", &[named("{{ .Release.Name }}"), config_map("", "fixed"), hook]);
        let step = last_step("new ./chart --take-from old --accept deletes-data");
        assert_eq!(hooks("old"), 0);
        let typed = last_command(&step).replace(" && ", " --yes && ");
        at.sh(&format!("helm install new ./chart && {typed}")).ok();
        assert!(at.survives(&named("old")) && releases(at, "old").is_empty(), "{step}");
    });
}
