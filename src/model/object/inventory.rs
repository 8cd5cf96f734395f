//! The objects that a Flux Kustomization or an Argo CD Application says it deploys.

use serde::{Deserialize, de::IgnoredAny};

use super::{APPLICATION, KUSTOMIZATION, Object, ObjectKey, Text, bounded};
use crate::model::deployer::{DeletionTrigger, Deployer};

#[derive(Clone, Debug, Default, PartialEq, Eq, Hash)]
pub struct Inventory {
    /// Sorted.
    pub objects: Box<[ObjectKey]>,
    /// Gone from Git, and waiting for Argo CD to prune them. Sorted.
    pub dropped: Box<[ObjectKey]>,
    /// It is applying and pruning at this moment, and Flux lists what it applies only afterwards.
    pub is_applying: bool,
    /// An Application whose destination is not known to be this cluster.
    pub may_be_remote: bool,
    /// A Kustomization that deletes nothing, neither what leaves Git nor when it is itself deleted. Anyone can ask an
    /// Application to prune.
    pub never_deletes: bool,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase", bound(deserialize = "'de: 'a"))]
struct Spec<'a> {
    kube_config: Option<IgnoredAny>,
    destination: Destination<'a>,
}

#[derive(Default, Deserialize)]
#[serde(default, bound(deserialize = "'de: 'a"))]
struct Destination<'a> {
    server: Text<'a>,
    name: Text<'a>,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase", bound(deserialize = "'de: 'a"))]
struct Status<'a> {
    #[serde(deserialize_with = "bounded::list")]
    conditions: Option<Vec<Condition<'a>>>,
    inventory: Option<Entries<'a>>,
    #[serde(deserialize_with = "bounded::list")]
    resources: Option<Vec<Resource<'a>>>,
    operation_state: Option<Operation<'a>>,
}

#[derive(Default, Deserialize)]
#[serde(default, bound(deserialize = "'de: 'a"))]
struct Condition<'a> {
    r#type: Text<'a>,
    reason: Text<'a>,
}

#[derive(Default, Deserialize)]
#[serde(default, bound(deserialize = "'de: 'a"))]
struct Entries<'a> {
    #[serde(deserialize_with = "bounded::list")]
    entries: Option<Vec<Entry<'a>>>,
}

#[derive(Default, Deserialize)]
#[serde(default, bound(deserialize = "'de: 'a"))]
struct Entry<'a> {
    id: Text<'a>,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase", bound(deserialize = "'de: 'a"))]
struct Resource<'a> {
    group: Text<'a>,
    kind: Text<'a>,
    namespace: Text<'a>,
    name: Text<'a>,
    hook: bool,
    requires_pruning: bool,
}

#[derive(Default, Deserialize)]
#[serde(default, bound(deserialize = "'de: 'a"))]
struct Operation<'a> {
    phase: Text<'a>,
}

impl Inventory {
    /// None for any other kind, for a Kustomization of another cluster, and where only metadata was read.
    pub fn read(key: &ObjectKey, object: &Object) -> Option<Self> {
        let is_flux = key.is(&KUSTOMIZATION);
        let spec: Spec =
            serde_json::from_slice(object.spec.filter(|_| is_flux || key.is(&APPLICATION))?).ok()?;
        let status: Status = serde_json::from_slice(object.status.unwrap_or(b"{}")).ok()?;
        if is_flux {
            let is_progressing = |name: &str| {
                let mut conditions = status.conditions.iter().flatten();
                conditions.any(|it| &*it.r#type == name && &*it.reason == "Progressing")
            };
            let entries = status.inventory.iter().flat_map(|it| it.entries.iter().flatten());
            return spec.kube_config.is_none().then(|| Self {
                objects: sorted(entries.filter_map(|entry| flux_key(&entry.id))),
                // By the time of its health checks it has pruned, and has stored its new list.
                is_applying: is_progressing("Reconciling") && !is_progressing("Healthy"),
                never_deletes: object.spec.is_some_and(never_deletes),
                ..Self::default()
            });
        }
        let resources = |is_dropped| {
            let listed =
                status.resources.iter().flatten().filter(|it| !it.hook && it.requires_pruning == is_dropped);
            sorted(listed.map(|it| ObjectKey::new(&it.group, &it.kind, &it.namespace, &it.name)))
        };
        let Destination { server, name } = &spec.destination;
        Some(Self {
            objects: resources(false),
            dropped: resources(true),
            is_applying: status.operation_state.as_ref().is_some_and(|it| &*it.phase == "Running"),
            may_be_remote: !(&**server == "https://kubernetes.default.svc" || &**name == "in-cluster"),
            never_deletes: false,
        })
    }

    pub fn lists(&self, key: &ObjectKey) -> bool {
        self.objects.binary_search(key).is_ok()
    }

    pub fn has_dropped(&self, key: &ObjectKey) -> bool {
        self.dropped.binary_search(key).is_ok()
    }

    /// About how many bytes it takes.
    pub fn weight(&self) -> usize {
        self.objects.iter().chain(&self.dropped).map(|key| size_of::<ObjectKey>() + key.size()).sum()
    }
}

fn never_deletes(kustomization_spec: &[u8]) -> bool {
    serde_json::from_slice(kustomization_spec).map(Deployer::Kustomization).is_ok_and(|deployer| {
        !deployer.deletes(DeletionTrigger::Dropped) && !deployer.deletes(DeletionTrigger::Removed)
    })
}

/// Flux writes `NAMESPACE_NAME_GROUP_KIND`, with `__` for each colon in the name of a role or binding.
fn flux_key(id: &str) -> Option<ObjectKey> {
    let (namespace, rest) = id.split_once('_')?;
    let (rest, kind) = rest.rsplit_once('_')?;
    let (name, group) = rest.rsplit_once('_')?;
    Some(ObjectKey::new(group, kind, namespace, &name.replace("__", ":")))
}

fn sorted(keys: impl Iterator<Item = ObjectKey>) -> Box<[ObjectKey]> {
    let mut keys: Box<[_]> = keys.collect();
    keys.sort();
    ObjectKey::pack(&mut keys);
    keys
}
