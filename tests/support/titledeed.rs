//! titledeed as the chart would run it, with a local process in place of the pod.

use std::{
    ops::{Deref, DerefMut},
    path::{Path, PathBuf},
    sync::{
        Arc,
        atomic::{AtomicU32, Ordering},
    },
};

use base64::{Engine, prelude::BASE64_STANDARD};
use serde_json::{Value, json};

use super::{
    Api, Authority, Cluster, Proxy, Server, command, eventually, find, free_port, merged, object, render,
};

pub const NAMESPACE: &str = "titledeed";

/// Dereferences to the `Server` that the API server calls. Dropping it leaves the webhooks registered.
pub struct Titledeed {
    server: Server,
    api: Api,
    kubeconfig: PathBuf,
    rendered: Vec<Value>,
}

impl Cluster {
    /// Runs the chart with these values. Returns once titledeed is ready and its webhooks are in force.
    pub fn titledeed(&self, values: Value) -> Titledeed {
        self.titledeed_at(&self.url, &values)
    }

    /// The same, with titledeed's own requests going through a proxy.
    pub fn titledeed_behind_proxy(&self, values: Value) -> (Titledeed, Proxy) {
        let proxy = Proxy::start(self);
        (self.titledeed_at(&proxy.url, &values), proxy)
    }

    fn titledeed_at(&self, url: &str, values: &Value) -> Titledeed {
        let rendered = render(values);
        apply_prerequisites(self, &rendered);
        let kubeconfig = self.kubeconfig_for(NAMESPACE, "titledeed", url);
        let server = start(&rendered, &kubeconfig, &self.authority, [free_port(), free_port()]);
        let titledeed = Titledeed { server, api: self.api.clone(), kubeconfig, rendered };
        titledeed.route_to(&titledeed.server);
        titledeed
    }
}

impl Titledeed {
    /// A further replica, ready. It gets no calls until `route_to`.
    pub fn replica(&self) -> Server {
        start(&self.rendered, &self.kubeconfig, &self.authority, [free_port(), free_port()])
    }

    /// Restarts with other values, which replace the earlier ones. Logs and metrics start afresh.
    pub fn reconfigure(&mut self, values: Value) {
        self.server.kill();
        let rendered = render(&values);
        for old in self.rendered.iter().filter(|old| is_prerequisite(old)) {
            if !rendered.iter().any(|new| new["kind"] == old["kind"] && new["metadata"] == old["metadata"]) {
                self.api.delete(old).ok();
            }
        }
        apply_prerequisites(&self.api, &rendered);
        self.server = start(&rendered, &self.kubeconfig, &self.authority, [self.port, self.admin_port]);
        self.rendered = rendered;
        self.route_to(&self.server);
    }

    /// Registers the rendered webhooks, with only `clientConfig` changed.
    pub fn route_to(&self, server: &Server) {
        let bundle = BASE64_STANDARD.encode(server.authority.pem());
        for mut configuration in self.rendered.iter().filter(|it| is_webhook_configuration(it)).cloned() {
            for webhook in configuration["webhooks"].as_array_mut().unwrap() {
                let url = server.url(webhook["clientConfig"]["service"]["path"].as_str().unwrap());
                webhook["clientConfig"] = json!({"url": url, "caBundle": bundle});
            }
            self.api.force().apply(&configuration).ok();
        }
        self.api.wait_for_webhook_changes();
    }

    /// Removes the webhooks and stops the process.
    pub fn uninstall(self) {
        for configuration in self.rendered.iter().filter(|it| is_webhook_configuration(it)) {
            self.api.delete(configuration).ok();
        }
        self.api.wait_for_webhook_changes();
    }
}

impl Api {
    /// Returns once every earlier change to a webhook configuration is in force.
    ///
    /// The API server takes changes in order, so this registers a marker and waits for its effect. The
    /// marker's condition always fails to evaluate, which rejects the probe without calling anything.
    pub fn wait_for_webhook_changes(&self) {
        static SERIAL: AtomicU32 = AtomicU32::new(0);
        let name = format!("marker{}", SERIAL.fetch_add(1, Ordering::Relaxed));
        let labels = json!({"marker": name});
        let probe =
            merged(object("v1", "LimitRange", "default", &name), json!({"metadata": {"labels": labels}}));
        let webhook = json!({
            "name": "marker.titledeed.test",
            "admissionReviewVersions": ["v1"],
            "sideEffects": "None",
            "clientConfig": {"url": self.url},
            "objectSelector": {"matchLabels": labels},
            "rules": [{"apiGroups": [""], "apiVersions": ["v1"], "resources": ["limitranges"], "operations": ["CREATE"]}],
            "matchConditions": [{"name": "fails", "expression": "object.noSuchField == 1"}],
        });
        for kind in ["ValidatingWebhookConfiguration", "MutatingWebhookConfiguration"] {
            let marker = object("admissionregistration.k8s.io/v1", kind, "", &name);
            self.create(&merged(marker.clone(), json!({"webhooks": [webhook]}))).ok();
            let rejected = || self.dry_run().create(&probe).message().contains("noSuchField");
            eventually("the marker webhook is in force", rejected);
            self.delete(&marker).ok();
            eventually("the marker webhook is gone", || !rejected());
        }
    }
}

impl Deref for Titledeed {
    type Target = Server;

    fn deref(&self) -> &Server {
        &self.server
    }
}

impl DerefMut for Titledeed {
    fn deref_mut(&mut self) -> &mut Server {
        &mut self.server
    }
}

pub fn is_webhook_configuration(object: &Value) -> bool {
    object["apiVersion"] == "admissionregistration.k8s.io/v1"
}

/// The Deployment's arguments, less the flags that start with one of `except`.
pub fn container_args(deployment: &Value, except: &[&str]) -> Vec<String> {
    let container = &deployment["spec"]["template"]["spec"]["containers"][0];
    let mut variables = container["env"].as_array().unwrap().iter().map(|it| it["name"].as_str().unwrap());
    assert!(
        variables.all(|name| name.starts_with("TITLEDEED_POD_")),
        "pass the new variable on to the process"
    );
    let args = container["args"].as_array().unwrap().iter().map(|arg| arg.as_str().unwrap().to_owned());
    args.filter(|arg| !except.iter().any(|flag| arg.starts_with(flag))).collect()
}

fn is_prerequisite(object: &Value) -> bool {
    object["apiVersion"] == "rbac.authorization.k8s.io/v1"
        || object["kind"] == "ServiceAccount"
        || object["kind"] == "OwnershipPolicy"
        || object["kind"] == "FlowSchema"
        // Nothing runs it, but the commands read the webhook's settings from it.
        || object["kind"] == "Deployment"
}

fn apply_prerequisites(api: &Api, rendered: &[Value]) {
    api.namespace(NAMESPACE);
    api.install_crds(std::slice::from_ref(find(rendered, "CustomResourceDefinition")));
    for object in rendered.iter().filter(|object| is_prerequisite(object)) {
        api.force().apply(object).ok();
    }
}

fn start(rendered: &[Value], kubeconfig: &Path, authority: &Arc<Authority>, ports: [u16; 2]) -> Server {
    let overridden = ["--listen", "--admin-listen", "--tls-", "--shutdown-delay"];
    let mut serve = command("titledeed");
    serve
        .args(container_args(find(rendered, "Deployment"), &overridden))
        .env("TITLEDEED_KUBECONFIG", kubeconfig);
    let mut server = Server::spawn(serve, authority.clone(), ports);
    server.wait_until_ready();
    server
}
