//! Registers webhooks as production does.

use base64::{Engine, prelude::BASE64_STANDARD};
use serde_json::{Value, json};

use crate::support::*;

/// The chart's webhook configurations, behind a Service that names localhost. The API server calls a
/// Service with HTTP/1.1, as in production, but a loopback URL with HTTP/2.
pub fn configurations(cluster: &Cluster, titledeed: &Server) -> Vec<Value> {
    let spec = json!({"spec": {"type": "ExternalName", "externalName": "localhost"}});
    cluster.create(&merged(object("v1", "Service", NAMESPACE, "titledeed"), spec)).ok();
    let mut configurations: Vec<_> =
        render(&json!({})).into_iter().filter(is_webhook_configuration).collect();
    for webhook in configurations.iter_mut().flat_map(|it| it["webhooks"].as_array_mut().unwrap()) {
        webhook["clientConfig"]["service"]["port"] = titledeed.port.into();
        webhook["clientConfig"]["caBundle"] = BASE64_STANDARD.encode(titledeed.authority.pem()).into();
    }
    configurations
}

pub fn register(cluster: &Cluster, configurations: &[Value], present: bool) {
    for configuration in configurations {
        if cluster.exists(configuration) {
            cluster.delete(configuration).ok();
        }
        if present {
            cluster.create(configuration).ok();
        }
    }
    cluster.wait_for_webhook_changes();
}
