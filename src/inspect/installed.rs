//! Finds the webhook that is installed, so that a command's verdict agrees with it.

use std::collections::BTreeSet;

use serde_json::Value;

use crate::{
    cluster::{Api, ApiError, Query},
    model::object::{Kind, POLICY},
    simulate::Webhook,
};

const CONFIGURATION: Kind = Kind::known("admissionregistration.k8s.io", "ValidatingWebhookConfiguration");
const DEPLOYMENT: Kind = Kind::known("apps", "Deployment");

/// The chart's name for its Deployment and container, and the label of all its objects.
const NAME: &str = "titledeed";

pub struct InstalledWebhook {
    pub webhook: Webhook,
    pub namespace: String,
    /// The webhook's container in its Deployment, if there is one. An error says why it could not be read.
    pub container: Result<Option<Value>, String>,
}

/// The items of the array at `pointer`. Empty if there is no such array.
pub fn items<'a>(value: &'a Value, pointer: &str) -> impl Iterator<Item = &'a Value> + use<'a> {
    value.pointer(pointer).and_then(Value::as_array).into_iter().flatten()
}

/// `namespace` is where to look if the webhook's registration does not say.
pub async fn find(api: &Api, namespace: &str) -> InstalledWebhook {
    let query = Query {
        labels: format!("app.kubernetes.io/name={NAME}"),
        metadata_only: false,
        ..Query::metadata(CONFIGURATION)
    };
    let registered = api
        .list(&query)
        .await
        .map(|all| all.iter().find_map(|json| serde_json::from_slice::<Value>(json).ok()));
    let service = registered.iter().flatten().find_map(|configuration| {
        configuration.pointer("/webhooks/0/clientConfig/service/namespace")?.as_str()
    });
    let namespace = service.unwrap_or(namespace).to_owned();
    let webhook = match &registered {
        Ok(Some(configuration)) => Webhook::Installed(resources(configuration)),
        // Any user can see the chart's CRD, which shows that the webhook was installed at some time.
        Err(_) if api.discovery().get(&POLICY).is_some() => Webhook::Unknown,
        _ => Webhook::Absent,
    };
    let container = match api.get(&DEPLOYMENT.key(&namespace, NAME)).await {
        Ok(Some(json)) => {
            let deployment = serde_json::from_slice(&json).unwrap_or_default();
            let mut containers = items(&deployment, "/spec/template/spec/containers");
            Ok(containers.find(|container| container.get("name").is_some_and(|name| name == NAME)).cloned())
        }
        _ if webhook == Webhook::Absent => Ok(None),
        Ok(None) => Err(format!("there is no Deployment {namespace}/{NAME}")),
        Err(ApiError { code: 403, action, .. }) => Err(format!("no permission to {action}")),
        Err(error) => Err(error.to_string()),
    };
    InstalledWebhook { webhook, namespace, container }
}

/// The resources for which the webhook is registered, as `PLURAL.GROUP`.
fn resources(configuration: &Value) -> BTreeSet<String> {
    let mut resources = BTreeSet::new();
    for rule in items(configuration, "/webhooks").flat_map(|webhook| items(webhook, "/rules")) {
        for group in items(rule, "/apiGroups").filter_map(Value::as_str) {
            for plural in items(rule, "/resources").filter_map(Value::as_str) {
                resources.insert(format!("{plural}.{group}").trim_end_matches('.').into());
            }
        }
    }
    resources
}
