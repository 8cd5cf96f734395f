//! Random charts, each a small change from the one before, as a chart's versions are.

use std::{collections::BTreeMap, fs, path::Path};

use serde_json::json;

use crate::{
    dice::Dice,
    support::{Chart, merged},
    world::{Shape, Slot, World},
};

const HOOK_EVENTS: [&str; 8] = [
    "pre-install,pre-upgrade",
    "post-install,post-upgrade",
    "pre-install,pre-upgrade,pre-rollback,pre-delete",
    "post-install,post-upgrade,post-rollback,post-delete",
    "pre-upgrade,post-upgrade,pre-rollback,post-rollback",
    "pre-install,post-delete",
    "pre-delete",
    "test",
];

const DELETE_POLICIES: [Option<&str>; 6] = [
    None,
    Some("before-hook-creation"),
    Some("hook-succeeded"),
    Some("hook-failed"),
    Some("before-hook-creation,hook-succeeded"),
    Some("hook-succeeded,hook-failed"),
];

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Role {
    Template,
    /// A template with the resource policy `keep`.
    Kept,
    Hook {
        events: &'static str,
        policy: Option<&'static str>,
    },
    InCrds,
}

impl Role {
    fn random(slot: Slot, dice: &mut Dice) -> Self {
        match dice.below(100) {
            0..15 => Self::Kept,
            15..55 if slot == Slot::Crd => Self::InCrds,
            // As a hook it would race with the API server, which starts and stops serving a kind a moment late.
            80.. if slot != Slot::Widget => {
                Self::Hook { events: dice.pick(&HOOK_EVENTS), policy: dice.pick(&DELETE_POLICIES) }
            }
            _ => Self::Template,
        }
    }
}

#[derive(Clone, Default)]
pub struct Contents(pub BTreeMap<Slot, (Role, Shape)>);

impl Contents {
    /// Has each of the story's objects with a chance of `percent`.
    pub fn random(world: &World, percent: usize, dice: &mut Dice) -> Self {
        let item = |slot: &Slot| {
            dice.percent(percent).then(|| (*slot, (Role::random(*slot, dice), Shape::random(dice))))
        };
        Self(world.slots.iter().filter_map(item).collect())
    }

    pub fn changed(&self, world: &World, dice: &mut Dice) -> Self {
        let mut items = self.0.clone();
        for slot in world.slots.iter().copied() {
            let (role, shape) = (Role::random(slot, dice), Shape::random(dice));
            match (items.get_mut(&slot), dice.below(100)) {
                (None, 0..25) => _ = items.insert(slot, (role, shape)),
                (Some(_), 0..15) => _ = items.remove(&slot),
                (Some(item), 15..30) => item.0 = role,
                (Some(item), 30..60) => item.1 = shape,
                _ => {}
            }
        }
        Self(items)
    }

    pub fn role(&self, slot: Slot) -> Option<Role> {
        self.0.get(&slot).map(|(role, _)| *role)
    }

    /// `namespace` is the release's. Objects that go there do not name it, as in most charts.
    pub fn write(&self, world: &World, namespace: &str) -> Chart {
        let (mut templates, mut crds) = (Vec::new(), Vec::new());
        for (slot, (role, shape)) in &self.0 {
            let mut object = world.object(*slot, *shape);
            if object["metadata"]["namespace"] == namespace {
                object = merged(object, json!({"metadata": {"namespace": null}}));
            }
            let annotations = match role {
                Role::Kept => json!({"helm.sh/resource-policy": "keep"}),
                Role::Hook { events, policy } => {
                    json!({"helm.sh/hook": events, "helm.sh/hook-delete-policy": policy})
                }
                Role::Template | Role::InCrds => json!(null),
            };
            let folder = if *role == Role::InCrds { &mut crds } else { &mut templates };
            folder.push(merged(object, json!({"metadata": {"annotations": annotations}})));
        }
        let (chart, files) = (Chart::new(&templates), crds.iter().enumerate());
        let folder = Path::new(chart.path()).join("crds");
        for (index, crd) in files {
            fs::create_dir_all(&folder).unwrap();
            fs::write(folder.join(format!("{index}.yaml")), serde_saphyr::to_string(crd).unwrap()).unwrap();
        }
        chart
    }

    pub fn describe(&self) -> String {
        self.0.iter().map(|(slot, (role, shape))| format!("\n    {slot:?}: {role:?}, {shape:?}")).collect()
    }
}
