//! Faults in one release's records.

use super::Audit;
use crate::{
    findings::{Code, Finding, Report},
    model::{
        helm::HistoryId,
        object::{CRD, ReleaseTarget},
        ownership::damaged_records,
    },
};

impl Audit<'_> {
    pub fn records(&self, id: &HistoryId, report: &mut Report) {
        let world = &self.world;
        let view = &self.world.view;
        let Some(history) = view.history(id) else { return };
        for (record, fault) in damaged_records(id, history) {
            report.add(Finding {
                release: self.scope.release.clone(),
                ..Finding::on(Code::UnreadableRecord, &record, fault)
            });
        }
        let Some(newest) = history.active().last() else { return };
        let release = &newest.listing.release;

        // Flux can store records outside their release's namespace. With -n, we may not have read its HelmRelease.
        let target = ReleaseTarget {
            cluster: None,
            storage_namespace: id.namespace().into(),
            release_name: id.name().into(),
        };
        let has_twin = view.index.releases.named(release).any(|other| other.namespace() != id.namespace());
        let is_unexplained = view.index.objects.with_target(&target).is_empty()
            && (has_twin || self.scope.namespace.is_none());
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

        for listed in &newest.listing.objects {
            let key = world.setup.discovery.resolve(&listed.key);
            if !self.scope.covers(view, &key) {
                continue;
            }
            let mut listers = view.index.releases.listing(&key);
            if listed.is_hook() && !key.is(&CRD) {
                // The gate refuses this unless the hook came first. Helm never deletes a CRD as a hook.
                report.findings.extend(world.replaced_by_hook(&key, release));
            } else if listers.next() == Some(id) && listers.next().is_some() && world.facts(&key).is_none() {
                // `objects` checks an object that exists. A missing one is reported by the first release that lists it.
                report.findings.extend(self.listed_twice(&world.ownership(&key)));
            }
        }
    }
}
