//! Which objects to list or watch.

use kube::core::params::{ListParams, WatchParams};

use crate::model::object::{Kind, ObjectKey};

/// The kind, namespace and selectors of a list or a watch.
#[derive(Clone, Debug)]
pub struct Query {
    pub kind: Kind,
    /// Empty for all namespaces.
    pub namespace: String,
    /// A label selector, or empty.
    pub labels: String,
    /// A field selector, or empty.
    pub fields: String,
    pub metadata_only: bool,
    /// The most objects to ask for at once.
    pub page_size: usize,
}

impl Query {
    /// The metadata of every object of a kind.
    pub fn metadata(kind: Kind) -> Self {
        Self {
            kind,
            namespace: String::new(),
            labels: String::new(),
            fields: String::new(),
            metadata_only: true,
            page_size: 500,
        }
    }

    /// The metadata of one object.
    pub fn one(key: &ObjectKey) -> Self {
        Self {
            namespace: key.namespace().into(),
            fields: format!("metadata.name={}", key.name()),
            ..Self::metadata(key.kind())
        }
    }

    pub(super) fn list_params(&self) -> ListParams {
        ListParams {
            label_selector: selector(&self.labels),
            field_selector: selector(&self.fields),
            ..ListParams::default()
        }
    }

    pub(super) fn watch_params(&self) -> WatchParams {
        WatchParams {
            label_selector: selector(&self.labels),
            field_selector: selector(&self.fields),
            ..WatchParams::default()
        }
    }
}

fn selector(text: &str) -> Option<String> {
    if text.is_empty() { None } else { Some(text.into()) }
}
