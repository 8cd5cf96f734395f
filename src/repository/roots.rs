//! Finds where deployments start: the kustomizations and plain files that no kustomization includes, and the
//! charts that render deployers.

use std::{
    collections::{BTreeMap, BTreeSet},
    path::{Path, PathBuf},
};

use super::{
    argo,
    build_inputs::BuildInputs,
    chart::{self, Chart, ChartOrigin},
    flux,
    kustomize::Build,
    stage::Edits,
    tree::{self, Tree},
};
use crate::model::{
    document::{Document, Place},
    gitops::Tool,
    object::HELM_RELEASE,
};

pub struct Root {
    pub folder: PathBuf,
    /// The kustomization's own file, or the plain files.
    pub files: Vec<PathBuf>,
    /// The name of its folder, or of its file if the folder has several roots.
    pub name: String,
    /// Both are None for plain files.
    pub build: Option<Build>,
    pub chart: Option<Chart>,
    /// The Kustomizations, Applications and ApplicationSets in it, as they are written.
    pub deployers: Vec<Document>,
    /// The root is not deployed together with the plain files of other folders.
    pub checked_alone: bool,
}

/// The roots, and every file that some kustomization reads.
pub fn find(tree: &Tree) -> (Vec<Root>, BTreeSet<PathBuf>) {
    let folder_of = |file: &Path| file.parent().unwrap_or(file).to_owned();
    let mut roots = Vec::new();
    let mut included = BTreeSet::new();
    let mut listed = BTreeSet::new();
    let files = tree.files();
    for file in files.iter().filter(|file| tree::is_kustomization(file) && !tree.is_in_chart(file)) {
        let folder = folder_of(file);
        let build = Build::new(tree, &folder, &Edits::default());
        let stage = &build.stage;
        listed.extend(stage.objects().map(kind_and_name));
        // Kustomizations that include each other all stay roots, so that the fault is reported.
        let is_hidden =
            |path: &&PathBuf| *path != file && !(stage.has_circle && tree::is_kustomization(path));
        included.extend(stage.sources().filter(is_hidden).cloned());
        if !stage.is_component() {
            let deployers = stage.objects().filter_map(flux::deployer).collect();
            let name = build.name.clone();
            roots.push(Root {
                folder,
                files: vec![file.clone()],
                name,
                build: Some(build),
                chart: None,
                deployers,
                checked_alone: true,
            });
        }
    }
    roots.retain(|root| !root.files.iter().all(|file| included.contains(file)));

    let mut plain = BTreeMap::<_, Vec<_>>::new();
    for file in &files {
        if !tree::is_kustomization(file) && !included.contains(file) && tree.passed_over(file).is_none() {
            plain.entry(folder_of(file)).or_default().push(file.clone());
        }
    }
    for (folder, files) in plain {
        let mut whole = Root::plain(tree, &folder, &folder, files);
        whole.checked_alone = folder
            .ancestors()
            .any(|above| above.starts_with(&tree.root) && tree.kustomization_in(above).is_some());
        // A file that its folder's kustomization leaves out is not deployed with its neighbours.
        if tree.kustomization_in(&folder).is_some()
            || whole.has_a_file_for_each_cluster()
            || whole.has_patches(tree, &listed)
        {
            roots.extend(whole.files.into_iter().map(|file| Root {
                checked_alone: true,
                ..Root::plain(tree, &folder, &file, vec![file.clone()])
            }));
        } else {
            roots.push(whole);
        }
    }
    join_subfolders(tree, &mut roots);
    let charts = files.iter().filter(|file| file.ends_with("Chart.yaml") && !included.contains(*file));
    roots.extend(charts.filter_map(|file| Root::of_chart(tree, file)));
    (roots, included)
}

/// Flux reads a cluster's folder with its subfolders, also if nothing in the repository says so, as after a bootstrap
/// by Terraform. A name that repeats shows that the subfolders are clusters of their own.
fn join_subfolders(tree: &Tree, roots: &mut Vec<Root>) {
    let targets: BTreeSet<_> = roots
        .iter()
        .flat_map(|root| &root.deployers)
        .flat_map(paths)
        .map(|path| tree.root.join(path))
        .collect();
    let is_flux = |root: &Root| {
        !root.checked_alone
            && root.deployers.iter().any(|deployer| deployer.tool() == Some(Tool::Kustomization))
    };
    let is_free =
        |root: &Root| is_flux(root) && !root.folder.ancestors().any(|above| targets.contains(above));
    let mut groups: Vec<Vec<Root>> = Vec::new();
    // The roots are sorted by folder, so a folder comes right before its subfolders.
    for root in roots.extract_if(.., |root| is_free(root)) {
        match groups.last_mut() {
            Some(group) if group.first().is_some_and(|top| root.folder.starts_with(&top.folder)) => {
                group.push(root)
            }
            _ => groups.push(vec![root]),
        }
    }
    for mut group in groups {
        let mut names = BTreeSet::new();
        if group
            .iter()
            .flat_map(|root| &root.deployers)
            .all(|deployer| names.insert(deployer.key("", |_| None)))
        {
            let join = |mut top: Root, inner: Root| {
                top.files.extend(inner.files);
                top.deployers.extend(inner.deployers);
                top
            };
            group = Vec::from_iter(group.into_iter().reduce(join));
        }
        roots.extend(group);
    }
}

fn kind_and_name(object: &Document) -> [String; 2] {
    ["/kind", "/metadata/name"].map(|field| object.text(field).into())
}

/// The paths in the repository that a deployer names.
fn paths(deployer: &Document) -> Vec<String> {
    let sources = argo::sources(deployer);
    let paths = sources.iter().map(|source| source.text("/path")).chain(deployer.at("/spec/path").as_str());
    paths.filter(|path| !path.is_empty()).map(|path| path.trim_start_matches('/').into()).collect()
}

impl Root {
    pub fn plain(tree: &Tree, folder: &Path, whole_of: &Path, files: Vec<PathBuf>) -> Self {
        let contents: Vec<_> = files.iter().map(|file| tree.content(file)).collect();
        let deployers =
            contents.iter().flat_map(|content| content.objects()).filter_map(flux::deployer).collect();
        Self {
            folder: folder.into(),
            files,
            name: tree.name(whole_of),
            build: None,
            chart: None,
            deployers,
            checked_alone: false,
        }
    }

    /// A chart that renders deployers, which a person installs with its own values. `file` is its Chart.yaml.
    fn of_chart(tree: &Tree, file: &Path) -> Option<Self> {
        let folder = file.parent()?;
        let is_subchart = folder.parent().is_some_and(|above| {
            above.ends_with("charts") && above.parent().is_some_and(|chart| tree.is_chart(chart))
        });
        let templates = folder.join("templates");
        let mut texts =
            tree.entries_under(&templates).map(|(file, _)| file).map(PathBuf::as_path).chain([file]);
        let tells = |bytes: Vec<u8>| {
            chart::has_deployer(&bytes)
                || memchr::memmem::find(&bytes, chart::APPS_CHART.as_bytes()).is_some()
        };
        if is_subchart || !texts.any(|file| tree.bytes(file).is_some_and(tells)) {
            return None;
        }
        let origin = ChartOrigin::folder(tree, folder).ok()?;
        let chart = Chart::new(tree, origin, "release-name", "", &Place::new(tree.name(file), 1, 1));
        let root = Self::plain(tree, folder, folder, vec![file.into()]);
        chart.renders_deployers().then_some(Self { chart: Some(chart), checked_alone: true, ..root })
    }

    /// Whether the root's objects may include deployers.
    pub fn starts_a_cluster(&self) -> bool {
        let charts = self.build.iter().flat_map(|build| build.stage.charts());
        !self.deployers.is_empty() || charts.chain(&self.chart).any(Chart::renders_deployers)
    }

    pub fn build_inputs(&mut self, tree: &Tree) -> BuildInputs {
        let mut inputs = BuildInputs::default();
        match (self.build.take(), self.chart.take()) {
            (Some(build), _) => inputs.build(build),
            (_, Some(chart)) => inputs.render(chart),
            _ => inputs.read(tree, self.files.clone()),
        }
        inputs
    }

    /// Whether two files define one Kustomization with different paths, as `clusters/staging.yaml` and
    /// `clusters/production.yaml` do.
    fn has_a_file_for_each_cluster(&self) -> bool {
        let mut first = BTreeMap::new();
        self.deployers.iter().any(|this| {
            let other = *first.entry(this.key("", |_| None)).or_insert(this);
            other.place.file != this.place.file && paths(other) != paths(this)
        })
    }

    /// Whether two of its files are patches for one object. `listed` are the objects of all kustomizations.
    fn has_patches(&self, tree: &Tree, listed: &BTreeSet<[String; 2]>) -> bool {
        let is_partial = |object: &Document| match object.text("/apiVersion") {
            "apps/v1" => object.at("/spec/selector").is_null(),
            _ => {
                object.kind() == HELM_RELEASE
                    && object.at("/spec/chart/spec/chart").is_null()
                    && object.at("/spec/chartRef").is_null()
            }
        };
        let mut first = BTreeMap::new();
        self.files.iter().any(|file| {
            tree.content(file).objects().iter().any(|object| {
                *first.entry(object.key("", |_| None)).or_insert(file) != file
                    && (self.checked_alone || is_partial(object) || listed.contains(&kind_and_name(object)))
            })
        })
    }
}

/// Puts first the roots that no other root's deployer points to: those start a cluster.
pub fn outermost_first(tree: &Tree, roots: Vec<Root>) -> Vec<Root> {
    let mut pointers = BTreeMap::<_, BTreeSet<_>>::new();
    for (number, root) in roots.iter().enumerate() {
        for target in
            root.deployers.iter().flat_map(paths).filter_map(|path| tree.resolve(&tree.root.join(path)))
        {
            pointers.entry(target).or_default().insert(number);
        }
    }
    let mut numbered: Vec<_> = roots.into_iter().enumerate().collect();
    numbered.sort_by_cached_key(|(own, root)| {
        let above = root.folder.ancestors().filter_map(|folder| pointers.get(folder));
        (
            above.map(|roots| roots.len() - usize::from(roots.contains(own))).sum::<usize>(),
            root.folder.components().count(),
        )
    });
    numbered.into_iter().map(|(_, root)| root).collect()
}
