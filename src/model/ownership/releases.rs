//! Finds a release's records by its name.

use crate::model::{
    cache::{Contents, History, Revision, View},
    clock::Millis,
    helm::{HistoryId, Status},
    object::{HelmRelease, ObjectKey, ReleaseId, Target},
    text,
};

/// Where the release is stored, unless it has been uninstalled or never was installed.
pub fn history_of(view: &View, release: &ReleaseId) -> Option<HistoryId> {
    let is_its = |id: &HistoryId| {
        view.history(id).is_some_and(|history| {
            // Under Flux, a record here can be that of a release of the same name elsewhere.
            history.newest().is_some_and(|newest| newest.status != Status::Uninstalled)
                && history.active().all(|active| active.listing.release == *release)
        })
    };
    HistoryId::usual(release)
        .into_iter()
        .find(is_its)
        .or_else(|| view.index.releases.named(release).next().cloned())
}

/// Whether the release is known to have no record. One that is unreadable might be its.
pub fn is_gone(view: &View, release: &ReleaseId) -> bool {
    let mut namesakes = view.index.releases.iter().filter(|(id, _)| id.name() == &*release.name);
    history_of(view, release).is_none()
        && !view.index.unread_namespaces.contains(&*release.namespace)
        && !namesakes.any(|(_, history)| history.newest().is_some_and(|it| it.contents == Contents::Broken))
}

/// The HelmRelease that deploys the release. One that is not suspended comes first.
pub fn helm_release_of<'a>(view: &View<'a>, release: &ReleaseId) -> Option<(&'a ObjectKey, &'a HelmRelease)> {
    let objects = &view.index.objects;
    let storage = history_of(view, release).map_or(release.namespace.to_string(), |id| id.namespace().into());
    let target = Target { cluster: None, storage_namespace: storage, release_name: release.name.to_string() };
    let specs = objects
        .with_target(&target)
        .iter()
        .filter_map(|key| Some((key, objects.existing(key)?.helm_release.as_deref()?)));
    specs.filter(|(_, spec)| spec.release() == *release).min_by_key(|(_, spec)| spec.suspended)
}

/// The active records of a history that could not be read in full, each with what is wrong.
pub fn damaged_records(id: &HistoryId, history: &History) -> Vec<(ObjectKey, String)> {
    let since = history.deployed().map_or(0, |deployed| deployed.revision.number);
    let fault = |revision: &Revision| match &revision.contents {
        Contents::Broken => Some("cannot be decoded, so what it lists is unknown".into()),
        Contents::Read(listing) if !listing.unreadable.is_empty() => {
            Some(format!("has manifest documents that cannot be read: {}", text::listed(&listing.unreadable)))
        }
        _ => None,
    };
    let active = history.revisions().iter().filter(|revision| revision.number >= since);
    active.filter_map(|revision| Some((id.record(revision.number), fault(revision)?))).collect()
}

/// When the operation on a busy revision began. A restore from a backup makes a record young again, so the
/// time that Helm wrote into it counts too.
pub fn busy_since(revision: &Revision) -> Millis {
    let noted =
        revision.listing().filter(|_| revision.status.is_pending()).and_then(|it| it.times.last_deployed);
    noted.map_or(revision.started_at(), |noted| noted.min(revision.started_at()))
}
