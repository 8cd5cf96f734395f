//! Everything that the rules know about one object.

use std::sync::Arc;

use super::{CONFIG_MAP, HELM_RELEASE, HelmRelease, Identity, Object, ObjectKey, SECRET, Text};
use crate::names;

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
pub enum ManagedBy {
    #[default]
    Nobody,
    Helm,
    AnotherTool,
}

/// Holds no name, so that the objects of one release can share one copy in the cache.
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash)]
pub struct Facts {
    pub managed_by: ManagedBy,
    pub release_name: Option<Arc<str>>,
    pub release_namespace: Option<Arc<str>>,
    pub resource_policy: Option<Arc<str>>,
    pub transfer_to: Option<Identity>,
    pub opted_out: bool,
    pub is_hook: bool,
    /// One of the Secrets or ConfigMaps in which Helm stores releases.
    pub is_storage: bool,
    pub has_chart_label: bool,
    /// Tracked by Argo CD or a Flux Kustomization.
    pub gitops_tracked: bool,
    /// Has a controller, or the marks of `kubectl apply` or Fleet.
    pub otherwise_managed: bool,
    pub deleting: bool,
    /// Helm 4 would conflict with the recorded field managers, or with the lack of any.
    pub fields_held: bool,
    /// One of our own writes was cut short before it gave its fields back.
    pub has_our_manager: bool,
    /// Absent for other kinds, and for a HelmRelease with no spec.
    pub helm_release: Option<Box<HelmRelease>>,
}

impl Facts {
    /// Fails on a HelmRelease whose spec has the wrong types.
    pub fn read(key: &ObjectKey, object: &Object) -> serde_json::Result<Self> {
        let meta = &object.metadata;
        let no_annotations = Default::default();
        let annotations = meta.annotations.as_ref().unwrap_or(&no_annotations);
        let text = |value: &Option<Text>| value.as_deref().filter(|text| !text.is_empty()).map(Arc::from);
        let has_label = |key| meta.label(key).is_some();
        Ok(Self {
            managed_by: match meta.label(names::MANAGED_BY) {
                None | Some("") => ManagedBy::Nobody,
                Some("Helm") => ManagedBy::Helm,
                Some(_) => ManagedBy::AnotherTool,
            },
            release_name: text(&annotations.release_name),
            release_namespace: text(&annotations.release_namespace),
            resource_policy: text(&annotations.resource_policy),
            transfer_to: annotations.transfer_to.as_deref().and_then(|to| to.parse().ok()),
            opted_out: annotations.ignore.as_deref() == Some("true"),
            is_hook: annotations.hook.is_some(),
            is_storage: meta.label("owner") == Some("helm") && (key.is(&SECRET) || key.is(&CONFIG_MAP)),
            has_chart_label: has_label("helm.sh/chart"),
            gitops_tracked: annotations.argo_tracking.is_some()
                || has_label("argocd.argoproj.io/instance")
                || has_label("kustomize.toolkit.fluxcd.io/name"),
            otherwise_managed: annotations.last_applied.is_some()
                || annotations.fleet_tracking.is_some()
                || has_label("objectset.rio.cattle.io/hash")
                || meta.owner_references.iter().flatten().any(|owner| owner.controller == Some(true)),
            deleting: meta.deletion_timestamp.is_some(),
            fields_held: match meta.managers() {
                [] => !meta.uid.is_empty(),
                managers => managers.iter().any(|manager| manager.is_releasable()),
            },
            has_our_manager: meta.managers().iter().any(|manager| manager.is_ours()),
            helm_release: match object.spec {
                Some(spec) if key.is(&HELM_RELEASE) => Some(Box::new(HelmRelease::read(key, meta, spec)?)),
                _ => None,
            },
        })
    }

    /// The release that both annotations name, whatever the label says.
    pub fn annotated_release(&self) -> Option<Identity> {
        Some(Identity { name: self.release_name.clone()?, namespace: self.release_namespace.clone()? })
    }

    /// The release for which all three keys are in place.
    pub fn owner(&self) -> Option<Identity> {
        self.annotated_release().filter(|_| self.managed_by == ManagedBy::Helm)
    }

    /// Whether the release annotations that are present all fit `release`.
    pub fn agrees_with(&self, release: &Identity) -> bool {
        self.release_name.as_ref().is_none_or(|name| *name == release.name)
            && self.release_namespace.as_ref().is_none_or(|namespace| *namespace == release.namespace)
    }

    pub fn same_owner_keys(&self, other: &Self) -> bool {
        (self.managed_by, &self.release_name, &self.release_namespace)
            == (other.managed_by, &other.release_name, &other.release_namespace)
    }

    pub fn hands_over_to(&self, release: &Identity) -> bool {
        self.transfer_to.as_ref() == Some(release) || self.annotated_release().as_ref() == Some(release)
    }

    pub fn is_another_tools(&self) -> bool {
        self.managed_by == ManagedBy::AnotherTool || self.gitops_tracked || self.otherwise_managed
    }

    /// A GitOps tool has put its own name in the label, which is how an object leaves Helm for it.
    pub fn left_for_gitops(&self) -> bool {
        self.managed_by == ManagedBy::AnotherTool && self.gitops_tracked
    }

    pub fn comes_from_helm(&self) -> bool {
        self.managed_by == ManagedBy::Helm
            || self.annotated_release().is_some()
            || self.is_hook
            || self.has_chart_label
    }

    /// Helm's pruning tests the live annotation for exactly this value.
    pub fn is_kept(&self) -> bool {
        self.resource_policy.as_deref() == Some("keep")
    }
}
