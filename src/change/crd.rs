//! Plans the fixes for a chart's CRDs: applying one from `crds/`, and mending the managedFields of its objects.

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
    pub(super) fn apply_crd(&mut self, world: &World, deploy: &Deploy, key: &ObjectKey) -> Option<()> {
        let crd = deploy.shipped(key)?;
        let live = world.get(key);
        let body = crd.written(None)?;
        let previous = live.map(Live::value);
        let new = previous.as_ref().map_or(body.clone(), |previous| Definition(&body).over(previous));
        // An install by Helm 4 applies it again, and must then meet no conflict.
        let is_applied = deploy.current().is_none() && deploy.deployer.program.updates_crds;
        let free = if is_applied { DropManagers::AllButHelm } else { DropManagers::None };
        let object = live.map(Live::object);
        let entries =
            object.iter().flat_map(|it| it.metadata.managers()).zip(previous.iter().flat_map(managers_of));
        let managers = entries.filter(|(it, _)| !free.drops(it)).map(|(_, entry)| entry).collect();
        let write = CrdWrite::new(key.clone(), crd.defines()?, previous, new, managers);
        self.involve(world, &deploy.release);
        self.crds.push(write);
        Some(())
    }

    /// Gives each entry of the object's managedFields a version that its CRD has both now and after the deploy.
    pub(super) fn rewrite_managed_fields(
        &mut self,
        world: &World,
        deploy: &Deploy,
        key: &ObjectKey,
    ) -> Option<()> {
        let live = world.get(key)?;
        let resource = world.setup.discovery.get(&key.kind())?;
        let next_crd = deploy.next.iter().find(|crd| crd.defines().as_ref() == Some(&resource.kind));
        let next_crd = next_crd.and_then(|crd| crd.body()).map(Definition);
        let lasts = |version: &str| {
            world.setup.discovery.serves(&resource.kind, version)
                && next_crd.is_none_or(|crd| crd.version(version).is_some())
        };
        let served = resource.versions.iter().map(|version| format!("{}/{version}", key.group()));
        let charts = deploy.shipped(key).map(|object| object.api_version().to_owned());
        let successor = charts.into_iter().chain(served).find(|version| lasts(version))?;

        self.involve(world, &deploy.release);
        if !self.is_changing(key) {
            self.changes.push(ObjectChange::new(live, Vec::new(), DropManagers::None));
        }
        let change = self.changes.iter_mut().find(|change| change.key() == key)?;
        let object = live.object();
        let entries = object.metadata.managers().iter().zip(managers_of(&live.value()));
        let mut kept: Vec<_> =
            entries.filter(|(manager, _)| !change.free.drops(manager)).map(|(_, entry)| entry).collect();
        for entry in &mut kept {
            if !entry.get("apiVersion").and_then(Value::as_str).is_some_and(lasts) {
                json_patch::merge(entry, &json!({"apiVersion": successor}));
            }
        }
        change.managers = Some(kept).filter(|kept| !kept.is_empty());
        Some(())
    }
}
