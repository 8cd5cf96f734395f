//! Which kinds the API server serves, and at which paths.

use std::{
    collections::{BTreeMap, BTreeSet},
    fmt,
    sync::Arc,
};

use http::HeaderValue;
use kube::core::discovery::v2::APIGroupDiscoveryList;

use super::ApiError;
use crate::model::object::{CLUSTER_ISSUER, Kind, ObjectKey};

/// Names come from other people's manifests, so none may add to a URL's path or query.
pub(super) fn escape(text: &str) -> impl fmt::Display {
    const UNSAFE: &percent_encoding::AsciiSet = &percent_encoding::NON_ALPHANUMERIC.remove(b'-').remove(b'.');
    percent_encoding::utf8_percent_encode(text, UNSAFE)
}

/// A kind at its preferred version.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Resource {
    pub kind: Kind,
    pub version: String,
    /// Every version that is served.
    pub versions: Vec<String>,
    pub plural: String,
    pub namespaced: bool,
    /// The singular and the short names.
    pub aliases: Vec<String>,
    pub verbs: Vec<String>,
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

/// As RBAC names it.
impl fmt::Display for Resource {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let dot = if self.kind.group.is_empty() { "" } else { "." };
        write!(f, "{}{dot}{}", self.plural, self.kind.group)
    }
}

#[derive(Debug, Default)]
pub struct Discovery {
    resources: BTreeMap<Kind, Arc<Resource>>,
    stale: BTreeSet<String>,
    pub(super) etag: Option<HeaderValue>,
}

impl Discovery {
    pub fn is_known(&self) -> bool {
        !self.resources.is_empty()
    }

    pub fn get(&self, kind: &Kind) -> Option<&Arc<Resource>> {
        self.resources.get(kind)
    }

    /// Whether objects of `kind` can be written at `api_version`.
    pub fn serves(&self, kind: &Kind, api_version: &str) -> bool {
        let version = api_version.rsplit('/').next().unwrap_or_default();
        self.get(kind).is_some_and(|resource| resource.versions.iter().any(|served| served == version))
    }

    /// The core group comes first.
    pub fn resources(&self) -> impl Iterator<Item = &Arc<Resource>> {
        self.resources.values()
    }

    /// Each `group/version` whose own server did not answer the API server. Its kinds may be missing here.
    pub fn stale_groups(&self) -> impl Iterator<Item = &str> {
        self.stale.iter().map(String::as_str)
    }

    /// The key under which an object from a manifest is stored.
    pub fn resolve(&self, listed: &ObjectKey) -> ObjectKey {
        let namespaced =
            self.get(&listed.kind()).map_or(!listed.is(&CLUSTER_ISSUER), |resource| resource.namespaced);
        if namespaced { listed.clone() } else { listed.cluster_scoped() }
    }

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
