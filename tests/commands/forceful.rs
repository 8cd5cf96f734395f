//! `plan` with the flags that people add when a deploy has failed: `--force` and `--atomic`.

use serde_json::{Value, json};

use crate::{common::*, place::*, support::*};

/// Helm 4 overwrites only on the client.
fn force(at: &Place) -> &'static str {
    if at.helm == Helm::V4 { "--force-replace --server-side=false" } else { "--force" }
}

fn notes(report: &Value) -> Vec<&str> {
    report["notes"].as_array().unwrap().iter().map(|note| note.as_str().unwrap()).collect()
}

#[test]
fn helm_4_refuses_to_overwrite_what_it_applies_on_the_server() {
    let at = Place::shared(Helm::V4, "unforced");
    at.chart("chart", &[config_map("", "a")]);
    at.sh("titledeed plan install web ./chart --force && helm install web ./chart --force").ok();

    for line in ["upgrade web ./chart --force", "rollback web 1 --force-replace"] {
        says(&at.sh(&format!("titledeed plan {line}")), 1, &["rejected", "applied on the server"]);
        says(&at.sh(&format!("helm {line}")), 1, &["cannot use server-side apply and force replace"]);
    }
    let both = "rollback web 1 --force-replace --force-conflicts";
    says(&at.sh(&format!("titledeed plan {both}")), 1, &["cannot have both"]);
    says(&at.sh(&format!("helm {both}")), 1, &["none of the others can be"]);
}

#[test]
fn force_fails_on_a_bound_volume_claim_and_a_job_until_it_is_dropped() {
    with_each_helm("bound", |at| {
        let pod = json!({"restartPolicy": "Never", "containers": [{"name": "main", "image": "one"}]});
        let job =
            merged(object("batch/v1", "Job", &at.ns, "load"), json!({"spec": {"template": {"spec": pod}}}));
        at.deploy("web", &[volume_claim(&at.ns), job, service("", "front")]);
        at.manager("binder").patch(&volume_claim(&at.ns), json!({"spec": {"volumeName": "disk"}})).ok();
        let line = format!("upgrade web ./chart {}", force(at));

        let report = at.report(&format!("titledeed plan {line}"), 1);

        assert_eq!(findings(&report), ["rejected db", "rejected load"]);
        assert!(report["findings"][0]["message"].as_str().unwrap().ends_with("drop the flag"), "{report:#}");
        says(&at.sh(&format!("helm {line}")), 1, &["\"db\" is invalid", "\"load\" is invalid"]);
        at.sh("titledeed plan upgrade web ./chart && helm upgrade web ./chart").ok();
    });
}

#[test]
fn force_names_the_settings_that_it_resets() {
    with_each_helm("reset", |at| {
        let server = merged(deployment(&at.ns, "server", "web"), json!({"spec": {"replicas": null}}));
        let settings = data(&at.ns, "settings", "one");
        at.deploy("web", &[server.clone(), settings.clone(), service("", "front")]);
        at.sh("kubectl scale deployment/server --replicas 8").ok();
        at.manager("operator").patch(&settings, json!({"data": {"token": SECRET_VALUE}})).ok();
        let line = format!("upgrade web ./chart {}", force(at));

        let report = at.report(&format!("titledeed plan {line}"), 0);

        let resets = |object: &str, field: &str| {
            format!(
                "--force resets what the chart does not set on {}: {field}",
                object.replace('/', &format!(" {}/", at.ns))
            )
        };
        assert_eq!(
            notes(&report),
            [resets("ConfigMap/settings", "data.token"), resets("Deployment/server", "spec.replicas")]
        );
        at.sh(&format!("helm {line}")).ok();
        assert_eq!(at.get(&server).ok()["spec"]["replicas"], 1);
        assert_eq!(at.get(&settings).ok()["data"], settings["data"]);
    });
}

#[test]
fn fix_promises_nothing_that_force_then_takes_away() {
    with_each_helm("unkept", |at| {
        let claim = at.create(&annotated(volume_claim(&at.ns), "team", "ui")).ok();
        at.chart("chart", &[volume_claim("")]);
        let line = format!("install web ./chart {}", force(at));

        let said = notes(&at.report(&format!("titledeed plan {line} --fix --yes"), 0)).join("\n");

        assert!(said.contains("metadata.annotations.team") && !said.contains("keeps settings"), "{said}");
        assert!(said.contains("--force takes helm.sh/resource-policy off"), "{said}");
        at.sh(&format!("helm {line}")).ok();
        assert_eq!(at.get(&claim).ok()["metadata"]["annotations"]["helm.sh/resource-policy"], Value::Null);
    });
}

#[test]
fn atomic_names_the_objects_that_a_timeout_would_take_with_it() {
    with_each_helm("atomic", |at| {
        let atomic = if at.helm == Helm::V4 { "--rollback-on-failure" } else { "--atomic" };
        at.deploy("running", &[config_map("", "running")]);
        // An uninstall heeds only the chart's `keep`, and a rollback the object's.
        for (verb, name, lost) in [
            ("install", "new", &["new-plain", "new-kept-live"][..]),
            ("upgrade", "running", &["running-plain"]),
        ] {
            let [plain, kept_live, kept_in_chart] =
                ["plain", "kept-live", "kept-in-chart"].map(|it| config_map(&at.ns, &format!("{name}-{it}")));
            for object in [&plain, &kept(kept_live.clone()), &kept_in_chart] {
                at.create(object).ok();
            }
            let existing = [plain, kept_live, kept(kept_in_chart)];
            // No controller runs here, so a Deployment never gets ready.
            let others = [config_map("", name), deployment("", name, name)];
            at.chart("chart", &[&existing[..], &others].concat());
            let line = format!("{verb} {name} ./chart --take-ownership {atomic} --timeout 3s");

            let report = at.report(&format!("titledeed plan {line}"), 0);

            let named: Vec<_> = lost.iter().map(|it| format!("ConfigMap {}/{it}", at.ns)).collect();
            let expected = format!("deletes what was there before: {};", named.join(", "));
            assert!(notes(&report).iter().any(|note| note.contains(&expected)), "{report:#}");
            exits(&at.sh(&format!("helm {line}")), 1);
            let gone: Vec<_> =
                existing.iter().filter(|it| !at.exists(it)).map(|it| &it["metadata"]["name"]).collect();
            assert_eq!(gone, lost);
        }
    });
}
