//! The ReplicaSets, pods and ControllerRevisions of a workload, also after it has been deleted with orphaning.

use serde::Deserialize;
use serde_json::Value;

use crate::{
    cluster::{Api, ApiError, Query},
    model::{
        object::{Kind, ObjectKey, STATEFUL_SET},
        workload::{
            CONTROLLER_REVISION, DEPLOYMENT, LabelChanges, Labels, POD, REPLICA_SET, Workload, relabelled,
        },
    },
};

/// One object whose labels are to change.
pub struct Relabelling {
    pub key: ObjectKey,
    pub uid: String,
    pub current: Labels,
    pub changes: LabelChanges,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct Dependent {
    metadata: DependentMetadata,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct DependentMetadata {
    name: String,
    generate_name: String,
    uid: String,
    labels: Labels,
    owner_references: Vec<DependentOwner>,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct DependentOwner {
    uid: String,
    controller: bool,
}

impl DependentMetadata {
    fn controller(&self) -> Option<&str> {
        self.owner_references.iter().find(|owner| owner.controller).map(|owner| owner.uid.as_str())
    }

    /// Whether this object's name has the form that the workload gives to objects of this kind.
    fn is_named_after(&self, kind: &Kind, workload: &ObjectKey) -> bool {
        let prefix = format!("{}-", workload.name());
        match self.name.strip_prefix(&prefix) {
            Some(ordinal) if *kind == POD && workload.is(&STATEFUL_SET) => ordinal.parse::<u32>().is_ok(),
            _ if *kind == POD => self.generate_name == prefix,
            hash => hash.is_some_and(|hash| !hash.contains('-')),
        }
    }
}

/// The label changes that undo `changes` on the dependents of the workload `old`.
pub fn reversed(old: &Value, changes: &LabelChanges) -> LabelChanges {
    let old = Workload::of(old).unwrap_or_default();
    changes.keys().map(|key| (key.clone(), old.pod_labels().get(key).cloned())).collect()
}

/// The dependents of a workload that still lack `changes`. `old` is the workload as it was before it was deleted.
///
/// An orphan no longer names its workload, so it is known by its name and labels.
pub async fn relabellings(
    api: &Api,
    key: &ObjectKey,
    old: &Value,
    changes: &LabelChanges,
) -> Result<Vec<Relabelling>, ApiError> {
    if changes.is_empty() {
        return Ok(Vec::new());
    }
    let Some(workload) = Workload::of(old) else { return Ok(Vec::new()) };
    let uid = Dependent::deserialize(old).unwrap_or_default().metadata.uid;
    let back = reversed(old, changes);
    let is_dependent = |kind: &Kind, item: &DependentMetadata| match item.controller() {
        Some(controller) => controller == uid,
        None => item.is_named_after(kind, key) && workload.selects(&relabelled(&item.labels, &back)),
    };
    let mut found = Vec::new();
    let mut add = |kind: &Kind, item: DependentMetadata, changes: &LabelChanges| {
        let mut changes = changes.clone();
        changes.retain(|label, value| item.labels.get(label) != value.as_ref());
        if !changes.is_empty() {
            let key = kind.key(key.namespace(), &item.name);
            found.push(Relabelling { key, uid: item.uid, current: item.labels, changes });
        }
    };

    if !key.is(&DEPLOYMENT) {
        for kind in [POD, CONTROLLER_REVISION] {
            for item in list(api, &kind, key.namespace()).await? {
                if is_dependent(&kind, &item) {
                    add(&kind, item, changes);
                }
            }
        }
        return Ok(found);
    }
    let mut sets = list(api, &REPLICA_SET, key.namespace()).await?;
    sets.retain(|set| is_dependent(&REPLICA_SET, set));
    // A ReplicaSet's own selector cannot change, so its pods must keep the labels in that selector.
    let mut for_pods = changes.clone();
    for_pods.retain(|label, _| !workload.selector_keys().contains(label));
    for pod in list(api, &POD, key.namespace()).await? {
        if sets.iter().any(|set| pod.controller() == Some(&set.uid)) {
            add(&POD, pod, &for_pods);
        }
    }
    for set in sets {
        add(&REPLICA_SET, set, changes);
    }
    Ok(found)
}

async fn list(api: &Api, kind: &Kind, namespace: &str) -> Result<Vec<DependentMetadata>, ApiError> {
    let items = api.list(&Query { namespace: namespace.into(), ..Query::metadata(kind.clone()) }).await?;
    Ok(items
        .iter()
        .filter_map(|json| serde_json::from_slice::<Dependent>(json).ok())
        .map(|item| item.metadata)
        .collect())
}
