//! Running a command and reading its result.

use std::{fs, path::Path, process::Command};

use serde_json::{Value, json};

use crate::support::*;

pub const SECRET_VALUE: &str = "hunter2";

pub fn titledeed(cluster: &Cluster, line: &str) -> Output {
    run(cluster.command("titledeed").args(line.split_whitespace()))
}

/// Asserts the exit code, and that no value from a body got out. Returns both streams.
#[track_caller]
pub fn exits(output: &Output, code: i32) -> String {
    assert_eq!(output.code, Some(code), "`{}`:\n{}", output.command, output.text());
    assert!(!output.text().contains(SECRET_VALUE), "`{}` shows a value:\n{}", output.command, output.text());
    output.text()
}

#[track_caller]
pub fn says(output: &Output, code: i32, phrases: &[&str]) {
    let text = exits(output, code);
    for phrase in phrases {
        assert!(text.contains(phrase), "`{}` does not say {phrase:?}:\n{text}", output.command);
    }
}

#[track_caller]
pub fn json_of(output: &Output, code: i32) -> Value {
    exits(output, code);
    serde_json::from_str(&output.stdout).unwrap_or_else(|_| panic!("not JSON:\n{}", output.text()))
}

/// Each finding as `CODE NAME`, sorted.
pub fn findings(report: &Value) -> Vec<String> {
    let line = |it: &Value| {
        format!("{} {}", it["code"].as_str().unwrap(), it["object"]["name"].as_str().unwrap_or("-"))
    };
    let mut lines: Vec<_> = report["findings"].as_array().unwrap().iter().map(line).collect();
    lines.sort();
    lines
}

pub fn data(namespace: &str, name: &str, value: &str) -> Value {
    merged(config_map(namespace, name), json!({"data": {"key": value}}))
}

pub fn volume_claim(namespace: &str) -> Value {
    let spec = json!({"accessModes": ["ReadWriteOnce"], "resources": {"requests": {"storage": "1Gi"}}});
    merged(object("v1", "PersistentVolumeClaim", namespace, "db"), json!({"spec": spec}))
}

/// Its claims are `data-NAME-0` and so on.
pub fn stateful_set(namespace: &str, name: &str, when_deleted: &str) -> Value {
    let spec = json!({
        "persistentVolumeClaimRetentionPolicy": {"whenDeleted": when_deleted},
        "volumeClaimTemplates": [{"metadata": {"name": "data"}, "spec": volume_claim("")["spec"]}],
    });
    merged(deployment(namespace, name, name), json!({"kind": "StatefulSet", "spec": spec}))
}

pub fn annotated(object: Value, key: &str, value: &str) -> Value {
    merged(object, json!({"metadata": {"annotations": {key: value}}}))
}

pub fn kept(object: Value) -> Value {
    annotated(object, "helm.sh/resource-policy", "keep")
}

pub fn write(folder: &Path, name: &str, text: impl AsRef<[u8]>) -> String {
    let path = folder.join(name);
    fs::create_dir_all(path.parent().unwrap()).unwrap();
    fs::write(&path, text).unwrap();
    path.display().to_string()
}

pub fn stream(objects: &[Value]) -> String {
    objects.iter().map(|object| format!("---\n{}", serde_saphyr::to_string(object).unwrap())).collect()
}

/// `helm upgrade --install` of `NAMESPACE/NAME`.
pub fn deploy(cluster: &Cluster, helm: Helm, release: &str, objects: &[Value]) -> Output {
    deploy_chart(cluster, helm, release, &Chart::new(objects), &[])
}

pub fn deploy_chart(cluster: &Cluster, helm: Helm, release: &str, chart: &Chart, flags: &[&str]) -> Output {
    let (namespace, name) = release.split_once('/').unwrap();
    cluster.helm(helm, &[&["upgrade", "--install", name, chart.path(), "-n", namespace], flags].concat())
}

/// Saves the output of `helm template`, and returns its path.
pub fn template(cluster: &Cluster, helm: Helm, release: &str, chart: &Chart) -> String {
    let (namespace, name) = release.split_once('/').unwrap();
    let output = cluster.helm(helm, &["template", name, chart.path(), "-n", namespace, "--include-crds"]);
    output.ok();
    write(cluster.folder(), "rendered.yaml", output.stdout)
}

/// Puts titledeed and the pinned programs on the PATH of a command.
pub fn with_path(mut command: Command) -> Command {
    command.env("PATH", search_path(None));
    command
}

/// Runs a suggested command as a user would.
pub fn shell(cluster: &Cluster, line: &str) -> Output {
    run(with_path(cluster.command("sh")).args(["-c", line]))
}

/// A kubeconfig whose user may use only these verbs, on Secrets and ConfigMaps in one namespace.
pub fn confined(cluster: &Cluster, namespace: &str, name: &str, verbs: &[&str]) -> String {
    let rbac = "rbac.authorization.k8s.io/v1";
    let rules =
        json!({"rules": [{"apiGroups": [""], "resources": ["secrets", "configmaps"], "verbs": verbs}]});
    let binding = json!({
        "roleRef": {"apiGroup": "rbac.authorization.k8s.io", "kind": "Role", "name": name},
        "subjects": [{"kind": "ServiceAccount", "name": name, "namespace": namespace}],
    });
    cluster.create(&object("v1", "ServiceAccount", namespace, name)).ok();
    cluster.create(&merged(object(rbac, "Role", namespace, name), rules)).ok();
    cluster.create(&merged(object(rbac, "RoleBinding", namespace, name), binding)).ok();
    let path = cluster.kubeconfig_for(namespace, name, &cluster.url).display().to_string();
    let can = ["auth", "can-i", verbs[0], "configmaps", "-n", namespace, "--kubeconfig", &path];
    eventually("the role is in force", || cluster.kubectl(&can).succeeded());
    path
}

/// By name, because the API server orders them by the second in which each wrote.
pub fn managers(object: &Value) -> Vec<&str> {
    let entries = object["metadata"]["managedFields"].as_array().into_iter().flatten();
    let mut names: Vec<_> = entries.map(|entry| entry["manager"].as_str().unwrap()).collect();
    names.sort_unstable();
    names
}
