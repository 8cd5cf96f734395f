//! `plan --fix` for new selectors, with pods that really run and a volume that really holds a file.

use std::{thread, time::Duration};

use serde_json::{Value, json};

use crate::{
    cluster::{RealCluster, SLOW, TIMEOUT},
    support::*,
};

/// It has only `sh`. scripts/e2e-images makes it.
const SHELL_IMAGE: &str = "localhost/titledeed-shell:1";

/// The selector gains a label, and the value of another changes.
fn workload(name: &str, version: u8) -> Value {
    let tier = (version == 2).then_some("back");
    let labels = merged(json!({"app": format!("{name}-{version}")}), json!({"tier": tier}));
    // It waits on its standard input, which stays open.
    let container = json!({
        "name": "main",
        "image": SHELL_IMAGE,
        "imagePullPolicy": "Never",
        "stdin": true,
        "args": ["-c", "read line"],
        "securityContext": {"runAsUser": 0},
    });
    let pod = json!({"terminationGracePeriodSeconds": 1, "containers": [container]});
    let spec = json!({"selector": {"matchLabels": labels}, "template": {"metadata": {"labels": labels}, "spec": pod}});
    merged(object("apps/v1", "Deployment", "app", name), json!({"spec": spec}))
}

/// Two replicas, so that one runs while the other is rolled.
fn database(version: u8) -> Value {
    let claim = json!({"accessModes": ["ReadWriteOnce"], "storageClassName": "e2e", "resources": {"requests": {"storage": "1Mi"}}});
    let spec = json!({
        "replicas": 2,
        "serviceName": "db",
        "persistentVolumeClaimRetentionPolicy": {"whenDeleted": "Delete"},
        "volumeClaimTemplates": [{"metadata": {"name": "data"}, "spec": claim}],
    });
    let mut set = merged(workload("db", version), json!({"kind": "StatefulSet", "spec": spec}));
    set["spec"]["template"]["spec"]["containers"][0]["volumeMounts"] =
        json!([{"name": "data", "mountPath": "/data"}]);
    set
}

fn make_volumes(cluster: &RealCluster) {
    let run = cluster.get(&object("v1", "Namespace", "", "app")).ok()["metadata"]["uid"].take();
    cluster.kubectl(&["delete", "persistentvolume", "e2e-0", "e2e-1", "--ignore-not-found"]).ok();
    for name in ["e2e-0", "e2e-1"] {
        let path = format!("/tmp/titledeed-e2e/{}-{name}", run.as_str().unwrap());
        let spec = json!({
            "accessModes": ["ReadWriteOnce"],
            "storageClassName": "e2e",
            "capacity": {"storage": "1Mi"},
            "hostPath": {"path": path, "type": "DirectoryOrCreate"},
        });
        cluster.create(&merged(object("v1", "PersistentVolume", "", name), json!({"spec": spec}))).ok();
    }
}

fn has_running_pod(pods: &[Value], workload: &str) -> bool {
    pods.iter().any(|pod| {
        pod["metadata"]["name"].as_str().unwrap().starts_with(workload)
            && pod["metadata"]["deletionTimestamp"].is_null()
            && pod["status"]["phase"] == "Running"
    })
}

#[test]
fn workloads_get_new_selectors_with_their_data_and_without_a_gap() {
    let cluster = RealCluster::take();
    cluster.deploy(Helm::V4, json!({}));
    make_volumes(&cluster);
    let [old, new] = [1, 2].map(|version| Chart::new(&[database(version), workload("web", version)]));
    let wait_for_rollouts = || {
        for workload in ["statefulset/db", "deployment/web"] {
            cluster.kubectl(&["-n", "app", "rollout", "status", workload, TIMEOUT]).ok();
        }
    };
    let in_first_pod = |line: &str| {
        let output = cluster.kubectl(&["-n", "app", "exec", "db-0", "--", "/usr/local/bin/sh", "-c", line]);
        output.ok();
        output.stdout
    };
    let uids = |kind: &str| {
        Vec::from_iter(cluster.list("v1", kind, "app", "").iter().map(|it| it["metadata"]["uid"].clone()))
    };
    cluster.helm(Helm::V4, &["install", "shop", old.path(), "-n", "app"]).ok();
    wait_for_rollouts();
    in_first_pod("echo kept > /data/file");
    let claims = uids("PersistentVolumeClaim");
    let old_pods = uids("Pod");
    let titledeed =
        format!("XDG_STATE_HOME={} {}", cluster.folder().display(), env!("CARGO_BIN_EXE_titledeed"));
    let upgrade = format!("upgrade shop {} -n app", new.path());

    thread::scope(|scope| {
        let worker = scope.spawn(|| {
            cluster
                .shell(Helm::V4, &format!("{titledeed} plan {upgrade} --fix --yes && helm {upgrade}"))
                .ok();
            within(SLOW, "every old pod is replaced", || {
                uids("Pod").iter().all(|uid| !old_pods.contains(uid))
            });
            wait_for_rollouts();
        });
        while !worker.is_finished() {
            let pods = cluster.list("v1", "Pod", "app", "");
            assert!(has_running_pod(&pods, "db") && has_running_pod(&pods, "web"), "{pods:#?}");
            thread::sleep(Duration::from_millis(100));
        }
    });

    assert_eq!(in_first_pod("read line < /data/file; echo $line").trim(), "kept");
    assert_eq!(uids("PersistentVolumeClaim"), claims);
    cluster.shell(Helm::V4, &format!("{titledeed} audit -n app")).ok();
}
