//! Renders a chart with the user's Helm, from a private copy, so that nothing is written to the checkout.

use std::{
    ffi::OsStr,
    fs,
    hash::{Hash, Hasher},
    io::ErrorKind,
    path::{Component, Path, PathBuf},
    process::Output,
    sync::Arc,
};

use anyhow::{Context, anyhow, ensure};
use serde_json::{Value, json};

use super::{
    git::{FileKind, Listing},
    kustomize,
    memo::{Memo, digest},
    recipe::{Charts, Made},
    stage,
    tree::Tree,
};
use crate::{
    assess::merge::Gap,
    findings::shell,
    helm::runner,
    inspect::rendered,
    model::{
        entry::{Entry, Place},
        yaml,
    },
    system::{
        input,
        scratch::{self, Limit},
    },
};

/// Far more than any real chain of subcharts.
const MAX_DEPTH: usize = 8;
/// Ten times what the largest public charts have. Links that each lead to the next folder twice would never end.
const MAX_ENTRIES: usize = 20_000;

/// A chart that Helm pulls.
#[derive(Clone, Hash)]
pub struct Remote {
    /// Of the repository, or with `oci://` of the chart itself.
    url: String,
    name: String,
    version: String,
    pub plain_http: bool,
}

/// A chart's files, by their paths in it.
#[derive(Default)]
pub struct Files {
    files: Vec<(PathBuf, Vec<u8>)>,
    /// The dependencies that it does not bring along, each with the folder to put it in.
    missing: Vec<(PathBuf, Remote)>,
    digest: u64,
    /// The files and links that were looked at, and the size of the files.
    entries: usize,
    bytes: u64,
}

#[derive(Clone, Hash)]
pub enum Origin {
    Folder(Arc<Files>),
    Remote(Remote),
}

pub struct Chart {
    pub origin: Origin,
    pub release: String,
    pub namespace: String,
    /// Files of the chart itself, which come before `values`.
    pub value_files: Vec<String>,
    pub values: Value,
    pub flags: Vec<String>,
    /// The kustomize patches of each post-renderer.
    pub patches: Vec<Value>,
    /// Of the object that asks for the chart.
    pub place: Place,
}

// A chart is the same wherever it is asked for.
impl Hash for Chart {
    fn hash<H: Hasher>(&self, state: &mut H) {
        let Self { origin, release, namespace, value_files, values, flags, patches, place: _ } = self;
        (origin, release, namespace, value_files, values, flags, patches).hash(state);
    }
}

impl Hash for Files {
    fn hash<H: Hasher>(&self, state: &mut H) {
        self.digest.hash(state);
    }
}

fn helm(
    words: impl IntoIterator<Item = impl AsRef<OsStr>>,
    input: &[u8],
    limit: Limit,
) -> anyhow::Result<Output> {
    scratch::run_within(runner::command().args(words), input, limit).map_err(|cause| match cause.kind() {
        ErrorKind::TimedOut => anyhow!("Helm does not finish: {cause}"),
        _ => anyhow!(
            "{} does not run ({cause}); put Helm on PATH, or name it in HELM_BIN",
            runner::program().display()
        ),
    })
}

/// A YAML file of values. An error would quote it.
pub fn values(text: &str) -> Option<Value> {
    yaml::documents(text).next().map_or(Some(Value::Null), |document| document.parse().ok())
}

/// As Helm merges values. Unlike a merge patch, it keeps a null, which later removes the chart's default.
pub fn merge(values: &mut Value, more: &Value) {
    let (Some(values), Some(more)) = (values.as_object_mut(), more.as_object()) else { return };
    for (name, value) in more {
        match values.get_mut(name) {
            Some(own) if own.is_object() && value.is_object() => merge(own, value),
            _ => _ = values.insert(name.clone(), value.clone()),
        }
    }
}

impl Remote {
    /// `name` is empty if the URL is the chart's own.
    pub fn new(repository: &str, name: &str, version: &str) -> Self {
        let is_in_registry = repository.starts_with("oci://") && !name.is_empty();
        let url = if is_in_registry {
            format!("{}/{name}", repository.trim_end_matches('/'))
        } else {
            repository.into()
        };
        Self { url, name: name.into(), version: version.into(), plain_http: false }
    }

    /// The words of `helm pull`, with `url` in the place of its own.
    fn words(&self, url: &str) -> Vec<String> {
        let (is_oci, mut words) = (url.starts_with("oci://"), Vec::new());
        words.extend(["--version", &self.version].into_iter().filter(|_| !self.version.is_empty()));
        words.extend(["--repo", url].into_iter().filter(|_| !is_oci && !url.is_empty()));
        words.extend(self.plain_http.then_some("--plain-http"));
        words.into_iter().chain(["--", if is_oci { url } else { &self.name }]).map(String::from).collect()
    }

    /// The name that the user has given the repository in Helm, which then has its credentials.
    fn alias(&self) -> Option<String> {
        static LISTED: Memo<Vec<Value>> = Memo::new();
        let list = || {
            serde_json::from_slice(
                &helm(["repo", "list", "--output=json"], &[], Limit::DOWNLOAD).ok()?.stdout,
            )
            .ok()
        };
        let text = |item: &Value, field| Some(item.get(field)?.as_str()?.trim_end_matches('/').to_owned());
        let is_it = |item: &&Value| text(item, "url").as_deref() == Some(self.url.trim_end_matches('/'));
        text(LISTED.get((), || list().unwrap_or_default()).iter().find(is_it)?, "name")
    }

    fn pull(&self) -> anyhow::Result<Arc<Files>> {
        static PULLED: Memo<Result<Arc<Files>, String>> = Memo::new();
        let pull = || {
            let scheme =
                ["oci://", "https://", "http://"].into_iter().find(|scheme| self.url.starts_with(scheme));
            let address =
                scheme.zip(stage::remote(&self.url)).map(|(scheme, address)| [scheme, address].concat());
            let address = address
                .with_context(|| format!("the chart {} has no URL that Helm pulls from", self.name))?;
            let words = match self.alias() {
                Some(alias) => Self { name: format!("{alias}/{}", self.name), ..self.clone() }.words(""),
                None => self.words(&self.url),
            };
            let folder = scratch::private_folder()?;
            let start = ["pull".into(), "--untar".into(), format!("--untardir={}", folder.path().display())];
            let is_pulled = helm(start.into_iter().chain(words), &[], Limit::DOWNLOAD)?.status.success();
            ensure!(
                is_pulled,
                "Helm cannot pull its chart (to see why, run: helm pull {})",
                shell(self.words(&address))
            );
            let mut made = fs::read_dir(folder.path())?.flatten().map(|entry| entry.path());
            let chart = made
                .find(|path| path.join("Chart.yaml").is_file())
                .context("what Helm pulled is no chart")?;
            let mut files = Files::default();
            let pulled = Tree::new(&chart, Listing::of_download(&chart)?, &chart, &chart);
            files.add(&pulled, &chart, Path::new(""), 0)?;
            anyhow::Ok(Arc::new(files))
        };
        PULLED.get(self, || pull().map_err(|cause| format!("{cause:#}"))).map_err(|cause| anyhow!(cause))
    }
}

impl Origin {
    pub fn folder(tree: &Tree, folder: &Path) -> anyhow::Result<Self> {
        static READ: Memo<Result<Arc<Files>, String>> = Memo::new();
        let read = || {
            let mut files = Files::default();
            files.add_chart(tree, folder, Path::new(""), 0)?;
            anyhow::Ok(Arc::new(Files { digest: digest((&files.files, &files.missing)), ..files }))
        };
        let files = READ.get((tree.identity(), folder), || read().map_err(|cause| format!("{cause:#}")));
        files
            .map(Self::Folder)
            .map_err(|cause| anyhow!("the chart in {} cannot be read: {cause}", tree.name(folder)))
    }
}

/// Whether a file that is not added yet is a new template of its chart.
fn is_template(tree: &Tree, file: &Path) -> bool {
    let is_yaml =
        file.extension().is_some_and(|extension| ["yaml", "yml", "tpl"].iter().any(|own| extension == *own));
    let has_secret = tree.content(file).objects().iter().any(|object| object.text("/kind") == "Secret");
    is_yaml && tree.is_in_chart(file) && !has_secret
}

impl Files {
    /// Helm follows symbolic links. `links` is how many have led here.
    fn add(&mut self, tree: &Tree, folder: &Path, to: &Path, links: usize) -> anyhow::Result<()> {
        ensure!(links < MAX_DEPTH, "its links are nested more than {MAX_DEPTH} deep");
        // A template can print any file of its chart, and a commit can make a chart of any folder.
        let is_new_chart = tree.is_untracked(&folder.join("Chart.yaml"));
        for (file, kind) in tree.entries_under(folder) {
            self.entries += 1;
            ensure!(
                self.entries <= MAX_ENTRIES,
                "it has more than the limit of {MAX_ENTRIES} files and links"
            );
            if tree.is_untracked(file) && !is_new_chart && !is_template(tree, file) {
                continue;
            }
            let home: PathBuf = to.join(file.strip_prefix(folder)?).components().collect();
            if kind == FileKind::Link {
                if let Some(target) = tree.for_file(file).resolve(file) {
                    self.add(tree, &target, &home, links + 1)?;
                }
                continue;
            }
            self.bytes += file.metadata()?.len();
            ensure!(
                self.bytes <= input::MAX_BYTES,
                "it is larger than the limit of {} MiB",
                input::MAX_BYTES >> 20
            );
            self.files.push((home, fs::read(file)?));
        }
        Ok(())
    }

    /// Does what `helm dependency build` would, short of pulling.
    fn add_chart(&mut self, tree: &Tree, folder: &Path, to: &Path, depth: usize) -> anyhow::Result<()> {
        ensure!(depth < MAX_DEPTH, "its dependencies are nested more than {MAX_DEPTH} deep");
        self.add(tree, folder, to, 0)?;
        let dependencies = |file: &str| {
            self.document(&to.join(file)).map(|it| it.items("/dependencies").collect::<Vec<_>>())
        };
        // A lock counts only as long as it agrees with the chart, as Helm demands.
        let locked = dependencies("Chart.lock").unwrap_or_default();
        let wanted = dependencies("Chart.yaml").context("it has no readable Chart.yaml")?;
        let wanted: Vec<_> =
            wanted.into_iter().chain(dependencies("requirements.yaml").unwrap_or_default()).collect();
        for (number, dependency) in wanted.iter().enumerate() {
            let [name, repository, version] =
                ["/name", "/repository", "/version"].map(|field| dependency.text(field));
            let archive = |path: &Path| {
                path.to_string_lossy().strip_prefix(&format!("{name}-")).is_some_and(|rest| {
                    rest.ends_with(".tgz")
                        && rest.trim_start_matches('v').starts_with(|c: char| c.is_ascii_digit())
                })
            };
            let mut brought =
                self.files.iter().filter_map(|(path, _)| path.strip_prefix(to.join("charts")).ok());
            if repository.is_empty() || brought.any(|path| path.starts_with(name) || archive(path)) {
                continue;
            }
            let home = to.join(format!("charts/dependency-{number}"));
            if let Some(path) = repository.strip_prefix("file://") {
                let path = tree
                    .for_file(&folder.join("Chart.yaml"))
                    .resolve(&folder.join(path))
                    .with_context(|| format!("{path} is not in the repository"))?;
                self.add_chart(tree, &path, &home, depth + 1)?;
            } else {
                let is_range = version.contains(['^', '~', '>', '<', '*', 'x']);
                let lock = locked.get(number).filter(|lock| is_range && lock.text("/name") == name);
                self.missing.push((
                    home,
                    Remote::new(repository, name, lock.map_or(version, |it| it.text("/version"))),
                ));
            }
        }
        Ok(())
    }

    fn document(&self, path: &Path) -> Option<Entry> {
        let (_, content) = self.files.iter().find(|(own, _)| own == path)?;
        input::from_reader("", &**content).ok()?.documents.into_iter().next()
    }

    fn write(&self, folder: &Path) -> anyhow::Result<()> {
        for (path, content) in &self.files {
            let path = folder.join(path);
            path.parent().map(fs::create_dir_all).transpose()?;
            fs::write(path, content)?;
        }
        self.missing.iter().try_for_each(|(home, remote)| remote.pull()?.write(&folder.join(home)))
    }
}

impl Chart {
    pub fn new(origin: Origin, release: &str, namespace: &str, place: &Place) -> Self {
        let (value_files, flags, patches) = Default::default();
        let (release, namespace, place) = (release.into(), namespace.into(), place.clone());
        Self { origin, release, namespace, value_files, values: json!({}), flags, patches, place }
    }

    pub fn render(&self, charts: Charts) -> Made {
        static RENDERED: Memo<Result<Vec<Entry>, String>> = Memo::new();
        let mut made = Made::default();
        let files = match &self.origin {
            Origin::Folder(files) if charts == Charts::Pulled || files.missing.is_empty() => {
                Some(Ok(files.clone()))
            }
            Origin::Remote(remote) if charts == Charts::Pulled => {
                made.chart = Some(remote.name.clone()).filter(|name| !name.is_empty());
                Some(remote.pull())
            }
            _ => None,
        };
        let objects = files.map(|files| {
            let files = files.map_err(|cause| format!("{cause:#}"))?;
            made.chart = files.document(Path::new("Chart.yaml")).map(|chart| chart.text("/name").into());
            RENDERED.get(self, || self.template(&files).map_err(|cause| format!("{cause:#}")))
        });
        match objects {
            Some(Ok(objects)) => {
                made.objects =
                    objects.into_iter().map(|it| Entry { place: self.place.clone(), ..it }).collect()
            }
            Some(Err(cause)) if charts == Charts::Pulled => made.lacks(Gap::Unrendered, cause),
            _ => made.leaves_out(
                Gap::Untried,
                &format!("the chart of release {} in {}", self.release, self.place.file),
            ),
        }
        made
    }

    /// Helm's own message is not shown, as it can quote values.
    fn template(&self, files: &Files) -> anyhow::Result<Vec<Entry>> {
        let copy = scratch::private_folder()?;
        files.write(copy.path())?;
        let is_within = |file: &&String| {
            Path::new(file).components().all(|part| matches!(part, Component::Normal(_) | Component::CurDir))
        };
        let value_files = self
            .value_files
            .iter()
            .filter(is_within)
            .map(|file| copy.path().join(file))
            .filter(|it| it.is_file());
        // A variable of unknown value would not fit the schema.
        let words = ["template", "--no-hooks", "--skip-schema-validation"]
            .map(String::from)
            .into_iter()
            .chain(Some(format!("--namespace={}", self.namespace)).filter(|_| !self.namespace.is_empty()))
            .chain(value_files.map(|file| format!("--values={}", file.display())))
            .chain(self.flags.iter().cloned())
            .chain([
                "--values=-".into(),
                "--".into(),
                self.release.clone(),
                copy.path().display().to_string(),
            ]);
        let output = helm(words, self.values.to_string().as_bytes(), Limit::TEMPLATE)?;
        ensure!(output.status.success(), "`helm template` fails on its chart with its values");
        let objects = input::from_reader("", &*output.stdout).and_then(rendered::objects);
        let objects = objects.ok().context("its chart renders something that is no Kubernetes object")?;
        self.patches
            .iter()
            .try_fold(objects.into_iter().map(|object| object.entry).collect(), kustomize::patch)
    }
}
