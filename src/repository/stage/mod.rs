//! Prepares a private copy of a kustomization for kustomize to build.
//!
//! kustomize has no offline mode, and downloads whatever URL any nested kustomization names. So it never
//! sees the repository. It gets a copy in which every reference is one that we resolved to a local or fetched file.
//! Each file of the copy has a numbered folder, and each object an annotation that leads back to its line.

mod copier;
mod schema;

use std::{
    collections::{BTreeMap, BTreeSet},
    fs,
    path::{Path, PathBuf},
    sync::Arc,
};

use serde_json::{Map, Value, json};

use super::{
    chart::Chart,
    memo::{Memo, digest},
    revisions::{OtherRevisions, RemoteRevision},
    tree::{Content, Tree},
};
use crate::{
    model::document::{Document, Place},
    system::input,
};

/// Its value is `ITEM/OBJECT`: the number of a file in the copy, and of an object in that file.
pub const SOURCE: &str = "titledeed.dev/source";

type JsonMap = Map<String, Value>;

#[derive(Hash)]
enum Staged {
    Objects(Arc<Content>),
    /// A file that kustomize reads as it is, such as a patch. This has its digest.
    Copy(u64),
    Chart(Box<Chart>),
    /// A patch or a plugin's settings that the kustomization has in place.
    Text(String),
    /// Stands in for a generator's input that is kept out of Git, such as a `.env` file.
    Empty,
    Kustomization(JsonMap, Place),
}

/// What to write for one build. The kustomization to build is the last item.
#[derive(Default)]
pub struct Stage {
    items: Vec<(PathBuf, Staged)>,
    /// Remote bases, charts and plugins, each as a phrase.
    pub left_out: BTreeSet<String>,
    /// The reasons why the kustomization cannot be built.
    pub faults: Vec<String>,
    /// One of the faults is that a kustomization includes itself.
    pub has_circle: bool,
    /// The digest of everything that the build depends on.
    pub digest: u64,
    /// The revisions of other repositories that it includes, whether or not they were fetched.
    pub remote_bases: Vec<RemoteRevision>,
    /// The charts and files of values that it reads.
    pub other_paths: Vec<PathBuf>,
    /// The text of its kustomizations, patches and plugins, which is all that can change an object.
    pub edits: String,
    /// The digest of each remote reference and plugin that was left out, by its phrase in `left_out`.
    unseen: BTreeMap<String, u64>,
    /// Each item's file, as it is shown.
    names: Vec<String>,
}

/// What a Flux Kustomization adds to the kustomization at its path.
#[derive(Default, Hash)]
pub struct Edits {
    /// Fields to set. A list is appended to the one that is there.
    pub fields: JsonMap,
    /// The resources to list if the folder has no kustomization of its own, in the order of their paths.
    pub resources: Vec<PathBuf>,
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Patches {
    AsWritten,
    /// A patch whose object is missing does nothing.
    Optional,
}

impl Stage {
    pub fn new(tree: &Tree, folder: &Path, edits: &Edits) -> Arc<Self> {
        static STAGED: Memo<Arc<Stage>> = Memo::new();
        STAGED.get((tree.identity(), tree.revisions().map(OtherRevisions::allowed), folder, edits), || {
            let stage = copier::copy(tree, folder, edits);
            let items: Vec<_> = stage.items.iter().map(|(_, item)| item).collect();
            let digest = digest((items, &stage.left_out, &stage.faults, &stage.unseen));
            Arc::new(Self { digest, ..stage })
        })
    }

    fn kustomizations(&self) -> impl Iterator<Item = &JsonMap> {
        self.items.iter().filter_map(|(_, item)| match item {
            Staged::Kustomization(fields, _) => Some(fields),
            _ => None,
        })
    }

    /// The kind and the name of each generated object, before it gets its hash.
    pub fn generated(&self) -> impl Iterator<Item = (&'static str, &str)> {
        let generators = [("ConfigMap", "configmapgenerator"), ("Secret", "secretgenerator")];
        self.kustomizations().flat_map(move |fields| {
            generators.into_iter().flat_map(|(kind, field)| {
                let items = fields.get(field).and_then(Value::as_array).into_iter().flatten();
                items.map(move |item| (kind, item.get("name").and_then(Value::as_str).unwrap_or_default()))
            })
        })
    }

    /// Whether an edit may give an object a name that does not contain the one it is written with.
    pub fn may_rename(&self) -> bool {
        let edits = self.edits.to_ascii_lowercase().replace("namespace", "");
        ["metadata/name", "metadata.name", "allownamechange", "$("].iter().any(|sign| edits.contains(sign))
            || edits
                .match_indices("/metadata")
                .any(|(at, _)| edits.get(at + "/metadata".len()..).is_none_or(|rest| !rest.starts_with('/')))
    }

    /// The remote references and plugins that were left out, each with a digest that changes if it may give other
    /// objects.
    pub fn opaque(&self) -> impl Iterator<Item = (String, u64)> {
        let naming = |fields: &JsonMap| {
            ["namespace", "nameprefix", "namesuffix"].map(|name| fields.get(name).cloned())
        };
        let mut names: Vec<_> = self.kustomizations().map(naming).collect();
        names.retain(|fields| fields.iter().any(Option::is_some));
        let is_drastic = !self.unseen.is_empty() && (self.may_rename() || self.edits.contains("delete"));
        let edits = digest((names, is_drastic.then_some(&self.edits)));
        self.unseen.iter().map(move |(what, own)| (what.clone(), digest((own, edits))))
    }

    /// Whether kustomize's error may quote a Secret.
    pub fn has_secret(&self) -> bool {
        self.objects()
            .any(|object| object.text("/kind").contains("Secret") && object.text("/apiVersion") == "v1")
            || self.charts().next().is_some()
            || ["secretgenerator", "SecretGenerator", "Secret\n", "Secret\"", "Secret,"]
                .iter()
                .any(|sign| self.edits.contains(sign))
    }

    /// kustomize's message, with the names of the repository's files in the place of those of the copy.
    pub fn with_real_names(&self, message: &str, copy: &Path) -> String {
        let real = copy.canonicalize().unwrap_or(copy.into());
        let mut message = [&*real, copy]
            .iter()
            .fold(message.to_owned(), |text, path| text.replace(&*path.to_string_lossy(), ".."));
        for (number, name) in self.names.iter().enumerate().rev() {
            message =
                message.replace(&format!("../{number}/content"), name).replace(&format!("../{number}"), name);
        }
        // This error does not name the file.
        let repeat = self.items.iter().zip(&self.names).find_map(|((_, item), name)| match item {
            Staged::Objects(content) => Some((name, content.repeated_key()?)),
            _ => None,
        });
        match repeat {
            Some((name, line)) if message.contains("already defined") => {
                format!("{message} ({name}, line {line}: a key is repeated; is a `---` missing?)")
            }
            _ => message,
        }
    }

    /// The charts under `helmCharts`. We render them for kustomize, which would otherwise download them itself.
    pub fn charts(&self) -> impl Iterator<Item = &Chart> {
        self.items
            .iter()
            .filter_map(|(_, item)| if let Staged::Chart(chart) = item { Some(&**chart) } else { None })
    }

    /// Every file of the repository that the build reads.
    pub fn sources(&self) -> impl Iterator<Item = &PathBuf> {
        self.items.iter().map(|(path, _)| path).filter(|path| !path.as_os_str().is_empty())
    }

    /// The objects as they are written, before kustomize changes them.
    pub fn objects(&self) -> impl Iterator<Item = &Document> {
        self.items
            .iter()
            .flat_map(|(_, item)| if let Staged::Objects(content) = item { content.objects() } else { &[] })
    }

    /// A Component is a part for other kustomizations, and cannot be built alone.
    pub fn is_component(&self) -> bool {
        let kind = |fields: &JsonMap| fields.get("kind").is_some_and(|kind| kind == "Component");
        matches!(self.items.last(), Some((_, Staged::Kustomization(fields, _))) if kind(fields))
    }

    /// The object that a value of `SOURCE` stands for.
    pub fn object(&self, source: &str) -> Option<&Document> {
        let (item, object) = source.split_once('/')?;
        match self.items.get(item.parse::<usize>().ok()?)? {
            (_, Staged::Objects(content)) => content.objects().get(object.parse::<usize>().ok()?),
            _ => None,
        }
    }

    /// Where a built object comes from. A generated one comes from its kustomization.
    pub fn place(&self, source: &str, built: &Document) -> Option<&Place> {
        // A file with a repeated key is copied as it is, so its objects have no mark.
        let is_alike = |object: &&Document| {
            object.text("/kind") == built.text("/kind")
                && built.text("/metadata/name").contains(object.text("/metadata/name"))
        };
        if source.is_empty()
            && let Some(object) = self.objects().find(is_alike)
        {
            return Some(&object.place);
        }
        let generator = source.parse::<usize>().ok().and_then(|item| self.items.get(item));
        match (self.object(source), generator.or(self.items.last())) {
            (Some(object), _) => Some(&object.place),
            (None, Some((_, Staged::Kustomization(_, place)))) => Some(place),
            _ => None,
        }
    }

    /// Returns the folder to build. `charts` are the objects of each of its charts.
    pub fn write(
        &self,
        scratch: &Path,
        charts: &[Vec<Document>],
        patches: Patches,
    ) -> std::io::Result<PathBuf> {
        let mut folder = PathBuf::new();
        let mut charts = charts.iter();
        for (number, (path, item)) in self.items.iter().enumerate() {
            folder = scratch.join(number.to_string());
            fs::create_dir(&folder)?;
            let file = folder.join("content");
            match item {
                // A link keeps a secretGenerator's input off the temporary disk.
                #[cfg(unix)]
                Staged::Copy(_) => std::os::unix::fs::symlink(path, file)?,
                #[cfg(not(unix))]
                Staged::Copy(_) => _ = fs::copy(path, file)?,
                Staged::Empty => fs::write(file, "")?,
                Staged::Text(text) => fs::write(file, text)?,
                Staged::Chart(_) => {
                    let objects = charts.next().into_iter().flatten();
                    fs::write(
                        file,
                        objects.map(|object| format!("---\n{}\n", object.value)).collect::<String>(),
                    )?;
                }
                // kustomize refuses some repeated keys and takes others.
                Staged::Objects(content) if content.repeated_key().is_some() => _ = fs::copy(path, file)?,
                Staged::Objects(content) => {
                    let document = |(position, object): (usize, &Document)| {
                        let mut value = object.value.clone();
                        mark(value.get_mut("metadata"), &format!("{number}/{position}"));
                        format!("---\n{value}\n")
                    };
                    fs::write(file, content.objects().iter().enumerate().map(document).collect::<String>())?;
                }
                Staged::Kustomization(fields, _) => {
                    let mut fields = fields.clone();
                    if patches == Patches::Optional {
                        aim_patches(&mut fields, &folder);
                    }
                    let is_outermost = number + 1 == self.items.len();
                    if is_outermost && schema::is_loaded_in_vain(self.kustomizations()) {
                        schema::replace_with_empty(&mut fields, &folder)?;
                    }
                    let generators = fields.iter_mut().filter(|(name, _)| name.ends_with("generator"));
                    let generators = generators.filter_map(|(_, list)| list.as_array_mut()).flatten();
                    for generator in generators.filter_map(Value::as_object_mut) {
                        mark(Some(generator.entry("options").or_insert(json!({}))), &number.to_string());
                    }
                    fs::write(folder.join("kustomization.yaml"), Value::from(fields).to_string())?;
                }
            }
        }
        Ok(folder)
    }
}

/// Gives each patch its own object as its `target`, since a target that matches nothing is no error.
fn aim_patches(fields: &mut JsonMap, folder: &Path) {
    let mut take =
        |name| serde_json::from_value::<Vec<Value>>(fields.remove(name).into()).unwrap_or_default();
    let older = take("patchesstrategicmerge").into_iter();
    let older = older.map(|item| json!({"path": item}));
    let mut aimed = Vec::new();
    for item in older.chain(take("patches")) {
        let text = |name| item.get(name).and_then(Value::as_str);
        let read = match text("path") {
            Some(path) => input::read(&folder.join(path)),
            None => input::parse("", text("patch").unwrap_or_default()),
        };
        match read.and_then(input::Input::objects) {
            Ok(patches) if item.get("target").is_none() => aimed.extend(patches.iter().map(|patch| {
                let [kind, name, namespace] = ["/kind", "/metadata/name", "/metadata/namespace"].map(|field| patch.text(field));
                json!({"patch": patch.value.to_string(), "target": {"kind": kind, "name": name, "namespace": namespace}})
            })),
            _ => aimed.push(item),
        }
    }
    fields.insert("patches".into(), aimed.into());
}

fn mark(metadata: Option<&mut Value>, source: &str) {
    let Some(metadata) = metadata.and_then(Value::as_object_mut) else { return };
    match metadata.entry("annotations").or_insert(Value::Null) {
        Value::Object(annotations) => _ = annotations.insert(SOURCE.into(), source.into()),
        absent @ Value::Null => *absent = json!({SOURCE: source}),
        _ => {}
    }
}
