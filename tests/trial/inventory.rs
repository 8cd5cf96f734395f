//! Every object in the cluster, so that no loss can go unseen.

use std::collections::{BTreeMap, BTreeSet};

use reqwest::Method;
use serde_json::Value;

use crate::support::{Api, eventually_some};

/// The API server makes and deletes these for itself.
const ITS_OWN: [&str; 5] = ["APIService", "ComponentStatus", "Event", "IPAddress", "Lease"];

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Name {
    pub kind: String,
    pub namespace: String,
    pub name: String,
}

impl Name {
    /// `place` has the namespace and the name.
    pub fn new(kind: &Value, place: &Value) -> Self {
        Self { kind: text(kind), namespace: text(&place["namespace"]), name: text(&place["name"]) }
    }
}

pub struct Found {
    pub uid: String,
    pub path: String,
    /// The name of the CRD that would define its kind.
    pub crd: String,
}

/// What is being deleted counts as gone.
pub struct Inventory(pub BTreeMap<Name, Found>);

pub fn items(list: &Value) -> impl Iterator<Item = &Value> {
    list.as_array().into_iter().flatten()
}

/// Controllers make and delete these all the time.
pub fn is_made_by_workload(kind: &str, metadata: &Value) -> bool {
    let has_label = |name: &str| metadata["labels"][name].is_string();
    kind == "ControllerRevision" || has_label("pod-template-hash") || has_label("controller-revision-hash")
}

fn text(value: &Value) -> String {
    value.as_str().unwrap_or_default().into()
}

impl Inventory {
    pub fn take(api: &Api) -> Self {
        eventually_some("discovery agrees with the CRDs", || Self::try_to_take(api))
    }

    fn try_to_take(api: &Api) -> Option<Self> {
        let mut all = BTreeMap::new();
        for (group, base, resource) in settled_resources(api)? {
            let (kind, plural) = (&resource["responseKind"]["kind"], text(&resource["resource"]));
            if ITS_OWN.iter().any(|own| kind == own) || !items(&resource["verbs"]).any(|verb| verb == "list")
            {
                continue;
            }
            let list =
                get(api, &format!("{base}/{plural}"), "meta.k8s.io;v=v1;as=PartialObjectMetadataList")?;
            let metadata = items(&list["items"]).map(|item| &item["metadata"]);
            let is_controllers = |metadata: &Value| {
                is_made_by_workload(&text(kind), metadata)
                    || (kind == "ServiceAccount" && metadata["namespace"] == "kube-system")
            };
            for metadata in metadata.filter(|it| it["deletionTimestamp"].is_null() && !is_controllers(it)) {
                let name = Name::new(kind, metadata);
                let scope = metadata["namespace"].as_str().map(|it| format!("/namespaces/{it}"));
                let path = format!("{base}{}/{plural}/{}", scope.unwrap_or_default(), name.name);
                all.insert(
                    name,
                    Found { uid: text(&metadata["uid"]), path, crd: format!("{plural}.{group}") },
                );
            }
        }
        Some(Self(all))
    }

    /// What is gone by `later`, or has been made anew. Helm's records are Helm's to delete.
    pub fn lost_by(&self, later: &Self) -> BTreeSet<Name> {
        let lost = self.0.iter().filter(|(name, it)| later.0.get(name).is_none_or(|now| now.uid != it.uid));
        lost.map(|(name, _)| name.clone()).filter(|it| !it.name.starts_with("sh.helm.release.")).collect()
    }
}

fn get(api: &Api, path: &str, form: &str) -> Option<Value> {
    let reply = api.request(Method::GET, path).header("accept", format!("application/json;g={form}")).send();
    reply.unwrap().error_for_status().ok()?.json().ok()
}

/// Each served resource once, with its group and the start of its path. None while a CRD is not among them, or is
/// being deleted.
fn settled_resources(api: &Api) -> Option<Vec<(String, String, Value)>> {
    let mut resources = BTreeMap::new();
    for root in ["/api", "/apis"] {
        let groups = get(api, root, "apidiscovery.k8s.io;v=v2;as=APIGroupDiscoveryList")?;
        for (name, group) in items(&groups["items"]).map(|it| (text(&it["metadata"]["name"]), it)) {
            for version in items(&group["versions"]) {
                let base = format!("{root}/{name}/{}", text(&version["version"])).replace("//", "/");
                for resource in items(&version["resources"]) {
                    let crd = format!("{}.{name}", text(&resource["resource"]));
                    resources.entry(crd).or_insert((name.clone(), base.clone(), resource.clone()));
                }
            }
        }
    }
    let path = "/apis/apiextensions.k8s.io/v1/customresourcedefinitions";
    let crds = get(api, path, "meta.k8s.io;v=v1;as=PartialObjectMetadataList")?;
    let is_settled = items(&crds["items"])
        .map(|it| &it["metadata"])
        .all(|crd| crd["deletionTimestamp"].is_null() && resources.contains_key(&text(&crd["name"])));
    is_settled.then(|| resources.into_values().collect())
}
