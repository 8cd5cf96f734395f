//! What a Flux Kustomization applies.

use std::path::{Path, PathBuf};

use serde_json::{Value, json};

use super::{
    build_inputs::BuildInputs,
    kustomize::Build,
    memo::digest,
    source::{SourceKey, SourceResolver},
    stage::Edits,
    tree::{self, Tree},
};
use crate::{
    findings::shell,
    model::{
        document::Document,
        gitops::Tool,
        object::{Kind, NAMESPACE},
    },
    simulate::Incomplete,
};

/// On the Kustomization of a FluxInstance: which revision of which repository the instance gives it.
const SYNC: &str = "titledeed.dev/sync";

/// The fields that Flux writes into the kustomization, less `images`, which decides no object's name.
const EDITS: [&str; 5] = ["targetNamespace", "namePrefix", "nameSuffix", "patches", "components"];

const INSTANCE: Kind = Kind::known("fluxcd.controlplane.io", "FluxInstance");

/// The deployer that an object is, or that the Flux Operator makes of it.
pub fn deployer(object: &Document) -> Option<Document> {
    match object.tool() {
        Some(Tool::HelmRelease) => None,
        Some(_) => Some(object.clone()),
        None => instance(object),
    }
}

/// The Kustomization that the Flux Operator makes of a FluxInstance.
fn instance(object: &Document) -> Option<Document> {
    if object.kind() != INSTANCE {
        return None;
    }
    let path = object.value.pointer("/spec/sync/path")?;
    let source = ["kind", "url", "ref"].map(|field| object.text(&format!("/spec/sync/{field}"))).join(" ");
    let kind = object.text("/spec/sync/kind");
    let namespace = object.text("/metadata/namespace");
    let value = json!({
        "apiVersion": "kustomize.toolkit.fluxcd.io/v1",
        "kind": "Kustomization",
        "metadata": {"name": "flux-system", "namespace": namespace, "annotations": {SYNC: source}},
        "spec": {"path": path, "prune": true, "sourceRef": {"kind": kind, "name": "flux-system"}},
    });
    Some(Document { place: object.place.clone(), value })
}

pub fn build_inputs(sources: SourceResolver, kustomization: &Document) -> BuildInputs {
    let key = kustomization.key("", |_| None);
    let file = &*kustomization.place.file;
    let mut inputs =
        BuildInputs { metadata: kustomization.at("/spec/commonMetadata").clone(), ..BuildInputs::default() };
    if let source @ [_, ..] = kustomization.annotation(SYNC).as_bytes() {
        inputs.opaque.insert("the source that its FluxInstance names".into(), digest(source));
    }
    let reference = SourceKey::of(kustomization, "/spec/sourceRef");
    let (tree, folder) = match sources.folder(&reference, kustomization.text("/spec/path"), &mut inputs) {
        Ok(found) => found,
        Err(cause) => {
            inputs.ready.mark_left_out(Incomplete::Elsewhere, &format!("{key} in {file}, since {cause:#}"));
            let others = ["sourceRef", "postBuild", "force"].iter();
            inputs.depend_on(
                EDITS
                    .iter()
                    .chain(others)
                    .map(|name| kustomization.at(&format!("/spec/{name}")))
                    .collect::<Vec<_>>(),
            );
            return inputs;
        }
    };
    let tree = &tree;
    let edits = edits(tree, kustomization, &folder);
    if tree.kustomization_in(&folder).is_none() {
        inputs.lacks_submodules(tree, &folder);
    }
    // Plain files with at most a `targetNamespace` need no kustomize.
    let is_plain = tree.kustomization_in(&folder).is_none()
        && edits.resources.iter().all(|path| path.is_file() && tree.content(path).repeated_key().is_none())
        && edits.fields.keys().all(|name| name == "namespace");
    if !is_plain {
        let path = tree.name(&folder);
        let mut words = vec!["flux", "build", "kustomization", "--dry-run", "--path", &path];
        words.extend(["--kustomization-file", file, "--", key.name()]);
        let by_hand = shell(words);
        inputs.build(Build { by_hand, ..Build::new(tree, &folder, &edits) });
        return inputs;
    }
    inputs.read(tree, edits.resources);
    if let Some(namespace) = edits.fields.get("namespace") {
        for object in &mut inputs.ready.objects {
            let field = if object.kind() == NAMESPACE { "name" } else { "namespace" };
            json_patch::merge(&mut object.value, &json!({"metadata": {field: namespace}}));
        }
    }
    inputs
}

/// What Flux writes into the folder's kustomization before it builds.
fn edits(tree: &Tree, kustomization: &Document, folder: &Path) -> Edits {
    let mut edits = Edits::default();
    let spec = |field: &str| kustomization.value.get("spec")?.get(field);
    for field in EDITS {
        let Some(mut value) = spec(field).filter(|value| !value.is_null() && *value != "").cloned() else {
            continue;
        };
        if field == "components" && spec("ignoreMissingComponents").is_some_and(|ignores| ignores == true) {
            let exists =
                |path: &Value| path.as_str().is_some_and(|path| tree.resolve(&folder.join(path)).is_some());
            value.as_array_mut().into_iter().for_each(|paths| paths.retain(exists));
        }
        edits.fields.insert(field.replace("targetNamespace", "namespace"), value);
    }
    if tree.kustomization_in(folder).is_none() {
        // Flux then takes every YAML file, and a folder that has a kustomization as a whole.
        let resource = |file: PathBuf| {
            let folders = file.ancestors().skip(1).take_while(|above| *above != folder);
            match folders.filter(|above| tree.kustomization_in(above).is_some()).last() {
                Some(outermost) => Some(outermost.to_owned()),
                None if !tree::has_ending(&file, &["yaml", "yml"]) => None,
                None => matches!(tree.passed_over(&file), None | Some(tree::NotManifest::Encrypted))
                    .then_some(file),
            }
        };
        edits.resources = tree.files_under(folder).into_iter().filter_map(resource).collect();
        edits.resources.dedup();
    }
    edits
}
