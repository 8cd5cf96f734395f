//! The files of a chart, in memory, with its links followed and its local dependencies put in place.

use std::{
    fs,
    hash::{Hash, Hasher},
    path::{Path, PathBuf},
    sync::Arc,
};

use anyhow::{Context, anyhow, ensure};

use super::remote::RemoteChart;
use crate::{
    model::document::Document,
    repository::{
        git::{FileKind, FileListing},
        memo::{Memo, digest},
        tree::{Tree, has_ending},
    },
    system::input,
};

/// Far more than any real chain of subcharts.
const MAX_DEPTH: usize = 8;
/// Ten times what the largest public charts have. Links that each lead to the next folder twice would never end.
const MAX_ENTRIES: usize = 20_000;

/// A chart's files, by their paths in it.
#[derive(Default)]
pub struct ChartFiles {
    pub files: Vec<(PathBuf, Vec<u8>)>,
    /// The dependencies that must be pulled, each with the folder to put it in.
    pub missing: Vec<(PathBuf, RemoteChart)>,
    /// The folders of the repository that it comes from, and the targets of its links.
    pub sources: Vec<PathBuf>,
    pub renders_deployers: bool,
    digest: u64,
    /// The files and links that were looked at, and the size of the files.
    entries: usize,
    bytes: u64,
}

impl Hash for ChartFiles {
    fn hash<H: Hasher>(&self, state: &mut H) {
        self.digest.hash(state);
    }
}

/// Whether a file that is not added yet is a new template of its chart.
fn is_template(tree: &Tree, file: &Path) -> bool {
    let is_yaml = has_ending(file, &["yaml", "yml", "tpl"]);
    let has_secret = tree.content(file).objects().iter().any(|object| object.text("/kind") == "Secret");
    is_yaml && tree.is_in_chart(file) && !has_secret
}

/// Whether a template has a deployer among its objects.
pub fn has_deployer(template: &[u8]) -> bool {
    const KINDS: [&str; 5] = ["Application", "ApplicationSet", "HelmRelease", "Kustomization", "ResourceSet"];
    let text = String::from_utf8_lossy(template);
    let is_kind = |line: &str| {
        let kind = line.strip_prefix("  ").unwrap_or(line).strip_prefix("kind:");
        kind.is_some_and(|kind| KINDS.contains(&kind.trim().trim_matches(['"', '\''])))
    };
    (text.contains("argoproj.io/") || text.contains("fluxcd.")) && text.lines().any(is_kind)
}

impl ChartFiles {
    pub fn of_folder(tree: &Tree, folder: &Path) -> anyhow::Result<Arc<Self>> {
        static READ: Memo<Result<Arc<ChartFiles>, String>> = Memo::new();
        let read = || {
            let mut chart = Self::default();
            chart.add_chart(tree, folder, Path::new(""), 0)?;
            chart.digest = digest((&chart.files, &chart.missing));
            let mut templates =
                chart.files.iter().filter(|(path, _)| path.iter().any(|part| part == "templates"));
            chart.renders_deployers = templates.any(|(_, content)| has_deployer(content));
            anyhow::Ok(Arc::new(chart))
        };
        let files = READ.get((tree.identity(), folder), || read().map_err(|cause| format!("{cause:#}")));
        files.map_err(|cause| anyhow!("the chart in {} cannot be read: {cause}", tree.name(folder)))
    }

    pub fn of_download(folder: &Path) -> anyhow::Result<Self> {
        let tree = Tree::new(folder, FileListing::of_download(folder)?, folder, folder, Arc::default());
        let mut chart = Self::default();
        chart.add(&tree, folder, Path::new(""), 0)?;
        Ok(chart)
    }

    pub fn may_look_up(&self) -> bool {
        let may_call = |(path, content): &(PathBuf, Vec<u8>)| {
            let is_template = path.iter().any(|part| part == "templates");
            has_ending(path, &["tgz"]) || (is_template && memchr::memmem::find(content, b"lookup ").is_some())
        };
        self.files.iter().any(may_call)
            || self.missing.iter().any(|(_, remote)| remote.pull().map_or(true, |files| files.may_look_up()))
    }

    /// A field of its Chart.yaml.
    pub fn metadata(&self, pointer: &str) -> Option<String> {
        Some(self.document(Path::new("Chart.yaml"))?.text(pointer).into())
    }

    /// Adds a folder's files, and follows symbolic links as Helm does. `links` counts those that have led here.
    fn add(&mut self, tree: &Tree, folder: &Path, to: &Path, links: usize) -> anyhow::Result<()> {
        ensure!(links < MAX_DEPTH, "its links are nested more than {MAX_DEPTH} deep");
        self.sources.push(folder.into());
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
            self.document(&to.join(file)).map(|document| document.items("/dependencies").collect::<Vec<_>>())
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
                    RemoteChart::new(repository, name, lock.map_or(version, |lock| lock.text("/version"))),
                ));
            }
        }
        Ok(())
    }

    fn document(&self, path: &Path) -> Option<Document> {
        let (_, content) = self.files.iter().find(|(own, _)| own == path)?;
        input::from_reader("", &**content).ok()?.documents.into_iter().next()
    }

    pub fn write(&self, folder: &Path) -> anyhow::Result<()> {
        for (path, content) in &self.files {
            let path = folder.join(path);
            path.parent().map(fs::create_dir_all).transpose()?;
            fs::write(path, content)?;
        }
        self.missing.iter().try_for_each(|(home, remote)| remote.pull()?.write(&folder.join(home)))
    }
}

impl RemoteChart {
    pub fn pull(&self) -> anyhow::Result<Arc<ChartFiles>> {
        static PULLED: Memo<Result<Arc<ChartFiles>, String>> = Memo::new();
        let pull = || {
            let download = self.get()?;
            let mut folders = fs::read_dir(&download.path)?.flatten().map(|entry| entry.path());
            let chart = folders.find(|path| path.join("Chart.yaml").is_file());
            ChartFiles::of_download(&chart.context("what Helm pulled is no chart")?).map(Arc::new)
        };
        PULLED.get(self, || pull().map_err(|cause| format!("{cause:#}"))).map_err(|cause| anyhow!(cause))
    }
}
