//! Turns what was built of one cluster into the deployers that the engine compares.

use std::collections::BTreeMap;

use super::set::{Applied, Set};
use crate::{
    assess::merge::{Deployer, Deployers, Gap, Id},
    inspect::rendered::Scopes,
    model::{gitops::Tool, object::Kind},
};

pub fn tool(applied: &Applied) -> Option<Tool> {
    applied.by.as_ref()?.tool()
}

pub fn first_id() -> Id {
    (String::new(), Kind::new("", "").key("", ""))
}

pub fn deployers(set: &Set) -> Deployers {
    let (mut deployers, scopes) = (Deployers::new(), Scopes::new(None, []));
    let is_argo = |one: &Applied| matches!(tool(one), Some(Tool::Application | Tool::ApplicationSet));
    let unnamed = if set.applied.iter().any(is_argo) { Tool::Application } else { Tool::Kustomization };
    for one in &set.applied {
        let objects = set.objects(one, |object| Some(object.clone()));
        let objects = objects
            .filter(|it| !it.text("/metadata/name").is_empty())
            .map(|it| (scopes.key(&it, "default"), it));
        let is_untried = tool(one) == Some(Tool::HelmRelease) && !one.is_rendered;
        let deployer = deployers.entry(one.id().unwrap_or_else(first_id)).or_insert_with(|| Deployer {
            definition: one.by.clone(),
            tool: tool(one).unwrap_or(unnamed),
            name: one.id().map_or_else(|| set.name.clone(), |(_, key)| key.to_string()),
            destination: one.cluster.clone(),
            objects: BTreeMap::new(),
            chart: one.made.chart.clone(),
            gap: None,
            digest: 0,
        });
        // One that is defined twice deploys now this and now that.
        let gap =
            is_untried.then(|| (Gap::Untried, "its chart was not rendered".into())).or(one.made.gap.clone());
        deployer.gap = deployer.gap.take().max(gap);
        deployer.digest = deployer.digest.wrapping_add(one.recipe.digest());
        deployer.objects.extend(objects);
    }
    deployers
}
