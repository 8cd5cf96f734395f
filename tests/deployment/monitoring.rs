//! The alerts and the dashboard, against a real Prometheus.

use std::{collections::BTreeSet, fs};

use reqwest::{Url, blocking::Client};
use serde_json::{Value, json};

use crate::{
    install::{claimed, with_claims},
    support::*,
    traffic::Traffic,
};

#[test]
fn the_alerts_pass_their_unit_tests() {
    let report = run(command("promtool").args(["test", "rules", "tests/deployment/alerts.test.yaml"])).ok();
    assert!(report.contains("SUCCESS"), "{report}");
}

#[test]
fn an_alert_covers_every_finding_that_loses_something() {
    let read = |path| fs::read_to_string(repository().join(path)).unwrap();
    let findings = read("docs/reference/findings.md");
    let alerts = read("deploy/chart/files/alerts.yaml");
    let table = findings.split("\n## ").find(|section| section.starts_with("Something is lost")).unwrap();
    let codes: BTreeSet<_> =
        table.lines().filter_map(|row| row.strip_prefix("| `")?.split('`').next()).collect();
    let rule = alerts.split_once("alert: TitledeedDeployWillLose").unwrap().1;
    assert_eq!(rule.split('"').nth(1).unwrap().split('|').collect::<BTreeSet<_>>(), codes);
}

#[test]
fn prometheus_scrapes_it_and_runs_every_alert_and_dashboard_query() {
    let cluster = Cluster::start();
    cluster.namespace("app");
    cluster.create(&claimed(1)).ok();
    let mut titledeed = cluster.titledeed(with_claims(json!({"scan": {"interval": "1s"}})));
    let chart = Chart::new(&[deployment("app", "server", "shop")]);
    cluster.helm(Helm::V4, &["install", "shop", chart.path(), "-n", "app"]).ok();
    cluster.kubectl(&["set", "image", "deployment/server", "main=two", "-n", "app"]).ok();
    let traffic = Traffic::start(&cluster);

    let rendered = render(&json!({"prometheusRule": {"enabled": true}, "dashboard": {"enabled": true}}));
    let rules = &find(&rendered, "PrometheusRule")["spec"];
    let config = json!({
        "global": {"scrape_interval": "250ms", "evaluation_interval": "250ms"},
        "rule_files": ["rules.json"],
        "scrape_configs": [
            {"job_name": "titledeed", "static_configs": [{"targets": [format!("127.0.0.1:{}", titledeed.admin_port)]}]},
        ],
    });
    fs::write(cluster.folder().join("rules.json"), rules.to_string()).unwrap();
    fs::write(cluster.folder().join("prometheus.json"), config.to_string()).unwrap();
    let address = format!("127.0.0.1:{}", free_port());
    let mut prometheus = command("prometheus");
    prometheus.current_dir(cluster.folder()).arg(format!("--web.listen-address={address}"));
    prometheus.args(["--config.file=prometheus.json", "--storage.tsdb.path=prometheus"]);
    let _prometheus = Process::spawn(prometheus, 20);
    let client = Client::builder().no_proxy().build().unwrap();
    let has_data = |query: &str| {
        let url =
            Url::parse_with_params(&format!("http://{address}/api/v1/query"), [("query", query)]).unwrap();
        let Ok(answer) = client.get(url).send().and_then(|reply| reply.json::<Value>()) else { return false };
        assert_eq!(answer["status"], "success", "{query}: {answer}");
        answer["data"]["result"][0].is_object()
    };

    let dashboard = find(&rendered, "ConfigMap")["data"]["titledeed.json"].as_str().unwrap();
    let panels = serde_json::from_str::<Value>(dashboard).unwrap()["panels"].take();
    for panel in panels.as_array().unwrap() {
        let query = panel["targets"][0]["expr"].as_str().unwrap().replace("$__rate_interval", "1m");
        eventually(&format!("the panel {} has data", panel["title"]), || has_data(&query));
    }
    // An alert on a misspelt metric would stay silent for ever.
    let alerts = rules.to_string();
    let words = alerts.split(|c: char| !c.is_ascii_alphanumeric() && c != '_');
    for name in words.filter(|word| word.starts_with("titledeed_")).collect::<BTreeSet<_>>() {
        assert!(has_data(name), "no series is named {name}");
    }
    traffic.assert_all_repaired();

    for rule in rules["groups"][0]["rules"].as_array().unwrap() {
        let query = format!("ALERTS{{alertname={}}}", rule["alert"]);
        // The traffic strips one object over and over, which is a repair loop.
        let expected = rule["alert"] == "TitledeedRepairLoop" || rule["alert"] == "TitledeedDeployWillFail";
        eventually(&format!("{query} is {expected}"), || has_data(&query) == expected);
    }

    let will_fail = r#"ALERTS{alertname="TitledeedDeployWillFail", alertstate="firing", release="shop"}"#;
    assert!(has_data(will_fail));
    let upgrade = ["upgrade", "shop", chart.path(), "-n", "app"];
    cluster.helm(Helm::V4, &upgrade).fails_with("conflict");
    let mut fix = cluster.command("titledeed");
    run(fix
        .env("HELM_BIN", command("helm4").get_program())
        .arg("plan")
        .args(upgrade)
        .args(["--fix", "--yes"]))
    .ok();
    eventually("the cure clears the alert", || !has_data(will_fail));
    cluster.helm(Helm::V4, &upgrade).ok();

    titledeed.kill();
    eventually("TitledeedDown is raised", || has_data(r#"ALERTS{alertname="TitledeedDown"}"#));
    cluster.create(&claimed(2)).ok();
    let ours = [("name", "ownership.titledeed.dev")];
    assert!(cluster.apiserver_metrics().sum("apiserver_admission_webhook_fail_open_count", &ours) > 0.0);
}
