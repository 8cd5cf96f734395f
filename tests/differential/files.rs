//! Plays an upgrade or uninstall as a commit to a Flux repository, and compares `check --base` with what Helm did.

use std::collections::BTreeSet;

use serde_json::{Value, json};

use crate::{
    commits::{Git, release},
    operations::Verb,
    story::items,
    support::*,
    tally::Tally,
    world::{Slot, Uids, World},
};

/// The objects that hold data, or may.
const DATA: [Slot; 5] = [Slot::Claim, Slot::Crd, Slot::Namespace, Slot::Widget, Slot::Gadget];

/// A release before an operation.
pub struct Base {
    release: String,
    is_uninstall: bool,
    /// Its deployed revision, as Helm stores it.
    revision: Value,
    /// The data of which files can tell: it is in the cluster, with the marks that the manifest gives it.
    known: BTreeSet<Slot>,
}

impl Base {
    /// None if a repository cannot stand for the operation, or for the state that it starts from.
    pub fn read(world: &World, release: &str, verb: Verb, existing: &Uids) -> Option<Self> {
        let revision = release_in(world.cluster.records_of(release).last()?);
        if revision["info"]["status"] != "deployed" || [Verb::Install, Verb::Rollback].contains(&verb) {
            return None;
        }
        let policy = |object: &Value| object["metadata"]["annotations"]["helm.sh/resource-policy"].clone();
        let manifest = parse_yaml(revision["manifest"].as_str().unwrap_or_default());
        let is_as_written = |slot: &Slot| {
            let live = world.cluster.get(&world.named(*slot)).ok();
            let written = manifest.iter().find(|object| object["kind"] == live["kind"]);
            written.is_some_and(|written| policy(written) == policy(&live))
                && live["metadata"]["ownerReferences"].is_null()
        };
        let known =
            DATA.into_iter().filter(|slot| existing.contains_key(slot)).filter(is_as_written).collect();
        Some(Self { release: release.into(), is_uninstall: verb == Verb::Uninstall, revision, known })
    }

    /// `lost` is what Helm has deleted with this command line.
    pub fn compare(&self, world: &World, line: &[String], lost: &BTreeSet<Slot>, tally: &mut Tally) {
        if self.known.is_empty() {
            return;
        }
        let (namespace, name) = self.release.split_once('/').unwrap();
        let git = Git::new();
        let write = |revision: Option<&Value>| {
            let hooks = revision.iter().flat_map(|revision| items(&revision["hooks"]));
            let texts = revision.into_iter().chain(hooks).filter_map(|part| part["manifest"].as_str());
            let objects: Vec<_> = texts.flat_map(parse_yaml).collect();
            let spec = json!({"upgrade": {"disableHooks": line.iter().any(|word| word == "--no-hooks")}});
            let helm_release = revision.map(|_| release(namespace, name, &Vec::from_iter(&objects), spec));
            git.deploy(namespace, &[Vec::from_iter(helm_release), Vec::new()]);
        };
        write(Some(&self.revision));
        git.commit("Before");
        let next =
            (!self.is_uninstall).then(|| release_in(world.cluster.records_of(&self.release).last().unwrap()));
        write(next.as_ref());

        let output = git.check(". --base HEAD -o json");
        let report: Value =
            serde_json::from_str(&output.stdout).unwrap_or_else(|_| panic!("{}", output.text()));
        let findings = items(&report["findings"]).filter(|finding| finding["code"] == "deletes-data");
        let kinds: BTreeSet<_> =
            findings.flat_map(|it| items(&it["lost"])).filter_map(|it| it["kind"].as_str()).collect();
        // What goes with its CRD is announced as the CRD's contents.
        for slot in
            self.known.iter().filter(|slot| slot.holder().is_none_or(|holder| !lost.contains(&holder)))
        {
            let is_foreseen = kinds.contains(world.named(*slot)["kind"].as_str().unwrap());
            assert_eq!(
                is_foreseen,
                lost.contains(slot),
                "check --base (left) and Helm (right) differ on {slot:?}: {report:#}"
            );
            tally.count(if is_foreseen {
                "check --base foresees a loss"
            } else {
                "check --base sees data stay"
            });
        }
    }
}
