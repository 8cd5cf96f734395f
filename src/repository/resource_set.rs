//! The objects that the Flux Operator makes of a ResourceSet, if the repository alone decides its inputs.

use std::collections::BTreeSet;

use anyhow::{Context, bail, ensure};
use serde_json::{Value, json};

use super::{
    build_inputs::{BuildInputs, MAX_DEPLOYERS},
    glob,
    go_template::{self, Dialect, NO_VALUE},
    referenced::ReferencedObjects,
    selector::Selector,
    tree::Tree,
    values,
};
use crate::{model::document::Document, simulate::Incomplete, system::input};

const PROVIDER: &str = "ResourceSetInputProvider";

pub fn build_inputs(tree: &Tree, set: &Document, referenced: &ReferencedObjects) -> BuildInputs {
    let mut build_inputs =
        BuildInputs { metadata: set.at("/spec/commonMetadata").clone(), ..BuildInputs::default() };
    match inputs(set, referenced).and_then(|inputs| objects(set, inputs)) {
        Ok(objects) => build_inputs.ready.objects = objects,
        Err(cause) => {
            let what = format!("{} in {}, since {cause:#}", set.key("", |_| None), set.place.file);
            build_inputs.ready.mark_left_out(Incomplete::Unbuilt, &what);
            build_inputs.depend_on(set.at("/spec"));
            let providers = providers(set, referenced).unwrap_or_default();
            for provider in &providers {
                build_inputs.depend_on(provider.at("/spec"));
            }
            for path in paths(&without_previews(set, &providers)) {
                build_inputs.depend_on_folder(tree, &tree.root.join(glob::fixed_start(&path)));
            }
        }
    }
    build_inputs
}

/// The set's spec, less the resources that read the commit of a pull request, which no merge moves.
fn without_previews(set: &Document, providers: &[&Document]) -> Value {
    let mut spec = set.at("/spec").clone();
    // The types are GitHubPullRequest, GitLabMergeRequest and the like. Others give a `sha` too, of any branch.
    let lists_requests = |provider: &&Document| provider.text("/spec/type").ends_with("Request");
    if providers.is_empty() || !providers.iter().all(lists_requests) {
        return spec;
    }
    let pinned_sources: BTreeSet<_> = set
        .items("/spec/resources")
        .filter(|resource| resource.text("/spec/ref/commit").contains("inputs.sha"))
        .map(|source| source.text("/metadata/name").to_owned())
        .collect();
    let is_preview = |resource: &Document| {
        let references = ["/spec/sourceRef/name", "/spec/chart/spec/sourceRef/name"];
        references.iter().any(|pointer| pinned_sources.contains(resource.text(pointer)))
    };
    let others = set.items("/spec/resources").filter(|resource| !is_preview(resource));
    let others: Vec<_> = others.map(|resource| resource.value).collect();
    json_patch::merge(&mut spec, &json!({"resources": others}));
    spec
}

/// What the templates give as a `path` or a `chart`, which may be a folder of this repository.
fn paths(value: &Value) -> Vec<String> {
    let of_line = |line: &str| {
        let (name, path) = line.trim().split_once(": ")?;
        ["path", "chart"].contains(&name).then(|| path.trim_matches(['"', '\'']).to_owned())
    };
    let of_field = |(name, field): (&String, &Value)| match field.as_str() {
        Some(path) if name == "path" || name == "chart" => vec![path.to_owned()],
        _ => paths(field),
    };
    match value {
        Value::String(template) => template.lines().filter_map(of_line).collect(),
        Value::Array(items) => items.iter().flat_map(paths).collect(),
        Value::Object(fields) => fields.iter().flat_map(of_field).collect(),
        _ => Vec::new(),
    }
}

/// The input providers that the set refers to, in the order of their names.
fn providers<'a>(set: &Document, referenced: &'a ReferencedObjects) -> anyhow::Result<Vec<&'a Document>> {
    let mut providers = Vec::new();
    for reference in set.items("/spec/inputsFrom") {
        let name = reference.text("/name");
        let selector = Selector::read(reference.at("/selector"))?;
        let is_meant = |provider: &&Document| {
            provider.text("/metadata/namespace") == set.text("/metadata/namespace")
                && (name.is_empty() || provider.text("/metadata/name") == name)
                && selector.matches(provider.at("/metadata/labels"))
        };
        let found: Vec<_> = referenced.all(PROVIDER).filter(is_meant).collect();
        ensure!(name.is_empty() || !found.is_empty(), "its {PROVIDER} {name} is not in the repository");
        providers.extend(found);
    }
    providers.sort_by_key(|provider| provider.text("/metadata/name"));
    providers.dedup_by_key(|provider| provider.text("/metadata/name"));
    Ok(providers)
}

/// None if the set has no source of inputs, so that its templates are rendered once.
fn inputs(set: &Document, referenced: &ReferencedObjects) -> anyhow::Result<Option<Vec<Value>>> {
    let mut groups = vec![(set, set.items("/spec/inputs").map(|input| input.value).collect::<Vec<_>>())];
    groups.retain(|(_, inputs)| !inputs.is_empty());
    if groups.is_empty() && set.items("/spec/inputsFrom").next().is_none() {
        return Ok(None);
    }
    for provider in providers(set, referenced)? {
        let kind = provider.text("/spec/type");
        ensure!(kind == "Static", "the repository does not decide the inputs of its {kind} provider");
        let defaults = provider.at("/spec/defaultValues").as_object().cloned().unwrap_or_default();
        groups.push((provider, vec![defaults.into()]));
    }
    for (owner, inputs) in &mut groups {
        let name = owner.text("/metadata/name");
        let provider = json!({
            "apiVersion": owner.text("/apiVersion"), "kind": owner.text("/kind"),
            "name": name, "namespace": owner.text("/metadata/namespace"),
        });
        for (number, input) in inputs.iter_mut().enumerate() {
            // The operator's own id is a checksum that only the cluster knows.
            let mut whole = json!({"id": format!("${{id-{name}-{number}}}"), "provider": provider});
            values::merge(&mut whole, input);
            *input = whole;
        }
    }
    match set.text("/spec/inputStrategy/name") {
        "" | "Flatten" => Ok(Some(groups.into_iter().flat_map(|(_, inputs)| inputs).collect())),
        "Permute" => permutations(&groups).map(Some),
        other => bail!("its input strategy {other} is unknown"),
    }
}

fn permutations(groups: &[(&Document, Vec<Value>)]) -> anyhow::Result<Vec<Value>> {
    let mut product = if groups.is_empty() { Vec::new() } else { vec![json!({})] };
    for (owner, inputs) in groups {
        ensure!(product.len() * inputs.len() <= MAX_DEPLOYERS, "it has more than {MAX_DEPLOYERS} inputs");
        let name = owner.text("/metadata/name").replace(|c: char| !c.is_ascii_alphanumeric(), "_");
        let extend = |earlier: &Value, input: &Value| {
            let mut row = earlier.clone();
            let id = [earlier, input].map(|part| part.get("id").and_then(Value::as_str).unwrap_or_default());
            values::merge(
                &mut row,
                &json!({&name: input, "id": format!("${{{:x}}}", super::memo::digest(id))}),
            );
            row
        };
        product =
            product.iter().flat_map(|earlier| inputs.iter().map(|input| extend(earlier, input))).collect();
    }
    Ok(product)
}

fn objects(set: &Document, inputs: Option<Vec<Value>>) -> anyhow::Result<Vec<Document>> {
    let inputs = inputs.unwrap_or(vec![json!({})]);
    let rows: Vec<_> = inputs.into_iter().map(|input| json!({"inputs": input})).collect();
    let mut documents = Vec::new();
    for step in
        set.value.get("spec").into_iter().chain(set.at("/spec/steps").as_array().into_iter().flatten())
    {
        if let Some(resources) = step.get("resources") {
            documents.extend(go_template::fill(resources, &rows, Dialect::ResourceSet, scalar)?);
        }
        let Some(template) = step.get("resourcesTemplate").and_then(Value::as_str) else { continue };
        for text in go_template::render(&[template], &rows, Dialect::ResourceSet)?.iter().flatten() {
            ensure_complete(text)?;
            let parsed = input::parse("its resourcesTemplate", text)?;
            documents.extend(parsed.documents.into_iter().map(|document| document.value));
        }
    }
    let mut objects = Vec::new();
    for value in documents.into_iter().filter(|value| !value.is_null()) {
        Document { place: set.place.clone(), value }.flatten(&mut objects)?;
    }
    // The operator leaves such an object out of the set, and so prunes it.
    objects.retain(|object| object.annotation("fluxcd.controlplane.io/reconcile") != "disabled");
    let mut seen = BTreeSet::new();
    objects.retain(|object| seen.insert(object.key("", |_| None)));
    Ok(objects)
}

fn ensure_complete(result: &str) -> anyhow::Result<()> {
    ensure!(!result.contains(NO_VALUE), "its template uses an input that is not given");
    Ok(())
}

/// The operator renders a resource as YAML text and parses the result, so `<< inputs.count >>` gives a number.
/// A string that YAML has to quote stays a string.
fn scalar(text: &str, result: &str) -> anyhow::Result<Value> {
    ensure_complete(result)?;
    let is_quoted = text.contains('\n')
        || text.contains(": ")
        || text.contains(" #")
        || text.starts_with(|c: char| "\"'{[*&!|>%@`#".contains(c));
    if is_quoted {
        return Ok(result.into());
    }
    values::first_document(result).context("its template gives something that is not YAML")
}
