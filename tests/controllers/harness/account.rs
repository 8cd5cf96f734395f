//! The identity under which a controller runs.

use std::process::Command;

use serde_json::json;

use crate::support::*;

/// A program under a ServiceAccount of its name, which is a cluster administrator as Flux's and Argo CD's are.
pub fn administrator(cluster: &Cluster, namespace: &str, name: &str) -> Command {
    cluster.create(&object("v1", "ServiceAccount", namespace, name)).ok();
    let binding = json!({
        "roleRef": {"apiGroup": "rbac.authorization.k8s.io", "kind": "ClusterRole", "name": "cluster-admin"},
        "subjects": [{"kind": "ServiceAccount", "namespace": namespace, "name": name}],
    });
    cluster
        .create(&merged(object("rbac.authorization.k8s.io/v1", "ClusterRoleBinding", "", name), binding))
        .ok();

    let mut command = cluster.command(name);
    command.env("KUBECONFIG", cluster.kubeconfig_for(namespace, name, &cluster.url));
    command.env("TMPDIR", cluster.folder());
    command
}

/// The part of Kubernetes that finishes deletions. Without it, a deleted volume claim would never go.
pub fn collector(cluster: &Cluster) -> Process {
    let mut command = command("kube-controller-manager");
    command.arg("--kubeconfig").arg(cluster.kubeconfig()).args([
        "--controllers=garbage-collector-controller,persistentvolumeclaim-protection-controller",
        "--use-service-account-credentials",
        "--leader-elect=false",
        "--secure-port=0",
    ]);
    Process::spawn(command, 5)
}
