//! Faults in one release's records.

use super::{Auditor, ownership::listed_twice};
use crate::{
    assess::findings::{Code, Finding, Report},
    model::{
        cache::View,
        helm::HistoryId,
        object::Target,
        ownership::{Ownership, damaged_records},
    },
};

pub fn check(view: &View, auditor: &Auditor, id: &HistoryId, report: &mut Report) {
    let Some(history) = view.history(id) else { return };
    for (record, fault) in damaged_records(id, history) {
        report.add(Finding {
            release: auditor.scope.release.clone(),
            ..Finding::on(Code::UnreadableRecord, &record, fault)
        });
    }
    let Some(newest) = history.active().last() else { return };
    let release = &newest.listing.release;

    // Flux stores records away from their release on purpose. With -n, its HelmRelease may be out of sight.
    let target =
        Target { cluster: None, storage_namespace: id.namespace().into(), release_name: id.name().into() };
    let has_twin = view.index.releases.named(release).any(|other| other.namespace() != id.namespace());
    let is_unexplained =
        view.index.objects.with_target(&target).is_empty() && (has_twin || auditor.scope.namespace.is_none());
    if id.namespace() != &*release.namespace && is_unexplained {
        let why = format!(
            "belongs to release {release}, and no HelmRelease stores that here; `helm uninstall` in {} would delete its \
             objects, so remove a copy with kubectl instead",
            id.namespace()
        );
        report.add(
            Finding::on(Code::CopiedRecord, &id.record(newest.revision.number), why).of_release(release),
        );
    }

    // Objects that exist have had their turn. Of the others, the first release that lists each one reports it.
    let discovery = auditor.api.discovery();
    for listed in newest.listing.objects.iter().filter(|listed| !listed.hook) {
        let key = discovery.resolve(&listed.key);
        let mut listers = view.index.releases.listing(&key);
        if listers.next() == Some(id)
            && listers.next().is_some()
            && view.index.objects.existing(&key).is_none()
            && auditor.scope.covers(view, &key)
        {
            report.findings.extend(listed_twice(&Ownership::of(view, &key, None)));
        }
    }
}
