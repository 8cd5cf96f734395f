//! Which kinds the API server serves now, and at which paths.

use std::{collections::BTreeMap, fmt, sync::Arc};

use http::{HeaderValue, Request, StatusCode, header};
use kube::core::discovery::v2::{ACCEPT_AGGREGATED_DISCOVERY_V2, APIGroupDiscoveryList};

use super::{
    Api, ApiError,
    api::{escape, read},
};
use crate::object::{CLUSTER_ISSUER, Kind, ObjectKey};

/// A kind at its preferred version.
#[derive(Debug, PartialEq, Eq)]
pub struct Resource {
    pub kind: Kind,
    pub version: String,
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
    etag: Option<HeaderValue>,
}

impl Discovery {
    pub fn is_known(&self) -> bool {
        !self.resources.is_empty()
    }

    pub fn get(&self, kind: &Kind) -> Option<&Arc<Resource>> {
        self.resources.get(kind)
    }

    /// The core group comes first.
    pub fn resources(&self) -> impl Iterator<Item = &Arc<Resource>> {
        self.resources.values()
    }

    /// The key under which an object from a manifest is stored.
    pub fn resolve(&self, listed: &ObjectKey) -> ObjectKey {
        let namespaced =
            self.get(&listed.kind()).map_or(!listed.is(&CLUSTER_ISSUER), |resource| resource.namespaced);
        if namespaced { listed.clone() } else { listed.cluster_scoped() }
    }

    fn add(&mut self, list: APIGroupDiscoveryList) {
        for group in list.items {
            let name = group.metadata.and_then(|meta| meta.name).unwrap_or_default();
            // Versions come in order of preference.
            for version in group.versions {
                for resource in version.resources {
                    let kind =
                        resource.response_kind.and_then(|gvk| gvk.kind).filter(|kind| !kind.is_empty());
                    let (Some(kind), Some(plural)) = (kind, resource.resource) else { continue };
                    let kind = Kind::new(&name, &kind);
                    self.resources.entry(kind.clone()).or_insert(Arc::new(Resource {
                        kind,
                        version: version.version.clone().unwrap_or_default(),
                        plural,
                        namespaced: resource.scope.as_deref() == Some("Namespaced"),
                        aliases: resource.singular_resource.into_iter().chain(resource.short_names).collect(),
                        verbs: resource.verbs,
                    }));
                }
            }
        }
    }
}

impl Api {
    /// Costs one empty answer when nothing has changed, and needs no permission on CRDs.
    pub async fn discover(&self) -> Result<(), ApiError> {
        const ACTION: &str = "discover the API server's resources";
        let request = |path| Request::get(path).header(header::ACCEPT, ACCEPT_AGGREGATED_DISCOVERY_V2);
        if let Some(etag) = self.discovery().etag.clone() {
            let response =
                self.open(ACTION, request("/apis").header(header::IF_NONE_MATCH, etag), Vec::new()).await?;
            if response.status() == StatusCode::NOT_MODIFIED {
                return Ok(());
            }
        }
        // Until its start-up hooks have run, it may leave CRDs out, and that would read as "no policies".
        let readiness = self.exchange(ACTION, Request::get("/readyz"), Vec::new()).await?;
        if String::from_utf8_lossy(&read(ACTION, readiness).await?).contains("[-]poststarthook/") {
            return Err(ApiError::new(ACTION, 503, "it is still starting"));
        }
        let mut next = Discovery::default();
        for path in ["/apis", "/api"] {
            let response = self.open(ACTION, request(path), Vec::new()).await?;
            next.etag = next.etag.or_else(|| response.headers().get(header::ETAG).cloned());
            let list = serde_json::from_slice(&read(ACTION, response).await?);
            next.add(list.map_err(|_| {
                ApiError::new(ACTION, 0, "no aggregated discovery; it needs Kubernetes 1.30")
            })?);
        }
        if next.get(&crate::object::SECRET).is_none() {
            return Err(ApiError::new(ACTION, 0, "its answer lacks the core group"));
        }
        self.discovery.store(Arc::new(next));
        Ok(())
    }
}
