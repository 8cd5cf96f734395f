//! Reads a kustomization and all that it refers to into a stage, replacing each reference by one into the copy.

use std::{
    collections::BTreeMap,
    fs,
    hash::Hash,
    path::{Path, PathBuf},
};

use anyhow::{Context, bail, ensure};
use serde_json::{Value, json};

use super::{Edits, JsonMap, Stage, Staged};
use crate::{
    model::{
        document::{Document, Place},
        yaml,
    },
    repository::{
        address::{in_git, remote},
        chart::{Chart, ChartOrigin, RemoteChart},
        memo::{Memo, digest},
        tree::{Content, NotManifest, Tree},
        values,
    },
    system::input,
};

/// Far more than any real chain of bases.
const MAX_DEPTH: usize = 64;
/// Overlays that each include the one below twice would double the build with every level.
const MAX_OBJECTS: usize = 100_000;
/// A kustomization counts as this many objects, since kustomize reads it anew each time that it is included.
const KUSTOMIZATION_WEIGHT: usize = 20;

/// The fields of a kustomization that name no file.
const PLAIN_FIELDS: [&str; 16] = [
    "apiVersion",
    "buildMetadata",
    "commonAnnotations",
    "commonLabels",
    "generatorOptions",
    "images",
    "imageTags",
    "kind",
    "labels",
    "metadata",
    "namePrefix",
    "nameSuffix",
    "namespace",
    "replicas",
    "sortOptions",
    "vars",
];

pub fn copy(tree: &Tree, folder: &Path, edits: &Edits) -> Stage {
    let mut copier = Copier {
        home: tree,
        tree: tree.clone(),
        edits,
        stage: Stage::default(),
        copied: BTreeMap::new(),
        open: Vec::new(),
        objects: 0,
    };
    copier.kustomization(folder, edits);
    copier.stage
}

struct Copier<'a> {
    /// The repository of the outermost kustomization, and that of the one which is being read.
    home: &'a Tree,
    tree: Tree,
    /// What the deployer adds to the outermost kustomization.
    edits: &'a Edits,
    stage: Stage,
    /// The reference to each resource that is in the copy already, and how many objects it has.
    copied: BTreeMap<PathBuf, (String, usize)>,
    /// How many objects the build has so far.
    objects: usize,
    /// The folders of the kustomizations that are being read, outermost first.
    open: Vec<PathBuf>,
}

impl Copier<'_> {
    /// Returns the reference to the item, from any other item's folder.
    fn add(&mut self, path: &Path, item: Staged) -> String {
        let file = if matches!(item, Staged::Kustomization(..)) { "" } else { "/content" };
        match &item {
            Staged::Kustomization(fields, _) => {
                // The numbers of the resources change with each file that is added, and edit nothing.
                let edits =
                    fields.iter().filter(|(name, _)| !["resources", "images"].contains(&name.as_str()));
                self.stage.edits.extend(edits.map(|(name, value)| format!("{name}: {value}\n")));
            }
            Staged::Text(text) => self.stage.edits.push_str(text),
            _ => {}
        }
        let is_written_in_place = path.as_os_str().is_empty();
        self.stage.names.push(if is_written_in_place { self.current() } else { self.tree.name(path) });
        self.stage.items.push((path.into(), item));
        format!("../{}{file}", self.stage.items.len() - 1)
    }

    /// A fault is recorded and the work goes on, so that all files of a broken kustomization are known as its.
    fn attempt<T>(&mut self, result: anyhow::Result<T>) -> Option<T> {
        result.map_err(|cause| self.stage.faults.push(format!("{cause:#}"))).ok()
    }

    /// The kustomization that is being read.
    fn current(&self) -> String {
        let folder = self.open.last().cloned().unwrap_or_default();
        self.tree.name(&self.tree.kustomization_in(&folder).unwrap_or(folder))
    }

    /// Records a part that is not built. `settings` are all that decides the objects of that part.
    fn leave_out(&mut self, what: &str, settings: impl Hash) {
        self.stage.left_out.insert(format!("{what} in {}", self.current()));
        let sum = self.stage.unseen.entry(what.into()).or_default();
        *sum = digest((*sum, settings));
    }

    fn kustomization(&mut self, folder: &Path, edits: &Edits) -> String {
        self.objects += KUSTOMIZATION_WEIGHT;
        let file = self.tree.kustomization_in(folder);
        let written = match &file {
            Some(file) => self.read(file),
            None => {
                let resources: Vec<_> = edits.resources.iter().map(|path| path.to_string_lossy()).collect();
                Ok(JsonMap::from_iter([("resources".into(), json!(resources))]))
            }
        };
        let mut written = self.attempt(written).unwrap_or_default();
        for (name, value) in &edits.fields {
            match (written.entry(name.to_ascii_lowercase()).or_insert(Value::Null), value) {
                (Value::Array(list), Value::Array(more)) => list.extend(more.iter().cloned()),
                (Value::Object(fields), Value::Object(more)) => fields.extend(more.clone()),
                (slot, _) => *slot = value.clone(),
            }
        }
        self.open.push(folder.into());
        // kustomize refuses a kustomization that is empty, as one may be once its remote base is left out.
        let mut fields = JsonMap::from_iter([("resources".into(), json!([]))]);
        let place = Place::new(self.current(), 1, 1);
        let charts =
            Document { place: place.clone(), value: written.remove("helmcharts").unwrap_or_default() };
        let home = written
            .get("helmglobals")
            .and_then(|globals| globals.get("chartHome")?.as_str())
            .unwrap_or("charts")
            .to_owned();
        for (name, value) in written.into_iter().filter(|(_, value)| !value.is_null()) {
            let copied = self.field(&name, value).with_context(|| self.current());
            fields.extend(self.attempt(copied).flatten().map(|value| (name, value)));
        }
        for item in charts.items("") {
            match (self.chart(&item, &home), fields.get_mut("resources")) {
                (Some(chart), Some(Value::Array(resources))) => {
                    resources.push(self.add(folder, Staged::Chart(chart.into())).into())
                }
                _ => self.leave_out("a Helm chart", (&item.value, self.tree.digest_under(folder))),
            }
        }
        self.open.pop();
        self.add(file.as_deref().unwrap_or(folder), Staged::Kustomization(fields, place))
    }

    /// Reads an item of `helmCharts`. None if its chart or values are not in the repository.
    fn chart(&mut self, item: &Document, home: &str) -> Option<Chart> {
        let name = item.text("/name");
        let origin = match item.text("/repo") {
            "" => ChartOrigin::folder(&self.tree, &self.local(&format!("{home}/{name}"))?).ok()?,
            repository => ChartOrigin::Remote(RemoteChart::new(repository, name, item.text("/version"))),
        };
        let release =
            Some(item.text("/releaseName")).filter(|name| !name.is_empty()).unwrap_or("release-name");
        let mut chart = Chart::new(&self.tree, origin, release, item.text("/namespace"), &item.place);
        chart.includes_crds = item.at("/includeCRDs") == true;
        chart
            .flags
            .extend(item.items("/apiVersions").map(|version| format!("--api-versions={}", version.text(""))));
        self.stage.other_paths.extend(chart.folders().iter().cloned());
        let mut read = |name: &str| {
            let file = self.local(name)?;
            self.stage.other_paths.push(file.clone());
            values::all_documents(&self.tree.text(&file).ok()?)
        };
        if !item.text("/valuesFile").is_empty() {
            chart.values = read(item.text("/valuesFile"))?;
        }
        let inline = item.at("/valuesInline");
        match item.text("/valuesMerge") {
            "replace" if inline.is_object() => chart.values = inline.clone(),
            "merge" if inline.is_object() => {
                let of_file = std::mem::replace(&mut chart.values, inline.clone());
                values::merge(&mut chart.values, &of_file);
            }
            _ => values::merge(&mut chart.values, inline),
        }
        for file in item.items("/additionalValuesFiles") {
            values::merge(&mut chart.values, &read(file.text(""))?);
        }
        Some(chart)
    }

    fn read(&self, file: &Path) -> anyhow::Result<JsonMap> {
        let name = self.tree.name(file);
        let real = self
            .tree
            .for_file(file)
            .resolve(file)
            .with_context(|| format!("{name} is outside the repository"))?;
        let text = self.tree.text(&real)?;
        // A base is read for each overlay that includes it, and in both revisions.
        static PARSED: Memo<Result<JsonMap, String>> = Memo::new();
        let parse = || parse_kustomization(&name, &text).map_err(|cause| format!("{cause:#}"));
        PARSED.get((&name, &text), parse).map_err(anyhow::Error::msg)
    }

    /// The field's value in the copy. A field that is unknown here might name a URL, so it is refused.
    fn field(&mut self, name: &str, value: Value) -> anyhow::Result<Option<Value>> {
        let each: fn(&mut Self, Value) -> anyhow::Result<Option<Value>> = match name {
            // Validators can only refuse a build. `helmGlobals` is for charts, and kustomize gets those already
            // rendered.
            "validators" | "helmglobals" => return Ok(None),
            _ if PLAIN_FIELDS.iter().any(|plain| plain.eq_ignore_ascii_case(name)) => return Ok(Some(value)),
            "helmchartinflationgenerator" => {
                self.leave_out("the Helm charts", value);
                return Ok(None);
            }
            "openapi" => return self.settings(value),
            "resources" | "bases" | "components" => Self::resource,
            "crds" | "configurations" | "patchesstrategicmerge" => Self::file_or_text,
            "patches" | "patchesjson6902" | "replacements" | "configmapgenerator" | "secretgenerator" => {
                Self::settings
            }
            "generators" | "transformers" => Self::plugin,
            _ => bail!("{name} is not a field of a kustomization"),
        };
        self.list(value, each).with_context(|| name.to_owned()).map(Some)
    }

    fn list(
        &mut self,
        list: Value,
        each: fn(&mut Self, Value) -> anyhow::Result<Option<Value>>,
    ) -> anyhow::Result<Value> {
        let Value::Array(items) = list else { bail!("expected a list") };
        let mut copied = Vec::new();
        for item in items.into_iter().filter(|item| !item.is_null()) {
            let item = each(self, item).with_context(|| self.current());
            copied.extend(self.attempt(item).flatten());
        }
        Ok(copied.into())
    }

    fn local(&self, reference: &str) -> Option<PathBuf> {
        let folder = self.open.last()?;
        let path = folder.join(reference);
        if self.open.len() == 1 && self.edits.resources.binary_search(&path).is_ok() {
            return Some(path);
        }
        let components = self.edits.fields.get("components").and_then(Value::as_array);
        let is_deployers =
            self.open.len() == 1 && components.is_some_and(|list| list.contains(&reference.into()));
        match self.tree.kustomization_in(folder) {
            Some(file) if !is_deployers => self.tree.for_file(&file).resolve(&path),
            _ => self.tree.resolve(&path),
        }
    }

    /// The file or folder that a reference names. None if the reference is a URL.
    fn locate(&mut self, reference: &Value) -> anyhow::Result<Option<PathBuf>> {
        let reference = reference.as_str().context("a path is not a string")?;
        if let Some(path) = self.local(reference) {
            return Ok(Some(path));
        }
        let Some(address) = remote(reference) else { bail!("{reference} is not in the repository") };
        self.leave_out(&format!("the remote {address}"), reference);
        Ok(None)
    }

    fn resource(&mut self, reference: Value) -> anyhow::Result<Option<Value>> {
        if let Some((tree, path)) = reference.as_str().and_then(|reference| self.fetched(reference)) {
            let outer = std::mem::replace(&mut self.tree, tree);
            let copied = self.resource_at(path);
            self.tree = outer;
            return copied;
        }
        let Some(path) = self.locate(&reference)? else { return Ok(None) };
        self.resource_at(path)
    }

    /// The files of a remote base, once they have been fetched.
    fn fetched(&mut self, reference: &str) -> Option<(Tree, PathBuf)> {
        let (remote, path) = in_git(reference)?;
        if self.local(reference).is_some() {
            return None;
        }
        self.stage.remote_bases.push(remote.clone());
        let tree = self.home.fetched(&remote, false)?.ok()?;
        let path = tree.resolve(&tree.root.join(path))?;
        Some((tree, path))
    }

    fn resource_at(&mut self, path: PathBuf) -> anyhow::Result<Option<Value>> {
        let before = self.objects;
        if let Some((copied, objects)) = self.copied.get(&path) {
            self.objects = before.saturating_add(*objects).min(MAX_OBJECTS + 1);
            ensure!(
                self.objects <= MAX_OBJECTS,
                "the build has more than the limit of {MAX_OBJECTS} objects, counting {KUSTOMIZATION_WEIGHT} for \
                 each time that a kustomization is included"
            );
            return Ok(Some(copied.as_str().into()));
        }
        let name = self.tree.name(&path);
        let copied = if path.is_dir() {
            ensure!(self.tree.kustomization_in(&path).is_some(), "{name} has no kustomization.yaml");
            self.stage.has_circle |= self.open.contains(&path);
            ensure!(!self.open.contains(&path), "{name} includes itself");
            ensure!(self.open.len() < MAX_DEPTH, "kustomizations are nested more than {MAX_DEPTH} deep");
            self.kustomization(&path, &Edits::default())
        } else {
            let content = self.tree.content(&path);
            match &*content {
                Content::Broken(cause, _) => self.stage.faults.push(cause.clone()),
                Content::Other(NotManifest::Template) => {
                    self.stage.faults.push(format!("{name} is not a valid manifest"))
                }
                Content::Other(NotManifest::NoObject)
                    if yaml::documents(&self.tree.text(&path)?)
                        .any(|document| !document.text.contains("kustomize.config.k8s.io/")) =>
                {
                    self.stage
                        .faults
                        .push(format!("{name} is listed as a resource, and is no Kubernetes object"));
                }
                _ => self.objects += content.objects().len(),
            }
            self.add(&path, Staged::Objects(content))
        };
        self.copied.insert(path, (copied.clone(), self.objects.saturating_sub(before)));
        Ok(Some(copied.into()))
    }

    fn file(&mut self, reference: Value) -> anyhow::Result<Option<Value>> {
        let Some(path) = self.locate(&reference)? else { return Ok(None) };
        ensure!(path.is_file(), "{} is not a file", self.tree.name(&path));
        self.stage.edits.push_str(&self.tree.text(&path).unwrap_or_default());
        Ok(Some(self.add(&path, copy_of(&path)).into()))
    }

    fn file_or_text(&mut self, item: Value) -> anyhow::Result<Option<Value>> {
        match item {
            Value::String(text) if is_inline(&text) => Ok(Some(self.text(text))),
            reference => self.file(reference),
        }
    }

    /// Puts YAML that is written in place into a file. kustomize takes such a text for a path if it cannot parse it.
    fn text(&mut self, text: String) -> Value {
        self.add(Path::new(""), Staged::Text(text)).into()
    }

    /// What a generator reads never decides who owns an object, so a missing file stops nothing.
    fn generator_input(&mut self, reference: Value) -> anyhow::Result<Option<Value>> {
        let path =
            self.local(reference.as_str().context("a path is not a string")?).filter(|path| path.is_file());
        let item = path.as_deref().map_or(Staged::Empty, copy_of);
        Ok(Some(self.add(&path.unwrap_or_default(), item).into()))
    }

    /// `KEY=PATH`, or `PATH`, whose last part is the key.
    fn keyed_input(&mut self, item: Value) -> anyhow::Result<Option<Value>> {
        let item = item.as_str().context("a path is not a string")?;
        let (key, path) = item.split_once('=').unwrap_or((item.rsplit('/').next().unwrap_or(item), item));
        let copied = self.generator_input(path.into())?;
        Ok(copied.as_ref().and_then(Value::as_str).map(|copied| format!("{key}={copied}").into()))
    }

    /// A patch, a replacement, a generator or a built-in plugin. They all name files in the same fields.
    fn settings(&mut self, item: Value) -> anyhow::Result<Option<Value>> {
        if item.is_string() {
            return self.file_or_text(item);
        }
        let mut fields = JsonMap::new();
        for (name, value) in lowercase(item)?.into_iter().filter(|(_, value)| !value.is_null()) {
            let copied = match name.as_str() {
                "path" | "targetfilepath" => self.file(value)?,
                "env" => self.generator_input(value)?,
                "paths" => Some(self.list(value, Self::file_or_text)?),
                "envs" => Some(self.list(value, Self::generator_input)?),
                "files" => Some(self.list(value, Self::keyed_input)?),
                "replacements" => Some(self.list(value, Self::settings)?),
                _ => Some(value),
            };
            let Some(copied) = copied else { return Ok(None) };
            // kustomize minds the case of this one name, in a plugin's settings.
            fields.insert(if name == "apiversion" { "apiVersion".into() } else { name }, copied);
        }
        Ok(Some(fields.into()))
    }

    /// Only kustomize's built-in plugins run. Any other is a program that the repository chooses.
    fn plugin(&mut self, item: Value) -> anyhow::Result<Option<Value>> {
        let text = match item.as_str().filter(|text| is_inline(text)) {
            Some(text) => text.to_owned(),
            None => match self.locate(&item)? {
                Some(path) if path.is_file() => {
                    self.add(&path, Staged::Empty);
                    self.tree.text(&path)?
                }
                Some(folder) => {
                    self.leave_out("a folder of plugins", self.tree.digest_under(&folder));
                    return Ok(None);
                }
                None => return Ok(None),
            },
        };
        let mut kept = Vec::new();
        for document in input::parse("a plugin's settings", &text)?.documents {
            let kind = document.text("/kind");
            // These decrypt Secrets, and no encrypted object is checked.
            if ["ksops", "SopsSecretGenerator"].contains(&kind) {
                continue;
            }
            if document.text("/apiVersion") != "builtin" || kind.starts_with("Helm") || kind.ends_with("List")
            {
                self.leave_out(&format!("the plugin {kind}"), &document.value);
            } else {
                kept.extend(self.settings(document.value)?.map(|settings| format!("---\n{settings}\n")));
            }
        }
        Ok((!kept.is_empty()).then(|| self.text(kept.concat())))
    }
}

fn parse_kustomization(name: &str, text: &str) -> anyhow::Result<JsonMap> {
    let first = input::parse(name, text)?.documents.into_iter().next();
    first.map_or(Ok(JsonMap::new()), |document| lowercase(document.value)).context(name.to_owned())
}

fn copy_of(file: &Path) -> Staged {
    Staged::Copy(digest(fs::File::open(file).and_then(input::decoded).ok()))
}

/// kustomize ignores the case of field names, also beyond ASCII, so `Path` names a file as `path` does.
fn lowercase(value: Value) -> anyhow::Result<JsonMap> {
    let Value::Object(fields) = value else { bail!("expected a map") };
    ensure!(fields.keys().all(|name| name.is_ascii()), "a field's name is not ASCII");
    Ok(fields.into_iter().map(|(name, value)| (name.to_ascii_lowercase(), value)).collect())
}

/// Whether it is YAML written in place. kustomize would download a text that starts with `http`.
fn is_inline(text: &str) -> bool {
    text.starts_with(['{', '[']) || (text.contains('\n') && !text.to_ascii_lowercase().starts_with("http"))
}
