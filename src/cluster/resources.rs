//! Reads the API server's list of kinds, and gives the path of each.

use std::{fmt, sync::Arc};

use kube::core::discovery::v2::APIGroupDiscoveryList;

use super::ApiError;
pub use crate::model::kinds::{Discovery, Resource};
use crate::model::object::{Kind, ObjectKey};

/// Names come from other people's manifests, so none may add to a URL's path or query.
pub(super) fn escape(text: &str) -> impl fmt::Display {
    const UNSAFE: &percent_encoding::AsciiSet = &percent_encoding::NON_ALPHANUMERIC.remove(b'-').remove(b'.');
    percent_encoding::utf8_percent_encode(text, UNSAFE)
}

impl Resource {
    pub fn collection(&self, namespace: &str) -> String {
        let root =
            if self.kind.group.is_empty() { "/api".into() } else { format!("/apis/{}", self.kind.group) };
        if self.namespaced && !namespace.is_empty() {
            format!("{root}/{}/namespaces/{}/{}", self.version, escape(namespace), self.plural)
        } else {
            format!("{root}/{}/{}", self.version, self.plural)
        }
    }

    pub fn object(&self, key: &ObjectKey) -> Result<String, ApiError> {
        // These would address something other than one object.
        if matches!(key.name(), "" | "." | "..") || matches!(key.namespace(), "." | "..") {
            return Err(ApiError::new(&format!("address {self}"), 404, "no object can have that name"));
        }
        Ok(format!("{}/{}", self.collection(key.namespace()), escape(key.name())))
    }
}

impl Discovery {
    pub(super) fn add(&mut self, list: APIGroupDiscoveryList) {
        for group in list.items {
            let name = group.metadata.and_then(|meta| meta.name).unwrap_or_default();
            // Versions come in order of preference.
            for version in group.versions {
                if version.freshness.as_deref() == Some("Stale") {
                    self.stale.insert(format!("{name}/{}", version.version.as_deref().unwrap_or_default()));
                }
                for resource in version.resources {
                    let kind =
                        resource.response_kind.and_then(|gvk| gvk.kind).filter(|kind| !kind.is_empty());
                    let (Some(kind), Some(plural)) = (kind, resource.resource) else { continue };
                    let kind = Kind::new(&name, &kind);
                    let known = self.resources.entry(kind.clone()).or_insert(Arc::new(Resource {
                        versions: Vec::new(),
                        kind,
                        version: version.version.clone().unwrap_or_default(),
                        plural,
                        namespaced: resource.scope.as_deref() == Some("Namespaced"),
                        aliases: resource.singular_resource.into_iter().chain(resource.short_names).collect(),
                        verbs: resource.verbs,
                    }));
                    Arc::make_mut(known).versions.extend(version.version.clone());
                }
            }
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
