//! Flux packages a chart in Git anew only when its version changes, unless `reconcileStrategy` is `Revision`.
//!
//! So what is deployed may be the chart as it was at its last new version. Git cannot tell for sure, since a new or
//! edited HelmChart is packaged too. The change is compared both ways, and the worse outcome counts.

use std::collections::{BTreeMap, BTreeSet};

use crate::{
    findings::{Code, Finding, Report},
    model::{document::Document, manifest::Keep, object::ObjectKey, text::first_few},
    repository::{
        build_output::ChartAccess,
        chart::ChartOrigin,
        graph::{ClusterGraph, DeployerNode},
        memo::digest,
        tree::Tree,
    },
};

/// Renders the charts that were compared again, as Flux has packaged them. Returns whether any differs.
pub fn use_packaged_charts(
    old: &mut ClusterGraph,
    new: &mut ClusterGraph,
    base: &Tree,
    report: &mut Report,
) -> bool {
    let mut later: BTreeMap<_, _> = new.nodes.iter_mut().map(|node| (node.id(), node)).collect();
    let mut differs = false;
    for before in old.nodes.iter_mut().filter(|node| node.is_rendered) {
        let Some(chart) = before.inputs.chart_mut() else { continue };
        let Some(folder) = chart.built_by_version.clone() else { continue };
        let written = chart.origin.clone();
        let earlier = base.at_last_version_change(&folder);
        let packaged = earlier.and_then(|tree| ChartOrigin::folder(&tree, &tree.root.join(&folder)).ok());
        let packaged = packaged.unwrap_or(written.clone());
        differs |= render_with(before, &packaged);

        let Some(after) = later.get_mut(&before.id()).filter(|after| after.is_rendered) else { continue };
        let spec = |node: &DeployerNode| {
            node.definition.as_ref().map(|definition| digest(definition.at("/spec/chart")))
        };
        let has_same_spec = spec(before) == spec(after);
        let Some(next) =
            after.inputs.chart_mut().filter(|next| next.built_by_version.as_ref() == Some(&folder))
        else {
            continue;
        };
        if !has_same_spec || next.origin.version() != written.version() {
            continue;
        }
        let is_edited = digest(&next.origin) != digest(&written);
        let meant_to_keep = kept(after);
        differs |= render_with(after, &packaged);
        if is_edited {
            report_undeployed_edit(after, &base.name(&folder), &meant_to_keep, report);
        }
    }
    differs
}

/// Renders the release with the chart from `origin`. Returns whether that is another chart, and could be rendered.
fn render_with(node: &mut DeployerNode, origin: &ChartOrigin) -> bool {
    let Some(chart) = node.inputs.chart_mut().filter(|chart| digest(&chart.origin) != digest(origin)) else {
        return false;
    };
    chart.origin = origin.clone();
    let output = node.inputs.make(ChartAccess::Pulled);
    let is_rendered = output.incomplete.is_none();
    if is_rendered {
        node.output = output;
    }
    is_rendered
}

fn is_kept(object: &Document) -> bool {
    Keep::read(&object.value).on_upgrade
}

fn kept(node: &DeployerNode) -> BTreeSet<ObjectKey> {
    node.output
        .objects
        .iter()
        .filter(|object| is_kept(object))
        .map(|object| object.key("", |_| None))
        .collect()
}

fn report_undeployed_edit(
    release: &DeployerNode,
    chart: &str,
    meant_to_keep: &BTreeSet<ObjectKey>,
    report: &mut Report,
) {
    const CURE: &str = "Raise the chart's version in the same commit, or set `reconcileStrategy: Revision`.";
    let Some(definition) = &release.definition else { return };
    let key = definition.key("", |_| None);
    let deployed = release
        .output
        .objects
        .iter()
        .filter(|object| !is_kept(object))
        .map(|object| object.key("", |_| None));
    let unmarked: Vec<_> = deployed.filter(|key| meant_to_keep.contains(key)).collect();
    if unmarked.is_empty() {
        return report.note(format!(
            "{chart} keeps its version, so Flux deploys this edit to {key} only with the next one"
        ));
    }
    let predicate = format!(
        "will not mark {} to be kept, since Flux deploys an edit of {chart} only with a new version. {CURE}",
        first_few(unmarked)
    );
    report.add(Finding::on(Code::MarkNotApplied, &key, predicate).at(&definition.place));
}
