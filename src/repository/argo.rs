//! What an Argo CD Application deploys.

use std::path::{Path, PathBuf};

use anyhow::{Context, bail};
use globset::Glob;
use serde_json::Value;

use super::{
    chart::{self, Chart, Origin, Remote},
    kustomize::Build,
    recipe::Recipe,
    source,
    stage::Edits,
    tree::{self, Tree},
};
use crate::{
    assess::merge::Gap,
    model::{entry::Entry, gitops::Tool},
};

/// The cluster that an Application deploys to, unless that is the one that Argo CD runs in.
pub fn destination(application: &Entry) -> Option<&str> {
    let names = ["server", "name"].map(|field| application.text(&format!("/spec/destination/{field}")));
    let is_other = |name: &&str| {
        !["", "in-cluster"].contains(name) && !name.starts_with("https://kubernetes.default.svc")
    };
    names.into_iter().find(is_other).filter(|_| application.tool() == Some(Tool::Application))
}

/// With `sources`, Argo CD ignores `source`.
pub fn sources(application: &Entry) -> Vec<Entry> {
    let (mut sources, only): (Vec<_>, _) =
        (application.items("/spec/sources").collect(), application.at("/spec/source"));
    if sources.is_empty() && only.is_object() {
        sources.push(Entry { place: application.place.clone(), value: only.clone() });
    }
    sources
}

pub fn recipe(tree: &Tree, application: &Entry) -> Recipe {
    let mut recipe =
        Recipe { namespace: application.text("/spec/destination/namespace").into(), ..Recipe::default() };
    let (sources, key) = (sources(application), application.key("", |_| None));
    // A source with only a `ref` lends its files to the others.
    for source in sources.iter().filter(|it| it.text("/ref").is_empty() || !it.text("/path").is_empty()) {
        let folder = folder(tree, source, source.text("/path"));
        let elsewhere = |why: &str| format!("{key} in {}, {why}", application.place.file);
        // Most plugins wrap kustomize or Helm, so the folder still tells most of what is deployed.
        if !source.at("/plugin").is_null() {
            recipe.ready.leaves_out(
                Gap::Partial,
                &format!("the plugin of an Application in {}", application.place.file),
            );
        }
        let origin = match (source.text("/chart"), &folder) {
            ("", _) if source.text("/repoURL").starts_with("oci://") => {
                Ok(Origin::Remote(Remote::new(source.text("/repoURL"), "", source.text("/targetRevision"))))
            }
            ("", Some(folder)) if tree.is_chart(folder) => Origin::folder(tree, folder),
            ("", Some(folder)) => {
                manifests(tree, source, folder, &mut recipe);
                continue;
            }
            ("", _) => {
                recipe.ready.leaves_out(Gap::Elsewhere, &elsewhere("whose path is not in this repository"));
                recipe.settings = sources.iter().map(|source| source.value.clone()).collect();
                continue;
            }
            (name, _) => {
                // Argo CD writes a registry with no scheme.
                let url = source.text("/repoURL");
                let url = if url.contains("://") { url.into() } else { format!("oci://{url}") };
                Ok(Origin::Remote(Remote::new(&url, name, source.text("/targetRevision"))))
            }
        };
        match origin.and_then(|origin| chart(tree, application, &sources, source, origin, folder.as_deref()))
        {
            Ok(chart) => recipe.charts.push(chart),
            Err(cause) => {
                recipe.ready.report.note(format!("not rendered: {}", elsewhere(&format!("since {cause:#}"))));
                recipe.ready.lacks(Gap::Unrendered, format!("{cause:#}"));
                recipe.settings = sources.iter().map(|source| source.value.clone()).collect();
            }
        }
    }
    recipe
}

/// A path of the source, if that is this repository at a branch. A tag or a commit is not what is checked out.
fn folder(tree: &Tree, source: &Entry, path: &str) -> Option<PathBuf> {
    let revision = source.text("/targetRevision");
    let is_version = revision.trim_start_matches('v').starts_with(|c: char| c.is_ascii_digit());
    let is_commit = revision.len() >= 7 && revision.chars().all(|c| c.is_ascii_hexdigit());
    let found =
        tree.resolve(&tree.root.join(path.trim_start_matches('/'))).filter(|_| !is_version && !is_commit)?;
    source::is_ours(tree, source.text("/repoURL"), &found).then_some(found)
}

/// A kustomization, or a folder of plain manifests.
fn manifests(tree: &Tree, source: &Entry, folder: &Path, recipe: &mut Recipe) {
    if tree.kustomization_in(folder).is_some() && source.at("/directory").is_null() {
        let fields = ["namespace", "namePrefix", "nameSuffix", "patches", "components", "commonAnnotations"];
        let fields =
            fields.map(|field| (field.to_owned(), source.at(&format!("/kustomize/{field}")).clone()));
        let edits = Edits {
            fields: fields.into_iter().filter(|(_, value)| !value.is_null()).collect(),
            resources: Vec::new(),
        };
        return recipe.build(Build::new(tree, folder, &edits));
    }
    let glob = |field| Some(source.text(field)).filter(|it| !it.is_empty()).and_then(|it| Glob::new(it).ok());
    let [include, exclude] =
        ["/directory/include", "/directory/exclude"].map(|it| glob(it).map(|glob| glob.compile_matcher()));
    let is_taken = |file: &PathBuf| {
        let within = file.strip_prefix(folder).unwrap_or(file);
        (source.at("/directory/recurse") == true || within.components().count() == 1)
            && include.as_ref().is_none_or(|glob| glob.is_match(within))
            && !exclude.as_ref().is_some_and(|glob| glob.is_match(within))
            && matches!(tree.passed_over(file), None | Some(tree::Other::Encrypted))
    };
    let files = tree.files_under(folder).into_iter().filter(is_taken).collect();
    recipe.read(tree, files);
    if std::fs::read_dir(folder)
        .into_iter()
        .flatten()
        .flatten()
        .any(|it| it.path().extension().is_some_and(|it| it == "jsonnet"))
    {
        recipe.ready.leaves_out(Gap::Partial, &format!("the Jsonnet in {}", tree.name(folder)));
    }
}

fn chart(
    tree: &Tree,
    application: &Entry,
    sources: &[Entry],
    source: &Entry,
    origin: Origin,
    own: Option<&Path>,
) -> anyhow::Result<Chart> {
    let or = |field, usual| {
        Some(source.text(field)).filter(|it| !it.is_empty()).unwrap_or(application.text(usual))
    };
    let (release, namespace) =
        (or("/helm/releaseName", "/metadata/name"), or("/helm/namespace", "/spec/destination/namespace"));
    let mut chart = Chart::new(origin, release, namespace, &application.place);
    for file in source.items("/helm/valueFiles") {
        let file = file.text("");
        let path = match (file.strip_prefix('$').and_then(|file| file.split_once('/')), &chart.origin, own) {
            (Some((name, path)), ..) => sources
                .iter()
                .find(|it| it.text("/ref") == name)
                .and_then(|lender| folder(tree, lender, path)),
            (_, Origin::Folder(_), Some(own)) => {
                tree.resolve(&file.strip_prefix('/').map_or(own.join(file), |it| tree.root.join(it)))
            }
            _ if file.contains("://") => bail!("a file of its values is remote"),
            _ => {
                chart.value_files.push(file.into());
                continue;
            }
        };
        match path {
            Some(path) => chart::merge(
                &mut chart.values,
                &chart::values(&tree.text(&path)?).with_context(|| format!("{file} is not YAML"))?,
            ),
            None if source.at("/helm/ignoreMissingValueFiles") == true => {}
            None => bail!("a file of its values is not in this repository"),
        }
    }
    let inline = match source.at("/helm/valuesObject") {
        Value::Null => chart::values(source.text("/helm/values")).context("its values are not YAML")?,
        values => values.clone(),
    };
    chart::merge(&mut chart.values, &inline);
    for parameter in source.items("/helm/parameters") {
        let flag = if parameter.at("/forceString") == true { "set-string" } else { "set" };
        let value = parameter.text("/value");
        let value =
            if value.starts_with('{') { value.into() } else { value.replace("\\,", ",").replace(',', "\\,") };
        chart.flags.push(format!("--{flag}={}={value}", parameter.text("/name")));
    }
    Ok(chart)
}
