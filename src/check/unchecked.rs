//! A change is understood, or it is not checked.
//!
//! 1. Every changed file is read by a deployer that was compared, or nothing in the repository could deploy it.
//! 2. Every field of a deployer or a source is modelled or harmless, or the deployer is unchanged.
//! 3. A deployer that cannot be built is unchanged, with all that it may read. The engine applies this rule to the
//!    digests of the builds' inputs. Here it is applied to the parts of a build that were left out.

use std::{
    collections::{BTreeMap, BTreeSet},
    path::{Path, PathBuf},
};

use crate::{
    findings::{Code, Finding, Report},
    model::{document::Place, text::listed_up_to},
    repository::{
        Repository,
        graph::{ClusterGraph, DeployerNode},
        memo::digest,
        tree::{self, NotManifest, Tree},
    },
};

/// How many files or fields a message names before it only counts them.
const MAX_NAMED: usize = 3;

/// A finding whose message is the deployer's name followed by `predicate`.
pub fn finding(graph: &ClusterGraph, node: &DeployerNode, predicate: String) -> Finding {
    match &node.definition {
        Some(definition) => {
            Finding::on(Code::NotChecked, &definition.key("", |_| None), predicate).at(&definition.place)
        }
        None => Finding::new(Code::NotChecked, format!("{} {predicate}", graph.name)),
    }
}

/// Applies rules 2 and 3 to one cluster's graph before and after the change.
pub fn deployers(old: &ClusterGraph, new: &ClusterGraph, report: &mut Report) {
    let mut later = BTreeMap::<_, Vec<_>>::new();
    new.nodes.iter().for_each(|node| later.entry(node.id()).or_default().push(node));
    for before in &old.nodes {
        // A deployer that is defined twice is compared with the definition that has its path.
        let candidates = later.get(&before.id()).map_or(&[][..], Vec::as_slice);
        let is_alike =
            |after: &&&DeployerNode| after.cluster == before.cluster && after.path() == before.path();
        let after = candidates.iter().find(is_alike).or(candidates.first()).copied();
        if let Some(predicate) = reason_for_doubt(old, before, after.map(|after| (new, after))) {
            let (graph, subject) = after.map_or((old, before), |after| (new, after));
            report.add(finding(graph, subject, predicate));
        }
    }
}

fn reason_for_doubt(
    old: &ClusterGraph,
    before: &DeployerNode,
    after: Option<(&ClusterGraph, &DeployerNode)>,
) -> Option<String> {
    let unknown = |fields: &BTreeSet<&String>| listed_up_to(MAX_NAMED, fields);
    let mut fields: BTreeSet<_> = before.inputs.unknown.keys().collect();
    let Some((new, after)) = after else {
        return (!fields.is_empty())
            .then(|| format!("is removed, and titledeed does not know {}.", unknown(&fields)));
    };
    if before.cluster != after.cluster {
        return Some(
            "now names its cluster in another way. If that is the same cluster, what it prunes is not known."
                .into(),
        );
    }
    fields.extend(after.inputs.unknown.keys());
    let built_from =
        |graph: &ClusterGraph, node: &DeployerNode| digest((node.inputs.digest(), graph.variables(node)));
    if !fields.is_empty()
        && (before.inputs.unknown != after.inputs.unknown
            || built_from(old, before) != built_from(new, after))
    {
        return Some(format!("changes, and titledeed does not know what {} does.", unknown(&fields)));
    }
    let opaque = before.inputs.opaque.iter();
    let changed: BTreeSet<_> = opaque
        .filter(|(what, digest)| after.inputs.opaque.get(*what) != Some(digest))
        .map(|(what, _)| what)
        .collect();
    (!changed.is_empty()).then(|| {
        format!("depends on {}, which this change touches and titledeed cannot look into.", unknown(&changed))
    })
}

/// Rule 1. `changed` are paths from the top of the repository.
pub fn files(changed: &BTreeSet<PathBuf>, sides: [&Repository; 2], report: &mut Report) {
    let [before, after] = sides;
    let read = sides.map(Repository::paths_read);
    let has_deployers = sides.iter().any(|side| side.nodes().any(|(_, node)| node.definition.is_some()));
    let unbuilt = sides
        .map(|side| side.nodes().filter(|(_, node)| !node.inputs.may_read.is_empty()).collect::<Vec<_>>());
    let folder = after.tree.relative(&after.tree.folder);
    let idle: BTreeSet<_> =
        after.idle.iter().flat_map(|inputs| &inputs.files).map(|file| after.tree.relative(file)).collect();
    // A mention counts only if it is in a manifest that is deployed with the checked folder.
    let counts = |file: &Path| {
        !idle.contains(file) && (file.starts_with(folder) || read.iter().any(|read| read.contains(file)))
    };
    let mut by_deployer = BTreeMap::<_, (_, BTreeSet<_>)>::new();
    let mut by_cause = BTreeMap::<_, BTreeSet<_>>::new();
    for path in changed.iter().filter(|path| !tree::is_plainly_not_deployed(path)) {
        let name = after.tree.name(path);
        if is_absent_submodule(path, sides) {
            by_cause
                .entry("this clone has not checked out both commits of that submodule".into())
                .or_default()
                .insert(name);
            continue;
        }
        let is_read = read.iter().any(|read| path.ancestors().any(|above| read.contains(above)));
        if is_read {
            continue;
        }
        let Some(kind) = deployable(path, &before.tree, &after.tree) else { continue };
        let reader = sides.iter().zip(&unbuilt).find_map(|(side, unbuilt)| {
            let file = side.tree.root.join(path);
            unbuilt
                .iter()
                .find(|(_, node)| node.inputs.may_read.iter().any(|folder| file.starts_with(folder)))
                .map(|(graph, node)| (*graph, *node, is_in_digest(&side.tree, node, &file)))
        });
        let mentions = after.mentions.as_deref();
        let naming = mentions.and_then(|mentions| mentions.manifests_naming(path).find(|file| counts(file)));
        match (reader, naming) {
            (Some((.., true)), _) => {}
            (Some((graph, node, _)), _) => {
                _ = by_deployer.entry(node.id()).or_insert(((graph, node), BTreeSet::new())).1.insert(name)
            }
            (None, Some(naming)) => {
                let cause = format!(
                    "{} names it, and no deployer that titledeed follows reads it",
                    after.tree.name(naming)
                );
                by_cause.entry(cause).or_default().insert(name);
            }
            _ if !has_deployers && kind != Deployable::Values && path.starts_with(folder) => {
                let cause = "nothing in the repository says how it is deployed";
                by_cause.entry(cause.into()).or_default().insert(name);
            }
            _ => {}
        }
    }
    for ((graph, node), names) in by_deployer.into_values() {
        let names = listed_up_to(MAX_NAMED, names);
        report.add(finding(
            graph,
            node,
            format!("could not be built in full, and may read {names}, which changes."),
        ));
    }
    for (cause, names) in by_cause {
        let place = Place::new(names.first().map_or("", String::as_str), 1, 1);
        let message = format!(
            "What the change of {} deploys is not known, since {cause}.",
            listed_up_to(MAX_NAMED, &names)
        );
        report.add(Finding::new(Code::NotChecked, message).at(&place));
    }
    note_undeployed(changed, sides, report);
}

/// Whether the file is in the digest of a deployer that was not built at all, so that the engine reports it.
fn is_in_digest(tree: &Tree, node: &DeployerNode, file: &Path) -> bool {
    !node.inputs.ready.is_built()
        && node.inputs.may_read.iter().any(|folder| *folder != tree.root && file.starts_with(folder))
}

fn is_absent_submodule(path: &Path, sides: [&Repository; 2]) -> bool {
    sides
        .iter()
        .any(|side| side.tree.absent_submodules().any(|submodule| side.tree.relative(submodule) == path))
}

#[derive(PartialEq, Eq)]
enum Deployable {
    Chart,
    Helmfile,
    /// Any other YAML, JSON or Jsonnet, with no objects that could be read.
    Values,
}

/// Which kind of input a file could be, although no deployer that we follow reads it.
fn deployable(path: &Path, before: &Tree, after: &Tree) -> Option<Deployable> {
    let of_side = |tree: &Tree| {
        let file = tree.root.join(path);
        if !tree.has_file(&file) {
            return None;
        }
        // A chart that is new has deployed nothing so far.
        if let Some(chart) = path.ancestors().find(|folder| tree.is_chart(&tree.root.join(folder))) {
            return before.is_chart(&before.root.join(chart)).then_some(Deployable::Chart);
        }
        if tree::has_ending(path, &["jsonnet", "libsonnet", "cue", "gotmpl"]) {
            return Some(Deployable::Values);
        }
        if !tree::is_data(path) {
            return None;
        }
        match tree.passed_over(&tree.resolve(&file)?) {
            Some(NotManifest::Helmfile) => {
                before.has_file(&before.root.join(path)).then_some(Deployable::Helmfile)
            }
            Some(NotManifest::Encrypted) => None,
            _ => Some(Deployable::Values),
        }
    };
    of_side(before).or_else(|| of_side(after))
}

/// Says why an edit of a manifest has had no effect on the result.
fn note_undeployed(changed: &BTreeSet<PathBuf>, sides: [&Repository; 2], report: &mut Report) {
    let among = |paths: &dyn Fn(&Repository) -> Vec<&PathBuf>| -> BTreeSet<_> {
        let relative =
            sides.iter().flat_map(|side| paths(side).into_iter().map(|path| side.tree.relative(path)));
        relative.filter(|path| changed.contains(*path)).map(|path| sides[1].tree.name(path)).collect()
    };
    let idle = among(&|side| side.idle.iter().flat_map(|inputs| &inputs.files).collect());
    if !idle.is_empty() {
        report.note(format!(
            "not compared, as nothing in the repository deploys it: {}",
            listed_up_to(MAX_NAMED, idle)
        ));
    }
    let pinned = among(&|side| side.nodes().flat_map(|(_, node)| &node.inputs.pinned).collect());
    if !pinned.is_empty() {
        let names = listed_up_to(MAX_NAMED, pinned);
        report.note(format!(
            "a deployer reads {names} from another revision, and gets this edit only when that moves"
        ));
    }
}
