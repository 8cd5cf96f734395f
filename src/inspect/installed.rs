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

pub struct Installed {
    pub webhook: Webhook,
    pub namespace: String,
    /// The container that runs it, if any does. An error says why that is unknown.
    pub container: Result<Option<Value>, String>,
}

pub fn items<'a>(value: &'a Value, pointer: &str) -> impl Iterator<Item = &'a Value> + use<'a> {
    value.pointer(pointer).and_then(Value::as_array).into_iter().flatten()
}

/// `namespace` is where to look if the webhook's registration does not say.
pub async fn find(api: &Api, namespace: &str) -> Installed {
    let query = Query {
        labels: format!("app.kubernetes.io/name={NAME}"),
        metadata_only: false,
        ..Query::metadata(CONFIGURATION)
    };
    let registered = api
        .list(&query)
        .await
        .map(|all| all.iter().find_map(|json| serde_json::from_slice::<Value>(json).ok()));
    let service = registered
        .iter()
        .flatten()
        .find_map(|it| it.pointer("/webhooks/0/clientConfig/service/namespace")?.as_str());
    let namespace = service.unwrap_or(namespace).to_owned();
    let webhook = match &registered {
        Ok(Some(configuration)) => Webhook::Installed(resources(configuration)),
        // The chart's CRD shows to anyone that it has been installed at some time.
        Err(_) if api.discovery().get(&POLICY).is_some() => Webhook::Unknown,
        _ => Webhook::Absent,
    };
    let container = match api.get(&DEPLOYMENT.key(&namespace, NAME)).await {
        Ok(Some(json)) => {
            let deployment = serde_json::from_slice(&json).unwrap_or_default();
            let mut containers = items(&deployment, "/spec/template/spec/containers");
            Ok(containers.find(|it| it.get("name").is_some_and(|name| name == NAME)).cloned())
        }
        _ if webhook == Webhook::Absent => Ok(None),
        Ok(None) => Err(format!("there is no Deployment {namespace}/{NAME}")),
        Err(ApiError { code: 403, action, .. }) => Err(format!("no permission to {action}")),
        Err(error) => Err(error.to_string()),
    };
    Installed { webhook, namespace, container }
}

fn resources(configuration: &Value) -> BTreeSet<String> {
    let texts = |rule, field| items(rule, field).filter_map(Value::as_str);
    let named = |rule| {
        texts(rule, "/apiGroups").flat_map(move |group| {
            texts(rule, "/resources").map(move |it| format!("{it}.{group}").trim_end_matches('.').into())
        })
    };
    items(configuration, "/webhooks").flat_map(|webhook| items(webhook, "/rules")).flat_map(named).collect()
}
