//! Finds a release's records by its name.

use crate::model::{
    cache::{Contents, History, Revision, View},
    clock::Millis,
    helm::{HistoryId, Status},
    object::{HelmRelease, ObjectKey, ReleaseId, ReleaseTarget},
    text,
};

/// Where the release is stored, unless it has been uninstalled or never was installed.
pub fn history_of(view: &View, release: &ReleaseId) -> Option<HistoryId> {
    let is_installed_there = |id: &HistoryId| {
        view.history(id).is_some_and(|history| {
            // Under Flux, a record here can belong to a release of the same name in another namespace.
            history.newest().is_some_and(|newest| newest.status != Status::Uninstalled)
                && history.active().all(|active| active.listing.release == *release)
        })
    };
    HistoryId::usual(release)
        .into_iter()
        .find(is_installed_there)
        .or_else(|| view.index.releases.named(release).next().cloned())
}

/// Whether the release is known to have no record. An unreadable record of the same name might belong to it.
pub fn is_gone(view: &View, release: &ReleaseId) -> bool {
    let mut same_name = view.index.releases.iter().filter(|(id, _)| id.name() == &*release.name);
    let is_broken =
        |history: &History| history.newest().is_some_and(|newest| newest.contents == Contents::Broken);
    history_of(view, release).is_none()
        && !view.index.unread_namespaces.contains(&*release.namespace)
        && !same_name.any(|(_, history)| is_broken(history))
}

/// The HelmRelease that deploys the release. If several do, an active one is preferred.
pub fn helm_release_of<'a>(view: &View<'a>, release: &ReleaseId) -> Option<(&'a ObjectKey, &'a HelmRelease)> {
    let objects = &view.index.objects;
    let storage = history_of(view, release).map_or(release.namespace.to_string(), |id| id.namespace().into());
    let target =
        ReleaseTarget { cluster: None, storage_namespace: storage, release_name: release.name.to_string() };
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
    let started_at = revision.started_at();
    match revision.listing().and_then(|listing| listing.times.last_deployed) {
        Some(noted) if revision.status.is_pending() => noted.min(started_at),
        _ => started_at,
    }
}
