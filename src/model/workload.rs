//! The parts of workloads, and of the Services in front of them, that say which pods and claims are theirs.

use std::collections::{BTreeMap, BTreeSet};

use k8s_openapi::apimachinery::pkg::apis::meta::v1::LabelSelector;
use kube::core::{Selector, SelectorExt};
use serde::{Deserialize, Deserializer};
use serde_json::Value;

use super::object::Kind;

pub const DEPLOYMENT: Kind = Kind::known("apps", "Deployment");
pub const REPLICA_SET: Kind = Kind::known("apps", "ReplicaSet");
pub const CONTROLLER_REVISION: Kind = Kind::known("apps", "ControllerRevision");
pub const JOB: Kind = Kind::known("batch", "Job");
pub const POD: Kind = Kind::known("", "Pod");
pub const SERVICE: Kind = Kind::known("", "Service");

pub type Labels = BTreeMap<String, String>;

/// New values for some labels. None removes the label.
pub type LabelChanges = BTreeMap<String, Option<String>>;

/// The `spec` of a Deployment, StatefulSet, DaemonSet or ReplicaSet.
#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct Workload {
    pub replicas: Option<i64>,
    #[serde(deserialize_with = "or_default")]
    selector: LabelSelector,
    #[serde(deserialize_with = "or_default")]
    template: Template,
    #[serde(deserialize_with = "or_default")]
    volume_claim_templates: Vec<Template>,
    #[serde(deserialize_with = "or_default")]
    persistent_volume_claim_retention_policy: ClaimRetentionPolicy,
    #[serde(deserialize_with = "or_default")]
    ordinals: OrdinalsSpec,
}

/// A pod template or a volume claim template.
#[derive(Default, Deserialize)]
#[serde(default)]
struct Template {
    #[serde(deserialize_with = "or_default")]
    metadata: TemplateMetadata,
    spec: Value,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct TemplateMetadata {
    #[serde(deserialize_with = "or_default")]
    name: String,
    #[serde(deserialize_with = "labels")]
    labels: Labels,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct ClaimRetentionPolicy {
    when_scaled: Option<String>,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct OrdinalsSpec {
    start: Option<i64>,
}

/// A chart often leaves a field null, and the API server reads that as omitted.
fn or_default<'de, D: Deserializer<'de>, T: Deserialize<'de> + Default>(from: D) -> Result<T, D::Error> {
    Ok(Option::deserialize(from)?.unwrap_or_default())
}

fn labels<'de, D: Deserializer<'de>>(from: D) -> Result<Labels, D::Error> {
    let labels: LabelChanges = or_default(from)?;
    Ok(labels.into_iter().map(|(key, value)| (key, value.unwrap_or_default())).collect())
}

impl Workload {
    /// None if a field has the wrong type.
    pub fn of(object: &Value) -> Option<Self> {
        Self::deserialize(object.get("spec")?).ok()
    }

    pub fn pod_labels(&self) -> &Labels {
        &self.template.metadata.labels
    }

    /// The keys of the labels that the workload's selector tests.
    pub fn selector_keys(&self) -> BTreeSet<&String> {
        let expressions = self.selector.match_expressions.iter().flatten().map(|expression| &expression.key);
        self.selector.match_labels.iter().flat_map(Labels::keys).chain(expressions).collect()
    }

    pub fn selects(&self, labels: &Labels) -> bool {
        Selector::try_from(self.selector.clone()).is_ok_and(|selector| selector.matches(labels))
    }

    /// The name of each claim template, with the size that it asks for.
    pub fn claim_sizes(&self) -> BTreeMap<&str, &Value> {
        let templates = self.volume_claim_templates.iter();
        templates.map(|template| (template.metadata.name.as_str(), requested_size(&template.spec))).collect()
    }

    pub fn deletes_claims_when_scaled(&self) -> bool {
        self.persistent_volume_claim_retention_policy.when_scaled.as_deref() == Some("Delete")
    }

    /// The number in the name of a StatefulSet's first pod.
    pub fn first_ordinal(&self) -> i64 {
        self.ordinals.start.unwrap_or(0)
    }
}

/// The size that the `spec` of a volume claim asks for, or null.
pub fn requested_size(spec: &Value) -> &Value {
    spec.pointer("/resources/requests/storage").unwrap_or(&Value::Null)
}

/// A Service's selector. Empty if the Service selects no pods.
pub fn service_selector(service: &Value) -> Labels {
    service.pointer("/spec/selector").and_then(|selector| labels(selector).ok()).unwrap_or_default()
}

pub fn service_selects(selector: &Labels, labels: &Labels) -> bool {
    !selector.is_empty() && selector.iter().all(|(key, value)| labels.get(key) == Some(value))
}

pub fn relabelled(labels: &Labels, changes: &LabelChanges) -> Labels {
    let mut labels = labels.clone();
    for (key, value) in changes {
        match value {
            Some(value) => labels.insert(key.clone(), value.clone()),
            None => labels.remove(key),
        };
    }
    labels
}

pub fn job_has_finished(job: &Value) -> bool {
    #[derive(Deserialize)]
    struct JobCondition {
        r#type: String,
        status: String,
    }
    let conditions =
        job.pointer("/status/conditions").and_then(|all| Vec::<JobCondition>::deserialize(all).ok());
    let mut conditions = conditions.into_iter().flatten();
    conditions
        .any(|condition| condition.status == "True" && matches!(&*condition.r#type, "Complete" | "Failed"))
}
