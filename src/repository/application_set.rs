//! The Applications that an ApplicationSet generates, if the repository alone decides them.

use std::{
    collections::{BTreeMap, BTreeSet},
    path::Path,
};

use anyhow::{Context, bail, ensure};
use globset::GlobBuilder;
use serde_json::{Value, json};

use super::{chart, memo::digest, recipe::Recipe, set::MAX_DEPLOYERS, source, tree::Tree};
use crate::model::entry::Entry;

/// By names such as `path.basename`.
type Parameters = BTreeMap<String, String>;

pub fn recipe(tree: &Tree, set: &Entry) -> Recipe {
    let mut recipe = Recipe::default();
    match applications(tree, set) {
        Ok(applications) => recipe.ready.objects = applications,
        Err(cause) => {
            recipe.ready.fails(format!(
                "{} in {} cannot be expanded: {cause:#}",
                set.key("", |_| None),
                set.place.file
            ));
            recipe.settings = digest(set.at("/spec")).into();
        }
    }
    recipe
}

fn applications(tree: &Tree, set: &Entry) -> anyhow::Result<Vec<Entry>> {
    ensure!(set.at("/spec/templatePatch").is_null(), "it has a templatePatch");
    let mut finalizers = set.at("/spec/template/metadata/finalizers").clone();
    if finalizers.get(0).is_none() && set.at("/spec/syncPolicy/preserveResourcesOnDeletion") != true {
        finalizers = json!(["resources-finalizer.argocd.argoproj.io"]);
    }
    let mut template = json!({
        "apiVersion": set.text("/apiVersion"),
        "kind": "Application",
        "metadata": {
            "name": set.text("/spec/template/metadata/name"),
            "namespace": set.text("/metadata/namespace"),
            "finalizers": finalizers,
        },
        "spec": set.at("/spec/template/spec"),
    });
    // These decide nothing here, so it does not matter if they cannot be filled in.
    json_patch::merge(
        &mut template,
        &json!({"spec": {"project": null, "info": null, "ignoreDifferences": null}}),
    );
    let mut applications = Vec::new();
    for generator in set.items("/spec/generators") {
        for parameters in generate(tree, &generator)? {
            let mut value = template.clone();
            let is_filled = fill(&mut value, &parameters);
            // Without goTemplate, Argo CD leaves what it does not know as it is.
            ensure!(
                is_filled || set.at("/spec/goTemplate") != true,
                "its template does more than insert parameters"
            );
            applications.push(Entry { place: set.place.clone(), value });
        }
    }
    Ok(applications)
}

fn generate(tree: &Tree, generator: &Entry) -> anyhow::Result<Vec<Parameters>> {
    let mut fields = generator.value.as_object().into_iter().flatten();
    let (Some((kind, settings)), None) = (fields.next(), fields.next()) else {
        bail!("a generator has a selector")
    };
    let settings = Entry { place: generator.place.clone(), value: settings.clone() };
    ensure!(
        settings.at("/template/spec").as_object().is_none_or(|it| it.is_empty()),
        "a generator has a template"
    );
    match kind.as_str() {
        "list" if settings.at("/elementsYaml").is_null() => {
            Ok(settings.items("/elements").map(|it| flat(&it.value)).collect())
        }
        "git" => git(tree, &settings),
        "matrix" => settings.items("/generators").try_fold(vec![Parameters::new()], |earlier, generator| {
            let mut product = Vec::new();
            for known in earlier {
                let mut generator = generator.clone();
                fill(&mut generator.value, &known);
                product.extend(
                    generate(tree, &generator)?
                        .into_iter()
                        .map(|own| own.into_iter().chain(known.clone()).collect()),
                );
                ensure!(
                    product.len() <= MAX_DEPLOYERS,
                    "it generates more than {MAX_DEPLOYERS} Applications"
                );
            }
            Ok(product)
        }),
        _ => bail!("titledeed does not run its {kind} generator"),
    }
}

fn git(tree: &Tree, settings: &Entry) -> anyhow::Result<Vec<Parameters>> {
    let is_of_files = settings.at("/directories").is_null();
    let (mut included, mut excluded) = (BTreeSet::new(), BTreeSet::new());
    let files = tree.files_under(&tree.root);
    // The values in a file become parts of names, so a commit must not bring an untracked one in.
    let files =
        files.iter().filter(|file| !is_of_files || !tree.is_untracked(file) || tree.resolve(file).is_some());
    let files = files.filter_map(|file| file.strip_prefix(&tree.root).ok());
    let is_hidden = |folder: &&Path| folder.iter().any(|part| part.as_encoded_bytes().starts_with(b"."));
    let candidates: BTreeSet<_> = match is_of_files {
        true => files.collect(),
        false => files
            .flat_map(|file| file.ancestors().skip(1))
            .filter(|it| !is_hidden(it) && *it != Path::new(""))
            .collect(),
    };
    for item in settings.items(if is_of_files { "/files" } else { "/directories" }) {
        let glob =
            GlobBuilder::new(item.text("/path")).literal_separator(!is_of_files).build()?.compile_matcher();
        let matching = candidates.iter().copied().filter(|path| glob.is_match(path));
        (if item.at("/exclude") == true { &mut excluded } else { &mut included }).extend(matching);
    }
    let found = tree.root.join(included.first().copied().unwrap_or(Path::new("")));
    let url = settings.text("/repoURL");
    ensure!(
        source::is_ours(tree, url, &found) || tree.remotes().is_empty(),
        "its git generator reads another repository"
    );

    let mut generated = Vec::new();
    for path in included.difference(&excluded) {
        let folder = if is_of_files { path.parent().unwrap_or(path) } else { path };
        let name = |path: &Path| path.file_name().unwrap_or_default().to_string_lossy().into_owned();
        let normal = |path: &Path| {
            let name =
                name(path).to_lowercase().replace(|c: char| !c.is_ascii_alphanumeric() && c != '.', "-");
            name.trim_matches(['-', '.']).to_owned()
        };
        let segments: Vec<_> = folder.iter().map(|part| part.to_string_lossy()).collect();
        let described = json!({
            "path": folder, "basename": name(folder), "basenameNormalized": normal(folder), "segments": segments,
            "filename": name(path), "filenameNormalized": normal(path),
        });
        let prefix = [settings.text("/pathParamPrefix"), "path"].join(".").trim_start_matches('.').to_owned();
        let mut own = flat(&json!({&prefix: described}));
        // As they are called without goTemplate.
        own.extend(
            segments
                .iter()
                .enumerate()
                .map(|(number, part)| (format!("{prefix}[{number}]"), part.to_string())),
        );
        own.insert(prefix, segments.join("/"));
        let content = match is_of_files {
            true => chart::values(&tree.text(&tree.root.join(path))?)
                .with_context(|| format!("{} is not YAML", path.display()))?,
            false => Value::Null,
        };
        for item in content.as_array().map_or(std::slice::from_ref(&content), Vec::as_slice) {
            let mut parameters: Parameters = flat(item).into_iter().chain(own.clone()).collect();
            let mut values = json!({"values": settings.at("/values")});
            fill(&mut values, &parameters);
            parameters.extend(flat(&values));
            generated.push(parameters);
        }
    }
    Ok(generated)
}

fn flat(value: &Value) -> Parameters {
    let under = |name: &str, value: &Value| {
        let join = |rest: String| if rest.is_empty() { name.into() } else { format!("{name}.{rest}") };
        flat(value).into_iter().map(|(rest, text)| (join(rest), text)).collect::<Vec<_>>()
    };
    match value {
        Value::Null => Parameters::new(),
        Value::Object(fields) => fields.iter().flat_map(|(name, value)| under(name, value)).collect(),
        Value::Array(items) => {
            items.iter().enumerate().flat_map(|(at, value)| under(&at.to_string(), value)).collect()
        }
        Value::String(text) => [(String::new(), text.clone())].into(),
        other => [(String::new(), other.to_string())].into(),
    }
}

/// Inserts `{{name}}`, `{{ .name }}` and `{{ index .name KEY }}`. Returns whether nothing else was in braces.
fn fill(value: &mut Value, parameters: &Parameters) -> bool {
    let fill_each = |values: &mut dyn Iterator<Item = &mut Value>| {
        values.filter_map(|it| (!fill(it, parameters)).then_some(())).count() == 0
    };
    match value {
        Value::Array(items) => fill_each(&mut items.iter_mut()),
        Value::Object(fields) => fill_each(&mut fields.values_mut()),
        Value::String(text) => {
            let mut parts = text.split("{{");
            let (mut filled, mut is_whole) = (parts.next().unwrap_or_default().to_owned(), true);
            for part in parts {
                let known = part.split_once("}}").and_then(|(inner, rest)| {
                    let name = match inner.trim().strip_prefix("index ") {
                        Some(words) => words
                            .split_whitespace()
                            .map(|word| word.trim_matches('"'))
                            .collect::<Vec<_>>()
                            .join("."),
                        None => inner.trim().into(),
                    };
                    Some([parameters.get(name.trim_start_matches('.'))?.as_str(), rest])
                });
                is_whole &= known.is_some();
                filled.extend(known.unwrap_or(["{{", part]));
            }
            *text = filled;
            is_whole
        }
        _ => true,
    }
}
