//! A YAML or JSON document, with the place where it was read.

use std::{fmt, sync::Arc};

use anyhow::{anyhow, bail};
use serde_json::Value;

use crate::model::object::{
    CLUSTER_ISSUER, CONFIG_MAP, DEFINITION, HELM_RELEASE, Kind, NAMESPACE, ObjectKey, POLICY, SECRET,
};

/// Where something was read.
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

/// One document, or one object of a list.
#[derive(Clone, Debug, Hash)]
pub struct Document {
    pub place: Place,
    pub value: Value,
}

impl Document {
    pub fn flatten(mut self, found: &mut Vec<Document>) -> anyhow::Result<()> {
        let is_list = self.text("/kind").ends_with("List") && self.value.get("items").is_some();
        let item_kind = Value::from(self.text("/kind").trim_end_matches("List"));
        let api_version = Value::from(self.text("/apiVersion"));
        let items = match &mut self.value {
            Value::Array(items) => Some(std::mem::take(items)),
            Value::Object(fields) if is_list => {
                serde_json::from_value::<Option<_>>(fields.remove("items").into())
                    .map_err(|_| anyhow!("{}: the items of a list must be a sequence", self.place))?
                    .or(Some(Vec::new()))
            }
            _ => None,
        };
        if let Some(items) = items {
            if is_list && self.place.list.is_none() {
                self.place.list = Some(Arc::new(self.value.take()));
            }
            return items.into_iter().try_for_each(|mut value| {
                // The API server leaves these out of the items of a typed list.
                if let Some(fields) = value.as_object_mut().filter(|_| is_list) {
                    fields.entry("kind").or_insert(item_kind.clone());
                    fields.entry("apiVersion").or_insert(api_version.clone());
                }
                Document { place: self.place.clone(), value }.flatten(found)
            });
        }
        let name = if self.text("/metadata/generateName").is_empty() {
            "/metadata/name"
        } else {
            "/metadata/generateName"
        };
        if let Some(missing) =
            ["/apiVersion", "/kind", name].into_iter().find(|field| self.text(field).is_empty())
        {
            let field = missing.trim_start_matches('/').replace('/', ".");
            bail!("{}: not a Kubernetes object: {field} is missing or not a string", self.place);
        }
        found.push(self);
        Ok(())
    }

    /// The string at a JSON pointer; empty if there is none.
    pub fn text(&self, pointer: &str) -> &str {
        self.value.pointer(pointer).and_then(Value::as_str).unwrap_or_default()
    }

    pub fn kind(&self) -> Kind {
        Kind::of(self.text("/apiVersion"), self.text("/kind"))
    }

    /// `is_namespaced` is what a cluster says of the kind. Without it, an unknown kind is taken as written.
    pub fn key(&self, default_namespace: &str, is_namespaced: impl Fn(&Kind) -> Option<bool>) -> ObjectKey {
        let kind = self.kind();
        let known = || {
            let namespaced = [CONFIG_MAP, SECRET, HELM_RELEASE].contains(&kind);
            (namespaced || [CLUSTER_ISSUER, POLICY, DEFINITION, NAMESPACE].contains(&kind))
                .then_some(namespaced)
        };
        let namespace = match (is_namespaced(&kind).or_else(known), self.text("/metadata/namespace")) {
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
