//! The flags that change what the rules decide. `serve` and the commands share them.

use std::time::Duration;

use clap::{Args, ValueEnum};
use k8s_openapi::apimachinery::pkg::apis::meta::v1::LabelSelector;
use kube::core::{Selector, SelectorExt};

use crate::{
    object::{CLUSTER_ISSUER, CONFIG_MAP, HELM_RELEASE, Kind, Metadata, ObjectKey},
    rules::Rule,
};

#[derive(Clone, Copy, Debug, PartialEq, Eq, ValueEnum)]
pub enum Mode {
    Enforce,
    Audit,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, ValueEnum)]
pub enum OnTakeover {
    Warn,
    Deny,
}

#[derive(Args, Clone, Debug)]
#[command(next_help_heading = "Rules")]
pub struct Settings {
    /// In audit mode nothing is changed or denied; titledeed warns, logs and counts instead
    #[arg(long, env = "TITLEDEED_MODE", value_enum, default_value = "enforce")]
    pub mode: Mode,

    /// Rules, or backfill, to keep in audit mode while the rest enforce
    #[arg(long, env = "TITLEDEED_AUDIT_RULES", value_enum, value_delimiter = ',', value_name = "RULE")]
    pub audit_rules: Vec<Rule>,

    /// Kinds to guard besides ConfigMap, HelmRelease and ClusterIssuer
    #[arg(long, env = "TITLEDEED_GUARD", value_delimiter = ',', value_name = "KIND.GROUP")]
    pub guard: Vec<Kind>,

    /// Namespaces to leave alone. titledeed's own is always excluded
    #[arg(long, env = "TITLEDEED_EXCLUDE_NAMESPACES", value_delimiter = ',', value_name = "NAMESPACE")]
    #[arg(default_value = "kube-system", value_parser = namespace)]
    pub exclude_namespaces: Vec<String>,

    /// Act only in namespaces that match this label selector, given as JSON
    #[arg(long, env = "TITLEDEED_NAMESPACE_SELECTOR", value_name = "JSON", value_parser = selector)]
    pub namespace_selector: Option<Selector>,

    /// Backfill only objects that match this label selector, given as JSON
    #[arg(long, env = "TITLEDEED_OBJECT_SELECTOR", value_name = "JSON", value_parser = selector)]
    pub object_selector: Option<Selector>,

    /// What to do when a release takes an object that another still lists
    #[arg(long, env = "TITLEDEED_ON_TAKEOVER", value_enum, default_value = "warn")]
    pub on_takeover: OnTakeover,

    /// Namespaces whose release records speak for objects anywhere; * trusts all
    #[arg(long, env = "TITLEDEED_TRUSTED_NAMESPACES", value_delimiter = ',', value_name = "NAMESPACE")]
    #[arg(default_value = "flux-system", value_parser = namespace_or_all)]
    pub trusted_namespaces: Vec<String>,

    /// How long an uninstalled release keeps its claims; 0 turns this off
    #[arg(long, env = "TITLEDEED_REMEMBER", default_value = "1h", value_name = "DURATION")]
    #[arg(value_parser = humantime::parse_duration)]
    pub remember: Duration,

    /// Where titledeed's own state lives. Each command sets it from its own flag.
    #[arg(skip = String::from("titledeed"))]
    pub own_namespace: String,
}

pub const ALWAYS_GUARDED: [Kind; 3] = [CONFIG_MAP, HELM_RELEASE, CLUSTER_ISSUER];

impl Settings {
    pub fn guarded_kinds(&self) -> std::collections::BTreeSet<Kind> {
        ALWAYS_GUARDED.into_iter().chain(self.guard.iter().cloned()).collect()
    }

    pub fn guards(&self, key: &ObjectKey) -> bool {
        ALWAYS_GUARDED.iter().chain(&self.guard).any(|kind| key.is(kind))
    }

    pub fn trusts(&self, namespace: &str) -> bool {
        self.trusted_namespaces.iter().any(|trusted| trusted == "*" || trusted == namespace)
    }

    /// Whether a record stored in `storage` speaks for `key` with no help from the object.
    pub fn speaks_for(&self, storage: &str, key: &ObjectKey) -> bool {
        storage == key.namespace() || self.trusts(storage)
    }

    pub fn selects_object(&self, meta: &Metadata) -> bool {
        self.object_selector.as_ref().is_none_or(|selector| selector.matches(&meta.label_map()))
    }

    pub fn selects_namespace(&self, meta: &Metadata) -> bool {
        self.namespace_selector.as_ref().is_none_or(|selector| selector.matches(&meta.label_map()))
    }
}

/// An empty value is allowed, so that a default list can be emptied.
pub fn namespace(text: &str) -> Result<String, &'static str> {
    let name = text.trim();
    let valid = name.len() <= 63 && name.chars().all(|c| matches!(c, 'a'..='z' | '0'..='9' | '-'));
    valid.then(|| name.into()).ok_or("a namespace has at most 63 lowercase letters, digits and hyphens")
}

fn namespace_or_all(text: &str) -> Result<String, &'static str> {
    if text.trim() == "*" { Ok("*".into()) } else { namespace(text) }
}

fn selector(json: &str) -> Result<Selector, String> {
    let fields: serde_json::Map<_, _> =
        serde_json::from_str(json).map_err(|cause| format!("not a JSON object: {cause}"))?;
    // A misspelt field would otherwise select everything.
    if let Some(unknown) =
        fields.keys().find(|key| !matches!(key.as_str(), "matchLabels" | "matchExpressions"))
    {
        return Err(format!("unknown field {unknown:?}; expected matchLabels or matchExpressions"));
    }
    let selector: LabelSelector = serde_json::from_value(fields.into()).map_err(|cause| cause.to_string())?;
    Selector::try_from(selector).map_err(|cause| cause.to_string())
}
