//! titledeed's pods, as the cluster shows them.

use reqwest::Method;
use serde_json::Value;

use crate::{
    cluster::{RealCluster, SLOW, TIMEOUT},
    support::*,
};

pub struct Pod(pub Value);

impl Pod {
    pub fn name(&self) -> &str {
        self.0["metadata"]["name"].as_str().unwrap()
    }

    pub fn container_status(&self) -> &Value {
        &self.0["status"]["containerStatuses"][0]
    }

    pub fn is_ready(&self) -> bool {
        self.container_status()["ready"] == true && self.0["metadata"]["deletionTimestamp"].is_null()
    }

    /// Where the API server passes requests on to one of the pod's ports.
    pub fn proxy_path(&self, scheme: &str, port: u16, path: &str) -> String {
        format!("/api/v1/namespaces/{NAMESPACE}/pods/{scheme}:{}:{port}/proxy{path}", self.name())
    }
}

impl RealCluster {
    /// Those that are shutting down too.
    pub fn pods(&self) -> Vec<Pod> {
        self.list("v1", "Pod", NAMESPACE, "app.kubernetes.io/name=titledeed").into_iter().map(Pod).collect()
    }

    /// A gauge that has no labels, if the pod answers.
    pub fn gauge(&self, pod: &Pod, name: &str) -> Option<f64> {
        let text =
            self.request(Method::GET, &pod.proxy_path("http", 8080, "/metrics")).send().ok()?.text().ok()?;
        text.lines().find_map(|line| line.strip_prefix(name)?.strip_prefix(' ')?.parse().ok())
    }

    /// Returns once the old pods are gone, and the API server's calls reach the new ones.
    pub fn wait_for_rollout(&self) {
        self.kubectl(&["-n", NAMESPACE, "rollout", "status", "deployment/titledeed", TIMEOUT]).ok();
        let deployment = self.get(&object("apps/v1", "Deployment", NAMESPACE, "titledeed")).ok();
        within(SLOW, "every pod is ready", || {
            let pods = self.pods();
            deployment["spec"]["replicas"] == pods.len() && pods.iter().all(Pod::is_ready)
        });
        // kube-proxy learns of ready pods a moment later. The webhook for issuers fails closed until then.
        eventually("the Service leads to titledeed", || self.create_issuer_dry().succeeded());
    }

    /// Replaces every pod, which also makes the API server check the certificate anew.
    pub fn restart_pods(&self) {
        self.kubectl(&["-n", NAMESPACE, "rollout", "restart", "deployment/titledeed"]).ok();
        self.wait_for_rollout();
    }

    pub fn create_issuer_dry(&self) -> Reply {
        self.dry_run().create(&cluster_issuer("probe"))
    }
}
