//! The settings of a Kustomization, a HelmRelease and a ResourceSet.

use serde::Deserialize;
use serde_json::Value;

use super::{DeletionTrigger, spec_of, switch::Switch};
use crate::model::{
    manifest::Marks,
    names,
    object::{Installed, Live, ObjectKey},
};

#[derive(Clone, Debug, Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct Kustomization {
    prune: Switch,
    pub(super) force: Switch,
    pub(super) suspend: Switch,
    deletion_policy: Option<String>,
}

impl Kustomization {
    pub(super) fn deletes(&self, trigger: DeletionTrigger) -> bool {
        match (trigger, self.deletion_policy.as_deref()) {
            (DeletionTrigger::Dropped, _) | (_, None | Some("MirrorPrune")) => self.prune.may_be_on(),
            (DeletionTrigger::Removed, Some(policy)) => policy != "Orphan",
        }
    }
}

#[derive(Clone, Debug)]
pub struct ResourceSet {
    pub(super) is_suspended: bool,
    pub(super) is_forced: bool,
}

impl ResourceSet {
    pub(super) fn read(object: &Value) -> Self {
        Self {
            is_suspended: object.has_flux_mark(names::RESOURCE_SET_RECONCILE, "disabled"),
            is_forced: object.has_flux_mark(names::RESOURCE_SET_FORCE, "enabled"),
        }
    }
}

/// A HelmRelease, as a deployer.
#[derive(Clone, Debug)]
pub struct FluxRelease {
    /// The release that it manages. Its chart's name is empty if the spec does not tell it.
    pub target: Installed,
    pub is_suspended: bool,
    /// A chart of another name is an upgrade, and no reason to uninstall.
    pub renames_chart_in_place: bool,
    pub corrects_drift: bool,
    /// Its uninstall leaves the objects that the release's objects own.
    pub orphans_on_uninstall: bool,
    /// Its chart is in Git, and an edit of the chart is deployed only with a new version.
    pub needs_new_chart_version: bool,
    pub runs_upgrade_hooks: bool,
    /// Flux uninstalls the release when an upgrade fails.
    pub uninstalls_on_failure: bool,
    /// The chart's name or path, or the name of the `chartRef`.
    pub chart_reference: Option<String>,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct ReleaseSpec {
    upgrade: Option<Upgrade>,
    drift_detection: Option<DriftDetection>,
    chart: Option<ChartTemplate>,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct ChartTemplate {
    spec: Option<ChartSpec>,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct ChartSpec {
    source_ref: ChartSourceRef,
    reconcile_strategy: Option<String>,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct ChartSourceRef {
    kind: String,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct Upgrade {
    disable_hooks: Switch,
    strategy: Option<Strategy>,
    remediation: Option<Remediation>,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct Strategy {
    name: Option<String>,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct Remediation {
    strategy: Option<String>,
    /// A number, unless it is a variable.
    retries: Value,
    remediate_last_failure: Switch,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct DriftDetection {
    mode: Option<String>,
}

impl Upgrade {
    fn uninstalls_on_failure(&self) -> bool {
        let only_retries =
            self.strategy.as_ref().is_some_and(|strategy| strategy.name.as_deref() == Some("RetryOnFailure"));
        let Some(remediation) = &self.remediation else { return false };
        let has_retries = !remediation.retries.is_null() && remediation.retries != 0;
        !only_retries
            && remediation.strategy.as_deref() == Some("uninstall")
            && (has_retries || remediation.remediate_last_failure.may_be_on())
    }
}

impl FluxRelease {
    /// An active HelmRelease with default settings.
    pub fn of(target: Installed) -> Self {
        Self {
            target,
            is_suspended: false,
            renames_chart_in_place: false,
            corrects_drift: false,
            orphans_on_uninstall: false,
            needs_new_chart_version: false,
            runs_upgrade_hooks: true,
            uninstalls_on_failure: false,
            chart_reference: None,
        }
    }

    pub(super) fn read(key: &ObjectKey, object: &Value) -> Result<Self, String> {
        let spec: ReleaseSpec = spec_of(object)?;
        let live = Live::new(key.clone(), object.to_string().into()).ok();
        let release = live.and_then(|live| live.facts.helm_release).ok_or("spec")?;
        let upgrade = spec.upgrade.unwrap_or_default();
        Ok(Self {
            target: release.wanted(),
            is_suspended: release.suspended,
            renames_chart_in_place: release.renames_chart_in_place(),
            corrects_drift: spec
                .drift_detection
                .is_some_and(|drift| drift.mode.as_deref() == Some("enabled")),
            orphans_on_uninstall: release.orphans_on_uninstall,
            needs_new_chart_version: spec.chart.and_then(|chart| chart.spec).is_some_and(|chart| {
                chart.source_ref.kind == "GitRepository"
                    && chart.reconcile_strategy.as_deref() != Some("Revision")
            }),
            runs_upgrade_hooks: !upgrade.disable_hooks.is_on(),
            uninstalls_on_failure: upgrade.uninstalls_on_failure(),
            chart_reference: release.chart.map(|chart| chart.name),
        })
    }
}
