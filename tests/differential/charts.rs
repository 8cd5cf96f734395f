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

/// The last is for wide stories.
const DELETE_POLICIES: [Option<&str>; 7] = [
    None,
    Some("before-hook-creation"),
    Some("hook-succeeded"),
    Some("hook-failed"),
    Some("before-hook-creation,hook-succeeded"),
    Some("hook-succeeded,hook-failed"),
    Some(""),
];

/// Turns off the subchart, until an upgrade is given other values.
pub const WITHOUT_SUBCHART: &str = "--set=sub.enabled=false";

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
    fn random(world: &World, slot: Slot, dice: &mut Dice) -> Self {
        let policies = &DELETE_POLICIES[..6 + usize::from(world.is_wide)];
        match dice.below(100) {
            0..15 => Self::Kept,
            15..55 if slot == Slot::Crd => Self::InCrds,
            15..25 if world.is_wide && [Slot::ConfigMap, Slot::ClusterRole].contains(&slot) => Self::InCrds,
            // As hooks these would race with the API server, which notices a CRD or a Namespace a moment late.
            80.. if slot.holder().is_none() && slot != Slot::Namespace => {
                Self::Hook { events: dice.pick(&HOOK_EVENTS), policy: dice.pick(policies) }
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
            dice.percent(percent).then(|| (*slot, (Role::random(world, *slot, dice), Shape::random(dice))))
        };
        Self(world.slots.iter().filter_map(item).collect())
    }

    pub fn changed(&self, world: &World, dice: &mut Dice) -> Self {
        let mut items = self.0.clone();
        for slot in world.slots.iter().copied() {
            let (role, shape) = (Role::random(world, slot, dice), Shape::random(dice));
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

    /// `namespace` is the release's. Objects that go there do not name it, as in most charts. A wide story's
    /// subchart has the objects whose value is 1.
    pub fn write(&self, world: &World, namespace: &str) -> Chart {
        let chart = Chart::new(&[]);
        let write = |name: &str, text: &str| {
            let path = Path::new(chart.path()).join(name);
            fs::create_dir_all(path.parent().unwrap()).unwrap();
            fs::write(path, text).unwrap();
        };
        if world.is_wide {
            let needs = "dependencies: [{name: sub, version: 1.0.0, condition: sub.enabled}]";
            write("Chart.yaml", &format!("apiVersion: v2\nname: test\nversion: 1.0.0\n{needs}\n"));
            write("values.yaml", "global: {large: 1000660000}\n");
            write("charts/sub/Chart.yaml", "apiVersion: v2\nname: sub\nversion: 1.0.0\n");
        }
        for (slot, (role, shape)) in &self.0 {
            let mut object = world.object(*slot, *shape);
            if object["metadata"]["namespace"] == namespace {
                object = merged(object, json!({"metadata": {"namespace": null}}));
            }
            let annotations = match role {
                Role::Kept => json!({"metadata": {"annotations": {"helm.sh/resource-policy": "keep"}}}),
                Role::Hook { events, policy } => {
                    json!({"metadata": {"annotations": {"helm.sh/hook": events, "helm.sh/hook-delete-policy": policy}}})
                }
                Role::Template | Role::InCrds => json!({}),
            };
            let mut yaml = serde_saphyr::to_string(&merged(object, annotations)).unwrap();
            if world.is_wide && *slot == Slot::Deployment {
                // Helm renders this as 1.00066e+09.
                yaml = yaml
                    .replace("\nspec:\n", "\nspec:\n  revisionHistoryLimit: {{ .Values.global.large }}\n");
            }
            let parent = if world.is_wide && shape.value == 1 { "charts/sub/" } else { "" };
            let folder = if *role == Role::InCrds { "crds" } else { "templates" };
            write(&format!("{parent}{folder}/{:02}.yaml", *slot as u8), &yaml);
        }
        chart
    }

    pub fn describe(&self) -> String {
        self.0.iter().map(|(slot, (role, shape))| format!("\n    {slot:?}: {role:?}, {shape:?}")).collect()
    }
}
