//! Plans the fixes for a chart's CRDs: applying one from `crds/`, and repairing the managedFields of its objects.

use serde_json::{Value, json};

use super::{
    Plan,
    crd_write::CrdWrite,
    object::{ObjectChange, managers_of},
};
use crate::{
    model::{
        crd::Definition,
        object::{Live, ObjectKey},
    },
    simulate::{
        World,
        helm::{Deploy, DropManagers},
    },
};

impl Plan {
    pub(super) fn apply_crd(&mut self, world: &World, deploy: &Deploy, key: &ObjectKey) {
        let Some(crd) = deploy.next_object(key) else { return };
        let Some(body) = crd.written(None) else { return };
        let Some(kind) = crd.defines() else { return };
        let live = world.get(key);
        let previous = live.map(Live::value);
        let new = match &previous {
            Some(previous) => Definition(&body).over(previous),
            None => body,
        };
        // An install by Helm 4 applies the CRD again, and must not conflict with its earlier field managers.
        let helm_applies_crd = deploy.current().is_none() && deploy.options.program.updates_crds;
        let drop_managers = if helm_applies_crd { DropManagers::AllButHelm } else { DropManagers::None };
        let managers = live.map(|live| kept_managers(live, drop_managers)).unwrap_or_default();
        self.track_release(world, &deploy.release);
        self.crds.push(CrdWrite::new(key.clone(), kind, previous, new, managers));
    }

    /// Gives each entry of the object's managedFields a version that its CRD has both now and after the deploy.
    pub(super) fn rewrite_managed_fields(&mut self, world: &World, deploy: &Deploy, key: &ObjectKey) {
        let Some(live) = world.get(key) else { return };
        let Some(resource) = world.setup.discovery.get(&key.kind()) else { return };
        let next_crd = deploy.next.iter().find(|crd| crd.defines().as_ref() == Some(&resource.kind));
        let next_crd = next_crd.and_then(|crd| crd.body()).map(Definition);
        let survives_deploy = |version: &str| {
            world.setup.discovery.serves(&resource.kind, version)
                && next_crd.is_none_or(|crd| crd.version(version).is_some())
        };
        let in_chart = deploy.next_object(key).map(|object| object.api_version().to_owned());
        let served = resource.versions.iter().map(|version| format!("{}/{version}", key.group()));
        let Some(successor) = in_chart.into_iter().chain(served).find(|version| survives_deploy(version))
        else {
            return;
        };

        self.track_release(world, &deploy.release);
        if !self.is_changing(key) {
            self.changes.push(ObjectChange::new(live, Vec::new(), DropManagers::None));
        }
        let Some(change) = self.changes.iter_mut().find(|change| change.key() == key) else { return };
        let mut kept = kept_managers(live, change.drop_managers);
        for entry in &mut kept {
            if !entry.get("apiVersion").and_then(Value::as_str).is_some_and(survives_deploy) {
                json_patch::merge(entry, &json!({"apiVersion": successor}));
            }
        }
        change.managers = if kept.is_empty() { None } else { Some(kept) };
    }
}

/// The entries of the object's managedFields that `drop_managers` leaves.
fn kept_managers(live: &Live, drop_managers: DropManagers) -> Vec<Value> {
    let object = live.object();
    let entries = object.metadata.managers().iter().zip(managers_of(&live.value()));
    entries.filter(|(manager, _)| !drop_managers.drops(manager)).map(|(_, entry)| entry).collect()
}
