//! `adopt`, with no webhook installed.

use serde_json::json;

use crate::{common::*, place::*, support::*};

#[test]
fn adoption_takes_exactly_what_is_free_and_then_helm_installs() {
    let cluster = Cluster::start_without_crds();
    for (helm, ns) in Helm::BOTH.into_iter().zip(["three", "four"]) {
        adopts_and_installs(&cluster, helm, ns);
    }
    refuses_before_any_write(&cluster);
}

fn adopts_and_installs(cluster: &Cluster, helm: Helm, ns: &str) {
    let release = format!("{ns}/web");
    cluster.namespace(ns);
    let role = object("rbac.authorization.k8s.io/v1", "ClusterRole", "", ns);
    let secret = |value| merged(object("v1", "Secret", ns, "token"), json!({"stringData": {"key": value}}));
    cluster.create(&role).ok();
    cluster.create(&secret(SECRET_VALUE)).ok();
    let before = cluster
        .manager("operator")
        .create(&merged(data(ns, "bare", "old"), json!({"data": {"extra": "x"}})))
        .ok();
    cluster.manager("kubectl").apply(&data(ns, "applied", "old")).ok();
    cluster.manager("helm-controller").apply(&owned_by(data(ns, "orphan", "old"), "gone/former")).ok();
    cluster.kubectl(&["create", "deployment", "server", "--image=old", "-n", ns]).ok();
    cluster.kubectl(&["scale", "deployment/server", "--replicas=3", "-n", ns]).ok();
    let labels = json!({"app": "server"});
    let pod =
        json!({"metadata": {"labels": labels}, "spec": {"containers": [{"name": "old", "image": "new"}]}});
    let spec = json!({"spec": {"replicas": 2, "selector": {"matchLabels": labels}, "template": pod}});
    let server = merged(object("apps/v1", "Deployment", ns, "server"), spec);
    for name in ["unrelated", "hook"] {
        cluster.create(&data(ns, name, "old")).ok();
    }
    let mut objects = Vec::from(["bare", "applied", "orphan", "missing"].map(|name| data("", name, "new")));
    objects.extend([role, server.clone(), secret("new"), object("v1", "Namespace", "", ns)]);
    objects.push(annotated(data("", "hook", "new"), "helm.sh/hook", "test"));
    let chart = Chart::new(&objects);
    let file = template(cluster, helm, &release, &chart);
    deploy_chart(cluster, helm, &release, &chart, &[]).fails_with("invalid ownership metadata");

    let adopt = format!("adopt --release web -n {ns}");
    says(&titledeed(cluster, &format!("{adopt} {file}")), 1, &["PREVIOUS", "former", "pass --yes"]);
    says(
        &titledeed(cluster, &format!("{adopt} {file} --dry-run")),
        0,
        &["will delete it and everything in it"],
    );
    assert_eq!(cluster.get(&before).ok(), before);

    // As if an earlier run had been cut short between its two writes.
    cluster
        .manager("titledeed")
        .patch(&before, json!({"metadata": owned_by(json!({}), &release)["metadata"]}))
        .ok();
    let result = json_of(&shell(cluster, &format!("titledeed {adopt} --yes -o json - < {file}")), 0);
    let changes = result["changes"].as_array().unwrap();
    let mut names: Vec<_> = changes.iter().map(|it| it["object"]["name"].as_str().unwrap()).collect();
    names.retain(|name| *name != ns);
    assert_eq!((names, changes.len()), (vec!["applied", "bare", "orphan", "token", "server"], 7));
    assert_eq!(
        changes[2]["fields"][0],
        json!({"field": "meta.helm.sh/release-name", "previous": "former", "new": "web"})
    );
    assert!(changes.iter().all(|it| it["applied"] == true));
    assert_eq!(managers(&cluster.get(&before).ok()), ["unmanaged"]);
    says(&titledeed(cluster, &format!("{adopt} {file}")), 0, &["Nothing to change"]);

    deploy_chart(cluster, helm, &release, &chart, &[]).ok();
    assert_eq!(cluster.get(&server).ok()["spec"]["replicas"], 2);
    let after = cluster.get(&before).ok();
    assert_eq!(
        (&after["metadata"]["uid"], &after["data"]),
        (&before["metadata"]["uid"], &json!({"key": "new", "extra": "x"}))
    );
    for name in ["unrelated", "hook"] {
        assert_eq!(owner(&cluster.get(&config_map(ns, name)).ok()), None);
    }
    says(&titledeed(cluster, &format!("{adopt} {file}")), 0, &["Nothing to change"]);
}

fn refuses_before_any_write(cluster: &Cluster) {
    let free = cluster.get(&config_map("four", "unrelated")).ok();
    let adopt =
        |more: &str| titledeed(cluster, &format!("adopt --release other -n four --yes cm/unrelated {more}"));
    says(
        &adopt("configmaps/bare"),
        1,
        &["belongs to release four/web", "titledeed move configmap/bare --to four/other"],
    );
    cluster.replace(&data("four", "applied", "stripped")).ok();
    says(&adopt("ConfigMap/applied"), 1, &["is listed by release four/web"]);
    says(&adopt("secret/sh.helm.release.v1.web.v1"), 1, &["one of Helm's own release records"]);
    says(&adopt("cm/absent"), 2, &["ConfigMap four/absent does not exist"]);
    says(&adopt("charts/absent.yaml"), 2, &["neither a file nor an object"]);
    let viewer = confined(cluster, "four", "viewer", &["get", "list"]);
    says(&adopt(&format!("--kubeconfig {viewer}")), 2, &["cannot patch configmaps", "Nothing was changed"]);

    let invalid = merged(config_map("four", "invalid"), json!({"data": {"no spaces": ""}}));
    deploy(cluster, Helm::V3, "four/failed", &[config_map("four", "listed"), invalid])
        .fails_with("valid config key");
    cluster.replace(&config_map("four", "listed")).ok();
    let risky = titledeed(cluster, "adopt --release other -n four --dry-run cm/listed");
    says(&risky, 0, &["listed by release four/failed, whose uninstall would delete it"]);

    // A release whose record cannot be read is not gone.
    let record = object("v1", "Secret", "four", "sh.helm.release.v1.web.v1");
    cluster.patch(&record, json!({"stringData": {"release": "damaged"}})).ok();
    says(&adopt("cm/bare"), 1, &["belongs to release four/web"]);
    assert_eq!(cluster.get(&free).ok(), free);
}

/// `script` lends the command a terminal.
#[test]
fn it_asks_on_a_terminal_and_notices_a_change_of_owner_meanwhile() {
    let cluster = &*shared_cluster();
    let object = cluster.create(&data("default", "asked", "old")).ok();
    let log = cluster.folder().join("terminal").display().to_string();
    let answer = |typist: &str| {
        let adopt = "titledeed adopt cm/asked --release web";
        let prompted = format!("for i in $(seq 600); do grep -qs y/N {log} && break; sleep 0.1; done");
        shell(cluster, &format!("rm -f {log}; ({prompted}; {typist}) | script -qefc '{adopt}' {log}"))
    };
    says(&answer("echo n"), 1, &["Change 1 object? [y/N]", "Nothing was changed"]);
    let meanwhile = "kubectl annotate cm asked meta.helm.sh/release-name=quick >&2; echo y";
    says(&answer(meanwhile), 2, &["changed owner, after the plan was made"]);
    assert_eq!(owner(&cluster.get(&object).ok()), None);
    says(&answer("kubectl label cm asked unrelated=change >&2; echo y"), 0, &["Changed 1 object"]);
    assert_eq!(owner(&cluster.get(&object).ok()).as_deref(), Some("default/web"));
}
