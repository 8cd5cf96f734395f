//! Finds the passwords that a changed deployer's chart draws anew, while a database still needs the old ones.

use std::collections::BTreeMap;

use serde_json::Value;

use super::{
    chart::Chart,
    set::{ClusterGraph, DeployerNode},
};
use crate::{
    findings::Report,
    model::{entry::Document, gitops::Tool, object::ObjectKey},
    simulate::redrawn::{redrawn_secrets, replaced_secrets},
};

pub fn report(old: &ClusterGraph, new: &ClusterGraph, report: &mut Report) {
    let earlier: BTreeMap<_, _> = old.applied.iter().map(|one| (one.id(), one)).collect();
    for after in new.applied.iter().filter(|one| !one.made.objects.is_empty() && overwrites_secrets(one)) {
        let Some((by, before)) = after.by.as_ref().zip(earlier.get(&after.id())) else { continue };
        let stored: BTreeMap<_, _> = keyed(&before.made.objects).into_iter().collect();
        let stored = |key: &ObjectKey| stored.get(key).map(|body| (*body).clone());
        let first = keyed(&after.made.objects);
        let first = borrowed(&first);
        if replaced_secrets(&first, stored).is_empty() {
            continue;
        }
        // Argo CD renders with no cluster, so `lookup` finds nothing. Under Flux it finds the stored value.
        let cannot_look_up = |chart: &&Chart| after.tool() == Some(Tool::Application) || !chart.may_look_up();
        let mut again: Vec<_> =
            after.recipe.charts().filter(cannot_look_up).flat_map(Chart::render_again).collect();
        again.iter_mut().for_each(|object| after.recipe.finish(object));
        for redrawn in redrawn_secrets(&first, &borrowed(&keyed(&again)), stored) {
            report.add(redrawn.finding().at(&by.place));
        }
    }
}

/// Whether the deployer has a chart, and writes what that renders for a Secret. Argo CD can be told not to.
fn overwrites_secrets(one: &DeployerNode) -> bool {
    let leaves_them = |by: &Document| {
        by.items("/spec/syncPolicy/syncOptions")
            .any(|option| option.text("") == "RespectIgnoreDifferences=true")
            && by.items("/spec/ignoreDifferences").any(|rule| ["Secret", "*"].contains(&rule.text("/kind")))
    };
    one.recipe.charts().next().is_some() && !one.by.as_ref().is_some_and(leaves_them)
}

fn keyed(objects: &[Document]) -> Vec<(ObjectKey, &Value)> {
    objects.iter().map(|object| (object.key("default", |_| Some(true)), &object.value)).collect()
}

fn borrowed<'a>(objects: &'a [(ObjectKey, &'a Value)]) -> Vec<(&'a ObjectKey, &'a Value)> {
    objects.iter().map(|(key, body)| (key, *body)).collect()
}
