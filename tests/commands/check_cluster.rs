//! `check --cluster` against what Helm 3 and 4 then really do.

use std::path::Path;

use serde_json::{Value, json};

use crate::{common::*, support::*};

/// Prepares one namespace, and returns what the chart of release `web` is about to ship.
type Prepare = fn(&Cluster, Helm, &str) -> Vec<Value>;

const OWNERSHIP: &str = "invalid ownership metadata";

fn install(cluster: &Cluster, helm: Helm, namespace: &str, name: &str, objects: &[Value]) {
    deploy(cluster, helm, &format!("{namespace}/{name}"), objects).ok();
}

fn chart() -> Vec<Value> {
    vec![data("", "a", SECRET_VALUE)]
}

fn create(cluster: &Cluster, object: Value) -> Vec<Value> {
    cluster.manager("operator").create(&object).ok();
    chart()
}

fn edit(cluster: &Cluster, namespace: &str) -> Vec<Value> {
    cluster.manager("operator").patch(&config_map(namespace, "a"), json!({"data": {"key": "edited"}})).ok();
    chart()
}

fn scaler(version: &str) -> Value {
    let spec = json!({"maxReplicas": 2, "scaleTargetRef": {"apiVersion": "apps/v1", "kind": "Deployment", "name": "a"}});
    merged(
        object(&format!("autoscaling/{version}"), "HorizontalPodAutoscaler", "", "a"),
        json!({"spec": spec}),
    )
}

/// Name, preparation, the finding under Helm 3 and under Helm 4, and what a failing Helm says.
const CASES: [(&str, Prepare, [&str; 2], &str); 17] = [
    ("bare", |c, _, ns| create(c, data(ns, "a", "old")), ["unowned"; 2], OWNERSHIP),
    ("orphan", |c, _, ns| create(c, owned_by(data(ns, "a", "old"), "gone/gone")), ["orphaned"; 2], OWNERSHIP),
    (
        "annotated",
        |c, _, ns| create(c, owned_by(data(ns, "a", "old"), &format!("{ns}/web"))),
        ["", "field-conflict"],
        "conflict",
    ),
    ("alike", |c, _, ns| create(c, owned_by(data(ns, "a", SECRET_VALUE), &format!("{ns}/web"))), [""; 2], ""),
    (
        "hook",
        |c, _, ns| vec![annotated(create(c, data(ns, "a", "old")).remove(0), "helm.sh/hook", "pre-install")],
        [""; 2],
        "",
    ),
    ("rival", |c, h, ns| (install(c, h, ns, "rival", &chart()), chart()).1, ["other-owner"; 2], OWNERSHIP),
    (
        "added",
        |c, h, ns| (install(c, h, ns, "web", &[]), create(c, data(ns, "a", "old"))).1,
        ["unowned"; 2],
        OWNERSHIP,
    ),
    (
        "edited",
        |c, h, ns| (install(c, h, ns, "web", &chart()), edit(c, ns)).1,
        ["", "field-conflict"],
        "conflict",
    ),
    (
        "edited-since-helm3",
        |c, _, ns| (install(c, Helm::V3, ns, "web", &chart()), edit(c, ns)).1,
        [""; 2],
        "",
    ),
    (
        "stripped",
        |c, h, ns| {
            install(c, h, ns, "web", &chart());
            c.manager("operator").replace(&data(ns, "a", SECRET_VALUE)).ok();
            chart()
        },
        [""; 2],
        "",
    ),
    (
        "kept-by-helm3",
        |c, _, ns| {
            install(c, Helm::V3, ns, "web", &[kept(data("", "a", "old"))]);
            c.helm(Helm::V3, &["uninstall", "web", "-n", ns]).ok();
            chart()
        },
        [""; 2],
        "",
    ),
    (
        "new-version",
        |c, h, ns| {
            install(c, h, ns, "web", &[scaler("v1")]);
            c.patch(
                &merged(scaler("v1"), json!({"metadata": {"namespace": ns}})),
                json!({"metadata": {"labels": null}}),
            )
            .ok();
            vec![scaler("v2")]
        },
        ["unowned"; 2],
        OWNERSHIP,
    ),
    (
        "frozen",
        |c, h, ns| {
            (install(c, h, ns, "web", &[merged(data("", "a", "old"), json!({"immutable": true}))]), chart()).1
        },
        ["immutable-field"; 2],
        "immutable",
    ),
    (
        "bad-key",
        |_, _, _| vec![merged(config_map("", "a"), json!({"data": {"no spaces": SECRET_VALUE}}))],
        ["rejected"; 2],
        "a valid config key",
    ),
    ("elsewhere", |_, _, _| vec![config_map("absent", "a")], ["namespace-missing"; 2], "not found"),
    (
        "own-namespace",
        |_, _, ns| {
            vec![config_map(&format!("{ns}-more"), "a"), object("v1", "Namespace", "", &format!("{ns}-more"))]
        },
        [""; 2],
        "",
    ),
    ("old-api", |_, _, _| vec![scaler("v2beta1")], ["kind-not-served"; 2], "no matches for kind"),
];

#[test]
fn the_verdict_is_what_helm_then_does_and_the_fix_works() {
    let cluster = Cluster::start_without_crds();
    for (name, prepare, codes, reason) in CASES {
        for ((helm, version), code) in Helm::BOTH.into_iter().zip([3, 4]).zip(codes) {
            let namespace = format!("{name}-{version}");
            cluster.namespace(&namespace);
            let (release, chart) =
                (format!("{namespace}/web"), Chart::new(&prepare(&cluster, helm, &namespace)));
            let file = template(&cluster, helm, &release, &chart);
            let check = format!(
                "check --cluster --helm-version {version} --release web -n {namespace} -o json {file}"
            );
            let report = json_of(&titledeed(&cluster, &check), (!code.is_empty()).into());
            let deployed = deploy_chart(&cluster, helm, &release, &chart, &[]);
            if code.is_empty() {
                deployed.ok();
                continue;
            }
            assert_eq!(findings(&report), [format!("{code} a")], "{namespace}");
            deployed.fails_with(reason);
            match report["findings"][0]["fix"].as_str() {
                Some(fix) => {
                    shell(&cluster, &format!("{fix} --yes")).ok();
                    deploy_chart(&cluster, helm, &release, &chart, &[]).ok();
                }
                None => {
                    // Only a person can choose between renaming and a handover, or overrule a controller.
                    let is_choice = ["rival", "edited"].contains(&name);
                    assert!(
                        is_choice || (reason != OWNERSHIP && reason != "conflict"),
                        "{namespace} has no fix"
                    )
                }
            }
        }
    }
}

#[test]
fn every_obstacle_is_listed_and_a_missing_permission_is_not_a_pass() {
    let cluster = Cluster::start();
    cluster.namespace("ui");
    install(&cluster, Helm::V4, "ui", "rival", &[data("", "taken", "old")]);
    let widgets = crd("example.test/v1", "Widget", "Namespaced");
    cluster.install_crds(std::slice::from_ref(&widgets));
    cluster.create(&data("ui", "bare", "old")).ok();
    cluster.create(&cluster_issuer("external")).ok();
    let hook = annotated(cluster_issuer("external"), "helm.sh/hook", "pre-install");
    let gadget = object("example.test/v1", "Gadget", "", "g");
    let chart = Chart::new(&[
        data("", "taken", "new"),
        data("", "bare", "new"),
        data("", "new", "new"),
        hook,
        gadget,
    ]);
    write(
        Path::new(chart.path()),
        "crds/all.yaml",
        stream(&[widgets, crd("example.test/v1", "Gadget", "Namespaced")]),
    );
    let file = template(&cluster, Helm::V4, "ui/web", &chart);

    let check = format!("check --cluster --release web -n ui {file}");
    let report = json_of(&titledeed(&cluster, &format!("{check} -o json")), 1);
    assert_eq!(findings(&report), ["other-owner taken", "unowned bare"]);
    assert!(
        report["notes"].to_string().contains("ClusterIssuer external is replaced by a hook"),
        "{report:#}"
    );
    let taken = report["findings"].as_array().unwrap().iter().find(|it| it["code"] == "other-owner").unwrap();
    assert_eq!(taken["owner"], json!({"namespace": "ui", "name": "rival"}));
    let fix = "titledeed move configmap/taken --to ui/web -n ui --context test";
    says(&titledeed(&cluster, &format!("{check} --context test")), 1, &[fix]);
    says(&titledeed(&cluster, &format!("{check} --context other")), 2, &["context: other"]);

    let state = json!({"releases": [{"name": "web", "namespace": "ui", "chart": chart.path(), "kubeContext": "test"}]});
    let state = write(cluster.folder(), "helmfile.yaml", stream(&[state]));
    let line = format!("HELMFILE_HELM_BINARY=helm4 titledeed check --cluster --helmfile {state} -o json");
    assert_eq!(findings(&json_of(&shell(&cluster, &line), 1)), findings(&report));

    let own = write(cluster.folder(), "own.yaml", stream(&[data("", "taken", SECRET_VALUE)]));
    let check_as = |name, verbs| {
        let kubeconfig = confined(&cluster, "ui", name, verbs);
        titledeed(&cluster, &format!("check --cluster --release rival -n ui {own} --kubeconfig {kubeconfig}"))
    };
    says(
        &check_as("deployer", &["get", "list", "patch"]),
        0,
        &["no permission to list release records outside ui"],
    );
    says(&check_as("viewer", &["get", "list"]), 2, &["Not checked", "cannot patch configmaps"]);
    says(&check_as("blind", &["list"]), 2, &["Not checked", "cannot get secrets"]);

    let record = object("v1", "Secret", "ui", "sh.helm.release.v1.rival.v1");
    cluster.patch(&record, json!({"metadata": {"labels": {"status": "pending-upgrade"}}})).ok();
    says(&titledeed(&cluster, &format!("check --cluster --release ui/rival {own}")), 1, &["release-busy"]);
}
