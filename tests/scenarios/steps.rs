//! The steps that scenarios are made of.

use std::{
    sync::atomic::{AtomicU32, Ordering},
    time::Duration,
};

use base64::{Engine, prelude::BASE64_STANDARD};
pub use serde_json::{Value, json};

pub use crate::support::*;

/// How soon backfill must act.
pub const BACKFILL: Duration = Duration::from_secs(10);
pub const NOT_OWNED: &str = "invalid ownership metadata";
pub const KEEP: &str = "helm.sh/resource-policy";
pub const IGNORE: &str = "titledeed.dev/ignore";
pub const TRANSFER_TO: &str = "titledeed.dev/transfer-to";

pub struct Release<'a> {
    cluster: &'a Cluster,
    helm: Helm,
    pub namespace: String,
    pub name: String,
}

impl Cluster {
    /// Makes the namespace, but installs nothing yet.
    pub fn release(&self, helm: Helm, namespace: &str, name: &str) -> Release<'_> {
        self.namespace(namespace);
        Release { cluster: self, helm, namespace: namespace.into(), name: name.into() }
    }

    /// Applies a policy, and returns its status once titledeed has written it.
    pub fn declare(&self, name: &str, spec: Value) -> Value {
        let applied = self.force().apply(&policy(name, spec)).ok();
        eventually_some("the policy has a status", || {
            let status = self.get(&applied).ok()["status"].take();
            (status["conditions"][0]["observedGeneration"] == applied["metadata"]["generation"])
                .then_some(status)
        })
    }

    /// Returns once titledeed has seen every earlier change to a Secret record. A watch keeps order, so
    /// this adds a corrupt record and waits for it to be counted.
    pub fn catch_up(&self, server: &Server) {
        static SERIAL: AtomicU32 = AtomicU32::new(0);
        let count = || server.metric("titledeed_undecodable_records_total", &[]);
        let before = count();
        let name = format!("default/marker{}", SERIAL.fetch_add(1, Ordering::Relaxed));
        self.create(&merged(record("default", &name, "failed", &[]), json!({"data": {"release": ""}}))).ok();
        eventually("the cache has caught up", || count() > before);
    }

    pub fn owner_of(&self, object: &Value) -> Option<String> {
        owner(&self.get(object).ok())
    }

    pub fn uid(&self, object: &Value) -> Value {
        self.get(object).ok()["metadata"]["uid"].take()
    }

    pub fn annotate(&self, object: &Value, key: &str, value: impl Into<Value>) -> Reply {
        self.manager("kubectl-annotate")
            .patch(object, json!({"metadata": {"annotations": {key: value.into()}}}))
    }

    /// What an operator does: delete it if it is there, and make its own copy.
    pub fn recreate(&self, object: &Value) -> Reply {
        let _absent_is_fine = self.delete(object);
        self.manager("operator").create(object)
    }
}

impl Release<'_> {
    pub fn id(&self) -> String {
        format!("{}/{}", self.namespace, self.name)
    }

    pub fn run(&self, verb: &str, args: &[&str]) -> Output {
        self.cluster.helm(self.helm, &[&[verb, &self.name, "-n", &self.namespace], args].concat())
    }

    pub fn install(&self, objects: &[&Value]) -> Output {
        self.with_chart("install", objects, &[])
    }

    pub fn upgrade(&self, objects: &[&Value]) -> Output {
        self.with_chart("upgrade", objects, &[])
    }

    pub fn uninstall(&self) -> Output {
        self.run("uninstall", &[])
    }

    /// Installs as Flux does by default.
    pub fn take(&self, objects: &[&Value]) -> Output {
        let flags: &[_] = if self.helm == Helm::V4 {
            &["--take-ownership", "--force-conflicts"]
        } else {
            &["--take-ownership"]
        };
        self.with_chart("install", objects, flags)
    }

    pub fn with_chart(&self, verb: &str, objects: &[&Value], flags: &[&str]) -> Output {
        let chart = Chart::new(&objects.iter().copied().cloned().collect::<Vec<_>>());
        self.run(verb, &[&[chart.path(), "--disable-openapi-validation"], flags].concat())
    }

    pub fn records(&self) -> Vec<Value> {
        self.cluster.list("v1", "Secret", &self.namespace, &format!("owner=helm,name={}", self.name))
    }

    /// The entry of a policy that gives `object` to this release.
    pub fn claim(&self, object: &Value) -> Value {
        let group = object["apiVersion"].as_str().unwrap().split_once('/').map_or("", |(group, _)| group);
        let meta = &object["metadata"];
        let kind = &object["kind"];
        let namespace = meta["namespace"].as_str().unwrap_or_default();
        json!({
            "object": {"group": group, "kind": kind, "namespace": namespace, "name": meta["name"]},
            "release": {"name": self.name, "namespace": self.namespace},
        })
    }

    /// A ConfigMap in the release's namespace.
    pub fn config(&self, name: &str, data: Value) -> Value {
        merged(config_map(&self.namespace, name), json!({"data": data}))
    }
}

/// Each Helm, with a name of its own for namespaces and cluster-scoped objects.
pub fn each_helm(prefix: &str) -> [(Helm, String); 2] {
    Helm::BOTH.map(|helm| (helm, format!("{prefix}-{}", helm.program())))
}

pub fn annotated(object: &Value, key: &str, value: &str) -> Value {
    merged(object.clone(), json!({"metadata": {"annotations": {key: value}}}))
}

pub fn labelled(object: &Value, key: &str, value: &str) -> Value {
    merged(object.clone(), json!({"metadata": {"labels": {key: value}}}))
}

/// A first revision of `release` (NAMESPACE/NAME), written by hand into `storage`.
pub fn record(storage: &str, release: &str, status: &str, objects: &[&Value]) -> Value {
    let (namespace, name) = release.split_once('/').unwrap();
    let manifest: String = objects.iter().map(|object| format!("---\n{object}\n")).collect();
    let body = json!({"name": name, "namespace": namespace, "version": 1, "manifest": manifest, "info": {"status": status}});
    let fields = json!({
        "type": "helm.sh/release.v1",
        "metadata": {"labels": {"owner": "helm", "name": name, "version": "1", "status": status}},
        "data": {"release": BASE64_STANDARD.encode(BASE64_STANDARD.encode(body.to_string()))},
    });
    merged(object("v1", "Secret", storage, &format!("sh.helm.release.v1.{name}.v1")), fields)
}

pub fn decisions(server: &Server, rule: &str, outcome: &str) -> f64 {
    server.metric("titledeed_decisions_total", &[("rule", rule), ("outcome", outcome)])
}
