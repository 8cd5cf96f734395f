//! Simulates a merge, with the policies and the live objects that bear on it.

use serde::Deserialize;
use serde_json::Value;

use crate::{
    assess::commit::Merge,
    cluster::{Api, connection::Connection},
    inspect::reader::Reader,
    model::{
        cache::Topic,
        document::Document,
        manifest::ManifestObject,
        object::{POLICY, VOLUME_CLAIM},
        policy::{Policies, PolicySpec},
        settings::Settings,
    },
    simulate::{Deployers, FilesOnly, LiveEvidence},
};

/// What the engine is told besides the deployers.
pub struct Engine<'a> {
    /// The policies of `--policy`.
    pub policies: &'a [Document],
    /// The cluster of `--cluster`.
    pub cluster: Option<(&'a Api, &'a Settings)>,
}

impl Engine<'_> {
    pub async fn merge(&self, before: &Deployers, after: &Deployers) -> Merge {
        let from_files =
            Merge::of(&FilesOnly(&self.with_policies(Policies::default(), [before, after])), before, after);
        let Some((api, settings)) = self.cluster else { return from_files };
        let mut reader = Reader::new(api.clone(), "default".into(), &Connection::default(), settings.clone());
        let policies = reader.load(Topic::Policies).await;
        reader.tolerate(policies);
        // Only a custom resource can own a volume claim unseen, and only a claim can name a volume that is retained.
        let deleted = from_files
            .outcome
            .deletions
            .iter()
            .filter(|deletion| deletion.origin.before.destination.is_empty());
        let deleted: Vec<_> = deleted
            .map(|deletion| deletion.key.clone())
            .filter(|key| key.group().contains('.') || key.is(&VOLUME_CLAIM))
            .collect();
        reader.read_objects(deleted.clone()).await;
        reader.read_followers(&deleted).await;

        let policies = self.with_policies(reader.world().view.policies().clone(), [before, after]);
        let mut merge =
            Merge::of(&LiveEvidence { world: reader.world(), policies: &policies }, before, after);
        merge.report.absorb(reader.take_report());
        merge
    }

    /// Adds the policies of `--policy`, and those that either side deploys. A kind holds data if any of them says so.
    fn with_policies(&self, mut policies: Policies, sides: [&Deployers; 2]) -> Policies {
        let objects =
            sides.into_iter().flat_map(Deployers::values).flat_map(|deployed| deployed.objects.values());
        let deployed = objects.filter(|object| object.key.is(&POLICY)).filter_map(ManifestObject::body);
        let all = self.policies.iter().map(|policy| &policy.value).chain(deployed);
        // An invalid policy is a finding of its own.
        let specs = all.filter_map(|policy: &Value| PolicySpec::deserialize(policy.get("spec")?).ok());
        for (number, spec) in specs.enumerate() {
            policies.add(&format!("file {number}"), &spec);
        }
        policies
    }
}
