//! The Applications that an ApplicationSet generates, if the repository alone decides them.
//!
//! `generators` gives the rows of parameters, and this module fills the template with each.

mod generators;
mod syntax;

use std::path::PathBuf;

use anyhow::{Context, ensure};
use serde_json::{Value, json};

use self::{
    generators::{Generators, ParameterRow},
    syntax::Syntax,
};
use super::{argo, build_inputs::BuildInputs, referenced::ReferencedObjects, tree::Tree, values};
use crate::model::document::Document;

const FINALIZER: &str = "resources-finalizer.argocd.argoproj.io";

pub fn build_inputs(tree: &Tree, set: &Document, referenced: &ReferencedObjects) -> BuildInputs {
    let mut inputs = BuildInputs::default();
    let mut generators = Generators::new(tree, referenced, Syntax::of(set), &mut inputs);
    let applications = generators.all(set).and_then(|rows| applications(set, &rows));
    let lacks_clusters = generators.lacks_clusters;
    match applications {
        Ok(applications) => {
            inputs.ready.objects = applications;
            if lacks_clusters {
                let key = set.key("", |_| None);
                let note = format!(
                    "{key} was expanded for Argo CD's own cluster only, as Git has no other's Secret"
                );
                inputs.ready.report.note(note);
                inputs.may_read = reach(tree, set);
            }
        }
        Err(cause) => {
            let key = set.key("", |_| None);
            inputs.ready.mark_failed(format!("{key} in {} cannot be expanded: {cause:#}", set.place.file));
            inputs.depend_on(deciding_fields(set));
            for folder in reach(tree, set) {
                inputs.depend_on_folder(tree, &folder);
            }
        }
    }
    inputs
}

/// The set's spec, less what cannot decide a loss.
fn deciding_fields(set: &Document) -> Value {
    let mut spec = set.at("/spec").clone();
    let policy = json!({"retry": null, "automated": {"selfHeal": null}});
    let harmless = json!({"info": null, "ignoreDifferences": null, "syncPolicy": policy});
    json_patch::merge(&mut spec, &json!({"strategy": null, "template": {"spec": harmless}}));
    spec
}

/// The folders of this repository that the set's Applications may read, whatever their parameters are.
fn reach(tree: &Tree, set: &Document) -> Vec<PathBuf> {
    let template = Document { place: set.place.clone(), value: set.at("/spec/template").clone() };
    let mut folders = Vec::new();
    generators::collect_git_folders(set.at("/spec/generators"), &mut folders);
    let of_sources = argo::sources(&template).into_iter().flat_map(|source| argo::reach(tree, &source));
    folders.iter().map(|folder| tree.root.join(folder)).chain(of_sources).collect()
}

fn applications(set: &Document, rows: &[ParameterRow]) -> anyhow::Result<Vec<Document>> {
    let syntax = Syntax::of(set);
    let mut applications = Vec::new();
    for rows in rows.chunk_by(|row, next| row.template == next.template) {
        let mut template = set.at("/spec/template").clone();
        rows.iter().take(1).for_each(|row| lay_over(&mut template, &row.template));
        // `info` cannot decide a loss, so an error in its templates must not fail the set.
        json_patch::merge(&mut template, &json!({"spec": {"info": null}}));
        let both = json!([template, set.at("/spec/templatePatch")]);
        let parameters: Vec<_> = rows.iter().map(|row| row.parameters.clone()).collect();
        for filled in syntax.fill(&both, &parameters)? {
            let (template, patch): (Value, Option<String>) = serde_json::from_value(filled)?;
            applications.push(application(set, template, patch.as_deref())?);
        }
    }
    Ok(applications)
}

/// The fields of a generator's template win, unless they are empty.
fn lay_over(template: &mut Value, own: &Value) {
    match own {
        Value::Object(fields) => {
            for (name, field) in fields {
                if template.is_null() {
                    *template = json!({});
                }
                if let Some(template) = template.as_object_mut() {
                    lay_over(template.entry(name).or_insert(Value::Null), field);
                }
            }
        }
        Value::Null | Value::Bool(false) => {}
        _ if own == "" || own.as_array().is_some_and(Vec::is_empty) => {}
        _ => *template = own.clone(),
    }
}

fn application(set: &Document, value: Value, patch: Option<&str>) -> anyhow::Result<Document> {
    let mut application = Document { place: set.place.clone(), value };
    let mut finalizers: Vec<_> = application.items("/metadata/finalizers").map(|item| item.value).collect();
    if finalizers.is_empty() && set.at("/spec/syncPolicy/preserveResourcesOnDeletion") != true {
        finalizers.push(FINALIZER.into());
    }
    let patch =
        values::first_document(patch.unwrap_or_default()).context("its templatePatch gives no YAML")?;
    if patch.is_object() {
        // A strategic merge patch adds to this one list, and replaces the others.
        match patch.pointer("/metadata/finalizers") {
            Some(Value::Array(more)) => finalizers.extend(more.iter().cloned()),
            Some(Value::Null) => finalizers.clear(),
            _ => {}
        }
        ensure!(!patch.to_string().contains("\"$patch\""), "its templatePatch has a `$patch` directive");
        json_patch::merge(&mut application.value, &patch);
    }
    let metadata = json!({"namespace": set.text("/metadata/namespace"), "finalizers": finalizers});
    let own = json!({"apiVersion": set.text("/apiVersion"), "kind": "Application", "metadata": metadata});
    json_patch::merge(&mut application.value, &own);
    ensure!(!application.text("/metadata/name").is_empty(), "it gives an Application no name");
    Ok(application)
}
