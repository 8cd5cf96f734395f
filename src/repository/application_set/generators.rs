//! The rows of parameters that an ApplicationSet's generators give.
//!
//! With `goTemplate`, a row is a nested map. Without it, a row is a flat map of strings, with keys such as
//! `path.basename`.

use std::{
    collections::{BTreeMap, BTreeSet},
    path::{Path, PathBuf},
};

use anyhow::{Context, bail, ensure};
use serde_json::{Map, Value, json};

use super::syntax::Syntax;
use crate::{
    model::document::Document,
    repository::{
        argo_clusters::cluster_secrets,
        build_inputs::{BuildInputs, MAX_DEPLOYERS},
        git::GitReference,
        glob,
        referenced::ReferencedObjects,
        selector::Selector,
        source,
        tree::Tree,
        values,
    },
};

const OWN_SERVER: &str = "https://kubernetes.default.svc";

/// The settings of each generator that are understood.
const SETTINGS: [(&str, &[&str]); 5] = [
    ("list", &["elements", "elementsYaml"]),
    (
        "git",
        &["repoURL", "revision", "directories", "files", "pathParamPrefix", "values", "requeueAfterSeconds"],
    ),
    ("clusters", &["selector", "values", "flatList"]),
    ("matrix", &["generators"]),
    ("merge", &["generators", "mergeKeys"]),
];

pub struct ParameterRow {
    pub parameters: Value,
    /// The generator's own template, which overrides fields of the set's template.
    pub template: Value,
}

pub struct Generators<'a> {
    tree: &'a Tree,
    referenced: &'a ReferencedObjects,
    syntax: Syntax,
    inputs: &'a mut BuildInputs,
    /// The repository has no cluster Secrets, so a `clusters` generator gave only the row of Argo CD's own cluster.
    pub lacks_clusters: bool,
}

impl<'a> Generators<'a> {
    pub(super) fn new(
        tree: &'a Tree,
        referenced: &'a ReferencedObjects,
        syntax: Syntax,
        inputs: &'a mut BuildInputs,
    ) -> Self {
        Self { tree, referenced, syntax, inputs, lacks_clusters: false }
    }

    pub fn all(&mut self, set: &Document) -> anyhow::Result<Vec<ParameterRow>> {
        let mut rows = Vec::new();
        for generator in set.items("/spec/generators") {
            let template = settings_of(&generator)?.1.at("/template").clone();
            let generated = self.generate(&generator, &json!({}))?;
            rows.extend(
                generated
                    .into_iter()
                    .map(|parameters| ParameterRow { parameters, template: template.clone() }),
            );
        }
        Ok(rows)
    }

    /// `outer` is the row of a matrix's first generator, if this is its second.
    fn generate(&mut self, generator: &Document, outer: &Value) -> anyhow::Result<Vec<Value>> {
        let (kind, settings) = settings_of(generator)?;
        let mut rows = match kind {
            "list" => self.list(&settings)?,
            "git" => self.git(&settings, outer)?,
            "clusters" => self.clusters(&settings, outer)?,
            "matrix" => self.matrix(&settings)?,
            _ => self.merge(&settings, outer)?,
        };
        let selector = Selector::read(generator.at("/selector"))?;
        rows.retain(|row| selector.is_empty() || selector.matches(&flat(row)));
        Ok(rows)
    }

    fn shaped(&self, row: Value) -> Value {
        if self.syntax == Syntax::Plain { flat(&row) } else { row }
    }

    fn list(&self, settings: &Document) -> anyhow::Result<Vec<Value>> {
        let more =
            values::first_document(settings.text("/elementsYaml")).context("its elementsYaml is not YAML")?;
        ensure!(more.is_array() || more.is_null(), "its elementsYaml is not a list");
        let elements = [settings.at("/elements"), &more].into_iter().filter_map(Value::as_array).flatten();
        Ok(elements.map(|element| self.shaped(element.clone())).collect())
    }

    fn matrix(&mut self, settings: &Document) -> anyhow::Result<Vec<Value>> {
        let children: Vec<_> = settings.items("/generators").collect();
        let [first, second] = children.as_slice() else { bail!("a matrix needs exactly two generators") };
        let outer_rows = self.generate(first, &json!({}))?;
        // A generator's `values` can use its own parameters too, so they are filled in later.
        let mut template = second.value.clone();
        let kind = settings_of(second)?.0;
        let later = json!({kind: {"values": second.at(&format!("/{kind}/values"))}});
        json_patch::merge(&mut template, &json!({kind: {"values": null, "template": null}}));

        let mut product = Vec::new();
        for (outer, mut value) in outer_rows.iter().zip(self.syntax.fill(&template, &outer_rows)?) {
            json_patch::merge(&mut value, &later);
            for mut row in self.generate(&Document { place: second.place.clone(), value }, outer)? {
                values::merge(&mut row, outer);
                product.push(row);
            }
            ensure!(product.len() <= MAX_DEPLOYERS, "it generates more than {MAX_DEPLOYERS} Applications");
        }
        Ok(product)
    }

    /// Only the first generator makes rows. The others override those that have the same keys.
    fn merge(&mut self, settings: &Document, outer: &Value) -> anyhow::Result<Vec<Value>> {
        let names: Vec<_> = settings.items("/mergeKeys").collect();
        let key = |row: &Value| -> Vec<_> {
            names.iter().map(|name| row.get(name.text("")).map(Value::to_string)).collect()
        };
        let mut merged = None;
        for generator in settings.items("/generators") {
            let mut rows = BTreeMap::new();
            for row in self.generate(&generator, outer)? {
                ensure!(rows.insert(key(&row), row).is_none(), "two rows of a merge have the same keys");
            }
            let Some(first) = &mut merged else {
                merged = Some(rows);
                continue;
            };
            for (key, row) in &rows {
                first.get_mut(key).into_iter().for_each(|own| values::merge(own, row));
            }
        }
        Ok(merged.unwrap_or_default().into_values().collect())
    }

    /// Adds the generator's `values`, which are templates, to each row.
    fn with_values(
        &self,
        mut rows: Vec<Value>,
        settings: &Document,
        outer: &Value,
    ) -> anyhow::Result<Vec<Value>> {
        if !settings.at("/values").is_object() {
            return Ok(rows);
        }
        let mut parameters = rows.clone();
        parameters.iter_mut().for_each(|row| values::merge(row, outer));
        for (row, own) in rows.iter_mut().zip(self.syntax.fill(settings.at("/values"), &parameters)?) {
            values::merge(row, &self.shaped(json!({"values": own})));
        }
        Ok(rows)
    }

    fn clusters(&mut self, settings: &Document, outer: &Value) -> anyhow::Result<Vec<Value>> {
        let selector = Selector::read(settings.at("/selector"))?;
        let secrets = cluster_secrets(self.tree, self.referenced);
        if secrets.is_empty() {
            ensure!(
                selector.is_empty(),
                "its clusters generator selects Secrets that are not in the repository"
            );
            self.lacks_clusters = true;
        }
        let mut rows = Vec::new();
        for secret in secrets.iter().filter(|secret| selector.matches(secret.at("/metadata/labels"))) {
            // An encrypted name or server still tells the cluster from others.
            let stand_in = format!("${{{}}}", secret.text("/metadata/name"));
            let field = |name| values::text_in(secret, name).unwrap_or(stand_in.clone());
            let map = |name| secret.at(name).as_object().cloned().unwrap_or_default();
            let metadata =
                json!({"labels": map("/metadata/labels"), "annotations": map("/metadata/annotations")});
            let project = values::text_in(secret, "project").unwrap_or_default();
            rows.push(cluster_row(&field("name"), &field("server"), &project, &metadata));
        }
        if selector.is_empty()
            && !rows.iter().any(|row| row.get("server").is_some_and(|server| server == OWN_SERVER))
        {
            rows.push(cluster_row("in-cluster", OWN_SERVER, "", &json!({"labels": {}, "annotations": {}})));
        }
        let rows =
            self.with_values(rows.into_iter().map(|row| self.shaped(row)).collect(), settings, outer)?;
        Ok(if settings.at("/flatList") == true { vec![json!({"clusters": rows})] } else { rows })
    }

    fn git(&mut self, settings: &Document, outer: &Value) -> anyhow::Result<Vec<Value>> {
        let is_of_files = settings.at("/directories").is_null();
        let patterns: Vec<_> = settings.items(if is_of_files { "/files" } else { "/directories" }).collect();
        let url = settings.text("/repoURL");
        let is_ours = self.tree.remotes().is_empty()
            || patterns
                .iter()
                .any(|item| source::is_ours(self.tree, url, &glob::fixed_start(item.text("/path"))));
        let reference = GitReference::guess(settings.text("/revision"));
        let tree = source::open(self.tree, url, &reference, is_ours, self.inputs)?;

        let mut included = BTreeSet::new();
        let mut excluded = BTreeSet::new();
        for item in &patterns {
            let found = if item.at("/exclude") == true { &mut excluded } else { &mut included };
            found.extend(matching(&tree, item.text("/path"), is_of_files)?);
        }
        let mut rows = Vec::new();
        for path in included.difference(&excluded) {
            let own = self.path_parameters(path, is_of_files, settings.text("/pathParamPrefix"));
            if !is_of_files {
                rows.push(own);
                continue;
            }
            // A file's values become parts of printed names, so only a file that a commit may refer to is read.
            let Some(file) = tree.resolve(&tree.root.join(path)) else { continue };
            let content = values::first_document(&tree.text(&file)?);
            let content = content.with_context(|| format!("{} is not YAML", tree.name(&file)))?;
            self.inputs.other_paths.push(file);
            for item in content.as_array().map_or(std::slice::from_ref(&content), Vec::as_slice) {
                let mut row = self.shaped(item.as_object().cloned().unwrap_or_default().into());
                values::merge(&mut row, &own);
                rows.push(row);
            }
        }
        self.with_values(rows, settings, outer)
    }

    fn path_parameters(&self, path: &Path, is_file: bool, prefix: &str) -> Value {
        let name = |path: &Path| path.file_name().unwrap_or_default().to_string_lossy().into_owned();
        let folder = if is_file { path.parent().unwrap_or(path) } else { path };
        let segments: Vec<_> = folder.iter().map(|part| part.to_string_lossy()).collect();
        let whole = if segments.is_empty() { ".".into() } else { segments.join("/") };
        let mut described =
            json!({"basename": name(folder), "basenameNormalized": normalized(&name(folder))});
        if is_file {
            values::merge(
                &mut described,
                &json!({"filename": name(path), "filenameNormalized": normalized(&name(path))}),
            );
        }
        if self.syntax != Syntax::Plain {
            values::merge(&mut described, &json!({"path": whole, "segments": segments}));
            let row = json!({"path": described});
            return if prefix.is_empty() { row } else { json!({prefix: row}) };
        }
        let key = if prefix.is_empty() { "path".into() } else { format!("{prefix}.path") };
        let mut row = flat(&json!({&key: described}));
        for (number, segment) in segments.iter().enumerate() {
            values::merge(&mut row, &json!({format!("{key}[{number}]"): segment}));
        }
        values::merge(&mut row, &json!({key: whole}));
        row
    }
}

/// The kind of a generator, and its settings.
fn settings_of(generator: &Document) -> anyhow::Result<(&'static str, Document)> {
    let mut fields =
        generator.value.as_object().into_iter().flatten().filter(|(name, _)| *name != "selector");
    let (Some((kind, settings)), None) = (fields.next(), fields.next()) else {
        bail!("a generator must be of exactly one kind")
    };
    let (kind, understood) = SETTINGS
        .iter()
        .find(|(own, _)| own == kind)
        .with_context(|| format!("the repository does not decide what its {kind} generator gives"))?;
    for name in settings.as_object().into_iter().flat_map(Map::keys) {
        ensure!(
            name == "template" || understood.contains(&&**name),
            "its {kind} generator has the unknown `{name}`"
        );
    }
    Ok((kind, Document { place: generator.place.clone(), value: settings.clone() }))
}

/// The files or folders that match, from the top of the repository.
fn matching(tree: &Tree, pattern: &str, is_of_files: bool) -> anyhow::Result<BTreeSet<PathBuf>> {
    let pattern = pattern.trim_start_matches("./");
    let start = tree.root.join(glob::fixed_start(pattern));
    let files = tree.entries_under(&start).map(|(file, _)| tree.relative(file));
    // `apps/shop` names one folder, and needs no matcher.
    let matcher = match (glob::is_pattern(pattern), is_of_files) {
        (false, _) => None,
        (true, true) => Some(glob::across_folders(pattern)?),
        (true, false) => Some(glob::by_folder(&pattern.replace("**", "*"))?),
    };
    let is_match =
        |path: &&Path| matcher.as_ref().map_or(*path == Path::new(pattern), |own| own.is_match(path));
    if is_of_files {
        return Ok(files.filter(is_match).map(Path::to_owned).collect());
    }
    let is_visible = |folder: &&Path| {
        !folder.as_os_str().is_empty() && !folder.iter().any(|part| part.as_encoded_bytes().starts_with(b"."))
    };
    Ok(files
        .flat_map(|file| file.ancestors().skip(1))
        .filter(is_visible)
        .filter(is_match)
        .map(Path::to_owned)
        .collect())
}

/// Adds the folders in which the git generators among `generators` look.
pub fn collect_git_folders(generators: &Value, folders: &mut Vec<PathBuf>) {
    for generator in generators.as_array().into_iter().flatten() {
        for list in ["/git/directories", "/git/files"] {
            let items = generator.pointer(list).and_then(Value::as_array).into_iter().flatten();
            folders.extend(items.filter_map(|item| item.get("path")?.as_str()).map(glob::fixed_start));
        }
        for nested in
            ["/matrix/generators", "/merge/generators"].iter().filter_map(|list| generator.pointer(list))
        {
            collect_git_folders(nested, folders);
        }
    }
}

fn cluster_row(name: &str, server: &str, project: &str, metadata: &Value) -> Value {
    json!({"name": name, "nameNormalized": normalized(name), "server": server, "project": project, "metadata": metadata})
}

fn normalized(name: &str) -> String {
    let name = name.to_lowercase().replace(|c: char| !c.is_ascii_alphanumeric() && c != '.', "-");
    name.trim_matches(['-', '.']).to_owned()
}

/// A map of strings, with keys such as `app.ports.0`.
fn flat(value: &Value) -> Value {
    fn add(path: &str, value: &Value, flat: &mut Map<String, Value>) {
        let under = |name: &str| if path.is_empty() { name.into() } else { format!("{path}.{name}") };
        match value {
            Value::Null => {}
            Value::Object(fields) => fields.iter().for_each(|(name, field)| add(&under(name), field, flat)),
            Value::Array(items) => {
                items
                    .iter()
                    .enumerate()
                    .for_each(|(number, item)| add(&under(&number.to_string()), item, flat));
            }
            Value::String(_) => _ = flat.insert(path.into(), value.clone()),
            other => _ = flat.insert(path.into(), other.to_string().into()),
        }
    }
    let mut map = Map::new();
    add("", value, &mut map);
    map.into()
}
