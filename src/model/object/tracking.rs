//! The marks by which a Flux Kustomization or an Argo CD Application knows its objects.

use std::sync::Arc;

use super::{APPLICATION, KUSTOMIZATION, Metadata, ObjectKey, Text};
use crate::model::{
    clock::{self, Millis},
    edit::Edit,
    manifest::Keep,
    names,
};

/// Copies carry marks too, and marks outlive their tool, so these alone do not say who deploys an object.
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash)]
pub struct Tracking {
    pub kustomization: Option<ObjectKey>,
    /// Covers each Application that the object may mean. It has no namespace if that is Argo CD's own.
    pub application: Option<ObjectKey>,
    /// Only Argo CD makes this mark. Its other one is `app.kubernetes.io/instance`, which most charts set as well.
    pub is_argos_mark: bool,
    /// One of the object's field managers is Argo CD. It marks no CRD, so there only this tells of it.
    pub is_written_by_argo: bool,
    /// By a label or an annotation.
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
        let annotations = meta.annotations.as_ref();
        let label = |name| meta.label(name).filter(|value| !value.is_empty());
        let kustomization =
            label("kustomize.toolkit.fluxcd.io/namespace").zip(label("kustomize.toolkit.fluxcd.io/name"));
        let tracked = annotations.and_then(|it| tracked_by(key, it.argo_tracking.as_deref()?));
        let own_mark = tracked.or(label("argocd.argoproj.io/instance"));
        let application = own_mark.or(label("app.kubernetes.io/instance")).map(|instance| {
            let (namespace, name) = instance.split_once('_').unwrap_or(("", instance));
            APPLICATION.key(namespace, name)
        });
        let is_argo = |manager: &Text| manager.starts_with("argocd");
        let writers = || meta.managers().iter().filter(|it| it.subresource.is_empty());
        let applied = || {
            let tools = writers().filter(|it| is_argo(&it.manager) || &*it.manager == "kustomize-controller");
            tools.filter_map(|it| clock::parse(it.time.as_deref()?)).max()
        };
        Self {
            kustomization: kustomization.map(|(namespace, name)| KUSTOMIZATION.key(namespace, name)),
            application,
            is_argos_mark: own_mark.is_some(),
            disables_prune: Keep::read(meta).from_flux_prune,
            is_written_by_argo: writers().any(|it| is_argo(&it.manager)),
            sync_options: annotations.and_then(|it| it.sync_options.as_deref()).map(Into::into),
            flux_prune: annotations.and_then(|it| it.flux_prune.as_deref()).map(Into::into),
            compare_options: annotations.and_then(|it| it.compare_options.as_deref()).map(Into::into),
            times: (annotations.filter(|it| it.release_name.is_some()))
                .and_then(|_| Some(TrackingTimes { applied: applied()?, created: meta.created_at()? })),
        }
    }

    /// The Application, if the mark that names it is surely Argo CD's.
    pub fn argo(&self) -> Option<&ObjectKey> {
        self.application.as_ref().filter(|_| self.is_argos_mark)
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

    /// The tool whose mark a write puts on the object.
    pub fn gained_since(&self, old: Option<&Self>) -> Option<&ObjectKey> {
        let flux = self
            .kustomization
            .as_ref()
            .filter(|_| old.is_none_or(|it| it.kustomization != self.kustomization));
        flux.or(self.argo().filter(|_| old.is_none_or(|it| it.argo() != self.argo())))
    }

    /// The annotations that the object lacks for `tool` to leave it alone once Git has dropped it.
    pub fn against_pruning(&self, tool: &ObjectKey) -> Vec<Edit> {
        let annotation = |key, value: &str| Edit::Annotation(key, Some(value.into()));
        if tool.is(&KUSTOMIZATION) {
            return Vec::from_iter((!self.disables_prune).then(|| annotation(names::FLUX_PRUNE, "disabled")));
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
    (is_own && !application.is_empty()).then_some(application)
}
