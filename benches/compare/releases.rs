//! A chart's objects, and the records in which Helm stores them.

use std::io::Write;

use base64::{Engine, prelude::BASE64_STANDARD};
use flate2::{Compression, write::GzEncoder};
use serde_json::{Value, json};
use sha2::{Digest, Sha256};

use crate::{
    reviews::settings,
    support::{merged, object},
};

pub const OBJECTS: usize = 30;
const KINDS: [(&str, &str); 5] = [
    ("v1", "ConfigMap"),
    ("apps/v1", "Deployment"),
    ("v1", "Service"),
    ("v1", "Secret"),
    ("v1", "ServiceAccount"),
];

/// Bytes that do not compress.
fn noise(seed: &str, bytes: usize) -> String {
    let blocks = (0..bytes / 32).flat_map(|n| Sha256::digest(format!("{seed}{n}")));
    BASE64_STANDARD.encode(blocks.collect::<Vec<_>>())
}

pub struct Release {
    pub namespace: String,
    pub name: String,
}

impl Release {
    pub fn id(&self) -> String {
        format!("{}/{}", self.namespace, self.name)
    }

    /// The five kinds in turn, starting with a ConfigMap.
    pub fn object(&self, position: usize) -> Value {
        let ((api_version, kind), name) =
            (KINDS[position % KINDS.len()], format!("{}-part-{position}", self.name));
        let selector = json!({"app.kubernetes.io/instance": self.name, "app.kubernetes.io/component": name});
        let container = json!({
            "name": "app",
            "image": "registry.example/app:1.2.3",
            "ports": [{"name": "http", "containerPort": 8080}],
            "envFrom": [{"configMapRef": {"name": name}}, {"secretRef": {"name": name}}],
            "readinessProbe": {"httpGet": {"path": "/ready", "port": "http"}},
            "resources": {"requests": {"cpu": "100m", "memory": "128Mi"}, "limits": {"memory": "256Mi"}},
        });
        let pod = json!({"metadata": {"labels": selector}, "spec": {"containers": [container]}});
        let body = match kind {
            "ConfigMap" => json!({"data": {"app.conf": settings(1000)}}),
            "Deployment" => {
                json!({"spec": {"replicas": 2, "selector": {"matchLabels": selector}, "template": pod}})
            }
            "Service" => {
                json!({"spec": {"clusterIP": "None", "selector": selector, "ports": [{"port": 8080}]}})
            }
            "Secret" => json!({"data": {"token": noise(&name, 64)}}),
            _ => json!({"automountServiceAccountToken": false}),
        };
        let labels =
            merged(selector, json!({"helm.sh/chart": "app-1.2.3", "app.kubernetes.io/version": "1.2.3"}));
        let metadata = json!({"metadata": {"labels": labels, "annotations": {"revision": "r1"}}});
        merged(merged(object(api_version, kind, &self.namespace, &name), metadata), body)
    }

    pub fn manifest(&self) -> String {
        let document = |position| {
            let yaml = serde_saphyr::to_string(&self.object(position)).unwrap();
            format!("---\n# Source: app/templates/part-{position}.yaml\n{yaml}")
        };
        (0..OBJECTS).map(document).collect()
    }

    /// A record's JSON. It embeds the chart, here templates as large as what they render.
    fn stored(&self, manifest: &str, revision: usize, status: &str) -> Value {
        let templates = json!([{"name": "templates/all.yaml", "data": BASE64_STANDARD.encode(manifest)}]);
        json!({
            "name": self.name,
            "namespace": self.namespace,
            "version": revision,
            "info": {"status": status, "deleted": ""},
            "chart": {"metadata": {"name": "app", "version": "1.2.3"}, "templates": templates},
            "config": {"replicas": 2},
            "manifest": manifest,
        })
    }

    pub fn record(&self, manifest: &str, revision: usize, status: &str) -> Value {
        let packed = pack(&self.stored(manifest, revision, status));
        let name = format!("sh.helm.release.v1.{}.v{revision}", self.name);
        let labels =
            json!({"owner": "helm", "name": self.name, "status": status, "version": revision.to_string()});
        let data = json!({"release": BASE64_STANDARD.encode(packed)});
        let fields = json!({"type": "helm.sh/release.v1", "metadata": {"labels": labels}, "data": data});
        merged(object("v1", "Secret", &self.namespace, &name), fields)
    }
}

fn pack(stored: &Value) -> String {
    let mut gzip = GzEncoder::new(Vec::new(), Compression::default());
    gzip.write_all(stored.to_string().as_bytes()).unwrap();
    BASE64_STANDARD.encode(gzip.finish().unwrap())
}
