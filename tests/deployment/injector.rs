//! Stands in for cert-manager's CA injector. `tests/controllers` runs the real one.

use base64::{Engine, prelude::BASE64_STANDARD};
use serde_json::{Value, json};

use crate::support::*;

/// Gives the CA to each of titledeed's webhooks that lacks one, by a server-side apply as the injector does.
pub fn inject(api: &Api, ca: &str) {
    for kind in ["MutatingWebhookConfiguration", "ValidatingWebhookConfiguration"] {
        let api_version = "admissionregistration.k8s.io/v1";
        for stored in api.list(api_version, kind, "", "app.kubernetes.io/name=titledeed") {
            let webhooks = stored["webhooks"].as_array().unwrap();
            if webhooks.iter().any(|webhook| webhook["clientConfig"]["caBundle"].is_null()) {
                let entry = |webhook: &Value| json!({"name": webhook["name"], "clientConfig": {"caBundle": BASE64_STANDARD.encode(ca)}});
                let name = object(api_version, kind, "", stored["metadata"]["name"].as_str().unwrap());
                let entries = json!({"webhooks": webhooks.iter().map(entry).collect::<Value>()});
                api.manager("cert-manager-cainjector").force().apply(&merged(name, entries)).ok();
            }
        }
    }
}
