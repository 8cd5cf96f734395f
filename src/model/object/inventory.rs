//! The objects that a Flux Kustomization or an Argo CD Application says it deploys.

use serde::{Deserialize, de::IgnoredAny};

use super::{APPLICATION, KUSTOMIZATION, Object, ObjectKey, Text, bounded};
use crate::model::deployer::{DeletionTrigger, Deployer};

#[derive(Clone, Debug, Default, PartialEq, Eq, Hash)]
pub struct Inventory {
    /// The objects that it deploys, sorted.
    pub objects: Box<[ObjectKey]>,
    /// The objects that are gone from Git, and that Argo CD has yet to prune, sorted.
    pub dropped: Box<[ObjectKey]>,
    /// The tool is applying and pruning right now. Flux lists what it applies only afterwards.
    pub is_applying: bool,
    /// An Application whose destination is not known to be this cluster.
    pub may_be_remote: bool,
    /// A Kustomization that deletes nothing, neither what leaves Git nor when it is itself deleted. This is never set
    /// for an Application, because anyone can start a sync that prunes.
    pub never_deletes: bool,
}

/// The fields of a Kustomization's and of an Application's spec that say which cluster it deploys to.
#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase", bound(deserialize = "'de: 'a"))]
struct DeployerSpec<'a> {
    kube_config: Option<IgnoredAny>,
    destination: ArgoDestination<'a>,
}

#[derive(Default, Deserialize)]
#[serde(default, bound(deserialize = "'de: 'a"))]
struct ArgoDestination<'a> {
    server: Text<'a>,
    name: Text<'a>,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase", bound(deserialize = "'de: 'a"))]
struct DeployerStatus<'a> {
    #[serde(deserialize_with = "bounded::list")]
    conditions: Option<Vec<StatusCondition<'a>>>,
    inventory: Option<FluxInventory<'a>>,
    #[serde(deserialize_with = "bounded::list")]
    resources: Option<Vec<ArgoResource<'a>>>,
    operation_state: Option<ArgoOperationState<'a>>,
}

#[derive(Default, Deserialize)]
#[serde(default, bound(deserialize = "'de: 'a"))]
struct StatusCondition<'a> {
    r#type: Text<'a>,
    reason: Text<'a>,
}

#[derive(Default, Deserialize)]
#[serde(default, bound(deserialize = "'de: 'a"))]
struct FluxInventory<'a> {
    #[serde(deserialize_with = "bounded::list")]
    entries: Option<Vec<FluxInventoryEntry<'a>>>,
}

#[derive(Default, Deserialize)]
#[serde(default, bound(deserialize = "'de: 'a"))]
struct FluxInventoryEntry<'a> {
    id: Text<'a>,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase", bound(deserialize = "'de: 'a"))]
struct ArgoResource<'a> {
    group: Text<'a>,
    kind: Text<'a>,
    namespace: Text<'a>,
    name: Text<'a>,
    hook: bool,
    requires_pruning: bool,
}

#[derive(Default, Deserialize)]
#[serde(default, bound(deserialize = "'de: 'a"))]
struct ArgoOperationState<'a> {
    phase: Text<'a>,
}

impl Inventory {
    /// None for any other kind, for a Kustomization of another cluster, and where only metadata was read.
    pub fn read(key: &ObjectKey, object: &Object) -> Option<Self> {
        if !key.is(&KUSTOMIZATION) && !key.is(&APPLICATION) {
            return None;
        }
        let spec_json = object.spec?;
        let spec: DeployerSpec = serde_json::from_slice(spec_json).ok()?;
        let status: DeployerStatus = serde_json::from_slice(object.status.unwrap_or(b"{}")).ok()?;
        if key.is(&APPLICATION) {
            Some(Self::of_application(&spec.destination, &status))
        } else if spec.kube_config.is_none() {
            Some(Self::of_kustomization(spec_json, &status))
        } else {
            None
        }
    }

    fn of_kustomization(spec_json: &[u8], status: &DeployerStatus) -> Self {
        let is_progressing = |name: &str| {
            let mut conditions = status.conditions.iter().flatten();
            conditions.any(|condition| &*condition.r#type == name && &*condition.reason == "Progressing")
        };
        let entries = status.inventory.iter().flat_map(|inventory| inventory.entries.iter().flatten());
        Self {
            objects: sorted(entries.filter_map(|entry| flux_key(&entry.id))),
            // By the time of its health checks, Flux has pruned and has stored the new inventory.
            is_applying: is_progressing("Reconciling") && !is_progressing("Healthy"),
            never_deletes: never_deletes(spec_json),
            ..Self::default()
        }
    }

    fn of_application(destination: &ArgoDestination, status: &DeployerStatus) -> Self {
        let resources = || status.resources.iter().flatten().filter(|resource| !resource.hook);
        let key = |resource: &ArgoResource| {
            ObjectKey::new(&resource.group, &resource.kind, &resource.namespace, &resource.name)
        };
        let is_local =
            &*destination.server == "https://kubernetes.default.svc" || &*destination.name == "in-cluster";
        Self {
            objects: sorted(resources().filter(|resource| !resource.requires_pruning).map(key)),
            dropped: sorted(resources().filter(|resource| resource.requires_pruning).map(key)),
            is_applying: status.operation_state.as_ref().is_some_and(|state| &*state.phase == "Running"),
            may_be_remote: !is_local,
            never_deletes: false,
        }
    }

    pub fn lists(&self, key: &ObjectKey) -> bool {
        self.objects.binary_search(key).is_ok()
    }

    pub fn has_dropped(&self, key: &ObjectKey) -> bool {
        self.dropped.binary_search(key).is_ok()
    }

    /// Roughly how many bytes the inventory takes in memory.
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
