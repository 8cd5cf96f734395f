//! Finds the passwords that a changed deployer's chart draws anew, while a database still needs the old ones.

use std::collections::BTreeMap;

use serde_json::Value;

use crate::{
    findings::Report,
    model::{document::Document, gitops::Tool, object::ObjectKey},
    repository::{
        chart::Chart,
        graph::{ClusterGraph, DeployerNode},
    },
    simulate::redrawn::{redrawn_secrets, replaced_secrets},
};

pub fn report(old: &ClusterGraph, new: &ClusterGraph, report: &mut Report) {
    let earlier: BTreeMap<_, _> = old.nodes.iter().map(|node| (node.id(), node)).collect();
    for after in new.nodes.iter().filter(|node| !node.output.objects.is_empty() && overwrites_secrets(node)) {
        let Some((definition, before)) = after.definition.as_ref().zip(earlier.get(&after.id())) else {
            continue;
        };
        let stored: BTreeMap<_, _> = keyed(&before.output.objects).into_iter().collect();
        let stored = |key: &ObjectKey| stored.get(key).map(|body| (*body).clone());
        let first = keyed(&after.output.objects);
        let first = borrowed(&first);
        if replaced_secrets(&first, stored).is_empty() {
            continue;
        }
        // Argo CD renders with no cluster, so `lookup` finds nothing. Under Flux it finds the stored value.
        let cannot_look_up = |chart: &&Chart| after.tool() == Some(Tool::Application) || !chart.may_look_up();
        let mut again: Vec<_> =
            after.inputs.charts().filter(cannot_look_up).flat_map(Chart::render_again).collect();
        again.iter_mut().for_each(|object| after.inputs.finish(object));
        for redrawn in redrawn_secrets(&first, &borrowed(&keyed(&again)), stored) {
            report.add(redrawn.finding().at(&definition.place));
        }
    }
}

/// Whether the deployer has a chart, and writes what that renders for a Secret. Argo CD can be told not to.
fn overwrites_secrets(node: &DeployerNode) -> bool {
    let leaves_them = |definition: &Document| {
        definition
            .items("/spec/syncPolicy/syncOptions")
            .any(|option| option.text("") == "RespectIgnoreDifferences=true")
            && definition
                .items("/spec/ignoreDifferences")
                .any(|rule| ["Secret", "*"].contains(&rule.text("/kind")))
    };
    node.inputs.charts().next().is_some() && !node.definition.as_ref().is_some_and(leaves_them)
}

fn keyed(objects: &[Document]) -> Vec<(ObjectKey, &Value)> {
    objects.iter().map(|object| (object.key("default", |_| Some(true)), &object.value)).collect()
}

fn borrowed<'a>(objects: &'a [(ObjectKey, &'a Value)]) -> Vec<(&'a ObjectKey, &'a Value)> {
    objects.iter().map(|(key, body)| (key, *body)).collect()
}
