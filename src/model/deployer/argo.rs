//! The settings of an Application and an ApplicationSet, and Argo CD's hooks.

use serde::Deserialize;
use serde_json::Value;

use super::{spec_of, switch::Switch};
use crate::model::{
    manifest::{Keep, ManifestObject, Marks},
    object::ObjectKey,
};

pub(super) const HOOK: &str = "argocd.argoproj.io/hook";

#[derive(Clone, Debug)]
pub struct Application {
    /// The Application prunes automatically.
    pub prunes: bool,
    /// It prunes automatically even if no object would be left.
    pub may_become_empty: bool,
    pub heals: bool,
    /// Its deletion deletes what it has deployed.
    pub has_finalizer: bool,
    /// What its sync options spare, unless an object has options of its own.
    pub keep: Keep,
    /// The namespace of its destination.
    pub namespace: Option<String>,
    /// The release name with which it renders a chart. Most charts name their objects after it.
    pub release_name: String,
    options: Vec<String>,
    ignored_kinds: Vec<String>,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct ApplicationSpec {
    source: Option<ApplicationSource>,
    sources: Option<Vec<ApplicationSource>>,
    destination: Option<Destination>,
    sync_policy: Option<SyncPolicy>,
    ignore_differences: Option<Vec<IgnoredDifference>>,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct ApplicationSource {
    helm: Option<HelmSource>,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct HelmSource {
    release_name: Option<String>,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct Destination {
    namespace: Option<String>,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct SyncPolicy {
    automated: Option<Automated>,
    sync_options: Option<Vec<String>>,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct Automated {
    enabled: Switch,
    prune: Switch,
    self_heal: Switch,
    allow_empty: Switch,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct IgnoredDifference {
    kind: String,
}

impl Application {
    pub(super) fn read(key: &ObjectKey, object: &Value) -> Result<Self, String> {
        let spec: ApplicationSpec = spec_of(object)?;
        let policy = spec.sync_policy.unwrap_or_default();
        let automated =
            policy.automated.filter(|automated| automated.enabled != Switch::Off).unwrap_or_default();
        let options = policy.sync_options.unwrap_or_default();
        let sources = spec.sources.unwrap_or_else(|| Vec::from_iter(spec.source));
        let release_name = sources.into_iter().find_map(|source| source.helm?.release_name);
        Ok(Self {
            prunes: automated.prune.may_be_on(),
            may_become_empty: automated.allow_empty.may_be_on(),
            heals: automated.self_heal.is_on(),
            has_finalizer: finalizers(object).any(|name| name.starts_with("resources-finalizer.argocd.")),
            keep: Keep::of_sync_options(options.iter().map(|option| option.trim())),
            namespace: spec.destination.and_then(|destination| destination.namespace),
            release_name: release_name.unwrap_or_else(|| key.name().into()),
            options,
            ignored_kinds: spec
                .ignore_differences
                .into_iter()
                .flatten()
                .map(|ignored| ignored.kind)
                .collect(),
        })
    }

    pub fn has_option(&self, option: &str) -> bool {
        self.options.iter().any(|own| own.trim() == option)
    }

    /// Whether it deletes the objects that Git no longer has, including those that Git dropped long ago.
    pub fn prunes_unmarked_objects(&self) -> bool {
        self.prunes && self.keep.from_argo_prune != Some(true)
    }

    /// Whether a sync leaves some fields of the object as they are in the cluster.
    pub fn keeps_live_fields_of(&self, key: &ObjectKey) -> bool {
        self.has_option("RespectIgnoreDifferences=true")
            && self.ignored_kinds.iter().any(|kind| kind == "*" || kind == key.kind_name())
    }
}

#[derive(Clone, Debug, Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct ApplicationSet {
    sync_policy: Option<SetSyncPolicy>,
    #[serde(skip)]
    has_finalizer: bool,
}

#[derive(Clone, Debug, Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct SetSyncPolicy {
    applications_sync: Option<String>,
}

impl ApplicationSet {
    pub(super) fn read(object: &Value) -> Result<Self, String> {
        Ok(Self { has_finalizer: finalizers(object).next().is_some(), ..spec_of(object)? })
    }

    /// Whether the controller takes its owner references off the Applications when the set is deleted. It has time for
    /// that only if the set has a finalizer.
    pub(super) fn releases_applications(&self) -> bool {
        self.has_finalizer && !self.deletes_applications()
    }

    pub(super) fn deletes_applications(&self) -> bool {
        let policy = self.sync_policy.as_ref().and_then(|policy| policy.applications_sync.as_deref());
        !matches!(policy, Some("create-only" | "create-update"))
    }
}

fn finalizers(object: &Value) -> impl Iterator<Item = &str> {
    object
        .pointer("/metadata/finalizers")
        .and_then(Value::as_array)
        .into_iter()
        .flatten()
        .filter_map(Value::as_str)
}

/// An object that Argo CD runs as a hook. Argo CD treats Helm's hooks as hooks too.
#[derive(Clone, Copy, Debug)]
pub struct ArgoHook {
    /// Each sync that succeeds runs it.
    pub runs_on_sync: bool,
    pub deletes_before: bool,
    pub deletes_after: bool,
}

impl ArgoHook {
    pub fn of(object: &ManifestObject) -> Option<Self> {
        let body = object.body()?;
        let words = |name| body.annotation(name).into_iter().flat_map(|list| list.split(',')).map(str::trim);
        // Helm's annotation counts only where Argo CD's own is missing.
        let annotation = if body.annotation(HOOK).is_some() { HOOK } else { "helm.sh/hook" };
        let phases: Vec<_> =
            words(annotation).filter(|phase| !["Skip", "crd-install"].contains(phase)).collect();
        if phases.is_empty() {
            return None;
        }
        let policies: Vec<_> = words("argocd.argoproj.io/hook-delete-policy")
            .chain(words("helm.sh/hook-delete-policy"))
            .collect();
        let has_policy = |names: [&str; 2]| policies.iter().any(|policy| names.contains(policy));
        let deletes_after = has_policy(["HookSucceeded", "hook-succeeded"]);
        let is_default = !deletes_after && !has_policy(["HookFailed", "hook-failed"]);
        let sync_phases =
            ["PreSync", "Sync", "PostSync", "pre-install", "pre-upgrade", "post-install", "post-upgrade"];
        Some(Self {
            runs_on_sync: phases.iter().any(|phase| sync_phases.contains(phase)),
            deletes_before: is_default || has_policy(["BeforeHookCreation", "before-hook-creation"]),
            deletes_after,
        })
    }

    /// Whether each sync deletes an object of the hook's name.
    pub fn deletes_on_sync(self) -> bool {
        self.runs_on_sync && (self.deletes_before || self.deletes_after)
    }
}
