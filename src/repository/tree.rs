//! One revision of a repository, and the one way to read its files.
//!
//! A pull request decides what is read, and names are printed. So what a commit can refer to is what Git tracks,
//! and never `.git`, an ignored file, or a file that a CI job has put into the checkout. A file that is not added
//! yet counts as a manifest in its folder, and wherever an edit that is not committed yet refers to it.

use std::{
    fs,
    io::Read,
    ops::Deref,
    path::{Path, PathBuf},
    sync::{Arc, OnceLock},
};

use anyhow::Context as _;

pub use super::content::{Content, NotManifest, is_encrypted};
use super::{
    content::{classify, is_templated},
    exclusions::Exclusions,
    git::{self, FileKind, FileListing, GitReference},
    memo::{Memo, digest},
    referenced::ReferencedObjects,
    revisions::{OtherRevision, OtherRevisions, RemoteRevision},
};
use crate::{
    findings::Report,
    model::document::{Document, Place},
    system::input,
};

/// The names under which kustomize looks for a kustomization.
const KUSTOMIZATIONS: [&str; 3] = ["kustomization.yaml", "kustomization.yml", "Kustomization"];

/// The files of a revision, as one source or file may refer to them. All paths are absolute, with symbolic links
/// resolved.
#[derive(Clone)]
pub struct Tree {
    revision: Arc<RevisionFiles>,
    /// What a Flux source keeps out of its artifact.
    exclusions: Option<Arc<Exclusions>>,
    /// The file whose references are being followed.
    referrer: Option<PathBuf>,
}

pub struct RevisionFiles {
    /// The top of the Git repository, or else the folder to check. Nothing outside it is read.
    pub root: PathBuf,
    /// The folder to check.
    pub folder: PathBuf,
    pub listing: FileListing,
    /// The user's checkout. Another revision has a `root` of its own, but messages name its files as if they were here.
    pub checkout: PathBuf,
    current: PathBuf,
    contents: Memo<Arc<Content>>,
    /// Where each reference leads, with its links resolved.
    real_paths: Memo<Option<PathBuf>>,
    is_uncommitted: Memo<bool>,
    remotes: OnceLock<Vec<String>>,
    written_sources: OnceLock<ReferencedObjects>,
    digests: Memo<u64>,
    /// For each OCI or Bucket source, the folder that its artifact is made of.
    pub published: Memo<Option<PathBuf>>,
    pub context: Arc<Context>,
}

/// What the base and the change have in common.
#[derive(Default)]
pub struct Context {
    /// None without `--base`, which reads only the checkout.
    pub revisions: Option<OtherRevisions>,
    /// What a chart finds in `.Capabilities.APIVersions`, beside Kubernetes' own.
    pub api_versions: OnceLock<Arc<[String]>>,
    /// The pinned and fetched revisions that have been opened, by the folder that holds their files.
    others: Memo<Tree>,
}

impl Context {
    pub fn with_revisions(revisions: OtherRevisions) -> Self {
        Self { revisions: Some(revisions), ..Self::default() }
    }
}

impl RevisionFiles {
    fn new(root: &Path, listing: FileListing, checkout: &Path, folder: &Path, context: Arc<Context>) -> Self {
        Self {
            root: root.into(),
            folder: root.join(folder.strip_prefix(checkout).unwrap_or(Path::new(""))).components().collect(),
            listing,
            checkout: checkout.into(),
            current: Path::new(".").canonicalize().unwrap_or_default(),
            contents: Memo::new(),
            real_paths: Memo::new(),
            is_uncommitted: Memo::new(),
            remotes: OnceLock::new(),
            written_sources: OnceLock::new(),
            digests: Memo::new(),
            published: Memo::new(),
            context,
        }
    }
}

impl Deref for Tree {
    type Target = RevisionFiles;

    fn deref(&self) -> &RevisionFiles {
        &self.revision
    }
}

/// The folder to check, and the top of its Git repository if it is in one.
pub fn locate(folder: &Path) -> anyhow::Result<(PathBuf, Option<PathBuf>)> {
    let folder = folder.canonicalize().with_context(|| format!("cannot open {}", folder.display()))?;
    let top = folder.ancestors().find(|above| above.join(".git").exists()).map(Path::to_owned);
    Ok((folder, top))
}

impl Tree {
    pub fn open(folder: &Path, report: &mut Report) -> anyhow::Result<Self> {
        let (folder, top) = locate(folder)?;
        if let Some(top) = top {
            let listing = FileListing::of_checkout(&top).or_else(|cause| {
                report.note(format!("every file that .gitignore allows was read, since {cause}"));
                FileListing::of_folder(&top)
            })?;
            // An ignored folder, such as that of rendered manifests, is read if it is asked for by name.
            if folder == top || listing.under(&folder).next().is_some() {
                return Ok(Self::new(&top, listing, &top, &folder, Arc::default()));
            }
        }
        Ok(Self::new(&folder, FileListing::of_folder(&folder)?, &folder, &folder, Arc::default()))
    }

    /// The files of `listing`, which are in `root`. `folder` is the part of `checkout` to check.
    pub fn new(
        root: &Path,
        listing: FileListing,
        checkout: &Path,
        folder: &Path,
        context: Arc<Context>,
    ) -> Self {
        let revision = RevisionFiles::new(root, listing, checkout, folder, context);
        Self { revision: Arc::new(revision), exclusions: None, referrer: None }
    }

    /// Another revision of this repository. None if the clone lacks it.
    pub fn pinned(&self, reference: &GitReference) -> Option<anyhow::Result<Self>> {
        Some(self.revisions()?.pinned(reference)?.map(|other| self.open_other(&other)))
    }

    /// A revision that Git downloads. None until [`OtherRevisions::allow`] has been called for it.
    pub fn fetched(&self, remote: &RemoteRevision, is_ours: bool) -> Option<anyhow::Result<Self>> {
        Some(self.revisions()?.fetched(remote, is_ours)?.map(|other| self.open_other(&other)))
    }

    /// The revision in which a chart of the base got its version, if the chart was edited afterwards.
    pub fn at_last_version_change(&self, chart: &Path) -> Option<Self> {
        self.pinned(&self.revisions()?.last_version_change(chart)?)?.ok()
    }

    /// Up to `count` commits before the base with their files, from the newest.
    pub fn earlier_revisions(&self, count: usize) -> impl Iterator<Item = (String, Self)> {
        let commits = self.revisions().map(|revisions| revisions.before_base(count)).unwrap_or_default();
        commits.into_iter().map_while(|commit| {
            let tree = self.pinned(&GitReference::Commit(commit.clone()))?.ok()?;
            Some((commit, tree))
        })
    }

    fn open_other(&self, other: &OtherRevision) -> Self {
        let OtherRevision { files, shown_as } = other;
        self.context.others.get(&files.root, || {
            // Sharing our context would make a cycle of references, and the files would never be removed.
            let context = Context { api_versions: self.context.api_versions.clone(), ..Context::default() };
            Self::new(&files.root, files.listing.clone(), shown_as, shown_as, Arc::new(context))
        })
    }

    /// The same revision, less what `.sourceignore` files keep out of a Flux artifact.
    pub fn without_ignored(&self) -> Self {
        Self { exclusions: Some(Exclusions::of_files(&self.root, &self.listing)), ..self.clone() }
    }

    /// The same revision, as it is in the artifact of a Flux source.
    pub fn as_artifact_of(&self, source: &Document) -> Self {
        Self { exclusions: Some(Exclusions::of_source(&self.root, &self.listing, source)), ..self.clone() }
    }

    /// For following the references that are written in `file`.
    pub fn for_file(&self, file: &Path) -> Self {
        Self { referrer: Some(file.into()), ..self.clone() }
    }

    /// For following the references of the object at `place`.
    pub fn for_object(&self, place: &Place) -> Self {
        let file = self.current.join(&*place.file);
        let referrer = file.strip_prefix(&self.checkout).ok().map(|within| self.root.join(within));
        Self { referrer, ..self.clone() }
    }

    /// A key for caches, which differs between two trees that can see different files.
    pub fn identity(&self) -> u64 {
        let referrer = if self.listing.untracked.is_empty() { None } else { self.referrer.as_ref() };
        digest((&self.root, self.exclusions.as_ref().map(|exclusions| exclusions.digest), referrer))
    }

    pub fn revisions(&self) -> Option<&OtherRevisions> {
        self.context.revisions.as_ref()
    }

    /// Calls `visit` with each object of the whole repository, as it is written.
    pub fn for_each_written(&self, mut visit: impl FnMut(&Document)) {
        for file in self.files_under(&self.root).iter().filter(|file| self.passed_over(file).is_none()) {
            self.content(file).objects().iter().for_each(&mut visit);
        }
    }

    /// The Flux sources as they are written, for a deployer whose own cluster does not show its source.
    pub fn written_sources(&self) -> &ReferencedObjects {
        self.written_sources.get_or_init(|| {
            let mut known = ReferencedObjects::default();
            self.for_each_written(|object| {
                // A patch has no URL.
                let is_whole =
                    ["/spec/url", "/spec/chart"].iter().any(|field| !object.text(field).is_empty());
                if object.text("/apiVersion").starts_with("source.") && is_whole {
                    known.add("", object.clone());
                }
            });
            known
        })
    }

    /// A digest of every file under the path that could be deployed.
    pub fn digest_under(&self, path: &Path) -> u64 {
        self.digests.get(path, || {
            let files = self.listing.under(path).map(|(file, _)| (self.relative(file), file));
            let files = files.filter(|(relative, _)| !is_plainly_not_deployed(relative));
            digest(files.map(|(relative, file)| (relative, digest(self.bytes(file)))).collect::<Vec<_>>())
        })
    }

    /// The content of a listed file, or where a listed link points.
    pub fn bytes(&self, path: &Path) -> Option<Vec<u8>> {
        match self.listing.files.get(path)? {
            FileKind::Link => Some(fs::read_link(path).ok()?.into_os_string().into_encoded_bytes()),
            FileKind::Regular => {
                let mut bytes = Vec::new();
                fs::File::open(path).ok()?.take(input::MAX_BYTES + 1).read_to_end(&mut bytes).ok()?;
                Some(bytes)
            }
        }
    }

    pub fn remotes(&self) -> &[String] {
        self.remotes.get_or_init(|| git::remotes(&self.checkout))
    }

    fn is_excluded(&self, file: &Path) -> bool {
        self.exclusions.as_ref().is_some_and(|exclusions| exclusions.covers(file))
    }

    /// The files and links under a folder, in the order of their paths.
    pub fn entries_under<'a>(&'a self, folder: &'a Path) -> impl Iterator<Item = (&'a PathBuf, FileKind)> {
        self.listing
            .under(folder)
            .filter(|(file, _)| !self.is_excluded(file))
            .map(|(file, kind)| (file, *kind))
    }

    /// The YAML and JSON files under a folder. What a link points to is found under its own name.
    pub fn files_under(&self, folder: &Path) -> Vec<PathBuf> {
        let entries = self.entries_under(folder);
        let files = entries.filter(|(file, kind)| *kind == FileKind::Regular && is_data(file));
        files.map(|(file, _)| file.clone()).collect()
    }

    /// The YAML and JSON files of the folder to check, less those of `.sourceignore`.
    pub fn files(&self) -> Vec<PathBuf> {
        self.without_ignored().files_under(&self.folder)
    }

    pub fn has_file(&self, path: &Path) -> bool {
        self.listing.files.contains_key(path) && !self.is_excluded(path)
    }

    /// The submodules that would be deployed, and whose files this clone lacks.
    pub fn absent_submodules(&self) -> impl Iterator<Item = &PathBuf> {
        let absent = self.listing.submodules.iter().filter(|(_, submodule)| !submodule.is_at_hand);
        absent.map(|(path, _)| path).filter(|path| !self.is_excluded(path))
    }

    pub fn is_untracked(&self, file: &Path) -> bool {
        self.listing.untracked.contains(file)
    }

    /// The path from the top of the repository.
    pub fn relative<'a>(&self, path: &'a Path) -> &'a Path {
        path.strip_prefix(&self.root).unwrap_or(path)
    }

    /// The path for messages, which is relative to the current folder if it is under that. It never starts with `-`, so
    /// it is safe in a printed command.
    pub fn name(&self, path: &Path) -> String {
        let path: PathBuf = self.checkout.join(self.relative(path)).components().collect();
        let shown = path.strip_prefix(&self.current).unwrap_or(&path).display().to_string();
        match shown.chars().next() {
            None => ".".into(),
            Some('-') => format!("./{shown}"),
            Some(_) => shown,
        }
    }

    /// The file or folder that a reference leads to. None if there is none that the referrer may bring in.
    pub fn resolve(&self, path: &Path) -> Option<PathBuf> {
        // As text, because two paths that differ in a last `/` count as equal, and only one of them can lead to a file.
        let real = self.real_paths.get(path.as_os_str(), || path.canonicalize().ok());
        let real = real.filter(|real| real.starts_with(&self.root))?;
        let mut has_untracked = false;
        let has_tracked = self.entries_under(&real).any(|(file, _)| {
            has_untracked |= self.is_untracked(file);
            !self.is_untracked(file)
        });
        let is_visible =
            has_tracked || real == self.root || (has_untracked && self.has_uncommitted_referrer());
        is_visible.then_some(real)
    }

    fn has_uncommitted_referrer(&self) -> bool {
        let Some(file) = &self.referrer else { return false };
        self.is_uncommitted.get(file, || {
            // Git is asked about the checkout, since `root` may hold the result of a merge.
            let is_own_file = self.listing.files.get(file) == Some(&FileKind::Regular)
                && self.checkout.join(self.relative(file)).symlink_metadata().is_ok_and(|own| own.is_file())
                && !self.listing.submodules.keys().any(|submodule| file.starts_with(submodule));
            self.is_untracked(file) || (is_own_file && git::is_edited(&self.checkout, self.relative(file)))
        })
    }

    pub fn kustomization_in(&self, folder: &Path) -> Option<PathBuf> {
        KUSTOMIZATIONS.iter().map(|name| folder.join(name)).find(|file| self.has_file(file))
    }

    pub fn is_chart(&self, folder: &Path) -> bool {
        self.has_file(&folder.join("Chart.yaml"))
    }

    /// `path` is one that was listed or resolved.
    pub fn text(&self, path: &Path) -> anyhow::Result<String> {
        let name = self.name(path);
        input::text(&name, fs::File::open(path).with_context(|| format!("cannot open {name}"))?)
    }

    /// Parses a file that was listed or resolved. A file that is the same in two revisions is parsed once.
    pub fn content(&self, path: &Path) -> Arc<Content> {
        static PARSED: Memo<Arc<Content>> = Memo::new();
        self.contents.get(path, || {
            let name = self.name(path);
            let content = match fs::File::open(path).and_then(input::decoded) {
                Ok(bytes) => PARSED.get((&name, &bytes), || Arc::new(classify(&name, &bytes))),
                Err(cause) => Arc::new(Content::Broken(format!("{name}: {cause}"), 0)),
            };
            // A CI job may have written the Secret, and a commit's patch could copy a value into a name.
            if self.is_untracked(path) {
                return content.without_secret_values().map_or(content, Arc::new);
            }
            content
        })
    }

    /// Whether the file is in a chart's `templates` or `crds`. That does not count if the user named that very folder.
    pub fn is_in_chart(&self, path: &Path) -> bool {
        let mut folders =
            path.ancestors().take_while(|above| above.starts_with(&self.root) && *above != self.folder);
        folders.any(|folder| {
            (folder.ends_with("templates") || folder.ends_with("crds"))
                && folder.parent().is_some_and(|chart| self.is_chart(chart))
        })
    }

    /// Why a file that no kustomization lists is not taken for a manifest. None if it is a manifest.
    pub fn passed_over(&self, path: &Path) -> Option<NotManifest> {
        if self.is_in_chart(path) {
            return Some(NotManifest::Template);
        }
        match &*self.content(path) {
            Content::Other(reason) => Some(*reason),
            Content::Objects(objects, _) if objects.iter().all(is_encrypted) => Some(NotManifest::Encrypted),
            Content::Objects(objects, _) if objects.iter().any(is_templated) => Some(NotManifest::Template),
            Content::Objects(..) | Content::Broken(..) => None,
        }
    }
}

pub fn is_kustomization(path: &Path) -> bool {
    KUSTOMIZATIONS.iter().any(|name| path.ends_with(name))
}

/// The case counts, as it does for Flux and Argo CD: neither applies a folder's `claim.YAML`.
pub fn has_ending(path: &Path, endings: &[&str]) -> bool {
    path.extension().is_some_and(|own| endings.iter().any(|ending| own == *ending))
}

/// Whether the name is that of a YAML or JSON file.
pub fn is_data(path: &Path) -> bool {
    let extension = path.extension().unwrap_or_default();
    ["yaml", "yml", "json"].iter().any(|known| extension.eq_ignore_ascii_case(known))
        || is_kustomization(path)
}

/// Whether the file is documentation, CI, Terraform, or the settings of an editor or a bot. `path` is from the top of
/// the repository.
pub fn is_plainly_not_deployed(path: &Path) -> bool {
    const ENDINGS: [&str; 20] = [
        ".adoc",
        ".drawio",
        ".gif",
        ".hcl",
        ".ico",
        ".jpeg",
        ".jpg",
        ".json5",
        ".just",
        ".md",
        ".pdf",
        ".png",
        ".rst",
        ".svg",
        ".tf",
        ".tftpl",
        ".tfvars",
        ".webp",
        "renovate.json",
        "taskfile.yaml",
    ];
    const NAMES: [&str; 7] =
        ["codeowners", "justfile", "license", "makefile", "mkdocs.yml", "readme", "taskfile.yml"];
    let name = path.file_name().unwrap_or_default().to_string_lossy().to_lowercase();
    let top = path.iter().next().unwrap_or_default().to_string_lossy();
    let is_read_by_deployer =
        [".sourceignore", ".helmignore", ".argocd"].iter().any(|start| name.starts_with(start));
    // Some repositories keep their manifests in a folder such as `.k8s`.
    let is_in_tool_folder =
        [".git", ".circleci", ".devcontainer", ".forgejo", ".mise", ".renovate", ".task", ".vscode"]
            .iter()
            .any(|start| top.starts_with(start) && top != ".gitops");
    let is_hidden_at_top = top.starts_with('.') && path.iter().count() == 1;
    !is_read_by_deployer
        && (is_in_tool_folder
            || is_hidden_at_top
            || NAMES.contains(&&*name)
            || ENDINGS.iter().any(|end| name.ends_with(end)))
}
