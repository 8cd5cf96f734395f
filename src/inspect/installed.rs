//! Finds the webhook that is installed, so that a command's verdict agrees with it.

use std::collections::BTreeSet;

use k8s_openapi::api::admissionregistration::v1::ValidatingWebhookConfiguration;
use serde::Deserialize;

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
    pub container: Result<Option<WebhookContainer>, String>,
}

#[derive(Default, Deserialize)]
#[serde(default)]
pub struct WebhookContainer {
    name: String,
    pub args: Vec<String>,
    env: Vec<ContainerVariable>,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct ContainerVariable {
    name: String,
    /// None if the variable has a `valueFrom`.
    value: Option<String>,
}

impl WebhookContainer {
    /// The value of an environment variable, if the Deployment itself gives it.
    pub fn variable(&self, name: &str) -> Option<&str> {
        let mut variables = self.env.iter().filter(|variable| variable.name == name);
        variables.find_map(|variable| variable.value.as_deref())
    }
}

/// `namespace` is where to look if the webhook's registration does not say.
pub async fn find(api: &Api, namespace: &str) -> InstalledWebhook {
    let query = Query {
        labels: format!("app.kubernetes.io/name={NAME}"),
        metadata_only: false,
        ..Query::metadata(CONFIGURATION)
    };
    let registered = api.list(&query).await.map(|configurations| {
        configurations
            .iter()
            .find_map(|json| serde_json::from_slice::<ValidatingWebhookConfiguration>(json).ok())
    });
    let service = registered.iter().flatten().find_map(service_namespace);
    let namespace = service.unwrap_or(namespace).to_owned();
    let webhook = match &registered {
        Ok(Some(configuration)) => Webhook::Installed(resources(configuration)),
        // Any user can see the chart's CRD, which shows that the webhook was installed at some time.
        Err(_) if api.discovery().get(&POLICY).is_some() => Webhook::Unknown,
        _ => Webhook::Absent,
    };
    let container = match api.get(&DEPLOYMENT.key(&namespace, NAME)).await {
        Ok(Some(json)) => Ok(container_in(&json)),
        _ if webhook == Webhook::Absent => Ok(None),
        Ok(None) => Err(format!("there is no Deployment {namespace}/{NAME}")),
        Err(ApiError { code: 403, action, .. }) => Err(format!("no permission to {action}")),
        Err(error) => Err(error.to_string()),
    };
    InstalledWebhook { webhook, namespace, container }
}

fn container_in(deployment: &[u8]) -> Option<WebhookContainer> {
    let deployment: serde_json::Value = serde_json::from_slice(deployment).ok()?;
    let containers = deployment.pointer("/spec/template/spec/containers")?;
    let containers = Vec::<WebhookContainer>::deserialize(containers).ok()?;
    containers.into_iter().find(|container| container.name == NAME)
}

/// None if the webhook is registered by URL.
fn service_namespace(configuration: &ValidatingWebhookConfiguration) -> Option<&str> {
    let first = configuration.webhooks.as_ref()?.first()?;
    Some(&first.client_config.service.as_ref()?.namespace)
}

/// The resources for which the webhook is registered, as `PLURAL.GROUP`.
fn resources(configuration: &ValidatingWebhookConfiguration) -> BTreeSet<String> {
    let mut resources = BTreeSet::new();
    let webhooks = configuration.webhooks.iter().flatten();
    for rule in webhooks.flat_map(|webhook| webhook.rules.iter().flatten()) {
        for group in rule.api_groups.iter().flatten() {
            for plural in rule.resources.iter().flatten() {
                resources.insert(format!("{plural}.{group}").trim_end_matches('.').into());
            }
        }
    }
    resources
}
