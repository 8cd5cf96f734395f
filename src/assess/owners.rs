//! Who owns what: each release with its state, its deployer and its objects.

use std::collections::BTreeMap;

use serde::Serialize;

use super::audit::Scope;
use crate::{
    findings::Report,
    model::{cache::History, helm::Status, object::ReleaseId, ownership, policy::ObjectRef},
    simulate::World,
};

#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
pub struct ReleaseRow {
    pub release: ReleaseId,
    pub revision: u32,
    pub status: &'static str,
    pub deployer: &'static str,
    /// How many objects the release lists.
    pub listed: usize,
    /// How many of those do not exist.
    pub missing: usize,
    /// How many of those exist, but are not the release's.
    pub not_owned: usize,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub objects: Option<Vec<ObjectRow>>,
}

#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
pub struct ObjectRow {
    pub object: ObjectRef,
    pub state: &'static str,
    pub owner: Option<ReleaseId>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub deployed_by: Option<ObjectRef>,
}

pub fn releases(world: &World, scope: &Scope, report: &mut Report) -> Vec<ReleaseRow> {
    let mut releases = Vec::new();
    for (id, history) in
        world.view.index.releases.iter().filter(|(id, _)| scope.covers_release(&world.view, id))
    {
        releases.extend(describe(world, history, report.unchecked.is_empty()));
        for (record, fault) in ownership::damaged_records(id, history) {
            report.note(format!("{record} {fault}"));
        }
    }
    releases.extend(without_record(world, scope));
    // Objects are shown only if one release was asked for.
    if scope.release.is_none() {
        for release in &mut releases {
            release.objects = None;
        }
    }
    releases.sort_by(|a, b| a.release.cmp(&b.release));
    releases
}

/// The releases that objects name, and that have no record. Their revision is 0.
fn without_record(world: &World, scope: &Scope) -> Vec<ReleaseRow> {
    let mut named = BTreeMap::<_, Vec<_>>::new();
    for (key, seen) in world.view.index.objects.after(None) {
        let facts = &seen.facts;
        // Controllers copy annotations to what they own, and Flux or Argo CD keep those of a release that they replace.
        let may_be_orphan = scope.covers(&world.view, key)
            && !(facts.has_owner_reference || facts.is_hook || facts.deleting)
            && world.ownership(key).tool().is_none();
        if may_be_orphan && let Some(release) = facts.annotated_release() {
            let state = if facts.owner().is_some() { "owned" } else { "unowned" };
            let object =
                ObjectRow { object: ObjectRef::of(key), state, owner: facts.owner(), deployed_by: None };
            named.entry(release).or_default().push(object);
        }
    }
    let were_records_read = |release: &ReleaseId| {
        world.setup.sees_all_records || scope.namespace.as_deref() == Some(&*release.namespace)
    };
    named.retain(|release, _| {
        scope.release.as_ref().is_none_or(|only| only == release)
            && were_records_read(release)
            && ownership::is_gone(&world.view, release)
    });
    let row = |(release, objects): (ReleaseId, Vec<ObjectRow>)| ReleaseRow {
        release,
        revision: 0,
        status: "no-record",
        deployer: "none",
        listed: objects.len(),
        missing: 0,
        not_owned: objects.iter().filter(|object| object.owner.is_none()).count(),
        objects: Some(objects),
    };
    named.into_iter().map(row).collect()
}

/// Unless `saw_all`, an object that was not seen may still exist.
fn describe(world: &World, history: &History, saw_all: bool) -> Option<ReleaseRow> {
    let newest = history.active().last().filter(|newest| newest.revision.status != Status::Uninstalled)?;
    let release = &newest.listing.release;
    let discovery = &world.setup.discovery;
    let listed =
        history.deployed().unwrap_or(newest).listing.objects.iter().filter(|listed| !listed.is_hook());
    let object = |key| {
        let facts = world.facts(&key);
        let owner = facts.and_then(|facts| facts.owner());
        let deployed_by = world.ownership(&key).tool().map(ObjectRef::of);
        let state = match &owner {
            _ if deployed_by.is_some() && world.ownership(&key).current_release().is_none() => "other-owner",
            Some(owner) if owner == release => "owned",
            Some(_) => "other-owner",
            None if facts.is_some() => "unowned",
            None if saw_all => "missing",
            None => "unknown",
        };
        ObjectRow { object: ObjectRef::of(&key), state, owner, deployed_by }
    };
    let objects: Vec<_> = listed.map(|listed| object(discovery.resolve(&listed.key))).collect();
    let count = |states: &[&str]| objects.iter().filter(|object| states.contains(&object.state)).count();
    let deployer = if world.is_under_flux(release) {
        "flux"
    } else if newest.listing.server_side {
        "helm-server-side"
    } else {
        "helm-client-side"
    };
    Some(ReleaseRow {
        release: release.clone(),
        revision: newest.revision.number,
        status: newest.revision.status.label(),
        deployer,
        listed: objects.len(),
        missing: count(&["missing"]),
        not_owned: count(&["unowned", "other-owner"]),
        objects: Some(objects),
    })
}
