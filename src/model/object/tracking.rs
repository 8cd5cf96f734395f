//! The labels and annotations by which a Flux Kustomization or an Argo CD Application recognises its objects.

use std::sync::Arc;

use super::{APPLICATION, KUSTOMIZATION, Metadata, ObjectKey, Text, wire::Annotations};
use crate::model::{
    clock::{self, Millis},
    edit::Edit,
    manifest::Keep,
    names,
};

/// These marks alone do not show who deploys an object. A copy of an object has them too, and they stay after the tool
/// is gone.
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash)]
pub struct Tracking {
    pub kustomization: Option<ObjectKey>,
    /// The Application that the mark names. The key has no namespace if the Application is in Argo CD's own, and then
    /// it [covers](ObjectKey::covers) that name in any namespace.
    pub application: Option<ObjectKey>,
    /// `application` comes from a mark that only Argo CD makes. Argo CD can also use `app.kubernetes.io/instance`, but
    /// most charts set that label as well.
    pub is_argos_mark: bool,
    /// One of the object's field managers is Argo CD. For a CRD this is the only sign, as Argo CD does not mark CRDs.
    pub is_written_by_argo: bool,
    /// The object has Flux's `prune: disabled`, as a label or an annotation.
    pub disables_prune: bool,
    flux_prune: Option<Arc<str>>,
    pub sync_options: Option<Arc<str>>,
    compare_options: Option<Arc<str>>,
    /// Kept only for an object that also names a release, so that all others can share their facts.
    pub times: Option<TrackingTimes>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct TrackingTimes {
    pub created: Millis,
    /// When one of the two tools last changed the object.
    pub applied: Millis,
}

impl Tracking {
    pub fn read(key: &ObjectKey, meta: &Metadata) -> Self {
        let no_annotations = Annotations::default();
        let annotations = meta.annotations.as_ref().unwrap_or(&no_annotations);
        let label = |name| meta.label(name).filter(|value| !value.is_empty());
        let kustomization =
            label("kustomize.toolkit.fluxcd.io/namespace").zip(label("kustomize.toolkit.fluxcd.io/name"));
        let tracked = annotations.argo_tracking.as_deref().and_then(|id| tracked_by(key, id));
        let argo_mark = tracked.or(label("argocd.argoproj.io/instance"));
        let application = argo_mark.or(label("app.kubernetes.io/instance")).map(|instance| {
            let (namespace, name) = instance.split_once('_').unwrap_or(("", instance));
            APPLICATION.key(namespace, name)
        });
        let is_argo = |manager: &Text| manager.starts_with("argocd");
        let writers = || meta.managers().iter().filter(|manager| manager.subresource.is_empty());
        let times = || {
            let is_tool = |name: &Text| is_argo(name) || &**name == "kustomize-controller";
            let tools = writers().filter(|writer| is_tool(&writer.manager));
            let applied = tools.filter_map(|writer| clock::parse(writer.time.as_deref()?)).max()?;
            Some(TrackingTimes { applied, created: meta.created_at()? })
        };
        Self {
            kustomization: kustomization.map(|(namespace, name)| KUSTOMIZATION.key(namespace, name)),
            application,
            is_argos_mark: argo_mark.is_some(),
            disables_prune: Keep::read(meta).from_flux_prune,
            is_written_by_argo: writers().any(|writer| is_argo(&writer.manager)),
            sync_options: annotations.sync_options.as_deref().map(Into::into),
            flux_prune: annotations.flux_prune.as_deref().map(Into::into),
            compare_options: annotations.compare_options.as_deref().map(Into::into),
            times: if annotations.release_name.is_some() { times() } else { None },
        }
    }

    /// The Application, if the mark that names it is surely Argo CD's.
    pub fn argo(&self) -> Option<&ObjectKey> {
        if self.is_argos_mark { self.application.as_ref() } else { None }
    }

    /// Whether the object has a mark that only Flux or Argo CD makes.
    pub fn has_mark(&self) -> bool {
        self.kustomization.is_some() || self.is_argos_mark
    }

    /// The value of one of the annotations that keep a tool from pruning.
    pub fn prune_annotation(&self, key: &str) -> Option<&str> {
        match key {
            names::FLUX_PRUNE => self.flux_prune.as_deref(),
            names::ARGO_SYNC_OPTIONS => self.sync_options.as_deref(),
            names::ARGO_COMPARE_OPTIONS => self.compare_options.as_deref(),
            _ => None,
        }
    }

    /// The Kustomization or Application whose mark this object has and `old` did not.
    pub fn gained_since(&self, old: Option<&Self>) -> Option<&ObjectKey> {
        if self.kustomization.is_some() && old.is_none_or(|old| old.kustomization != self.kustomization) {
            return self.kustomization.as_ref();
        }
        if old.is_none_or(|old| old.argo() != self.argo()) { self.argo() } else { None }
    }

    /// The annotations to add so that `tool` does not prune the object once it is gone from Git.
    pub fn against_pruning(&self, tool: &ObjectKey) -> Vec<Edit> {
        let annotation = |key, value: &str| Edit::Annotation(key, Some(value.into()));
        if tool.is(&KUSTOMIZATION) {
            return if self.disables_prune {
                Vec::new()
            } else {
                vec![annotation(names::FLUX_PRUNE, "disabled")]
            };
        }
        let wanted = ["Prune=false", "Delete=false"];
        let mut sync = argo_options(self.sync_options.as_deref());
        if wanted.iter().all(|option| sync.contains(option)) {
            return Vec::new();
        }
        sync.retain(|option| !option.starts_with("Prune=") && !option.starts_with("Delete="));
        sync.extend(wanted);
        let mut edits = vec![annotation(names::ARGO_SYNC_OPTIONS, &sync.join(","))];

        // Without this option, the Application stays OutOfSync for the object that it may not prune.
        let mut compare = argo_options(self.compare_options.as_deref());
        if !compare.contains(&"IgnoreExtraneous") {
            compare.push("IgnoreExtraneous");
            edits.push(annotation(names::ARGO_COMPARE_OPTIONS, &compare.join(",")));
        }
        edits
    }
}

fn argo_options(annotation: Option<&str>) -> Vec<&str> {
    annotation.unwrap_or_default().split(',').map(str::trim).filter(|option| !option.is_empty()).collect()
}

/// The Application in `APP:GROUP/KIND:NAMESPACE/NAME`, unless the annotation was copied from another object.
fn tracked_by<'a>(key: &ObjectKey, id: &'a str) -> Option<&'a str> {
    let (application, rest) = id.split_once(':')?;
    let (kind, object) = rest.split_once(':')?;
    let (namespace, name) = object.split_once('/')?;
    // A cluster-scoped object gets the namespace of the Application's destination.
    let is_own = kind.split_once('/') == Some((key.group(), key.kind_name()))
        && name == key.name()
        && ["", namespace].contains(&key.namespace());
    if is_own && !application.is_empty() { Some(application) } else { None }
}
