//! What an upgrade to the same chart would do, and which ConfigMaps lack keys that it ships.

use std::{
    collections::BTreeSet,
    hash::{DefaultHasher, Hash, Hasher},
};

use serde_json::Value;

use super::Audit;
use crate::{
    assess::Assessment,
    findings::{Code, Finding, Report},
    model::{
        cache::History,
        helm::{HistoryId, Status},
        manifest::{ManifestObject, Role},
        object::{CONFIG_MAP, ObjectKey, ReleaseId, VOLUME_CLAIM},
        ownership, text,
    },
    simulate::{
        World,
        helm::{Deploy, Operation, StoredRelease},
    },
};

/// What there is to read for one release.
pub struct Due {
    pub release: ReleaseId,
    pub history: History,
    /// ConfigMaps, volume claims, hooks, what a failed deploy lists, and what someone besides Helm has written. The
    /// others are as Helm left them.
    pub keys: BTreeSet<ObjectKey>,
    /// A hash of all in the index that the verdict rests on.
    pub fingerprint: u64,
}

impl Audit<'_> {
    pub fn due(&self, id: &HistoryId) -> Option<Due> {
        let world = &self.world;
        let view = &self.world.view;
        let history =
            view.history(id).filter(|history| ownership::damaged_records(id, history).is_empty())?;
        let newest =
            history.active().last().filter(|newest| newest.revision.status != Status::Uninstalled)?;
        let release = &newest.listing.release;
        let mut keys = BTreeSet::new();
        let mut hash = DefaultHasher::new();
        for listed in history.active().flat_map(|active| &active.listing.objects) {
            let key = world.setup.discovery.resolve(&listed.key);
            let Some(seen) =
                view.index.objects.get(&key).filter(|seen| seen.exists && self.scope.covers(view, &key))
            else {
                continue;
            };
            let is_undeployed =
                history.deployed().is_none_or(|deployed| deployed.listing.find(&key).is_none());
            if seen.facts.edited || is_undeployed || key.is(&CONFIG_MAP) || key.is(&VOLUME_CLAIM) {
                (&key, seen.version, world.ownership(&key).tool()).hash(&mut hash);
                keys.insert(key);
            }
        }
        let denials =
            world.gate_denials(release, history.deployed().unwrap_or(newest).listing.objects.iter());
        denials.iter().for_each(|denial| (&denial.message, denial.audited).hash(&mut hash));
        (world.is_under_flux(release), world.flux(release).and_then(|flux| flux.spec)).hash(&mut hash);
        history.active().for_each(|active| active.revision.resource_version.hash(&mut hash));
        Some(Due { release: release.clone(), history: history.clone(), keys, fingerprint: hash.finish() })
    }
}

/// `world` has the objects that were due.
pub fn assess(world: &World, release: &ReleaseId, stored: StoredRelease) -> Report {
    let deployer = world.deployer(release, Some(&stored), None);
    let upgrade = Operation::Upgrade { or_install: false };
    let deploy = Deploy {
        next: stored.current().objects.clone(),
        repeats_stored: true,
        ..Deploy::new(release, upgrade, deployer, Some(stored.clone()))
    };
    let findings = Assessment::of(world, &deploy).into_report().findings;
    let mut report = Report { findings, ..Report::default() };

    // The release should give up what a tool has taken from it, and not make ready to write it again.
    let has_left = |key: &ObjectKey| {
        let ownership = world.ownership(key);
        ownership.tool().is_some() && ownership.current_release().is_none()
    };
    report.findings.retain(|finding| !finding.key().as_ref().is_some_and(has_left));
    // A stuck operation is worth knowing of even where the deployer would go on over it, and a young one is no fault.
    report.findings.retain(|finding| finding.code != Code::ReleaseBusy);
    let newest = &stored.newest;
    match newest
        .status
        .is_busy()
        .then(|| world.busy(release, newest.number, newest.status, newest.started_at))
    {
        Some(stuck) if stuck.fix.is_some() => report.add(stuck),
        running => report.notes.extend(running.map(|finding| finding.message)),
    }
    // Only the object itself tells whether it was there before a deploy that failed.
    let undeployed = world.existing().filter(|live| !world.ownership(&live.key).is_deployed_by(release));
    report.findings.extend(undeployed.filter_map(|live| world.wrongful_deletion(&live.key, release)));
    let deployed =
        stored.deployed.iter().flat_map(|deployed| &deployed.objects).filter(|it| !has_left(it.key()));
    report.findings.extend(deployed.filter_map(|object| missing_keys(object, world, release)));
    report
}

fn missing_keys(object: &ManifestObject, world: &World, release: &ReleaseId) -> Option<Finding> {
    let live =
        world.get(object.key()).filter(|live| !live.facts.opted_out && live.facts.agrees_with(release))?;
    let body = object.body().filter(|_| object.role == Role::Template && object.key().is(&CONFIG_MAP))?;
    let stored = live.object();
    let text = stored.data_entries();
    let binary = stored.binary_entries();
    let shipped = ["data", "binaryData"]
        .into_iter()
        .filter_map(|field| body.get(field).and_then(Value::as_object))
        .flatten();
    let is_missing = |name: &&str| !text.contains_key(*name) && !binary.contains_key(*name);
    let missing: Vec<_> = shipped
        .filter(|(_, value)| value.is_string())
        .map(|(name, _)| name.as_str())
        .filter(is_missing)
        .collect();
    let why = format!(
        "lacks keys that release {release} ships: {}; an upgrade puts them back",
        text::listed(&missing)
    );
    (!missing.is_empty()).then(|| {
        Finding::on(Code::MissingKeys, object.key(), why)
            .owner(live.facts.annotated_release())
            .of_release(release)
    })
}
