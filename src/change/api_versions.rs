//! Adds a revision whose manifest has only API versions that the cluster serves. No object is touched.

use std::collections::BTreeSet;

use super::{Plan, SIGNATURE};
use crate::{
    assess::handover::Former,
    cluster::Api,
    findings::{Code, Finding, counted},
    model::{
        object::{ObjectKey, ReleaseId},
        ownership,
    },
    simulate::World,
};

impl Plan {
    /// Notes the version that any new revision of `release` is to give the object.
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

    /// Plans that revision, unless a handover already has.
    pub(super) async fn add_rewritten_revision(&mut self, api: &Api, world: &World<'_>, release: &ReleaseId) {
        let Some(id) = ownership::history_of(&world.view, release) else { return };
        if self.releases.get(&id).is_some_and(|entry| entry.rewritten) {
            return;
        }
        let count = counted(self.versions.get(&id).map_or(0, |all| all.len()), "object");
        let description = format!("{SIGNATURE}: replaced an API version that is gone, for {count}");
        let leaving = BTreeSet::new();
        let staying = BTreeSet::new();
        let former = Former { release: release.clone(), id, leaving, staying, retires: false };
        if let Err(cause) = self.rewrite(api, world, &former, &description).await {
            let why = format!("the records of release {release} cannot be rewritten: {cause:#}");
            self.refusals.push(Finding::new(Code::RecordNotWritable, why).of_release(release));
        }
    }
}
