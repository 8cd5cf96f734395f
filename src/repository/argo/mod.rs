//! What an Argo CD Application deploys: for each source a kustomization, plain manifests or a chart (`helm`).

mod helm;

use std::path::{Path, PathBuf};

use anyhow::Context;
use serde_json::{Value, json};

use super::{
    argo_clusters,
    build_inputs::{BuildInputs, BuildStep},
    chart::{ChartOrigin, RemoteChart},
    fields,
    git::{FileKind, GitReference},
    glob,
    kustomize::Build,
    memo::digest,
    referenced::ReferencedObjects,
    source,
    stage::Edits,
    tree::{self, NotManifest, Tree},
    values,
};
use crate::{
    model::{document::Document, gitops::Tool},
    simulate::Incomplete,
};

/// A file with this text in it is no part of a folder of plain manifests.
const SKIP_MARKER: &[u8] = b"+argocd:skip-file-rendering";

/// The cluster that an Application deploys to, unless that is the one that Argo CD runs in. A cluster is called by
/// its server wherever the repository tells it.
pub fn destination(tree: &Tree, referenced: &ReferencedObjects, application: &Document) -> Option<String> {
    if application.tool() != Some(Tool::Application) {
        return None;
    }
    let cluster =
        match (application.text("/spec/destination/server"), application.text("/spec/destination/name")) {
            ("", "" | "in-cluster") => return None,
            ("", name) => argo_clusters::server_of(tree, referenced, name).unwrap_or(name.into()),
            (server, _) => server.into(),
        };
    (!cluster.starts_with("https://kubernetes.default.svc")).then(|| cluster.trim_end_matches('/').into())
}

/// A hydrator's source comes before `sources`, and `sources` before `source`.
pub fn sources(application: &Document) -> Vec<Document> {
    let only = |pointer| {
        let value = application.at(pointer);
        value.is_object().then(|| vec![Document { place: application.place.clone(), value: value.clone() }])
    };
    let several =
        Some(application.items("/spec/sources").collect::<Vec<_>>()).filter(|list| !list.is_empty());
    only("/spec/sourceHydrator/drySource").or(several).or(only("/spec/source")).unwrap_or_default()
}

pub fn build_inputs(tree: &Tree, application: &Document) -> BuildInputs {
    let namespace = application.text("/spec/destination/namespace").into();
    let mut inputs = BuildInputs { namespace, ..BuildInputs::default() };
    let sources = sources(application);
    // A source with only a `ref` lends its files to the others.
    let only_lends = |source: &Document| {
        !source.text("/ref").is_empty() && source.text("/path").is_empty() && source.text("/chart").is_empty()
    };
    for source in sources.iter().filter(|source| !only_lends(source)) {
        if let Err(cause) = add_source(tree, application, source, &mut inputs) {
            let what =
                format!("{} in {}, since {cause:#}", application.key("", |_| None), application.place.file);
            inputs.ready.mark_left_out(Incomplete::Elsewhere, &what);
            inputs.depend_on(sources.iter().map(|source| &source.value).collect::<Vec<_>>());
            for folder in reach(tree, source) {
                inputs.depend_on_folder(tree, &folder);
            }
        }
    }
    inputs
}

/// The files and folders of this repository that a source may read. The source may be an ApplicationSet's template.
pub fn reach(tree: &Tree, source: &Document) -> Vec<PathBuf> {
    // The preview of a pull request reads that request's own commit, which no merge moves.
    let revision = source.text("/targetRevision");
    if revision.contains("{{") && ["head_sha", "head_short_sha"].iter().any(|name| revision.contains(name)) {
        return Vec::new();
    }
    let url = source.text("/repoURL");
    let path = source.text("/path");
    let start = glob::fixed_start(path);
    let is_open = url.contains("{{") || (path.contains("{{") && tree.remotes().is_empty());
    let may_be_ours = !path.is_empty() && (is_open || source::is_ours(tree, url, &start));
    let mut paths = Vec::from_iter(may_be_ours.then_some(start));
    let files = source.items("/helm/valueFiles").map(|file| file.text("").to_owned());
    for file in files.chain(source.items("/helm/fileParameters").map(|item| item.text("/path").to_owned())) {
        match file.strip_prefix('$').and_then(|file| file.split_once('/')) {
            Some((_, lent)) => paths.push(glob::fixed_start(lent)),
            None if !may_be_ours => {}
            None if file.starts_with('/') => paths.push(glob::fixed_start(&file)),
            None => paths.push(glob::fixed_start(&format!("{path}/{file}"))),
        }
    }
    paths.iter().map(|path| tree.root.join(path)).collect()
}

/// The files of a Git source. `path` is what is read there, which tells whether that is this repository.
fn open(tree: &Tree, source: &Document, path: &str, inputs: &mut BuildInputs) -> anyhow::Result<Tree> {
    let url = source.text("/repoURL");
    let is_ours = source::is_ours(tree, url, &glob::fixed_start(path));
    source::open(tree, url, &GitReference::guess(source.text("/targetRevision")), is_ours, inputs)
}

fn add_source(
    tree: &Tree,
    application: &Document,
    source: &Document,
    inputs: &mut BuildInputs,
) -> anyhow::Result<()> {
    let url = source.text("/repoURL");
    if !source.text("/chart").is_empty() || url.starts_with("oci://") {
        // Argo CD writes a Helm registry with no scheme, and with one the URL is the chart's own.
        let name = if url.starts_with("oci://") { "" } else { source.text("/chart") };
        let url = if url.contains("://") { url.into() } else { format!("oci://{url}") };
        let origin = ChartOrigin::Remote(RemoteChart::new(&url, name, source.text("/targetRevision")));
        return helm::add_chart(tree, application, source, origin, None, inputs);
    }
    let path = source.text("/path");
    let own = open(tree, source, path, inputs)?;
    let folder = own.resolve(&own.root.join(glob::normal(Path::new(path)))).filter(|folder| folder.is_dir());
    let folder = folder.with_context(|| format!("its path {path} does not exist"))?;
    let source = &with_overrides(&own, &folder, application, source, inputs)?;

    let plugin_files = add_plugin(&own, application, source, &folder, inputs);
    let is_set = |pointer| !is_empty(source.at(pointer));
    let is_left_open = !is_set("/directory") && !is_set("/helm") && !is_set("/kustomize");
    if own.kustomization_in(&folder).is_some() && (is_set("/kustomize") || is_left_open) {
        inputs.build(Build::new(&own, &folder, &edits(&own, source, &folder)));
    } else if own.is_chart(&folder) && (is_set("/helm") || is_left_open) {
        let origin = ChartOrigin::folder(&own, &folder)?;
        helm::add_chart(tree, application, source, origin, Some((&own, &folder)), inputs)?;
    } else {
        add_manifests(&own, source, &folder, &plugin_files, inputs)?;
    }
    Ok(())
}

/// Records that the source's plugin is not run. Most plugins wrap kustomize or Helm, so the folder still tells most of
/// what is deployed.
///
/// Returns the manifests of the folder that the plugin's settings name. If there are any, they are taken to be all that
/// it reads, since that is how several Applications share one folder.
fn add_plugin(
    tree: &Tree,
    application: &Document,
    source: &Document,
    folder: &Path,
    inputs: &mut BuildInputs,
) -> Vec<PathBuf> {
    let plugin = source.at("/plugin");
    if plugin.is_null() {
        return Vec::new();
    }
    let is_plain = tree.kustomization_in(folder).is_none() && !tree.is_chart(folder);
    let settings = source.items("/plugin/env").chain(source.items("/plugin/parameters"));
    let values =
        settings.flat_map(|setting| ["/value", "/string"].map(|field| setting.text(field).to_owned()));
    let named: Vec<_> = values
        .map(|value| folder.join(glob::normal(Path::new(&value))))
        .filter(|file| is_plain && tree.has_file(file) && tree.passed_over(file).is_none())
        .collect();
    let read = if named.is_empty() { vec![folder.to_owned()] } else { named.clone() };
    let digests: Vec<_> = read.iter().map(|path| tree.digest_under(path)).collect();
    inputs
        .opaque
        .insert(format!("what its plugin makes of {}", tree.name(folder)), digest((plugin, digests)));
    inputs.may_read.push(folder.to_owned());
    let what = format!("the plugin of an Application in {}", application.place.file);
    inputs.ready.mark_left_out(Incomplete::Partial, &what);
    named
}

/// Argo CD drops the settings of a kind of source if they hold nothing, as `directory: {recurse: false}` does.
fn is_empty(settings: &Value) -> bool {
    match settings {
        Value::Object(fields) => fields.values().all(is_empty),
        Value::Array(items) => items.is_empty(),
        other => other.is_null() || other == false || other == "",
    }
}

/// The source, with what `.argocd-source.yaml` and `.argocd-source-NAME.yaml` in its folder change.
fn with_overrides(
    tree: &Tree,
    folder: &Path,
    application: &Document,
    source: &Document,
    inputs: &mut BuildInputs,
) -> anyhow::Result<Document> {
    let name = application.text("/metadata/name");
    // Outside Argo CD's own namespace, an Application's name starts with its namespace.
    let qualified = format!("{}_{name}", application.text("/metadata/namespace"));
    let mut source = source.clone();
    for suffix in [String::new(), format!("-{name}"), format!("-{qualified}")] {
        let Some(file) = tree.resolve(&folder.join(format!(".argocd-source{suffix}.yaml"))) else { continue };
        let patch = values::first_document(&tree.text(&file)?);
        let patch = patch.with_context(|| format!("{} is not YAML", tree.name(&file)))?;
        inputs.other_paths.push(file);
        if patch.is_object() {
            json_patch::merge(&mut source.value, &patch);
            let value = json!({"kind": "Application", "spec": {"source": patch}});
            inputs.unknown.extend(fields::unknown(&Document { place: source.place.clone(), value }));
        }
    }
    Ok(source)
}

/// What Argo CD writes into the folder's kustomization before it builds.
fn edits(tree: &Tree, source: &Document, folder: &Path) -> Edits {
    let setting = |name: &str| source.at(&format!("/kustomize/{name}"));
    let mut edits = Edits::default();
    for name in
        ["namespace", "namePrefix", "nameSuffix", "patches", "components", "commonAnnotations", "replicas"]
    {
        if !is_empty(setting(name)) {
            edits.fields.insert(name.into(), setting(name).clone());
        }
    }
    if let Some(Value::Array(components)) = edits.fields.get_mut("components")
        && setting("ignoreMissingComponents") == true
    {
        components
            .retain(|path| path.as_str().is_some_and(|path| tree.resolve(&folder.join(path)).is_some()));
    }
    // Argo CD takes a count as a string too.
    for replicas in edits.fields.get_mut("replicas").and_then(Value::as_array_mut).into_iter().flatten() {
        if let Some(count) =
            replicas.get("count").and_then(Value::as_str).and_then(|count| count.parse::<u32>().ok())
        {
            json_patch::merge(replicas, &json!({"count": count}));
        }
    }
    if !is_empty(setting("commonLabels")) {
        let labels = json!({
            "pairs": setting("commonLabels"),
            "includeSelectors": setting("labelWithoutSelector") != true,
            "includeTemplates": setting("labelIncludeTemplates") == true,
        });
        edits.fields.insert("labels".into(), json!([labels]));
    }
    edits
}

/// `plugin_files` take the place of the source's `directory` settings, if there are any.
fn add_manifests(
    tree: &Tree,
    source: &Document,
    folder: &Path,
    plugin_files: &[PathBuf],
    inputs: &mut BuildInputs,
) -> anyhow::Result<()> {
    let pattern =
        |pointer| Some(source.text(pointer)).filter(|text| !text.is_empty()).map(glob::across_folders);
    let include = pattern("/directory/include").transpose()?;
    let exclude = pattern("/directory/exclude").transpose()?;
    let is_taken = |file: &Path| {
        if !plugin_files.is_empty() {
            return plugin_files.iter().any(|named| named == file);
        }
        let within = file.strip_prefix(folder).unwrap_or(file);
        (source.at("/directory/recurse") == true || within.components().count() == 1)
            && include.as_ref().is_none_or(|glob| glob.is_match(within))
            && !exclude.as_ref().is_some_and(|glob| glob.is_match(within))
    };
    let mut files = Vec::new();
    for (file, kind) in tree.entries_under(folder).filter(|(file, _)| is_taken(file)) {
        if tree::has_ending(file, &["jsonnet"]) {
            let what = format!("the Jsonnet in {}", tree.name(folder));
            inputs.ready.mark_left_out(Incomplete::Partial, &what);
            // It can import from anywhere.
            inputs.opaque.insert(what, digest((source.at("/directory"), tree.digest_under(folder))));
            inputs.may_read.push(tree.root.clone());
        }
        let real = match kind {
            _ if !tree::has_ending(file, &["yaml", "yml", "json"]) => None,
            FileKind::Link => tree.for_file(file).resolve(file).filter(|real| real.is_file()),
            FileKind::Regular => Some(file.clone()),
        };
        let Some(real) = real else { continue };
        inputs.other_paths.push(file.clone());
        if tree.bytes(&real).is_some_and(|bytes| memchr::memmem::find(&bytes, SKIP_MARKER).is_some()) {
            // Listing the skipped file keeps it from being checked as a root of its own.
            inputs.files.push(real);
        } else if matches!(tree.passed_over(&real), None | Some(NotManifest::Encrypted)) {
            files.push(real);
        }
    }
    inputs.lacks_submodules(tree, folder);
    inputs.read(tree, files);
    let objects = std::mem::take(&mut inputs.ready.objects);
    inputs.steps.push(BuildStep::Objects(objects));
    Ok(())
}
