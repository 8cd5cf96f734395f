//! Hands what was built of one cluster to the engine, with the policies and the live objects that bear on it.

use serde::Deserialize;
use serde_json::Value;

use super::set::{ClusterGraph, DeployerNode};
use crate::{
    assess::commit::Merge,
    cluster::{Api, connection::Connection},
    inspect::{reader::Reader, rendered::Scopes},
    model::{
        cache::Topic,
        deployer::Deployer,
        entry::Document,
        gitops::Tool,
        manifest::{ManifestObject, Section},
        object::{Kind, POLICY, VOLUME_CLAIM},
        policy::{Policies, PolicySpec},
        settings::Settings,
    },
    simulate::{Deployed, DeployerId, DeployerRef, Deployers, FilesOnly, Incomplete, LiveEvidence},
};

/// What the engine is told besides the deployers.
pub struct Engine<'a> {
    /// Those of `--policy`.
    pub policies: &'a [Document],
    /// That of `--cluster`.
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

    /// Adds those of `--policy` and those that either side deploys. A kind that one of them says holds data does.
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

pub fn tool(applied: &DeployerNode) -> Option<Tool> {
    applied.by.as_ref()?.tool()
}

/// Stands for the first manifests, which no deployer of the repository applies.
pub fn first_id() -> DeployerId {
    (String::new(), Kind::new("", "").key("", ""))
}

pub fn deployers(set: &ClusterGraph) -> Deployers {
    let scopes = Scopes::new(None, []);
    let is_argo = |one: &DeployerNode| matches!(tool(one), Some(Tool::Application | Tool::ApplicationSet));
    let outside = if set.applied.iter().any(is_argo) { Tool::Application } else { Tool::Kustomization };
    let mut deployers = Deployers::new();
    for one in &set.applied {
        // A deployer that is defined twice gets the objects of both definitions.
        let deployed = deployers
            .entry(one.id().unwrap_or_else(first_id))
            .or_insert_with(|| without_objects(one, &set.name, outside));
        let is_untried = tool(one) == Some(Tool::HelmRelease) && !one.is_rendered;
        let gap = if is_untried {
            Some((Incomplete::Untried, "its chart was not rendered".into()))
        } else {
            one.made.gap.clone()
        };
        deployed.gap = deployed.gap.take().max(gap);
        deployed.digest = deployed.digest.wrapping_add(one.recipe.digest());

        let objects =
            set.objects(one, |object| Some(object.clone())).map(|object| (object, Section::Templates));
        let objects = objects.chain(set.hooks(one).map(|hook| (hook, Section::Hooks)));
        for (object, section) in objects.filter(|(object, _)| !object.text("/metadata/name").is_empty()) {
            deployed.add(ManifestObject::whole(scopes.key(&object, "default"), object, section));
        }
    }
    deployers
}

/// `folder` names the first manifests, which are taken to be applied by the tool `outside`.
fn without_objects(one: &DeployerNode, folder: &str, outside: Tool) -> Deployed {
    let id = one.id().unwrap_or_else(first_id);
    let settings = match &one.by {
        Some(definition) => Deployer::read(&id.1, &definition.value),
        None => Ok(Deployer::Outside(outside)),
    };
    let gap = settings.clone().err().map(|cause| (Incomplete::Unbuilt, cause));
    let deployer = DeployerRef {
        name: if one.by.is_some() { id.1.to_string() } else { folder.into() },
        settings: settings.unwrap_or(Deployer::Outside(tool(one).unwrap_or(outside))),
        definition: one
            .by
            .clone()
            .map(|definition| ManifestObject::whole(id.1.clone(), definition, Section::Templates)),
        destination: one.cluster.clone(),
        id,
    };
    Deployed { chart: one.made.chart.clone(), gap, ..Deployed::new(deployer) }
}
