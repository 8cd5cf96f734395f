//! `plan`: Helm's own arguments, rendering as the deploy will, and `--fix`.

use serde_json::{Value, json};

use crate::{common::*, place::*, support::*};

/// Each step as `ACTION NAME`.
fn steps(report: &Value) -> Vec<String> {
    let line =
        |it: &Value| format!("{} {}", it["action"].as_str().unwrap(), it["object"]["name"].as_str().unwrap());
    report["steps"].as_array().unwrap().iter().map(line).collect()
}

fn with_http_port(namespace: &str, port: u16) -> Value {
    merged(service(namespace, "front"), json!({"spec": {"ports": [{"name": "http", "port": port}]}}))
}

#[test]
fn a_chart_is_rendered_with_lookups_and_the_clusters_capabilities() {
    with_each_helm("lookup", |at| {
        at.create(&data(&at.ns, "source", "found")).ok();
        at.chart("chart", &[]);
        let name = r#"{{ (lookup "v1" "ConfigMap" .Release.Namespace "source").data.key }}-{{ .Capabilities.APIVersions.Has "cert-manager.io/v1" }}"#;
        at.file(
            "chart/templates/all.yaml",
            format!("apiVersion: v1\nkind: ConfigMap\nmetadata:\n  name: {name}\n"),
        );
        at.create(&config_map(&at.ns, "found-true")).ok();

        assert_eq!(findings(&at.report("titledeed plan install web ./chart", 1)), ["unowned found-true"]);
        assert!(at.records_of(&at.release("web")).is_empty());
    });
}

#[test]
fn a_helm_from_before_take_ownership_is_refused() {
    let at = Place::shared(Helm::V3, "older");
    at.file("older", "#!/bin/sh\necho v3.16.4+g7877b45\n");
    let output = at.sh("chmod +x older && HELM_BIN=./older titledeed plan uninstall web");
    says(&output, 2, &["needs Helm 3.17 or later", "v3.16.4"]);
}

#[test]
fn values_hooks_and_post_renderers_follow_helms_flags() {
    with_each_helm("flags", |at| {
        let hook = annotated(config_map("", "hook"), "helm.sh/hook", "pre-upgrade");
        at.chart("chart", &[config_map("", "{{ .Values.name | default `plain` }}"), hook]);
        at.sh("helm install web ./chart --set name=chosen").ok();
        let plan = |flags: &str| steps(&at.report(&format!("titledeed plan upgrade web ./chart {flags}"), 0));

        assert_eq!(plan("--reuse-values --set other=1"), ["update chosen", "create hook"]);
        assert_eq!(plan("--set other=1 --no-hooks --kube-context test"), ["delete chosen", "create plain"]);

        at.file("rename/run", "#!/bin/sh\nsed s/chosen/renamed/\n");
        let manifest = "apiVersion: v1\ntype: postrenderer/v1\nname: rename\nversion: 1.0.0\nruntime: subprocess\n\
            runtimeConfig: {platformCommand: [{command: '${HELM_PLUGIN_DIR}/run'}]}\n";
        at.file("rename/plugin.yaml", manifest);
        at.sh("chmod +x rename/run").ok();
        let renderer = if at.helm == Helm::V4 {
            at.sh("helm plugin install ./rename").ok();
            "rename"
        } else {
            "./rename/run"
        };
        assert_eq!(
            plan(&format!("--no-hooks --post-renderer {renderer}")),
            ["delete chosen", "create renamed"]
        );
    });
}

#[test]
fn a_chart_that_does_not_render_gives_helms_own_message() {
    with_each_helm("broken", |at| {
        at.chart("chart", &[config_map("", "{{ required `name is needed` .Values.name }}")]);
        let output = at.sh("titledeed plan install web ./chart");
        exits(&output, 2);
        assert!(output.stderr.contains("name is needed") && output.stdout.is_empty(), "{}", output.text());
    });
}

#[test]
fn a_dry_run_that_fails_for_a_reason_of_its_own_is_no_success() {
    let at = Place::shared(Helm::V3, "misspelt");
    at.chart("chart", &[config_map("", "a")]);
    says(&at.sh("titledeed plan install web ./chart --history-max 3"), 2, &["unknown flag: --history-max"]);
}

#[test]
fn a_busy_release_still_gets_a_whole_answer() {
    with_each_helm("busy", |at| {
        at.deploy("web", &[config_map("", "a")]);
        at.deploy("web", &[config_map("", "a")]);
        at.strand("web", "pending-upgrade", 7200);
        at.create(&config_map(&at.ns, "b")).ok();
        at.chart("chart", &[config_map("", "a"), config_map("", "b")]);

        let report = at.report("titledeed plan upgrade web ./chart --fix --yes", 1);

        assert_eq!(findings(&report), ["release-busy -", "unowned b"]);
        assert!(report.to_string().contains("pending-upgrade for 2h"), "{report:#}");
        assert_eq!(at.owner_of(&config_map(&at.ns, "b")), "");
    });
}

#[test]
fn fix_changes_nothing_if_the_operation_would_still_fail() {
    with_each_helm("hopeless", |at| {
        let free = at.create(&config_map(&at.ns, "free")).ok();
        let server = at.create(&deployment(&at.ns, "server", "theirs")).ok();
        at.chart("chart", &[config_map("", "free"), deployment("", "server", "ours")]);

        let output = at.sh("titledeed plan install web ./chart --fix --yes");

        says(&output, 1, &["immutable-field", "spec.selector", "Nothing was changed"]);
        assert_eq!((at.get(&free).ok(), at.get(&server).ok()), (free, server));
    });
}

#[test]
fn a_port_that_would_stay_behind_and_clash_stops_the_fix_until_the_advice_is_followed() {
    with_each_helm("clash", |at| {
        let front = |port| with_http_port(&at.ns, port);
        // Helm 4 would remove a port that Helm 3 wrote, but not once the handover has freed the fields.
        at.chart("chart", &[front(80)]);
        at.sh("helm3 install old ./chart").ok();
        at.chart("chart", &[front(81)]);
        let (before, fix) =
            (at.get(&front(80)).ok(), "titledeed plan install new ./chart --take-from old --fix --yes");

        says(&at.sh(fix), 1, &["invalid at spec.ports[", "edit the object to match", "Nothing was changed"]);
        assert_eq!((at.get(&before).ok(), at.records_of(&at.release("old")).len()), (before.clone(), 1));

        at.manager("kubectl-edit").patch(&before, front(81)).ok();
        at.sh(&format!("{fix} && helm install new ./chart && helm uninstall old")).ok();
        assert_eq!(at.uid(&before), before["metadata"]["uid"]);
    });
}

#[test]
fn a_port_that_helm_4_alone_holds_is_no_obstacle_to_a_handover() {
    let at = Place::shared(Helm::V4, "port");
    let front = |port| with_http_port(&at.ns, port);
    at.deploy("old", &[front(80)]);
    // While kubectl holds the port too, Helm's apply leaves it.
    at.manager("kubectl").apply(&front(80)).ok();
    at.chart("chart", &[front(81)]);

    at.sh("titledeed plan install new ./chart --take-from old --fix --yes && helm install new ./chart").ok();

    assert_eq!(at.get(&front(81)).ok()["spec"]["ports"][0]["port"], 81);
}

#[test]
fn fix_lists_the_settings_that_the_chart_will_not_overwrite() {
    with_each_helm("leftover", |at| {
        at.create(&merged(data(&at.ns, "a", "old"), json!({"data": {"extra": SECRET_VALUE}}))).ok();
        at.chart("chart", &[data("", "a", "new")]);
        says(&at.sh("titledeed plan install web ./chart --fix --yes"), 0, &["data.extra"]);
    });
}

#[test]
fn deleting_a_crd_is_a_finding_that_counts_what_goes_with_it() {
    with_each_helm("doomed", |at| {
        let api_version = format!("{}.test/v1", at.ns);
        let definition = crd(&api_version, "Widget", "Namespaced");
        at.deploy("web", &[config_map("", "a")]);
        at.deploy("web", &[config_map("", "a"), definition]);
        at.sh(&format!("kubectl wait --for=condition=Established crd/widgets.{}.test", at.ns)).ok();
        for name in ["one", "two"] {
            at.create(&object(&api_version, "Widget", &at.ns, name)).ok();
        }

        says(
            &at.sh("titledeed plan rollback web"),
            1,
            &["deletes-data", "2 objects", "resource-policy=keep"],
        );
    });
}

#[test]
fn the_advice_for_a_volume_claim_also_keeps_the_namespace_that_would_take_it_along() {
    with_each_helm("volume", |at| {
        let home = object("v1", "Namespace", "", &format!("{}-data", at.ns));
        let claim = volume_claim(&format!("{}-data", at.ns));
        at.deploy("web", &[home.clone(), claim.clone()]);
        at.chart("chart", &[config_map("", "a")]);

        let report = at.report("titledeed plan upgrade web ./chart", 1);
        let of_claim = report["findings"].as_array().unwrap().iter().find(|it| it["object"]["name"] == "db");
        at.sh(of_claim.unwrap()["message"].as_str().unwrap().split_once("first run: ").unwrap().1).ok();
        at.sh("helm upgrade web ./chart").ok();

        for object in [home, claim] {
            assert_eq!(at.get(&object).ok()["metadata"]["deletionTimestamp"], Value::Null, "{object}");
        }
    });
}

#[test]
fn a_handover_between_namespaces_says_what_stays_behind() {
    with_each_helm("relocate", |at| {
        let role = cluster_role(&at.ns);
        at.deploy("web", &[role.clone(), config_map("", "a")]);
        let (uid, to) = (at.uid(&role), format!("-n {}-new --create-namespace", at.ns));
        says(&at.sh(&format!("titledeed plan install web ./chart {to}")), 1, &["other-owner", "--take-from"]);

        let take = format!("titledeed plan install web ./chart {to} --take-from {}/web --fix --yes", at.ns);
        says(&at.sh(&take), 0, &[&format!("ConfigMap {}/a", at.ns), "namespace"]);

        at.sh(&format!("helm install web ./chart {to} && helm uninstall web")).ok();
        assert_eq!(at.uid(&role), uid);
    });
}

#[test]
fn a_connection_flag_that_cannot_be_honoured_is_refused() {
    let at = Place::shared(Helm::V4, "connection");
    at.chart("chart", &[config_map("", "a")]);
    says(&at.sh("titledeed plan install web ./chart --kube-context other"), 2, &["other"]);
    says(&at.sh("titledeed plan install web ./chart --kube-as-user nobody"), 2, &["nobody"]);
    says(&at.sh("HELM_KUBEASUSER=nobody titledeed plan install web ./chart"), 2, &["nobody"]);
    says(&at.sh("HELM_DRIVER=sql titledeed plan install web ./chart"), 2, &["HELM_DRIVER"]);
}
