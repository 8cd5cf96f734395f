//! Plans the deletion of an object with an immutable field, so that Helm can create it again.

use serde_json::json;

use super::{
    Plan,
    journal_format::{RecreatedEntry, ServiceEntry},
    recreate_write::RecreateWrite,
};
use crate::{
    cluster::Api,
    inspect::probe,
    model::{
        object::ObjectKey,
        workload::{Labels, service_selector},
    },
    simulate::{
        World,
        helm::{Deploy, Recreation},
    },
};

impl Plan {
    pub(super) fn recreate(&mut self, world: &World, deploy: &Deploy, key: &ObjectKey) {
        let Some(live) = world.get(key) else { return };
        let Ok(recreation) = Recreation::of(world, deploy, live) else { return };
        self.track_release(world, &deploy.release);
        // An object that is deleted needs no new owner.
        self.changes.retain(|change| change.key() != key);
        self.report.note(format!("if {key} is recreated: {}", recreation.effects.join(" ")));
        if deploy.options.undoes_failure {
            self.report
                .note("if the deploy fails, Helm's rollback will fail too, on the same immutable fields");
        }
        for (claim, size) in &recreation.small_claims {
            let patch = json!({"spec": {"resources": {"requests": {"storage": size}}}});
            let command = world.setup.commands.kubectl("patch", [claim], &format!("--patch={patch}"));
            self.remaining.push(format!("{claim} keeps its size. To grow it to {size}, for good: {command}"));
        }
        let service = |(key, new): (ObjectKey, Labels)| {
            let previous = service_selector(&world.get(&key)?.value());
            Some(ServiceEntry { name: key.name().into(), previous, new })
        };
        let entry = RecreatedEntry {
            group: key.group().into(),
            kind: key.kind_name().into(),
            namespace: key.namespace().into(),
            name: key.name().into(),
            previous: live.value(),
            copy: recreation.copy,
            labels: recreation.labels,
            services: recreation.services.into_iter().filter_map(service).collect(),
        };
        self.recreations.push(RecreateWrite::new(entry));
    }

    /// Continues the recreations of a run that was killed. An object that it deleted no longer makes Helm fail, and so
    /// has no finding, but its pods may still lack their new labels.
    pub(super) async fn resume_recreations(&mut self, api: &Api, entries: Vec<RecreatedEntry>) {
        for write in entries.into_iter().map(RecreateWrite::new) {
            let Some(live) = self.report.attempt(probe::get(api, &write.key).await) else { continue };
            let is_untouched = live.is_some_and(|live| write.is_original(&live) && !live.facts.deleting);
            if !is_untouched && !self.is_changing(&write.key) {
                self.report.note(format!("an earlier --fix stopped while it was recreating {}", write.key));
                self.recreations.push(write);
            }
        }
    }
}
