//! Reads what `helmfile build` prints: one document for each state, nested ones included.

use std::path::{Component, Path, PathBuf};

use anyhow::{Context, bail};
use serde_json::Value;

use crate::{
    model::{
        document::Document,
        helm::helmfile::{Declaration, DeclaredId, StateFile},
    },
    system::input::Input,
};

/// An item of a state's `helmfiles`.
struct Nested {
    /// A file or a folder. None for a remote one.
    path: Option<PathBuf>,
    has_selectors: bool,
}

/// Whether a document is Helmfile's rather than a Kubernetes object.
pub fn is_state(document: &Document) -> bool {
    let has = |field| document.value.get(field).is_some();
    !has("kind") && ["filepath", "releases", "helmfiles"].into_iter().any(has)
}

/// The states among the documents. `environment` is the one that they were built for.
pub fn states(input: &Input, environment: &str) -> anyhow::Result<Vec<StateFile>> {
    let read = |document: &Document| {
        // `filepath` is relative to the state's own folder, so nested states often share it.
        // For a folder of states it is absolute, and Helmfile's comment has the current folder in front of it.
        let own = document.text("/filepath");
        let path =
            if Path::new(own).is_absolute() { own } else { input.sources.of(&document.place).unwrap_or(own) };
        StateFile::read(document, path, environment).with_context(|| document.place.to_string())
    };
    let mut states: Vec<_> =
        input.documents.iter().filter(|document| is_state(document)).map(read).collect::<Result<_, _>>()?;
    // A state is printed after those nested in it, and they inherit its selectors.
    let mut rest = states.as_mut_slice();
    while let Some(((parent, nested), earlier)) = rest.split_last_mut() {
        let folder = Path::new(&parent.path).parent().unwrap_or(Path::new(""));
        for nested in nested.iter().filter(|nested| nested.has_selectors || parent.is_filtered) {
            for (state, _) in earlier.iter_mut() {
                let path = Path::new(&state.path);
                // A remote state is printed with its path in Helmfile's cache.
                state.is_filtered |= match &nested.path {
                    Some(nested_path) => path.starts_with(nested_path),
                    None => !path.starts_with(folder),
                };
            }
        }
        rest = earlier;
    }
    Ok(states.into_iter().map(|(state, _)| state).collect())
}

impl Nested {
    fn read(entry: &Value, parent: &Path) -> Self {
        let written = entry.as_str().or_else(|| entry.get("path")?.as_str()).unwrap_or_default();
        let mut path = PathBuf::new();
        for part in parent.with_file_name("").join(written).components() {
            if part == Component::ParentDir { _ = path.pop() } else { path.push(part) }
        }
        let is_remote = written.contains("::") || written.contains("://");
        let has_selectors = list(entry, "selectors").is_ok_and(|selectors| !selectors.is_empty());
        Self { path: (!is_remote).then_some(path), has_selectors }
    }
}

// Errors name fields and never values: a state holds its environment's secrets.
fn text<'a>(map: &'a Value, field: &str) -> anyhow::Result<Option<&'a str>> {
    match map.get(field) {
        None | Some(Value::Null) => Ok(None),
        Some(Value::String(text)) => Ok(Some(text.as_str()).filter(|text| !text.is_empty())),
        Some(_) => bail!("{field} is not a string"),
    }
}

fn list<'a>(map: &'a Value, field: &str) -> anyhow::Result<&'a [Value]> {
    match map.get(field) {
        None | Some(Value::Null) => Ok(&[]),
        Some(Value::Array(items)) => Ok(items),
        Some(_) => bail!("{field} is not a list"),
    }
}

impl StateFile {
    fn read(document: &Document, path: &str, environment: &str) -> anyhow::Result<(Self, Vec<Nested>)> {
        let state = &document.value;
        if text(state, "filepath")?.is_none() {
            bail!(
                "a Helmfile state that has not been built; pass it with --helmfile, or pass the output of `helmfile build`"
            );
        }
        let scopes =
            [state.get("environments").and_then(|all| all.get(environment)), state.get("helmDefaults")];
        let context = scopes.into_iter().flatten().find_map(|scope| text(scope, "kubeContext").ok()?);
        let namespace = text(state, "namespace")?;
        let releases = list(state, "releases")?.iter().enumerate().map(|(position, release)| {
            Declaration::read(release, context, namespace, document)
                .with_context(|| format!("releases[{position}]"))
        });
        let nested =
            list(state, "helmfiles")?.iter().map(|entry| Nested::read(entry, Path::new(path))).collect();
        let releases = releases.collect::<Result<_, _>>()?;
        Ok((Self { path: path.into(), releases, is_filtered: false }, nested))
    }
}

impl Declaration {
    /// A state's namespace overrides its releases'; its context is only their default.
    fn read(
        release: &Value,
        context: Option<&str>,
        namespace: Option<&str>,
        state: &Document,
    ) -> anyhow::Result<Self> {
        let id = DeclaredId {
            context: text(release, "kubeContext")?.or(context).unwrap_or_default().into(),
            namespace: namespace.or(text(release, "namespace")?).unwrap_or_default().into(),
            name: text(release, "name")?.context("name is missing")?.into(),
        };
        let need = |need: &Value| {
            // [CONTEXT/][NAMESPACE/]NAME, where a context can hold slashes of its own.
            let mut parts =
                need.as_str().context("needs holds something that is not a string")?.rsplitn(3, '/');
            let [name, namespace, context] =
                [&id.name, &id.namespace, &id.context].map(|own| parts.next().unwrap_or(own).to_owned());
            anyhow::Ok(DeclaredId { context, namespace, name })
        };
        let needs = list(release, "needs")?.iter().map(need).collect::<Result<_, _>>()?;
        let is_off = release.get("installed") == Some(&Value::Bool(false));
        let condition = text(release, "condition")?;
        let switch = if is_off {
            Some("installed: false".into())
        } else {
            condition.map(|condition| format!("condition {condition}"))
        };
        // Helmfile leaves a release alone, and does not uninstall it, if its condition is false.
        let is_passed_over = condition.is_some_and(|path| {
            let pointer = format!("/renderedvalues/{}", path.replace('.', "/"));
            state.value.pointer(&pointer) == Some(&Value::Bool(false))
        });
        Ok(Self { id, switch, is_uninstalled: is_off && !is_passed_over, needs, place: None })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn read(text: &str) -> anyhow::Result<Vec<StateFile>> {
        states(&crate::system::input::from_reader("build", text.as_bytes())?, "prod")
    }

    #[test]
    fn a_need_takes_what_it_omits_from_its_release() {
        let states = read(
            "#  Source: /a/helmfile.yaml\nfilepath: helmfile.yaml\nenvironments: {prod: {kubeContext: live}}\n\
             releases:\n- {name: web, namespace: ui, needs: [db, data/db, 'arn:cluster/eu/data/db', live//db]}",
        )
        .unwrap();
        assert_eq!(states[0].path, "/a/helmfile.yaml");
        assert_eq!(
            states[0].releases[0].needs.iter().map(ToString::to_string).collect::<Vec<_>>(),
            [
                "ui/db (context live)",
                "data/db (context live)",
                "data/db (context arn:cluster/eu)",
                "db (context live)"
            ]
        );
    }

    #[test]
    fn a_state_that_cannot_be_read_is_an_error_that_quotes_no_value() {
        for (text, cause) in [
            ("filepath: a\nreleases: hunter2", "releases is not a list"),
            ("filepath: a\nreleases: [hunter2]", "releases[0]: name is missing"),
            ("filepath: a\nreleases: [{name: a, needs: [{hunter2: 1}]}]", "releases[0]: needs holds"),
            ("releases: [{name: hunter2}]", "a Helmfile state that has not been built"),
        ] {
            let error = format!("{:#}", read(text).unwrap_err());
            assert!(error.starts_with(&format!("build, document 1, line 1: {cause}")), "{error}");
            assert!(!error.contains("hunter2"), "{error}");
        }
    }
}
