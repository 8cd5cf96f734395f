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
pub struct Release {
    pub release: ReleaseId,
    pub revision: u32,
    pub status: &'static str,
    pub deployer: &'static str,
    /// How many objects it lists, and of those how many do not exist, and how many do not name it.
    pub listed: usize,
    pub missing: usize,
    pub not_owned: usize,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub objects: Option<Vec<Object>>,
}

#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
pub struct Object {
    pub object: ObjectRef,
    pub state: &'static str,
    pub owner: Option<ReleaseId>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub deployed_by: Option<ObjectRef>,
}

pub fn releases(world: &World, scope: &Scope, report: &mut Report) -> Vec<Release> {
    let mut releases = Vec::new();
    for (id, history) in
        world.view.index.releases.iter().filter(|(id, _)| scope.covers_release(&world.view, id))
    {
        releases.extend(describe(world, history, report.unchecked.is_empty()));
        ownership::damaged_records(id, history)
            .into_iter()
            .for_each(|(record, fault)| report.note(format!("{record} {fault}")));
    }
    releases.extend(without_record(world, scope));
    releases.iter_mut().filter(|_| scope.release.is_none()).for_each(|release| release.objects = None);
    releases.sort_by(|a, b| a.release.cmp(&b.release));
    releases
}

/// The releases that objects name, and that have no record. Their revision is 0.
fn without_record(world: &World, scope: &Scope) -> Vec<Release> {
    let mut named = BTreeMap::<_, Vec<_>>::new();
    for (key, seen) in world.view.index.objects.after(None) {
        let facts = &seen.facts;
        // Controllers copy annotations to what they own, and a tool keeps those of the release that it replaced.
        let is_left = scope.covers(&world.view, key)
            && !(facts.has_owner_reference || facts.is_hook || facts.deleting)
            && world.ownership(key).tool().is_none();
        if let Some(release) = facts.annotated_release().filter(|_| is_left) {
            let state = if facts.owner().is_some() { "owned" } else { "unowned" };
            let object =
                Object { object: ObjectRef::of(key), state, owner: facts.owner(), deployed_by: None };
            named.entry(release).or_default().push(object);
        }
    }
    let is_in_sight = |release: &ReleaseId| {
        world.setup.sees_all_records || scope.namespace.as_deref() == Some(&*release.namespace)
    };
    named.retain(|release, _| {
        scope.release.as_ref().is_none_or(|only| only == release)
            && is_in_sight(release)
            && ownership::is_gone(&world.view, release)
    });
    let row = |(release, objects): (ReleaseId, Vec<Object>)| Release {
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
fn describe(world: &World, history: &History, saw_all: bool) -> Option<Release> {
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
        Object { object: ObjectRef::of(&key), state, owner, deployed_by }
    };
    let objects: Vec<_> = listed.map(|listed| object(discovery.resolve(&listed.key))).collect();
    let count = |states: &[&str]| objects.iter().filter(|object| states.contains(&object.state)).count();
    let deployer = match () {
        () if world.is_under_flux(release) => "flux",
        () if newest.listing.server_side => "helm-server-side",
        () => "helm-client-side",
    };
    Some(Release {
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
