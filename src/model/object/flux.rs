//! The parts of a Flux HelmRelease that the rules read. They are the same in
//! every served version.

use std::{collections::BTreeMap, fmt};

use serde::{Deserialize, de::IgnoredAny};
use serde_json::Value;
use sha2::{Digest, Sha256};

use super::{
    FieldPath, Manager, Metadata, Object, ObjectKey, ReleaseId,
    wire::{Map, optional_map},
};
use crate::model::clock::Millis;

/// The two Helm actions that a HelmRelease has settings for.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum FluxAction {
    Install,
    Upgrade,
}

impl FluxAction {
    pub const BOTH: [Self; 2] = [Self::Install, Self::Upgrade];

    pub fn field(self) -> &'static str {
        match self {
            Self::Install => "install",
            Self::Upgrade => "upgrade",
        }
    }

    /// Whether `manager` manages this action's `disableWait`.
    pub fn is_held_by(self, manager: &Manager) -> bool {
        manager.fields().contains(&FieldPath::of(&["spec", self.field(), "disableWait"]))
    }
}

/// A set of actions.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
pub struct FluxActions {
    install: bool,
    upgrade: bool,
}

impl FluxActions {
    /// The actions for which `includes` is true.
    pub fn which(includes: impl Fn(FluxAction) -> bool) -> Self {
        Self { install: includes(FluxAction::Install), upgrade: includes(FluxAction::Upgrade) }
    }

    /// The actions for which the `spec` of a HelmRelease sets `disableWait: true`.
    pub fn not_waiting_in(spec: &Value) -> Self {
        Self::which(|action| {
            spec.pointer(&format!("/{}/disableWait", action.field())) == Some(&Value::Bool(true))
        })
    }

    pub fn has(self, action: FluxAction) -> bool {
        match action {
            FluxAction::Install => self.install,
            FluxAction::Upgrade => self.upgrade,
        }
    }
}

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct HelmRelease {
    pub labels: BTreeMap<String, String>,
    install: Option<ActionSettings>,
    upgrade: Option<ActionSettings>,
    /// The annotation `titledeed.dev/wait-disabled-by`. It names the source that had us set `disableWait`. If we set it
    /// for only one action, a semicolon and that action follow.
    pub wait_disabled_by: Option<String>,
    /// The actions in that annotation whose `disableWait` no other writer has set since, as far as the object shows.
    pub disabled_by_us: FluxActions,
    pub has_health_checks: bool,
    pub has_wait_strategy: bool,
    pub suspended: bool,
    /// The uninstall has `deletionPropagation: orphan`, and so leaves the dependents of the release's objects.
    pub orphans_on_uninstall: bool,
    pub target: ReleaseTarget,
    /// The namespace that the release is installed in.
    pub release_namespace: String,
    pub chart: Option<ChartName>,
    pub installed: Option<Installed>,
    /// The status shows a revision that was deployed, so the first install has finished.
    pub was_deployed: bool,
    pub created_at: Option<Millis>,
}

fn shows_deployed_revision(status: &[u8]) -> bool {
    #[derive(Deserialize)]
    struct StatusHistory {
        history: Vec<RevisionStatus>,
    }
    #[derive(Deserialize)]
    struct RevisionStatus {
        status: Option<String>,
    }
    let Ok(StatusHistory { history }) = serde_json::from_slice(status) else { return false };
    history.iter().any(|revision| matches!(revision.status.as_deref(), Some("deployed" | "superseded")))
}

/// What the spec calls the chart.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct ChartName {
    /// The chart's name or path, or the name of the `chartRef`.
    pub name: String,
    /// Whether `name` is the name in Chart.yaml. Only a HelmRepository finds a chart by that name. A chart behind a
    /// path or a `chartRef` can have any name.
    pub is_exact: bool,
}

/// The release that Flux has installed, as the HelmRelease's status shows it. Flux uninstalls this release once the
/// spec asks for a different one.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Installed {
    pub release: ReleaseId,
    pub storage_namespace: String,
    /// The chart's own name. It is empty if that is not known.
    pub chart: String,
}

/// An edit of one field.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct FieldEdit {
    pub field: &'static str,
    pub from: String,
    pub to: String,
}

impl FieldEdit {
    /// None if the value stays.
    pub fn of(field: &'static str, from: &str, to: &str) -> Option<Self> {
        if from == to { None } else { Some(Self { field, from: from.into(), to: to.into() }) }
    }
}

impl fmt::Display for FieldEdit {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "changes its {} from {} to {}", self.field, self.from, self.to)
    }
}

impl Installed {
    /// The change that makes Flux uninstall this release before it installs `next`, if there is one. Under
    /// `InPlaceUpdate`, a chart with another name is upgraded in place.
    pub fn change_to(&self, next: &Self, renames_chart_in_place: bool) -> Option<FieldEdit> {
        let compares_charts = !(renames_chart_in_place || self.chart.is_empty() || next.chart.is_empty());
        FieldEdit::of("targetNamespace", &self.release.namespace, &next.release.namespace)
            .or_else(|| FieldEdit::of("storageNamespace", &self.storage_namespace, &next.storage_namespace))
            .or_else(|| FieldEdit::of("releaseName", &self.release.name, &next.release.name))
            .or_else(|| if compares_charts { FieldEdit::of("chart", &self.chart, &next.chart) } else { None })
    }

    fn read(status: &[u8]) -> Option<Self> {
        #[derive(Deserialize)]
        #[serde(rename_all = "camelCase")]
        struct InstalledStatus {
            storage_namespace: String,
            history: Vec<HistoryItem>,
        }
        #[derive(Deserialize)]
        #[serde(rename_all = "camelCase")]
        struct HistoryItem {
            name: String,
            namespace: String,
            version: u32,
            chart_name: String,
        }
        let InstalledStatus { storage_namespace, history } = serde_json::from_slice(status).ok()?;
        if storage_namespace.is_empty() {
            return None;
        }
        let latest = history.into_iter().max_by_key(|item| item.version)?;
        Some(Self {
            release: ReleaseId::new(&latest.namespace, &latest.name),
            storage_namespace,
            chart: latest.chart_name,
        })
    }
}

/// Where Flux stores the release. Two HelmReleases with one target overwrite each other.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct ReleaseTarget {
    /// The kubeconfig reference of a remote cluster.
    pub cluster: Option<String>,
    pub storage_namespace: String,
    pub release_name: String,
}

impl fmt::Display for ReleaseTarget {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "release {} stored in {}", self.release_name, self.storage_namespace)
    }
}

/// `spec.install` or `spec.upgrade`.
#[derive(Clone, Copy, Debug, Deserialize, PartialEq, Eq, Hash)]
#[serde(rename_all = "camelCase")]
struct ActionSettings {
    disable_wait: Option<bool>,
    disable_take_ownership: Option<bool>,
    chart_name_change_strategy: Option<ChartNameChange>,
}

#[derive(Clone, Copy, Debug, Deserialize, PartialEq, Eq, Hash)]
enum ChartNameChange {
    InPlaceUpdate,
    #[serde(other)]
    Reinstall,
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Spec {
    #[serde(default, deserialize_with = "optional_map")]
    install: Option<ActionSettings>,
    #[serde(default, deserialize_with = "optional_map")]
    upgrade: Option<ActionSettings>,
    #[serde(default)]
    uninstall: Value,
    health_check_exprs: Option<Vec<IgnoredAny>>,
    wait_strategy: Option<IgnoredAny>,
    suspend: Option<bool>,
    release_name: Option<String>,
    target_namespace: Option<String>,
    storage_namespace: Option<String>,
    kube_config: Option<KubeConfig>,
    #[serde(default)]
    chart: Value,
    #[serde(default)]
    chart_ref: Value,
}

impl Spec {
    fn chart_name(&self) -> Option<ChartName> {
        let path = self.chart.pointer("/spec/chart").or(self.chart_ref.get("name"))?.as_str()?;
        let is_exact =
            self.chart.pointer("/spec/sourceRef/kind").is_some_and(|kind| kind == "HelmRepository");
        Some(ChartName { name: path.into(), is_exact })
    }
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct KubeConfig {
    secret_ref: Option<KubeConfigReference>,
    config_map_ref: Option<KubeConfigReference>,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct KubeConfigReference {
    name: String,
    key: String,
}

impl HelmRelease {
    pub(super) fn read(key: &ObjectKey, object: &Object, spec: &[u8]) -> serde_json::Result<Self> {
        let Map::<Spec>(spec) = serde_json::from_slice(spec)?;
        let meta = &object.metadata;
        let chart = spec.chart_name();
        let non_empty = |value: Option<String>| value.filter(|text| !text.is_empty());
        let target_namespace = non_empty(spec.target_namespace);
        let name = non_empty(spec.release_name).unwrap_or_else(|| match &target_namespace {
            Some(target) => format!("{target}-{}", key.name()),
            None => key.name().into(),
        });
        let cluster = spec.kube_config.map(|config| match (config.secret_ref, config.config_map_ref) {
            (Some(secret), _) => format!("secret/{}/{}/{}", key.namespace(), secret.name, secret.key),
            (None, map) => format!("configmap/{}/{}", key.namespace(), map.unwrap_or_default().name),
        });
        let mut release = Self {
            labels: meta.label_map(),
            chart,
            installed: object.status.and_then(Installed::read),
            was_deployed: object.status.is_some_and(shows_deployed_revision),
            created_at: meta.created_at(),
            install: spec.install,
            upgrade: spec.upgrade,
            wait_disabled_by: meta
                .annotations
                .as_ref()
                .and_then(|annotations| annotations.wait_disabled_by.as_deref())
                .map(Into::into),
            disabled_by_us: FluxActions::default(),
            has_health_checks: spec.health_check_exprs.is_some_and(|checks| !checks.is_empty()),
            has_wait_strategy: spec.wait_strategy.is_some(),
            orphans_on_uninstall: spec
                .uninstall
                .get("deletionPropagation")
                .is_some_and(|policy| policy == "orphan"),
            suspended: spec.suspend == Some(true),
            release_namespace: target_namespace.unwrap_or_else(|| key.namespace().into()),
            target: ReleaseTarget {
                cluster,
                storage_namespace: non_empty(spec.storage_namespace)
                    .unwrap_or_else(|| key.namespace().into()),
                release_name: shortened(name),
            },
        };
        if release.wait_disabled_by.is_some() {
            release.disabled_by_us = release.noted_and_unclaimed(meta);
        }
        Ok(release)
    }

    /// The actions that our annotation covers, without those whose `disableWait` another writer has set too.
    fn noted_and_unclaimed(&self, meta: &Metadata) -> FluxActions {
        let noted = self.noted();
        let set_by_kubectl =
            meta.last_applied().get("spec").map(FluxActions::not_waiting_in).unwrap_or_default();
        let has_other_manager = |action: FluxAction| {
            meta.managers().iter().any(|manager| !manager.is_ours() && action.is_held_by(manager))
        };
        FluxActions::which(|action| {
            noted.has(action) && !set_by_kubectl.has(action) && !has_other_manager(action)
        })
    }

    /// The value of `titledeed.dev/wait-disabled-by` that says that `source` had us set `disableWait` for `actions`.
    pub fn wait_note(source: &str, actions: FluxActions) -> Option<String> {
        match (actions.install, actions.upgrade) {
            (false, false) => None,
            (true, false) => Some(format!("{source};{}", FluxAction::Install.field())),
            (false, true) => Some(format!("{source};{}", FluxAction::Upgrade.field())),
            (true, true) => Some(source.into()),
        }
    }

    /// The actions that `titledeed.dev/wait-disabled-by` covers.
    pub fn noted(&self) -> FluxActions {
        let Some(note) = &self.wait_disabled_by else { return FluxActions::default() };
        match note.split_once(';') {
            Some((_, only)) => FluxActions::which(|action| action.field() == only),
            None => FluxActions { install: true, upgrade: true },
        }
    }

    pub fn release(&self) -> ReleaseId {
        ReleaseId::new(&self.release_namespace, &self.target.release_name)
    }

    /// What the spec asks Flux to install.
    pub fn wanted(&self) -> Installed {
        let chart = match &self.chart {
            Some(chart) if chart.is_exact => chart.name.clone(),
            _ => String::new(),
        };
        Installed { release: self.release(), storage_namespace: self.target.storage_namespace.clone(), chart }
    }

    pub fn renames_chart_in_place(&self) -> bool {
        self.upgrade.and_then(|upgrade| upgrade.chart_name_change_strategy)
            == Some(ChartNameChange::InPlaceUpdate)
    }

    /// The field of the spec that makes Flux uninstall the `installed` release, if there is one.
    pub fn departure_from(&self, installed: &Installed) -> Option<&'static str> {
        installed.change_to(&self.wanted(), self.renames_chart_in_place()).map(|change| change.field)
    }

    fn block(&self, action: FluxAction) -> Option<ActionSettings> {
        match action {
            FluxAction::Install => self.install,
            FluxAction::Upgrade => self.upgrade,
        }
    }

    /// Flux takes ownership unless it is told not to.
    pub fn takes_ownership(&self, action: FluxAction) -> bool {
        self.block(action).is_none_or(|block| block.disable_take_ownership != Some(true))
    }

    /// Whether the spec has the action's map, `install` or `upgrade`.
    pub fn has_block(&self, action: FluxAction) -> bool {
        self.block(action).is_some()
    }

    pub fn disable_wait(&self, action: FluxAction) -> Option<bool> {
        self.block(action)?.disable_wait
    }
}

/// How Flux fits a name into Helm's 53 bytes.
fn shortened(name: String) -> String {
    match name.get(..40) {
        Some(start) if name.len() > 53 => format!("{start}-{:.12}", format!("{:x}", Sha256::digest(&name))),
        _ => name,
    }
}

#[cfg(test)]
mod tests {
    use crate::testing::{facts, helm_release};
    use serde_json::json;

    #[test]
    fn the_target_resolves_as_flux_resolves_it() {
        let long = "a".repeat(54);
        for (name, spec, storage, release) in [
            ("db", json!({}), "apps", "db".to_owned()),
            ("db", json!({"targetNamespace": "apps"}), "apps", "apps-db".into()),
            ("db", json!({"targetNamespace": "prod", "releaseName": "x"}), "apps", "x".into()),
            ("db", json!({"storageNamespace": "store"}), "store", "db".into()),
            (&long, json!({}), "apps", format!("{}-a3f01b693925", "a".repeat(40))),
        ] {
            let target = facts(&helm_release("apps", name, spec)).helm_release.unwrap().target;
            assert_eq!((target.storage_namespace.as_str(), target.release_name), (storage, release));
        }
    }
}
