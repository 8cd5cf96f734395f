//! `plan` says what an upgrade changes, and why it would fail.

use serde_json::{Value, json};

use crate::{advice::message, common::*, place::*, support::*};

const PLAN: &str = "titledeed plan upgrade web ./chart";

fn server(container: Value) -> Value {
    let container = merged(json!({"name": "main", "image": "one"}), container);
    merged(
        deployment("", "server", "web"),
        json!({"spec": {"template": {"spec": {"containers": [container]}}}}),
    )
}

#[test]
fn each_object_is_listed_with_the_fields_that_change() {
    with_each_helm("changes", |at| {
        let secret =
            |value: &str| merged(object("v1", "Secret", "", "token"), json!({"stringData": {"key": value}}));
        at.deploy("web", &[server(json!({})), secret("old"), config_map("", "same")]);
        says(&at.sh(PLAN), 0, &["Helm will leave 3 objects unchanged."]);
        let next = [
            server(json!({"image": "two"})),
            secret(SECRET_VALUE),
            config_map("", "same"),
            config_map("", "new"),
        ];
        at.chart("chart", &next);

        let text =
            exits(&at.sh(PLAN), 0).split_whitespace().collect::<Vec<_>>().join(" ").replace(&at.ns, "NS");

        let expected = "WRITES OBJECT FIELDS create ConfigMap NS/new update Secret NS/token data.key \
            update Deployment NS/server spec.template.spec.containers[0].image \
            Helm will create 1 object, update 2 objects, leave 1 object unchanged. It would succeed.";
        assert_eq!(text, expected);
    });
}

#[test]
fn the_api_servers_reason_is_shown_except_for_a_secret() {
    let at = &Place::shared(Helm::V4, "reasons");
    at.deploy("web", &[server(json!({}))]);
    let secret = merged(object("v1", "Secret", "", "token"), json!({"stringData": {"key": [SECRET_VALUE]}}));
    for (object, reason) in [
        (server(json!({"resources": {"limits": {"memory": "1GB"}}})), "quantities must match"),
        (server(json!({"imagePolicy": "Always"})), "imagePolicy: field not declared in schema"),
        (server(json!({"imagePullPolicy": "Often"})), "Unsupported value: \"Often\""),
        (secret, "a value of the wrong type"),
    ] {
        at.chart("chart", &[object]);
        let report = at.report(&format!("{PLAN} --disable-openapi-validation"), 1);
        assert!(report["succeeds"] == false && message(&report, "rejected").contains(reason), "{report:#}");
    }
}

#[test]
fn success_is_not_claimed_for_a_write_that_was_not_tried() {
    let at = &Place::shared(Helm::V4, "untried");
    at.deploy("web", &[data("", "a", "old")]);
    at.chart("chart", &[data("", "a", "new")]);
    let kubeconfig = confined(at, &at.ns, "reader", &["get", "list", "create"]);

    let report = at.report(&format!("{PLAN} --kubeconfig {kubeconfig} -n untried"), 2);

    assert_eq!(report.get("succeeds"), Some(&Value::Null), "{report:#}");
}

#[test]
fn the_finding_that_blocks_comes_first_and_accepting_it_does_not_pass() {
    let at = &Place::shared(Helm::V4, "blocking");
    at.deploy("web", &[]);
    at.create(&config_map(&at.ns, "a")).ok();
    at.chart("chart", &[config_map("", "a"), server(json!({"imagePullPolicy": "Often"}))]);
    assert_eq!(at.report(PLAN, 1)["findings"][0]["code"], "rejected");
    says(&at.sh(&format!("{PLAN} --accept rejected,unowned")), 1, &["does not stop Helm from failing"]);
}

#[test]
fn helm_is_started_once_for_a_local_chart_with_no_crds() {
    with_each_helm("started", |at| {
        at.deploy("web", &[config_map("", "a")]);
        at.file("counting", "#!/bin/sh\necho \"$1\" >> starts\nexec helm \"$@\"\n");
        let starts = |chart: &str| {
            let plan = format!("HELM_BIN=./counting titledeed plan upgrade web {chart} > /dev/null");
            exits(&at.sh(&format!("chmod +x counting && : > starts && {plan} && cat starts")), 0)
        };
        at.sh("helm package ./chart").ok();
        assert_eq!(
            [starts("./chart"), starts("test-1.0.0.tgz")].map(|it| it.trim().to_owned()),
            ["upgrade"; 2]
        );

        at.chart("sub", &[]);
        at.file("sub/crds/all.yaml", stream(&[crate::crds::widgets(at, &[])]));
        at.sh(
            "sed -i s/test/sub/ sub/Chart.yaml && helm package ./sub -d chart/charts && helm package ./chart",
        )
        .ok();
        assert!(starts("./chart").contains("template") && starts("test-1.0.0.tgz").contains("template"));
    });
}
