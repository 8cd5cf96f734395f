//! Everything that the rules know about one object.

use std::sync::Arc;

use serde::Deserialize;
use serde_json::Value;

use super::{
    CONFIG_MAP, CRD, FormerOwner, HELM_RELEASE, HelmRelease, Inventory, Kind, Metadata, Object, ObjectKey,
    PruneMark, ReleaseId, SECRET, Text, Tracking, VOLUME_CLAIM, key::VOLUME, wire::Annotations,
};
use crate::model::{
    data::Data,
    edit::Edit,
    manifest::{self, Keep},
    names,
};

/// What the label `app.kubernetes.io/managed-by` says.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
pub enum ManagedBy {
    #[default]
    Nobody,
    Helm,
    AnotherTool,
}

/// A tool other than Helm that has left its marks on an object.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, strum::IntoStaticStr)]
pub enum MarkingTool {
    #[strum(serialize = "Argo CD")]
    ArgoCd,
    #[strum(serialize = "a Flux Kustomization")]
    FluxKustomization,
    Fleet,
    #[strum(serialize = "kubectl apply")]
    KubectlApply,
}

impl MarkingTool {
    pub fn name(self) -> &'static str {
        self.into()
    }

    /// If several tools have marked the object, the first of them in this enum counts.
    fn of(meta: &Metadata, annotations: &Annotations) -> Option<Self> {
        let has_label = |key| meta.label(key).is_some();
        if annotations.argo_tracking.is_some() || has_label("argocd.argoproj.io/instance") {
            Some(Self::ArgoCd)
        } else if has_label("kustomize.toolkit.fluxcd.io/name") {
            Some(Self::FluxKustomization)
        } else if annotations.fleet_tracking.is_some() || has_label("objectset.rio.cattle.io/hash") {
            Some(Self::Fleet)
        } else if annotations.last_applied.is_some() {
            Some(Self::KubectlApply)
        } else {
            None
        }
    }
}

/// The facts do not include the object's name, so that the objects of one release can share one copy in the cache.
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash)]
pub struct Facts {
    pub managed_by: ManagedBy,
    pub release_name: Option<Arc<str>>,
    pub release_namespace: Option<Arc<str>>,
    pub resource_policy: Option<Arc<str>>,
    pub keep: Keep,
    /// Whether the object holds data, before any policy overrules that. If only the metadata was read, the spec counts
    /// as missing.
    pub data: Data,
    pub has_finalizer: bool,
    /// The volume that a volume claim names. Absent where only its metadata was read.
    pub volume: Option<ObjectKey>,
    /// The release that `titledeed.dev/transfer-to` names.
    pub transfer_to: Option<ReleaseId>,
    /// The object has `titledeed.dev/ignore: true`, or was disowned and has had no owner since.
    pub opted_out: bool,
    /// The object has the opt-out that `disown` sets, whether or not that still counts.
    pub is_disowned: bool,
    pub is_hook: bool,
    /// One of the Secrets or ConfigMaps in which Helm stores releases.
    pub is_storage: bool,
    pub has_chart_label: bool,
    pub tool: Option<MarkingTool>,
    pub tracking: Tracking,
    /// The marks against pruning that we added.
    pub prune_mark: Option<Box<PruneMark>>,
    pub has_owner_reference: bool,
    pub has_controller: bool,
    /// What the ownerReferences of a volume claim or a StatefulSet name. Empty for other kinds, to save memory.
    pub data_owners: Box<[ObjectKey]>,
    /// The HelmRelease through which Flux deployed the object.
    pub flux_origin: Option<ObjectKey>,
    pub former_owners: Box<[FormerOwner]>,
    /// The codes of accepted findings, with commas between them.
    pub accepted: Option<Arc<str>>,
    /// Helm is not the object's only field manager, apart from those of its status.
    pub edited: bool,
    /// The object has a deletionTimestamp.
    pub deleting: bool,
    /// Helm 4 would conflict with the recorded field managers, or with the lack of any.
    pub fields_held: bool,
    /// One of our own writes was interrupted before it removed its entry from managedFields.
    pub has_our_manager: bool,
    /// Admission has marked the object, so that backfill restores its data.
    pub awaits_data: bool,
    /// Absent for other kinds, and for a HelmRelease with no spec.
    pub helm_release: Option<Box<HelmRelease>>,
    /// What a Kustomization or an Application lists.
    pub inventory: Option<Box<Inventory>>,
    /// The kind that a CRD defines. Absent where only its metadata was read.
    pub defines: Option<Box<Kind>>,
}

impl Facts {
    /// Fails on a HelmRelease whose spec has the wrong types.
    pub fn read(key: &ObjectKey, object: &Object) -> serde_json::Result<Self> {
        let meta = &object.metadata;
        let no_annotations = Default::default();
        let annotations = meta.annotations.as_ref().unwrap_or(&no_annotations);
        let text = |value: &Option<Text>| value.as_deref().filter(|text| !text.is_empty()).map(Arc::from);
        let references = meta.owner_references.as_deref().unwrap_or_default();
        let body = if Data::depends_on_body(key) || key.is(&VOLUME_CLAIM) {
            object.metadata_and_spec()
        } else {
            Value::Null
        };
        let managed_by = match meta.label(names::MANAGED_BY) {
            None | Some("") => ManagedBy::Nobody,
            Some("Helm") => ManagedBy::Helm,
            Some(_) => ManagedBy::AnotherTool,
        };
        let tracking = Tracking::read(key, meta);
        let is_disowned = annotations.ignore.as_deref() == Some(names::DISOWNED);
        let has_owner =
            (managed_by == ManagedBy::Helm && annotations.release_name.is_some()) || tracking.has_mark();
        Ok(Self {
            managed_by,
            release_name: text(&annotations.release_name),
            release_namespace: text(&annotations.release_namespace),
            resource_policy: text(&annotations.resource_policy),
            keep: Keep::read(meta),
            data: Data::of(key, &body),
            has_finalizer: meta.finalizers.as_ref().is_some_and(|finalizers| !finalizers.is_empty()),
            volume: volume_of(key, &body),
            transfer_to: annotations.transfer_to.as_deref().and_then(|to| to.parse().ok()),
            opted_out: annotations.ignore.as_deref() == Some("true") || (is_disowned && !has_owner),
            is_disowned,
            is_hook: annotations.hook.is_some(),
            is_storage: Self::is_record(key, meta),
            has_chart_label: meta.label("helm.sh/chart").is_some(),
            tool: MarkingTool::of(meta, annotations),
            prune_mark: PruneMark::read(meta, &tracking).map(Box::new),
            tracking,
            has_owner_reference: !references.is_empty(),
            has_controller: references.iter().any(|owner| owner.controller == Some(true)),
            data_owners: data_owners(key, meta),
            flux_origin: flux_origin(key, meta),
            former_owners: annotations
                .former_owners
                .as_deref()
                .map(FormerOwner::parse_all)
                .unwrap_or_default(),
            accepted: text(&annotations.accept),
            edited: !is_written_only_by_helm(meta),
            deleting: meta.deletion_timestamp.is_some(),
            fields_held: match meta.managers() {
                // An object with no uid is still being created.
                [] => !meta.uid.is_empty(),
                managers => managers.iter().any(|manager| manager.is_releasable()),
            },
            has_our_manager: meta.managers().iter().any(|manager| manager.is_ours()),
            awaits_data: annotations.restore_data.is_some(),
            helm_release: match object.spec {
                Some(spec) if key.is(&HELM_RELEASE) => Some(Box::new(HelmRelease::read(key, object, spec)?)),
                _ => None,
            },
            inventory: Inventory::read(key, object).map(Box::new),
            defines: match object.spec {
                Some(spec) if key.is(&CRD) => defined_kind(spec).map(Box::new),
                _ => None,
            },
        })
    }

    /// Whether this is one of the Secrets or ConfigMaps in which Helm stores releases.
    pub fn is_record(key: &ObjectKey, meta: &Metadata) -> bool {
        meta.label("owner") == Some("helm")
            && key.name().starts_with(names::RECORD_PREFIX)
            && (key.is(&SECRET) || key.is(&CONFIG_MAP))
    }

    /// The release that both annotations name, whatever the label says.
    pub fn annotated_release(&self) -> Option<ReleaseId> {
        Some(ReleaseId { name: self.release_name.clone()?, namespace: self.release_namespace.clone()? })
    }

    /// The release that owns the object: both annotations name it, and the label says `Helm`.
    pub fn owner(&self) -> Option<ReleaseId> {
        if self.managed_by == ManagedBy::Helm { self.annotated_release() } else { None }
    }

    /// Whether the release annotations that are present all fit `release`.
    pub fn agrees_with(&self, release: &ReleaseId) -> bool {
        self.release_name.as_ref().is_none_or(|name| *name == release.name)
            && self.release_namespace.as_ref().is_none_or(|namespace| *namespace == release.namespace)
    }

    /// The release that the object names after an update from `old`, if each annotation that the update drops is
    /// restored.
    pub fn release_after(&self, old: &Self) -> Option<ReleaseId> {
        let name = self.release_name.as_ref().or(old.release_name.as_ref())?;
        let namespace = self.release_namespace.as_ref().or(old.release_namespace.as_ref())?;
        Some(ReleaseId { name: name.clone(), namespace: namespace.clone() })
    }

    /// These facts, after Helm has written the object as part of `release`.
    pub fn stamped(self, release: &ReleaseId) -> Self {
        let release_name = Some(release.name.clone());
        let release_namespace = Some(release.namespace.clone());
        Self { managed_by: ManagedBy::Helm, release_name, release_namespace, ..self }
    }

    pub fn same_owner_keys(&self, other: &Self) -> bool {
        (self.managed_by, &self.release_name, &self.release_namespace)
            == (other.managed_by, &other.release_name, &other.release_namespace)
    }

    /// Whether the object names `release`, in `titledeed.dev/transfer-to` or in Helm's annotations.
    pub fn hands_over_to(&self, release: &ReleaseId) -> bool {
        self.transfer_to.as_ref() == Some(release) || self.annotated_release().as_ref() == Some(release)
    }

    /// Whether a replica saw the object pass from one owner to another. A controller copies annotations to the objects
    /// that it owns, as from a Deployment to its ReplicaSets, so on those objects the annotation proves nothing.
    pub fn has_changed_hands(&self) -> bool {
        !self.former_owners.is_empty() && !self.has_controller
    }

    /// Whether a controller, or a tool other than Helm, manages the object.
    pub fn is_another_tools(&self) -> bool {
        self.managed_by == ManagedBy::AnotherTool || self.tool.is_some() || self.has_controller
    }

    /// Whether Flux or Argo CD has marked the object, and `managed-by` names a tool other than Helm. That is how an
    /// object moves from Helm to a GitOps tool.
    pub fn left_for_gitops(&self) -> bool {
        self.managed_by == ManagedBy::AnotherTool
            && matches!(self.tool, Some(MarkingTool::ArgoCd | MarkingTool::FluxKustomization))
    }

    pub fn comes_from_helm(&self) -> bool {
        self.managed_by == ManagedBy::Helm
            || self.annotated_release().is_some()
            || self.is_hook
            || self.has_chart_label
    }

    /// Whether the object's `titledeed.dev/accept` lists this finding.
    pub fn accepts(&self, code: &str) -> bool {
        manifest::accepts(self.accepted.as_deref(), code)
    }
}

impl Edit {
    /// The edits that give an object the ownership label and annotations of `release`.
    pub fn identity(facts: &Facts, release: &ReleaseId) -> Vec<Self> {
        let mut edits = Vec::new();
        if facts.managed_by != ManagedBy::Helm {
            edits.push(Self::Label(names::MANAGED_BY, Some("Helm".into())));
        }
        for (key, current, wanted) in [
            (names::RELEASE_NAME, &facts.release_name, &release.name),
            (names::RELEASE_NAMESPACE, &facts.release_namespace, &release.namespace),
        ] {
            if current.as_ref() != Some(wanted) {
                edits.push(Self::Annotation(key, Some(wanted.to_string())));
            }
        }
        edits
    }
}

/// The volume that a volume claim names.
pub fn volume_of(claim: &ObjectKey, body: &Value) -> Option<ObjectKey> {
    let name = body.get("spec")?.get("volumeName")?.as_str()?;
    if claim.is(&VOLUME_CLAIM) && !name.is_empty() { Some(VOLUME.key("", name)) } else { None }
}

fn data_owners(key: &ObjectKey, meta: &Metadata) -> Box<[ObjectKey]> {
    if !key.is(&VOLUME_CLAIM) && !key.is(&super::live::STATEFUL_SET) {
        return Box::default();
    }
    let references = meta.owner_references.iter().flatten();
    references
        .map(|owner| Kind::of(&owner.api_version, &owner.kind).key(key.namespace(), &owner.name))
        .collect()
}

fn flux_origin(key: &ObjectKey, meta: &Metadata) -> Option<ObjectKey> {
    let name = meta.label("helm.toolkit.fluxcd.io/name")?;
    let namespace = meta.label("helm.toolkit.fluxcd.io/namespace").unwrap_or(key.namespace());
    Some(HELM_RELEASE.key(namespace, name))
}

/// Whether managedFields has exactly one entry apart from those of the status, and that entry is Helm's.
fn is_written_only_by_helm(meta: &Metadata) -> bool {
    let mut writers = meta.managers().iter().filter(|manager| &*manager.subresource != "status");
    writers.next().is_some_and(|first| first.is_helm()) && writers.next().is_none()
}

fn defined_kind(spec: &[u8]) -> Option<Kind> {
    #[derive(Deserialize)]
    struct CrdSpec {
        group: String,
        names: CrdNames,
    }
    #[derive(Deserialize)]
    struct CrdNames {
        kind: String,
    }
    let spec: CrdSpec = serde_json::from_slice(spec).ok()?;
    Some(Kind::new(&spec.group, &spec.names.kind))
}
