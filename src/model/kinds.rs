//! Which kinds a cluster serves.

use std::{
    collections::{BTreeMap, BTreeSet},
    fmt,
    sync::Arc,
};

use crate::model::object::{CLUSTER_ISSUER, Kind, ObjectKey};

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
    /// The `apiVersion` of its objects at the preferred version, such as `apps/v1`.
    pub fn api_version(&self) -> String {
        match &*self.kind.group {
            "" => self.version.clone(),
            group => format!("{group}/{}", self.version),
        }
    }
}

/// The name that RBAC uses, such as `deployments.apps`.
impl fmt::Display for Resource {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let dot = if self.kind.group.is_empty() { "" } else { "." };
        write!(f, "{}{dot}{}", self.plural, self.kind.group)
    }
}

/// The kinds that the API server serves. Empty until the first discovery has succeeded.
#[derive(Debug, Default)]
pub struct Discovery {
    pub resources: BTreeMap<Kind, Arc<Resource>>,
    /// See [`Self::stale_groups`].
    pub stale: BTreeSet<String>,
    /// Lets the API server answer that nothing has changed.
    pub etag: Option<http::HeaderValue>,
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

    /// Every served kind, those of the core group first.
    pub fn resources(&self) -> impl Iterator<Item = &Arc<Resource>> {
        self.resources.values()
    }

    /// Each `group/version` whose aggregated API server did not answer. Its kinds may be missing here.
    pub fn stale_groups(&self) -> impl Iterator<Item = &str> {
        self.stale.iter().map(String::as_str)
    }

    /// The key under which an object from a manifest is stored.
    pub fn resolve(&self, listed: &ObjectKey) -> ObjectKey {
        let namespaced = match self.get(&listed.kind()) {
            Some(resource) => resource.namespaced,
            None => !listed.is(&CLUSTER_ISSUER),
        };
        if namespaced { listed.clone() } else { listed.cluster_scoped() }
    }
}
