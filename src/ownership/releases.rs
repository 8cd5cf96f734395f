//! Finds a release's records by its name.

use crate::{
    cache::{Contents, View},
    helm::{HistoryId, Status},
    object::Identity,
};

/// Where the release is stored, unless it has been uninstalled or never was installed.
pub fn history_of(view: &View, release: &Identity) -> Option<HistoryId> {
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
pub fn is_gone(view: &View, release: &Identity) -> bool {
    let mut namesakes = view.index.releases.iter().filter(|(id, _)| id.name() == &*release.name);
    history_of(view, release).is_none()
        && !view.index.unread_namespaces.contains(&*release.namespace)
        && !namesakes.any(|(_, history)| history.newest().is_some_and(|it| it.contents == Contents::Broken))
}
