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
    model::{document::Document, gitops::Tool, object::CRD},
    simulate::DeployerId,
};

/// How often a cluster's deployers are followed at most. A deployer can refer to a source that a later deployer
/// applies, and must then be built again.
const MAX_PASSES: usize = 4;
/// A Kustomization that applies itself under a new name each time would never end.
const MAX_DEPTH: usize = 12;

/// What one deployer applies.
#[derive(Default)]
pub struct DeployerNode {
    /// The deployer's own object. None for the first manifests, which a person applies.
    pub definition: Option<Document>,
    /// `home` is the cluster that has the deployer, and `cluster` the one that gets its objects. An empty name stands
    /// for the cluster of the first manifests.
    pub home: String,
    pub cluster: String,
    /// The suspended Kustomization that this deployer is, or is under. Its objects are not applied, so they cannot
    /// clash with those of active deployers.
    suspension: String,
    depth: usize,
    pub inputs: BuildInputs,
    /// The objects as they are before Flux substitutes variables.
    pub output: BuildOutput,
    /// The deployer's charts have been pulled and rendered, or that has failed.
    pub is_rendered: bool,
    /// The change cannot affect the deployer, so it was not built.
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

    /// The same deployer, built from other files.
    pub fn with_build(&self, inputs: BuildInputs, output: BuildOutput) -> Self {
        Self {
            definition: self.definition.clone(),
            home: self.home.clone(),
            cluster: self.cluster.clone(),
            suspension: self.suspension.clone(),
            depth: self.depth,
            inputs,
            output,
            is_rendered: true,
            is_deferred: false,
        }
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
    /// One of the deployers applies another, which shows that this is the root of a cluster in use.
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
            if !self.referenced.take_late_arrival() {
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

    /// Builds the deployers level by level, so that those of one level run in parallel. Call it again to follow the
    /// deployers that charts have rendered since.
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
        // After a bootstrap, a Kustomization applies the first manifests too. They must not count twice.
        let followed: BTreeSet<_> = self.sources.iter().map(|path| tree.name(path)).collect();
        if let Some(first) = self.nodes.first_mut() {
            first.output.objects.retain(|object| !followed.contains(&*object.place.file));
        }
    }

    /// A deployer that applies its own file also applies the deployers beside it, with its variables and patches. This
    /// takes those out of the first level, so that they are followed as that deployer builds them.
    fn leave_to_bootstrap(&mut self, tree: &Tree, level: &mut Vec<DeployerNode>) {
        let file_of = |child: &DeployerNode| {
            child.definition.as_ref().map(|definition| definition.place.file.to_string()).unwrap_or_default()
        };
        let files_read = |child: &DeployerNode| {
            child.inputs.files.iter().map(|path| tree.name(path)).collect::<BTreeSet<_>>()
        };
        let applies_itself = |child: &DeployerNode| files_read(child).contains(&file_of(child));
        let bootstrapped: BTreeSet<_> =
            level.iter().filter(|child| applies_itself(child)).flat_map(files_read).collect();
        let is_neighbour =
            |child: &mut DeployerNode| bootstrapped.contains(&file_of(child)) && !applies_itself(child);
        for child in level.extract_if(.., is_neighbour) {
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

    /// What a deployer of this graph reads after a change of the files, if that differs. None too if it no longer
    /// builds, since it then applies nothing and prunes nothing.
    pub fn changed_inputs(&self, node: &DeployerNode, [before, after]: [&Tree; 2]) -> Option<BuildInputs> {
        let inputs = self.build_inputs(after, node);
        let builds = inputs.ready.is_built() && inputs.stages().all(|stage| stage.faults.is_empty());
        // The node's own inputs will not do, since they may have been adjusted to what is deployed.
        (builds && inputs.digest() != self.build_inputs(before, node).digest()).then_some(inputs)
    }

    /// The new deployers among the objects of the nodes from position `start` on.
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
                // Kustomizations may share a file, such as a component. If they build the same object from it, it
                // counts once.
                _ => *first_applier.entry((cluster, digest(object))).or_insert(applier) == applier,
            };
            let objects: Vec<_> = self.objects(node, |object| Some(object.clone())).filter(counts).collect();
            if !objects.is_empty() {
                clusters.entry(cluster).or_default().push((node.definition.as_ref(), objects));
            }
        }
        clusters.into_values().collect()
    }
}

/// Builds the deployers that `demand` asks for. A HelmRelease's chart waits until the engine asks for it.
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
        if node.is_rendered && output.incomplete.is_some() {
            // The deployers that the chart would have rendered may read anything.
            node.inputs.may_read.push(tree.root.clone());
        }
        node.output = output;
    }
}
