//! Turns what was built of one cluster into the deployers that the engine compares.

use crate::{
    model::manifest::Scopes,
    model::{
        deployer::Deployer,
        gitops::Tool,
        manifest::{ManifestObject, Section},
        object::Kind,
    },
    repository::graph::{ClusterGraph, DeployerNode},
    simulate::{Deployed, DeployerId, DeployerRef, Deployers, Incomplete},
};

/// Stands for the first manifests, which no deployer of the repository applies.
pub fn first_id() -> DeployerId {
    (String::new(), Kind::new("", "").key("", ""))
}

pub fn deployers(graph: &ClusterGraph) -> Deployers {
    let scopes = Scopes::default();
    let is_argo = |node: &DeployerNode| matches!(node.tool(), Some(Tool::Application | Tool::ApplicationSet));
    let outside = if graph.nodes.iter().any(is_argo) { Tool::Application } else { Tool::Kustomization };
    let mut deployers = Deployers::new();
    for node in &graph.nodes {
        // A deployer that is defined twice gets the objects of both definitions.
        let deployed = deployers
            .entry(node.id().unwrap_or_else(first_id))
            .or_insert_with(|| without_objects(node, &graph.name, outside));
        let is_untried = node.tool() == Some(Tool::HelmRelease) && !node.is_rendered;
        let incomplete = if is_untried {
            Some((Incomplete::Untried, "its chart was not rendered".into()))
        } else {
            node.output.incomplete.clone()
        };
        deployed.incomplete = deployed.incomplete.take().max(incomplete);
        deployed.digest = deployed.digest.wrapping_add(node.inputs.digest());

        let objects =
            graph.objects(node, |object| Some(object.clone())).map(|object| (object, Section::Templates));
        let objects = objects.chain(graph.hooks(node).map(|hook| (hook, Section::Hooks)));
        for (object, section) in objects.filter(|(object, _)| !object.text("/metadata/name").is_empty()) {
            deployed.add(ManifestObject::whole(
                object.key("default", |kind| Some(scopes.is_namespaced(kind))),
                object,
                section,
            ));
        }
    }
    deployers
}

/// `folder` names the first manifests, which are taken to be applied by the tool `outside`.
fn without_objects(node: &DeployerNode, folder: &str, outside: Tool) -> Deployed {
    let id = node.id().unwrap_or_else(first_id);
    let settings = match &node.definition {
        Some(definition) => Deployer::read(&id.1, &definition.value),
        None => Ok(Deployer::Outside(outside)),
    };
    let incomplete = settings.clone().err().map(|cause| (Incomplete::Unbuilt, cause));
    let deployer = DeployerRef {
        name: if node.definition.is_some() { id.1.to_string() } else { folder.into() },
        settings: settings.unwrap_or(Deployer::Outside(node.tool().unwrap_or(outside))),
        definition: node
            .definition
            .clone()
            .map(|definition| ManifestObject::whole(id.1.clone(), definition, Section::Templates)),
        destination: node.cluster.clone(),
        id,
    };
    Deployed { chart: node.output.chart.clone(), incomplete, ..Deployed::new(deployer) }
}
