//! Follows deployers from a cluster's first manifests to everything that they apply.

use std::{
    collections::{BTreeMap, BTreeSet},
    path::PathBuf,
};

use super::{
    application_set, argo,
    build_inputs::{self, BuildInputs, MAX_DEPLOYERS},
    build_output::{BuildOutput, ChartAccess},
    chart::Chart,
    demand::Demand,
    fields, flux, helm_release,
    memo::digest,
    referenced::ReferencedObjects,
    resource_set,
    source::SourceResolver,
    tree::{self, Tree},
    variables::Variables,
};
use crate::{
    findings::Report,
    model::{entry::Document, gitops::Tool, object::CRD},
    simulate::DeployerId,
};

/// How often a cluster is followed. A deployer can refer to a source that only a later one turns out to apply.
const MAX_PASSES: usize = 4;
/// A Kustomization that applies itself under a new name each time would never end.
const MAX_DEPTH: usize = 12;

/// What one deployer applies.
#[derive(Default)]
pub struct DeployerNode {
    /// None for the first manifests, which a person applies.
    pub definition: Option<Document>,
    /// The cluster that has `definition`, and the one that gets the objects. Empty for the one in which it all starts.
    pub home: String,
    pub cluster: String,
    /// Names the suspended Kustomization that it is or is under. That applies nothing, so it is checked apart.
    suspension: String,
    depth: usize,
    pub inputs: BuildInputs,
    /// Before variables are substituted.
    pub output: BuildOutput,
    /// Its charts have been pulled and rendered, or that has failed.
    pub is_rendered: bool,
    /// The change cannot affect it, so it was not built.
    pub is_deferred: bool,
}

impl DeployerNode {
    pub fn tool(&self) -> Option<Tool> {
        self.definition.as_ref()?.tool()
    }

    /// None for the first manifests.
    pub fn id(&self) -> Option<DeployerId> {
        Some((self.home.clone(), self.definition.as_ref()?.key("default", |_| Some(true))))
    }

    fn identity(&self) -> (String, Option<DeployerId>, String) {
        (self.cluster.clone(), self.id(), self.path().into())
    }

    /// Tells two definitions of one Kustomization apart.
    pub fn path(&self) -> &str {
        self.definition.as_ref().map_or("", |definition| definition.text("/spec/path"))
    }
}

/// Objects that are deployed together: a cluster, an overlay or plain files.
#[derive(Default)]
pub struct ClusterGraph {
    /// The file or folder of its first manifests.
    pub name: String,
    pub nodes: Vec<DeployerNode>,
    /// The files that its deployers read.
    pub sources: BTreeSet<PathBuf>,
    /// It has a deployer that another applies, which shows that it is a cluster's own and in use.
    pub is_cluster_root: bool,
    pub referenced: ReferencedObjects,
    seen: BTreeSet<(String, Option<DeployerId>, String)>,
    is_cut_short: bool,
}

impl ClusterGraph {
    pub fn new(name: String, inputs: BuildInputs, output: BuildOutput) -> Self {
        Self {
            name,
            nodes: vec![DeployerNode { inputs, output, ..DeployerNode::default() }],
            ..Self::default()
        }
    }

    /// Builds each root's first manifests, and follows the deployers among them.
    pub fn of_roots(tree: &Tree, roots: Vec<(String, BuildInputs)>, demand: &Demand) -> Vec<Self> {
        let (names, builds): (Vec<_>, Vec<_>) = roots.into_iter().unzip();
        let mut firsts: Vec<_> =
            builds.into_iter().map(|inputs| DeployerNode { inputs, ..DeployerNode::default() }).collect();
        make(tree, &mut firsts, demand);
        let start = |(name, first): (String, DeployerNode)| {
            let mut graph = Self { name, nodes: vec![first], ..Self::default() };
            graph.follow_until_settled(tree, demand);
            graph
        };
        names.into_iter().zip(firsts).map(start).collect()
    }

    fn follow_until_settled(&mut self, tree: &Tree, demand: &Demand) {
        let first_objects = self.nodes.first().map(|first| first.output.objects.clone()).unwrap_or_default();
        self.follow(tree, demand);
        for _ in 1..MAX_PASSES {
            if !self.referenced.take_late_answer() {
                break;
            }
            self.nodes.truncate(1);
            self.nodes.iter_mut().for_each(|first| first.output.objects.clone_from(&first_objects));
            self.seen.clear();
            self.sources.clear();
            self.follow(tree, demand);
        }
    }

    pub fn variables(&self, of: &DeployerNode) -> Variables {
        of.definition
            .as_ref()
            .map(|definition| Variables::of(definition, &of.home, &self.referenced))
            .unwrap_or_default()
    }

    /// The objects of one deployer that are wanted, with variables substituted.
    pub fn objects<'a>(
        &self,
        of: &'a DeployerNode,
        wanted: impl Fn(&Document) -> Option<Document> + 'a,
    ) -> impl Iterator<Item = Document> + 'a {
        let variables = self.variables(of);
        of.output.objects.iter().filter_map(wanted).map(move |object| variables.apply(object))
    }

    /// The hooks of one deployer's charts, with variables substituted.
    pub fn hooks<'a>(&self, of: &'a DeployerNode) -> impl Iterator<Item = Document> + 'a {
        let variables = self.variables(of);
        of.output.hooks.iter().map(move |hook| variables.apply(hook.clone()))
    }

    /// Changes with anything that decides what one deployer applies, or how.
    pub fn fingerprint(&self, of: &DeployerNode) -> u64 {
        let definition = of.definition.as_ref().map(|definition| &definition.value);
        digest((
            &self.name,
            of.id(),
            &of.cluster,
            definition,
            of.inputs.digest(),
            self.variables(of),
            of.is_deferred,
        ))
    }

    /// Level by level, so that the builds of one level run in parallel. It can be called again, for what charts
    /// have added since.
    pub fn follow(&mut self, tree: &Tree, demand: &Demand) {
        let mut done = 0;
        while done < self.nodes.len() {
            for position in done..self.nodes.len() {
                let Some(node) = self.nodes.get(position) else { break };
                let referenced: Vec<_> = self
                    .objects(node, |object| ReferencedObjects::takes(object).then(|| object.clone()))
                    .collect();
                referenced.into_iter().for_each(|object| self.referenced.add(&node.cluster, object));
            }
            let mut level = self.children(tree, done);
            level.iter_mut().for_each(|child| child.inputs = self.build_inputs(tree, child));
            if self.nodes.len() == 1 {
                self.leave_to_bootstrap(tree, &mut level);
            }
            done = self.nodes.len();
            self.sources.extend(level.iter().flat_map(|child| child.inputs.files.iter().cloned()));
            make(tree, &mut level, demand);
            self.nodes.extend(level);
        }
        // After a bootstrap, Flux applies the first manifests too. They count once.
        let followed: BTreeSet<_> = self.sources.iter().map(|path| tree.name(path)).collect();
        if let Some(first) = self.nodes.first_mut() {
            first.output.objects.retain(|object| !followed.contains(&*object.place.file));
        }
    }

    /// A deployer that applies its own file applies its neighbours too, with its variables and patches. So they
    /// are followed as it makes them, and not as they are written.
    fn leave_to_bootstrap(&mut self, tree: &Tree, level: &mut Vec<DeployerNode>) {
        let file = |child: &DeployerNode| {
            child.definition.as_ref().map(|definition| definition.place.file.to_string()).unwrap_or_default()
        };
        let reads = |child: &DeployerNode| {
            child.inputs.files.iter().map(|path| tree.name(path)).collect::<BTreeSet<_>>()
        };
        let bootstrapped: BTreeSet<_> =
            level.iter().filter(|it| reads(it).contains(&file(it))).flat_map(reads).collect();
        for child in
            level.extract_if(.., |it| bootstrapped.contains(&file(it)) && !reads(it).contains(&file(it)))
        {
            self.seen.remove(&child.identity());
        }
    }

    pub fn build_inputs(&self, tree: &Tree, node: &DeployerNode) -> BuildInputs {
        let Some(definition) = &node.definition else { return BuildInputs::default() };
        let tree = &tree.for_object(&definition.place);
        let sources = SourceResolver { tree, referenced: &self.referenced, cluster: &node.home };
        let mut inputs = match definition.tool() {
            Some(Tool::HelmRelease) => helm_release::build_inputs(sources, definition),
            Some(Tool::Application) => argo::build_inputs(tree, definition),
            Some(Tool::ApplicationSet) => application_set::build_inputs(tree, definition, &self.referenced),
            Some(Tool::ResourceSet) => resource_set::build_inputs(tree, definition, &self.referenced),
            Some(Tool::Kustomization) | None => flux::build_inputs(sources, definition),
        };
        inputs.unknown.extend(fields::unknown(definition));
        inputs.keep_to(tree);
        inputs
    }

    /// The deployers, not seen before, among the objects of those from `start` on.
    fn children(&mut self, tree: &Tree, start: usize) -> Vec<DeployerNode> {
        let mut level = Vec::new();
        for parent in self.nodes.iter().skip(start) {
            let wanted =
                |object: &Document| flux::deployer(object).or_else(|| object.tool().map(|_| object.clone()));
            for definition in self.objects(parent, wanted).collect::<Vec<_>>() {
                let key = definition.key("", |_| None);
                let tool = definition.tool();
                self.is_cluster_root |= parent.definition.is_some() && tool != Some(Tool::HelmRelease);
                let is_suspended = tool == Some(Tool::Kustomization)
                    && !definition.at("/spec/suspend").is_null()
                    && definition.at("/spec/suspend") != false;
                let cluster = match (
                    argo::destination(tree, &self.referenced, &definition),
                    definition.at("/spec/kubeConfig"),
                ) {
                    (Some(cluster), _) => format!("{}/{cluster}", parent.cluster),
                    (_, reference) if !reference.is_null() => {
                        format!("{}/{}/{reference}", parent.cluster, key.namespace())
                    }
                    _ => parent.cluster.clone(),
                };
                let child = DeployerNode {
                    definition: Some(definition),
                    home: parent.cluster.clone(),
                    cluster,
                    suspension: if is_suspended { key.to_string() } else { parent.suspension.clone() },
                    depth: parent.depth + 1,
                    ..DeployerNode::default()
                };
                if child.depth > MAX_DEPTH || self.seen.len() >= MAX_DEPLOYERS {
                    self.is_cut_short = true;
                } else if self.seen.insert(child.identity()) {
                    level.push(child);
                }
            }
        }
        level
    }

    pub fn report(&self) -> Report {
        let mut report = Report::default();
        self.nodes.iter().for_each(|node| report.absorb(node.output.report.clone()));
        if self.is_cut_short {
            report.skip(format!(
                "Kustomizations and Applications were followed no further than {MAX_DEPTH} deep and {MAX_DEPLOYERS} in all"
            ));
        }
        report
    }

    /// The objects of each cluster, by the deployer that applies them.
    pub fn clusters(&self) -> Vec<Vec<(Option<&Document>, Vec<Document>)>> {
        let mut clusters = BTreeMap::<_, Vec<_>>::new();
        let mut first_applier = BTreeMap::new();
        for (applier, node) in self.nodes.iter().enumerate() {
            let cluster = (&node.cluster, &node.suspension);
            let tool = node.definition.as_ref().and_then(Document::tool);
            let counts = |object: &Document| match tool {
                _ if tree::is_encrypted(object) => false,
                // Most charts are not rendered, so the few that are give only their deployers.
                Some(Tool::HelmRelease) if object.tool().is_none() => false,
                Some(Tool::Kustomization) if object.is_left_alone_by_flux() => false,
                // Applications take a shared object from each other, even if they agree on it.
                Some(Tool::Application) if object.kind() != CRD => !object.is_argo_hook(),
                // Kustomizations that share a file, such as a component, and make the same of it do not disagree.
                _ => *first_applier.entry((cluster, digest(object))).or_insert(applier) == applier,
            };
            let objects: Vec<_> = self.objects(node, |it| Some(it.clone())).filter(counts).collect();
            if !objects.is_empty() {
                clusters.entry(cluster).or_default().push((node.definition.as_ref(), objects));
            }
        }
        clusters.into_values().collect()
    }
}

/// Builds those that are needed now. A HelmRelease's chart waits until the engine asks for it.
fn make(tree: &Tree, level: &mut [DeployerNode], demand: &Demand) {
    let mut due = Vec::new();
    for node in level {
        let renders_deployers = node.inputs.charts().any(Chart::renders_deployers);
        if node.tool() == Some(Tool::HelmRelease) && !renders_deployers {
            continue;
        }
        node.is_deferred = demand.defers(&node.inputs);
        if !node.is_deferred {
            let may_pull = renders_deployers && tree.revisions().is_some();
            due.push((node, if may_pull { ChartAccess::Pulled } else { ChartAccess::Local }));
        }
    }
    let output =
        build_inputs::make_all(&due.iter().map(|(node, charts)| (&node.inputs, *charts)).collect::<Vec<_>>());
    for ((node, charts), output) in due.into_iter().zip(output) {
        node.is_rendered = charts == ChartAccess::Pulled;
        if node.is_rendered && output.gap.is_some() {
            // The deployers that the chart would have rendered may read anything.
            node.inputs.may_read.push(tree.root.clone());
        }
        node.output = output;
    }
}
