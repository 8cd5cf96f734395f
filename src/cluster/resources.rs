//! Reads the API server's list of kinds, and gives the URL of each kind's collection.

use std::{fmt, sync::Arc};

use kube::core::{
    Request,
    discovery::v2::{APIGroupDiscoveryList, APIVersionDiscovery},
};

use super::{ApiError, request::is_addressable};
pub use crate::model::kinds::{Discovery, Resource};
use crate::model::object::{Kind, ObjectKey};

/// Escapes one segment of a URL. Namespaces and API versions come from other people's manifests, so they must not be
/// able to extend the path or the query. kube escapes only the name of an object.
pub(super) fn escape(text: &str) -> impl fmt::Display {
    const UNSAFE: &percent_encoding::AsciiSet = &percent_encoding::NON_ALPHANUMERIC.remove(b'-').remove(b'.');
    percent_encoding::utf8_percent_encode(text, UNSAFE)
}

impl Resource {
    /// Builds requests at the preferred version. An empty namespace means all.
    pub(super) fn collection(&self, namespace: &str) -> Request {
        let namespace = if self.namespaced { namespace } else { "" };
        self.collection_at(&self.kind.group, &self.version, namespace)
    }

    /// The collection that an object is in. A name that cannot stand in a URL gives a 404, since no object has it.
    pub(super) fn collection_of(&self, key: &ObjectKey) -> Result<Request, ApiError> {
        if !is_addressable(key.name()) || matches!(key.namespace(), "." | "..") {
            return Err(ApiError::new(&format!("address {self}"), 404, "no object can have that name"));
        }
        Ok(self.collection(key.namespace()))
    }

    pub(super) fn collection_at(&self, group: &str, version: &str, namespace: &str) -> Request {
        let mut path = match group {
            "" => format!("/api/{}", escape(version)),
            _ => format!("/apis/{}/{}", escape(group), escape(version)),
        };
        if !namespace.is_empty() {
            path += &format!("/namespaces/{}", escape(namespace));
        }
        Request::new(format!("{path}/{}", self.plural))
    }
}

impl Discovery {
    pub(super) fn add(&mut self, list: APIGroupDiscoveryList) {
        for group in list.items {
            let name = group.metadata.and_then(|metadata| metadata.name).unwrap_or_default();
            for version in group.versions {
                self.add_version(&name, version);
            }
        }
    }

    /// Versions come in order of preference, so the first version that serves a kind describes that kind.
    fn add_version(&mut self, group: &str, served: APIVersionDiscovery) {
        let version = served.version.clone().unwrap_or_default();
        if served.freshness.as_deref() == Some("Stale") {
            self.stale.insert(format!("{group}/{version}"));
        }
        for resource in served.resources {
            let Some(plural) = resource.resource else { continue };
            let kind_name = resource.response_kind.and_then(|response| response.kind).unwrap_or_default();
            if kind_name.is_empty() {
                continue;
            }
            let kind = Kind::new(group, &kind_name);
            let known = self.resources.entry(kind.clone()).or_insert(Arc::new(Resource {
                versions: Vec::new(),
                kind,
                version: version.clone(),
                plural,
                namespaced: resource.scope.as_deref() == Some("Namespaced"),
                aliases: resource.singular_resource.into_iter().chain(resource.short_names).collect(),
                verbs: resource.verbs,
            }));
            Arc::make_mut(known).versions.extend(served.version.clone());
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_group_whose_discovery_is_stale_is_named() {
        let group = |name, freshness| serde_json::json!({"metadata": {"name": name}, "versions": [{"version": "v1", "freshness": freshness}]});
        let list = serde_json::json!({"items": [group("apps", "Current"), group("metrics.k8s.io", "Stale")]});
        let mut discovery = Discovery::default();
        discovery.add(serde_json::from_value(list).unwrap());
        assert_eq!(discovery.stale_groups().collect::<Vec<_>>(), ["metrics.k8s.io/v1"]);
    }
}
