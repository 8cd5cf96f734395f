//! Renders a chart with the user's Helm, from a private copy, so that nothing is written to the checkout.
//!
//! `files` reads a chart of the repository, and `remote` pulls one.

mod files;
mod remote;

use std::{
    fs,
    hash::{Hash, Hasher},
    path::{Path, PathBuf},
    process::Output,
    sync::Arc,
};

use anyhow::{Context, anyhow, ensure};
use serde_json::{Value, json};

use self::files::ChartFiles;
pub use self::{files::has_deployer, remote::RemoteChart};
use super::{
    build_output::{BuildOutput, ChartAccess},
    git::FileListing,
    glob, go_template,
    memo::Memo,
    programs::{self, error_of, helm},
    tree::Tree,
    values,
};
use crate::{
    model::{
        document::{Document, Place},
        gitops::Tool,
        manifest::{Hook, Section},
        object::Kind,
    },
    simulate::Incomplete,
    system::{
        input, manifests,
        scratch::{self, Limit},
    },
};

#[derive(Clone, Hash)]
pub enum ChartOrigin {
    Folder(Arc<ChartFiles>),
    Remote(RemoteChart),
}

/// What takes the place of the chart's values.yaml. Flux's `valuesFiles` replace it, and are not laid over it.
#[derive(Clone, Hash)]
pub enum Defaults {
    Own,
    Given(Value),
    /// Files of the chart itself.
    Files(Vec<String>),
}

#[derive(Clone)]
pub struct Chart {
    pub origin: ChartOrigin,
    pub release: String,
    pub namespace: String,
    pub defaults: Defaults,
    /// Files of the chart itself, which come before `values`.
    pub value_files: Vec<String>,
    pub values: Value,
    pub flags: Vec<String>,
    pub api_versions: Arc<[String]>,
    /// The files of crds/ count as its objects.
    pub includes_crds: bool,
    /// The kustomize patches of each post-renderer, and whether they get the hooks too.
    pub patches: Vec<Value>,
    pub patches_hooks: bool,
    /// A Secret went into the values, so Helm's errors must not be shown.
    pub has_secret: bool,
    /// Some values are in a Secret that we cannot read.
    pub lacks_values: bool,
    /// The chart's folder from the top of the repository, if Flux packages it only when its version changes.
    pub built_by_version: Option<PathBuf>,
    /// Where the HelmRelease, Application or kustomization that asks for the chart is written.
    pub place: Place,
}

// The hash leaves out the place that asks for the chart, and the API versions, which are the same for all charts.
impl Hash for Chart {
    fn hash<H: Hasher>(&self, state: &mut H) {
        let Self {
            origin,
            release,
            namespace,
            defaults,
            value_files,
            values,
            flags,
            includes_crds,
            patches,
            patches_hooks,
            has_secret,
            lacks_values,
            api_versions: _,
            built_by_version: _,
            place: _,
        } = self;
        (origin, release, namespace, defaults, value_files, values, flags).hash(state);
        (includes_crds, patches, patches_hooks, has_secret, lacks_values).hash(state);
    }
}

impl ChartOrigin {
    pub fn folder(tree: &Tree, folder: &Path) -> anyhow::Result<Self> {
        ChartFiles::of_folder(tree, folder).map(Self::Folder)
    }

    /// The version of a chart in the repository. None for a chart that Helm pulls.
    pub fn version(&self) -> Option<String> {
        match self {
            Self::Folder(files) => files.metadata("/version"),
            Self::Remote(_) => None,
        }
    }
}

/// Whether values hold a deployer, as those of a chart that renders any object do.
pub fn holds_deployer(values: &Value) -> bool {
    let text = |name| values.get(name).and_then(Value::as_str).unwrap_or_default();
    match values {
        Value::Object(fields) => {
            let is_deployer = Tool::of(&Kind::of(text("apiVersion"), text("kind"))).is_some();
            (is_deployer && fields.contains_key("spec")) || fields.values().any(holds_deployer)
        }
        Value::Array(items) => items.iter().any(holds_deployer),
        Value::String(text) => text.contains("kind:") && has_deployer(text.as_bytes()),
        _ => false,
    }
}

/// The public chart whose values are Applications and ApplicationSets.
pub const APPS_CHART: &str = "argocd-apps";

impl Chart {
    pub fn new(tree: &Tree, origin: ChartOrigin, release: &str, namespace: &str, place: &Place) -> Self {
        Self {
            origin,
            release: release.into(),
            namespace: namespace.into(),
            defaults: Defaults::Own,
            value_files: Vec::new(),
            values: json!({}),
            flags: Vec::new(),
            api_versions: tree.context.api_versions.get().cloned().unwrap_or_default(),
            includes_crds: false,
            patches: Vec::new(),
            patches_hooks: false,
            has_secret: false,
            lacks_values: false,
            built_by_version: None,
            place: place.clone(),
        }
    }

    /// The folders and files of the repository that it comes from.
    pub fn folders(&self) -> &[PathBuf] {
        match &self.origin {
            ChartOrigin::Folder(files) => &files.sources,
            ChartOrigin::Remote(_) => &[],
        }
    }

    /// Whether the chart renders deployers. Such a chart is always rendered, since its deployers may read a changed
    /// file.
    pub fn renders_deployers(&self) -> bool {
        let is_known_to = match &self.origin {
            ChartOrigin::Folder(files) => {
                files.renders_deployers || files.missing.iter().any(|(_, remote)| remote.is_named(APPS_CHART))
            }
            ChartOrigin::Remote(remote) => remote.is_named(APPS_CHART),
        };
        is_known_to || holds_deployer(&self.values)
    }

    /// Whether it can be rendered with no download.
    pub fn is_local(&self) -> bool {
        matches!(&self.origin, ChartOrigin::Folder(files) if files.missing.is_empty())
    }

    pub fn render(&self, charts: ChartAccess) -> BuildOutput {
        static RENDERED: Memo<BuildOutput> = Memo::new();
        let mut output = BuildOutput::default();
        if charts == ChartAccess::Pulled || self.is_local() {
            output = RENDERED.get(self, || self.make());
        }
        for object in output.objects.iter_mut().chain(&mut output.hooks) {
            // Flux's post-renderer and Argo CD take the items out of a `kind: List`, so only their own marks count.
            object.place = Place { list: None, ..self.place.clone() };
        }
        // Until a change depends on the chart, its failure is no more than a note.
        if charts == ChartAccess::Local && (output.incomplete.take().is_some() || !self.is_local()) {
            output.mark_left_out(
                Incomplete::Untried,
                &format!("the chart of release {} in {}", self.release, self.place.file),
            );
        }
        output
    }

    /// The objects of a second run of Helm, which differ from the first's where the chart draws random values.
    pub fn render_again(&self) -> Vec<Document> {
        self.make().objects
    }

    /// Whether a template may call `lookup`. A packaged subchart is not searched.
    pub fn may_look_up(&self) -> bool {
        match &self.origin {
            ChartOrigin::Folder(files) => files.may_look_up(),
            ChartOrigin::Remote(remote) => remote.pull().map_or(true, |files| files.may_look_up()),
        }
    }

    fn make(&self) -> BuildOutput {
        let mut output = BuildOutput::default();
        let files = match &self.origin {
            ChartOrigin::Folder(files) => Ok(files.clone()),
            ChartOrigin::Remote(remote) => {
                output.chart = Some(remote.name.clone()).filter(|name| !name.is_empty());
                remote.pull()
            }
        };
        let rendered = files.and_then(|files| {
            output.chart = files.metadata("/name");
            self.post_render(self.template(&files)?)
        });
        match rendered {
            Ok((objects, hooks)) => BuildOutput { objects, hooks, ..output },
            Err(cause) => {
                output.mark_incomplete(Incomplete::Unrendered, format!("{cause:#}"));
                output
            }
        }
    }

    fn template(&self, files: &ChartFiles) -> anyhow::Result<Vec<(Document, Section)>> {
        let copy = scratch::private_folder()?;
        let folder = copy.path();
        files.write(folder)?;
        self.replace_defaults(folder)?;
        let mut output = self.run_helm(folder)?;
        // The chart may require one of the values that we cannot read, so try again without its requirements.
        if !output.status.success() && self.lacks_values {
            drop_requirements(folder)?;
            output = self.run_helm(folder)?;
        }
        if !output.status.success() {
            ensure!(
                !self.has_secret,
                "`helm template` fails on its chart, with a message that may quote a Secret"
            );
            return Err(anyhow!("`helm template` fails on its chart: {}", error_of(&output, folder)));
        }
        let objects = input::from_reader("", &*output.stdout).and_then(manifests::objects);
        objects.ok().context("its chart renders something that is no Kubernetes object")
    }

    fn replace_defaults(&self, folder: &Path) -> anyhow::Result<()> {
        let defaults = match &self.defaults {
            Defaults::Own => return Ok(()),
            Defaults::Given(defaults) => defaults.clone(),
            Defaults::Files(names) => {
                let mut defaults = json!({});
                for name in names {
                    let text =
                        fs::read_to_string(folder.join(glob::normal(Path::new(name)))).unwrap_or_default();
                    let more =
                        values::first_document(&text).with_context(|| format!("{name} is not YAML"))?;
                    values::merge(&mut defaults, &more);
                }
                defaults
            }
        };
        Ok(fs::write(folder.join("values.yaml"), defaults.to_string())?)
    }

    fn run_helm(&self, folder: &Path) -> anyhow::Result<Output> {
        let namespace = if self.namespace.is_empty() { "default" } else { &self.namespace };
        // A variable of unknown value, or a stand-in, would not fit the schema.
        let mut words =
            vec!["template".into(), "--skip-schema-validation".into(), format!("--namespace={namespace}")];
        words.extend(self.includes_crds.then(|| "--include-crds".into()));
        words.extend(self.api_versions.iter().map(|version| format!("--api-versions={version}")));
        let value_files = self.value_files.iter().map(|name| folder.join(glob::normal(Path::new(name))));
        // Helm splits this flag at commas, and would read whatever file or URL follows one.
        let is_usable = |file: &PathBuf| file.is_file() && !file.to_string_lossy().contains(',');
        words.extend(value_files.filter(is_usable).map(|file| format!("--values={}", file.display())));
        words.extend(self.flags.iter().cloned());
        words.extend(["--values=-".into(), "--".into(), self.release.clone(), folder.display().to_string()]);
        helm(words, self.values.to_string().as_bytes(), Limit::TEMPLATE)
    }

    /// Applies the post-renderers' patches. Returns the objects, and the hooks.
    fn post_render(
        &self,
        rendered: Vec<(Document, Section)>,
    ) -> anyhow::Result<(Vec<Document>, Vec<Document>)> {
        let (hooks, objects): (Vec<_>, Vec<_>) =
            rendered.into_iter().partition(|(_, section)| *section == Section::Hooks);
        let hooks: Vec<_> = hooks.into_iter().map(|(hook, _)| hook).collect();
        let objects: Vec<_> = objects.into_iter().map(|(object, _)| object).collect();
        let patch = |objects| {
            self.patches.iter().try_fold(objects, |all, own| programs::patch(all, own, self.has_secret))
        };
        // kustomize refuses hooks that share a name. Then only the objects are patched, as older controllers do.
        if self.patches_hooks
            && !self.patches.is_empty()
            && !hooks.is_empty()
            && let Ok(all) = patch([&objects[..], &hooks].concat())
        {
            return Ok(all.into_iter().partition(|object| !Hook::is_declared_in(&object.value)));
        }
        Ok((patch(objects)?, hooks))
    }
}

/// Rewrites the templates in the copy so that `required` gives a stand-in.
fn drop_requirements(folder: &Path) -> anyhow::Result<()> {
    let listing = FileListing::of_download(folder)?;
    for file in listing.files.keys().filter(|file| file.iter().any(|part| part == "templates")) {
        if let Some(lenient) =
            fs::read_to_string(file).ok().and_then(|text| go_template::without_required(&text))
        {
            fs::write(file, lenient)?;
        }
    }
    Ok(())
}
