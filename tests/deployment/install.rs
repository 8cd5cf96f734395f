//! The chart installed by Helm, with this file in the role of the kubelet.

use std::{fs, path::PathBuf, process::Command};

use base64::{Engine, prelude::BASE64_STANDARD};
use serde_json::{Value, json};

pub use crate::traffic::{claimed, with_claims};
use crate::{balancer::Balancer, support::*};

/// With no kube-proxy, a cluster IP leads nowhere that is ours. This keeps the Service's DNS name.
const LOOPBACK_SERVICE: &str = "apiVersion: v1
kind: Service
metadata: {name: titledeed}
spec: {type: ExternalName, externalName: localhost}
";

pub struct Install {
    pub balancer: Balancer,
    pub cluster: Cluster,
    helm: Helm,
    chart: PathBuf,
}

impl Install {
    pub fn new(helm: Helm, values: Value) -> Self {
        Self::on(Cluster::start(), helm, values)
    }

    /// Also creates the namespace `app`. Starts no replica.
    pub fn on(cluster: Cluster, helm: Helm, values: Value) -> Self {
        let chart = cluster.folder().join("chart");
        run(Command::new("cp").arg("-R").arg(repository().join("deploy/chart")).arg(&chart)).ok();
        fs::write(chart.join("templates/service.yaml"), LOOPBACK_SERVICE).unwrap();
        cluster.namespace("app");
        let install = Self { balancer: Balancer::start(), cluster, helm, chart };
        install.helm("install", values);
        install
    }

    /// `verb` is install or upgrade.
    pub fn helm(&self, verb: &str, values: Value) {
        let file = self.cluster.folder().join("values.json");
        fs::write(&file, merged(values, json!({"port": self.balancer.port})).to_string()).unwrap();
        let chart = self.chart.to_str().unwrap();
        let file = file.to_str().unwrap();
        let args = [verb, "titledeed", chart, "-n", NAMESPACE, "--create-namespace", "-f", file];
        self.cluster.helm(self.helm, &args).ok();
        self.cluster.wait_for_webhook_changes();
    }

    /// Starts a process as the stored Deployment describes it, and does not wait.
    pub fn spawn(&self, slot: usize) -> Server {
        self.spawn_via(slot, &self.cluster.url)
    }

    pub fn spawn_via(&self, slot: usize, api_url: &str) -> Server {
        let deployment = self.cluster.get(&object("apps/v1", "Deployment", NAMESPACE, "titledeed")).ok();
        let pod = &deployment["spec"]["template"]["spec"];
        let mut args = container_args(&deployment, &["--listen", "--admin-listen"]);
        if let Some(name) = pod["volumes"][0]["secret"]["secretName"].as_str() {
            let secret = self.cluster.get(&object("v1", "Secret", NAMESPACE, name)).ok();
            let folder = self.cluster.folder().join(format!("volume-{slot}"));
            Pair { cert: decode(&secret["data"]["tls.crt"]), key: decode(&secret["data"]["tls.key"]) }
                .write(&folder);
            let mount =
                format!("={}/", pod["containers"][0]["volumeMounts"][0]["mountPath"].as_str().unwrap());
            args = args.iter().map(|arg| arg.replace(&mount, &format!("={}/", folder.display()))).collect();
        }
        let account = pod["serviceAccountName"].as_str().unwrap();
        let mut serve = command("titledeed");
        serve
            .args(args)
            .env("TITLEDEED_KUBECONFIG", self.cluster.kubeconfig_for(NAMESPACE, account, api_url));
        Server::spawn(serve, self.cluster.authority.clone(), self.balancer.slots[slot])
    }

    /// Returns when the replica gets traffic.
    pub fn replica(&self, slot: usize) -> Server {
        let mut server = self.spawn(slot);
        self.wait_for(slot, &mut server);
        server
    }

    pub fn wait_for(&self, slot: usize, server: &mut Server) {
        server.wait_until_ready();
        self.balancer.wait_for(slot, "UP");
        self.cluster.wait_for_webhook_changes();
    }

    /// The issuer webhook fails closed, so this passes only if titledeed is reached and trusted.
    pub fn probe(&self) -> Reply {
        self.cluster.dry_run().create(&cluster_issuer("probe"))
    }

    pub fn configurations(&self) -> Vec<Value> {
        let list = |kind| self.cluster.list("admissionregistration.k8s.io/v1", kind, "", "");
        [list("MutatingWebhookConfiguration"), list("ValidatingWebhookConfiguration")].concat()
    }

    /// The `caBundle` that every webhook has, if they agree.
    pub fn bundle(&self) -> Option<String> {
        let configurations = self.configurations();
        let webhooks =
            configurations.iter().flat_map(|configuration| configuration["webhooks"].as_array().unwrap());
        let mut bundles: Vec<_> = webhooks.map(|webhook| &webhook["clientConfig"]["caBundle"]).collect();
        bundles.dedup();
        (bundles.len() == 1 && bundles[0].is_string()).then(|| decode(bundles[0]))
    }

    /// Overwrites every `caBundle`, as another controller would.
    pub fn set_bundle(&self, pem: Option<&str>) {
        for mut configuration in self.configurations() {
            configuration["metadata"]["resourceVersion"].take();
            for webhook in configuration["webhooks"].as_array_mut().unwrap() {
                webhook["clientConfig"]["caBundle"] = json!(pem.map(|pem| BASE64_STANDARD.encode(pem)));
            }
            self.cluster.replace(&configuration).ok();
        }
    }
}

pub fn certificate_secret() -> Value {
    object("v1", "Secret", NAMESPACE, "titledeed-tls")
}

pub fn decode(base64: &Value) -> String {
    String::from_utf8(BASE64_STANDARD.decode(base64.as_str().unwrap()).unwrap()).unwrap()
}
