//! The real garbage collector and the real controllers of workloads. With no kubelet, their pods stay pending.

use crate::support::*;

const CONTROLLERS: [&str; 8] = [
    "garbage-collector-controller",
    "deployment-controller",
    "replicaset-controller",
    "statefulset-controller",
    "daemonset-controller",
    "serviceaccount-controller",
    "persistentvolumeclaim-protection-controller",
    "clusterrole-aggregation-controller",
];

pub fn start(cluster: &Cluster) -> Process {
    // A DaemonSet makes a pod for each node.
    cluster.create(&object("v1", "Node", "", "idle")).ok();
    let node = object("v1", "Node", "", "idle");
    let labels = serde_json::json!({"kubernetes.io/os": "linux"});
    cluster.patch(&node, serde_json::json!({"metadata": {"labels": labels}, "spec": {"taints": null}})).ok();
    let mut command = command("kube-controller-manager");
    command.arg("--kubeconfig").arg(cluster.kubeconfig());
    command.arg(format!("--controllers={}", CONTROLLERS.join(",")));
    command.args(["--use-service-account-credentials", "--leader-elect=false", "--secure-port=0"]);
    Process::spawn(command, 10)
}
