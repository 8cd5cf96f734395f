//! A YAML or JSON document, with the place where it was read.

use std::{fmt, sync::Arc};

use anyhow::bail;
use serde_json::Value;

use crate::model::object::{
    CLUSTER_ISSUER, CONFIG_MAP, DEFINITION, HELM_RELEASE, Kind, NAMESPACE, ObjectKey, POLICY, SECRET,
};

/// The file, document and line where something was read.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Place {
    pub file: Arc<str>,
    pub document: usize,
    pub line: usize,
    /// The metadata of the `kind: List` that holds the object. Helm reads some annotations only from there.
    pub list: Option<Arc<Value>>,
}

impl Place {
    pub fn new(file: impl Into<Arc<str>>, document: usize, line: usize) -> Self {
        Self { file: file.into(), document, line, list: None }
    }
}

impl fmt::Display for Place {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}, document {}, line {}", self.file, self.document, self.line)
    }
}

/// Whether the text still has one of Flux's `${VARIABLE}`s in it, so that its real value is unknown.
pub fn is_unknown(text: &str) -> bool {
    text.contains("${")
}

/// The scope of the kinds that titledeed knows without asking a cluster.
fn is_known_to_be_namespaced(kind: &Kind) -> Option<bool> {
    if [CONFIG_MAP, SECRET, HELM_RELEASE].contains(kind) {
        Some(true)
    } else if [CLUSTER_ISSUER, POLICY, DEFINITION, NAMESPACE].contains(kind) {
        Some(false)
    } else {
        None
    }
}

/// One document, or one object of a list.
#[derive(Clone, Debug, Hash)]
pub struct Document {
    pub place: Place,
    pub value: Value,
}

impl Document {
    /// Adds this object to `found`, or each object in it if it is a list. Fails on anything else.
    pub fn flatten(mut self, found: &mut Vec<Document>) -> anyhow::Result<()> {
        let is_kubernetes_list = self.text("/kind").ends_with("List") && self.value.get("items").is_some();
        if is_kubernetes_list {
            return self.flatten_list(found);
        }
        if let Value::Array(items) = &mut self.value {
            for value in std::mem::take(items) {
                Document { place: self.place.clone(), value }.flatten(found)?;
            }
            return Ok(());
        }
        self.ensure_is_object()?;
        found.push(self);
        Ok(())
    }

    /// Flattens a `List`, or a typed list such as a `ConfigMapList`.
    fn flatten_list(mut self, found: &mut Vec<Document>) -> anyhow::Result<()> {
        let item_kind = Value::from(self.text("/kind").trim_end_matches("List"));
        let api_version = Value::from(self.text("/apiVersion"));
        let items = match self.value.as_object_mut().and_then(|fields| fields.remove("items")) {
            Some(Value::Array(items)) => items,
            Some(Value::Null) | None => Vec::new(),
            Some(_) => bail!("{}: the items of a list must be a sequence", self.place),
        };
        // Of nested lists, Helm reads only the outermost one's metadata.
        if self.place.list.is_none() {
            self.place.list = Some(Arc::new(self.value));
        }
        for mut value in items {
            // The API server leaves these out of the items of a typed list.
            if let Some(fields) = value.as_object_mut() {
                fields.entry("kind").or_insert(item_kind.clone());
                fields.entry("apiVersion").or_insert(api_version.clone());
            }
            Document { place: self.place.clone(), value }.flatten(found)?;
        }
        Ok(())
    }

    fn ensure_is_object(&self) -> anyhow::Result<()> {
        let has_generated_name = !self.text("/metadata/generateName").is_empty();
        let name = if has_generated_name { "/metadata/generateName" } else { "/metadata/name" };
        for pointer in ["/apiVersion", "/kind", name] {
            if self.text(pointer).is_empty() {
                let field = pointer.trim_start_matches('/').replace('/', ".");
                bail!("{}: not a Kubernetes object: {field} is missing or not a string", self.place);
            }
        }
        Ok(())
    }

    /// The value at a JSON pointer; null if there is none.
    pub fn at(&self, pointer: &str) -> &Value {
        value_at(&self.value, pointer).unwrap_or(&Value::Null)
    }

    /// The string at a JSON pointer; empty if there is none.
    pub fn text(&self, pointer: &str) -> &str {
        self.at(pointer).as_str().unwrap_or_default()
    }

    pub fn kind(&self) -> Kind {
        Kind::of(self.text("/apiVersion"), self.text("/kind"))
    }

    /// `is_namespaced` gives a cluster's answer for a kind, if there is one. If the kind's scope is unknown, the
    /// namespace is used as the document writes it.
    pub fn key(&self, default_namespace: &str, is_namespaced: impl Fn(&Kind) -> Option<bool>) -> ObjectKey {
        let kind = self.kind();
        let scope = is_namespaced(&kind).or_else(|| is_known_to_be_namespaced(&kind));
        let namespace = match (scope, self.text("/metadata/namespace")) {
            (Some(false), _) => "",
            (Some(true), "") => default_namespace,
            (_, written) => written,
        };
        kind.key(namespace, self.text("/metadata/name"))
    }

    pub fn json(&self) -> Vec<u8> {
        self.value.to_string().into()
    }
}

/// The same as [`Value::pointer`], which allocates two strings for each step. That took a sixth of the time of `check`.
fn value_at<'v>(root: &'v Value, pointer: &str) -> Option<&'v Value> {
    if !pointer.starts_with('/') || pointer.contains('~') {
        return root.pointer(pointer);
    }
    let mut value = root;
    for step in pointer.split('/').skip(1) {
        value = match value {
            Value::Array(_) => value.pointer(&format!("/{step}"))?,
            _ => value.get(step)?,
        };
    }
    Some(value)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_pointer_finds_what_serde_json_finds() {
        let value = serde_json::json!({"a": {"b": [1, {"c": 2}], "0": 3, "": 4}, "x/y": 5});
        for pointer in "|/|a|/a|/a/|/a/0|/a/b/1/c|/a/b/01|/a/b/2|/a/b/c|/a/0/z|/x~1y|/z".split('|') {
            assert_eq!(value_at(&value, pointer), value.pointer(pointer), "{pointer}");
        }
    }
}
