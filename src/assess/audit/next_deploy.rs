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

/// What must be read to preview one release's next deploy.
pub struct NextDeploy {
    pub release: ReleaseId,
    pub history: History,
    /// The objects to read: ConfigMaps, volume claims, objects that the deployed revision does not list, and objects
    /// that someone besides Helm has written. All others are as Helm left them.
    pub keys: BTreeSet<ObjectKey>,
    /// A hash of everything in the index that the result depends on.
    pub fingerprint: u64,
}

impl Audit<'_> {
    /// None if the release is uninstalled, or has a damaged record.
    pub fn next_deploy(&self, id: &HistoryId) -> Option<NextDeploy> {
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
        for denial in &denials {
            (&denial.message, denial.audited).hash(&mut hash);
        }
        (world.is_under_flux(release), world.flux(release).and_then(|flux| flux.spec)).hash(&mut hash);
        for active in history.active() {
            active.revision.resource_version.hash(&mut hash);
        }
        Some(NextDeploy {
            release: release.clone(),
            history: history.clone(),
            keys,
            fingerprint: hash.finish(),
        })
    }
}

/// Assesses an upgrade to the stored manifest. `world` must have the objects of [`NextDeploy::keys`].
pub fn assess(world: &World, release: &ReleaseId, stored: StoredRelease) -> Report {
    let options = world.helm_options(release, Some(&stored), None);
    let upgrade = Operation::Upgrade { or_install: false };
    let deploy = Deploy {
        next: stored.current().objects.clone(),
        repeats_stored: true,
        ..Deploy::new(release, upgrade, options, Some(stored.clone()))
    };
    let findings = Assessment::of(world, &deploy).into_report().findings;
    let mut report = Report { findings, ..Report::default() };

    // If Flux or Argo CD has taken an object, the release should give it up. So suggest no fix for writing it again.
    let has_left = |key: &ObjectKey| {
        let ownership = world.ownership(key);
        ownership.tool().is_some() && ownership.current_release().is_none()
    };
    report.findings.retain(|finding| !finding.key().as_ref().is_some_and(has_left));
    // Report a stuck operation even if the deployer would go on despite it. A recent one is only a note.
    report.findings.retain(|finding| finding.code != Code::ReleaseBusy);
    let newest = &stored.newest;
    if newest.status.is_busy() {
        let busy = world.busy(release, newest.number, newest.status, newest.started_at);
        let is_stuck = busy.fix.is_some();
        if is_stuck {
            report.add(busy);
        } else {
            report.note(busy.message);
        }
    }
    // Only the live object's creation time tells whether it existed before a deploy that failed.
    let undeployed = world.existing().filter(|live| !world.ownership(&live.key).is_deployed_by(release));
    report.findings.extend(undeployed.filter_map(|live| world.wrongful_deletion(&live.key, release)));
    let deployed = stored
        .deployed
        .iter()
        .flat_map(|deployed| &deployed.objects)
        .filter(|object| !has_left(object.key()));
    report.findings.extend(deployed.filter_map(|object| missing_keys(object, world, release)));
    report
}

/// The finding for a live ConfigMap that lacks keys of the release's manifest.
fn missing_keys(object: &ManifestObject, world: &World, release: &ReleaseId) -> Option<Finding> {
    if object.role != Role::Template || !object.key().is(&CONFIG_MAP) {
        return None;
    }
    let live = world.get(object.key())?;
    if live.facts.opted_out || !live.facts.agrees_with(release) {
        return None;
    }
    let body = object.body()?;
    let stored = live.object();
    let stored_text = stored.data_entries();
    let stored_binary = stored.binary_entries();
    let mut missing = Vec::new();
    for field in ["data", "binaryData"] {
        for (name, value) in body.get(field).and_then(Value::as_object).into_iter().flatten() {
            let name = name.as_str();
            if value.is_string() && !stored_text.contains_key(name) && !stored_binary.contains_key(name) {
                missing.push(name);
            }
        }
    }
    if missing.is_empty() {
        return None;
    }
    let why = format!(
        "lacks keys that release {release} ships: {}; an upgrade puts them back",
        text::listed(&missing)
    );
    let finding = Finding::on(Code::MissingKeys, object.key(), why);
    Some(finding.owner(live.facts.annotated_release()).of_release(release))
}
