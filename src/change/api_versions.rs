//! Adds a revision whose manifest has only API versions that the cluster serves. No object is touched.

use std::collections::BTreeSet;

use super::{Plan, SIGNATURE};
use crate::{
    assess::handover::FormerRelease,
    cluster::Api,
    findings::{Code, Finding, counted},
    model::{
        object::{ObjectKey, ReleaseId},
        ownership,
    },
    simulate::World,
};

impl Plan {
    /// Saves the apiVersion that the object gets in the release's new revision.
    pub(super) fn rewrite_api_version(
        &mut self,
        world: &World,
        release: &ReleaseId,
        key: &ObjectKey,
        version: Option<&str>,
    ) {
        if let Some(id) = ownership::history_of(&world.view, release) {
            self.versions.entry(id).or_default().insert(key.clone(), version.map(Into::into));
        }
    }

    /// Plans the new revision, unless a handover has already planned one.
    pub(super) async fn add_rewritten_revision(&mut self, api: &Api, world: &World<'_>, release: &ReleaseId) {
        let Some(id) = ownership::history_of(&world.view, release) else { return };
        if self.releases.get(&id).is_some_and(|entry| entry.rewritten) {
            return;
        }
        let count = counted(self.versions.get(&id).map_or(0, |versions| versions.len()), "object");
        let description = format!("{SIGNATURE}: replaced an API version that is gone, for {count}");
        // This is a handover in which no object leaves.
        let former = FormerRelease {
            release: release.clone(),
            id,
            leaving: BTreeSet::new(),
            staying: BTreeSet::new(),
            retires: false,
        };
        if let Err(cause) = self.add_revisions(api, world, &former, &description).await {
            let why = format!("the records of release {release} cannot be rewritten: {cause:#}");
            self.refusals.push(Finding::new(Code::RecordNotWritable, why).of_release(release));
        }
    }
}
