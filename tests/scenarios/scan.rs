//! The server's scan, under the chart's own RBAC.

use std::env;

use serde_json::{Value, json};

use crate::support::*;

const CONFLICT: [(&str, &str); 3] =
    [("code", "field-conflict"), ("release_namespace", "ui"), ("release", "web")];

fn values(more: Value) -> Value {
    merged(json!({"scan": {"interval": "1s"}}), more)
}

/// A Helm 4 release whose Deployment someone has edited.
fn edited_release(cluster: &Cluster) -> Chart {
    cluster.namespace("ui");
    let chart = Chart::new(&[deployment("ui", "server", "web"), config_map("ui", "settings")]);
    cluster.helm(Helm::V4, &["install", "web", chart.path(), "-n", "ui"]).ok();
    cluster.kubectl(&["set", "image", "deployment/server", "main=two", "-n", "ui"]).ok();
    chart
}

fn cure(cluster: &Cluster, chart: &Chart) {
    cluster.helm(Helm::V4, &["upgrade", "web", chart.path(), "-n", "ui", "--force-conflicts"]).ok();
}

/// Waits until a scan with this result has begun and ended.
fn wait_for_scan(server: &Server, result: &str) {
    let count = || server.metric("titledeed_scans_total", &[("result", result)]);
    let before = count();
    eventually(&format!("two more scans are {result}"), || count() >= before + 2.0);
}

fn conflicts(server: &Server) -> f64 {
    server.metrics().sum("titledeed_findings", &CONFLICT)
}

fn events(cluster: &Cluster) -> Vec<Value> {
    cluster.list("v1", "Event", "ui", "").into_iter().filter(|event| event["reason"] == "Finding").collect()
}

#[test]
fn two_replicas_raise_one_event_each_time_that_a_finding_appears() {
    let cluster = Cluster::start();
    let chart = edited_release(&cluster);
    let titledeed = cluster.titledeed(values(json!({})));
    let replica = titledeed.replica();
    let settle =
        || [&*titledeed, &replica].map(|server| (wait_for_scan(server, "complete"), conflicts(server)).1);

    assert_eq!(settle(), [1.0; 2]);
    let [event] = &events(&cluster)[..] else { panic!("{:?}", events(&cluster)) };
    assert_eq!(
        event["involvedObject"]["uid"],
        cluster.get(&deployment("ui", "server", "")).ok()["metadata"]["uid"]
    );
    assert!(event["message"].as_str().unwrap().contains("kubectl-set holds"), "{event}");

    cure(&cluster, &chart);
    assert_eq!(settle(), [0.0; 2]);
    cluster.kubectl(&["set", "image", "deployment/server", "main=three", "-n", "ui"]).ok();
    assert_eq!((settle(), events(&cluster).len()), ([1.0; 2], 2));
}

#[test]
fn in_audit_mode_it_writes_nothing_and_on_a_quiet_cluster_reads_no_object_again() {
    let cluster = Cluster::start();
    edited_release(&cluster);
    let (titledeed, proxy) = cluster.titledeed_behind_proxy(values(json!({"mode": "audit"})));
    wait_for_scan(&titledeed, "complete");
    assert_eq!(conflicts(&titledeed), 1.0);
    let before = proxy.requests().len();

    wait_for_scan(&titledeed, "complete");

    let requests = proxy.requests();
    assert!(requests.iter().all(|request| request.starts_with("GET ")), "{requests:#?}");
    assert!(requests[before..].iter().all(|request| !request.contains("/namespaces/ui/")), "{requests:#?}");
}

#[test]
fn a_kind_that_cannot_be_read_never_counts_as_clean() {
    let cluster = Cluster::start();
    let chart = edited_release(&cluster);
    let (titledeed, proxy) = cluster.titledeed_behind_proxy(values(json!({})));
    let completed_at = || titledeed.metric("titledeed_scan_completed_timestamp_seconds", &[]);
    wait_for_scan(&titledeed, "complete");

    proxy.refuse_only("/deployments");
    wait_for_scan(&titledeed, "incomplete");
    let before = completed_at();
    cure(&cluster, &chart);
    wait_for_scan(&titledeed, "incomplete");
    assert_eq!((conflicts(&titledeed), completed_at()), (1.0, before));

    proxy.refuse_nothing();
    wait_for_scan(&titledeed, "complete");
    assert!(conflicts(&titledeed) == 0.0 && completed_at() > before);
}

/// `TITLEDEED_TEST_REPORT_CRDS` names a folder with the real CRDs, in place of schemaless ones. A field that
/// their schema pruned would show here as a report that is rewritten.
#[test]
fn reports_start_with_their_crd_are_not_rewritten_and_go_with_the_cure() {
    let cluster = Cluster::start();
    let chart = edited_release(&cluster);
    cluster.create(&owned_by(cluster_role("left"), "ui/gone")).ok();
    let titledeed = cluster.titledeed(values(json!({"scan": {"reports": true}})));
    let replica = titledeed.replica();
    wait_for_scan(&titledeed, "complete");

    let version = "openreports.io/v1alpha1";
    match env::var("TITLEDEED_TEST_REPORT_CRDS") {
        Ok(folder) => drop(cluster.kubectl(&["create", "-f", &folder]).ok()),
        Err(_) => cluster
            .install_crds(&[crd(version, "Report", "Namespaced"), crd(version, "ClusterReport", "Cluster")]),
    }
    cluster.kubectl(&["wait", "--for=condition=Established", "crd", "--all"]).ok();
    let reports =
        [object(version, "Report", "ui", "titledeed"), object(version, "ClusterReport", "", "titledeed")];
    eventually("both reports exist", || reports.iter().all(|report| cluster.exists(report)));
    let read = || reports.each_ref().map(|report| cluster.get(report).ok());
    let before = read();
    assert_eq!(
        before.each_ref().map(|report| report["results"][0]["policy"].clone()),
        ["field-conflict", "orphaned"]
    );
    assert_eq!(before[0]["results"][0]["resources"][0]["apiVersion"], "apps/v1");
    assert_eq!(before[0]["summary"]["fail"], 1);

    [&*titledeed, &replica].iter().for_each(|server| wait_for_scan(server, "complete"));
    assert_eq!(read(), before);
    cure(&cluster, &chart);
    eventually("the namespace's report is gone", || !cluster.exists(&reports[0]));
}

/// A release of one ConfigMap, whose record is then given hooks with these bodies.
fn release_with_hooks(cluster: &Cluster, name: &str, body: &str, count: usize) {
    let chart = Chart::new(&[config_map("ui", name)]);
    cluster.helm(Helm::V4, &["install", name, chart.path(), "-n", "ui"]).ok();
    let hook = format!("apiVersion: v1\nkind: ConfigMap\nmetadata:\n  name: hook-{name}\n{body}");
    cluster.rewrite(&cluster.records_of(&format!("ui/{name}"))[0], |release| {
        release["hooks"] = json!(vec![json!({"manifest": hook}); count])
    });
}

#[test]
fn a_release_that_it_cannot_compare_is_named_and_holds_up_no_other() {
    let cluster = Cluster::start();
    edited_release(&cluster);
    let aliases = format!("a: &a [{}]\nb: [{}]\n", "{k: 1},".repeat(100), "*a,".repeat(100));
    release_with_hooks(&cluster, "aliases", &aliases, 3);
    release_with_hooks(&cluster, "one-list", &format!("values:\n{}", "- 1\n".repeat(100_001)), 1);
    // Real charts ship such files: many lines and brackets, all in one string.
    let panels = "    {\"id\": 1, \"targets\": [{}]},\n".repeat(8_000);
    release_with_hooks(&cluster, "dashboards", &format!("data:\n  dashboard.json: |\n{panels}"), 2);

    let titledeed = cluster.titledeed(values(json!({})));

    wait_for_scan(&titledeed, "complete");
    let not_scanned = |release| {
        titledeed.metrics().sum("titledeed_findings", &[("code", "not-scanned"), ("release", release)])
    };
    assert_eq!(["aliases", "one-list", "dashboards"].map(not_scanned), [1.0, 1.0, 0.0]);
    assert_eq!(conflicts(&titledeed), 1.0);
    let events = json!(events(&cluster)).to_string();
    assert!(events.contains("release ui/aliases, as its manifest is too large"), "{events}");
    assert!(events.contains("release ui/one-list, as document 1 of its hooks cannot be read"), "{events}");

    let advice = ["audit", "--release", "ui/one-list"];
    run(cluster.command(env!("CARGO_BIN_EXE_titledeed")).args(advice)).ok();
}
