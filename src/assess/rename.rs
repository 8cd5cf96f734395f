//! The data that a renamed release leaves with its old name, whose uninstall would then delete it.

use std::collections::BTreeSet;

use super::{assessment::Assessor, handover::Handover};
use crate::{
    findings::{Code, Finding},
    model::{object::ObjectKey, ownership, text},
    simulate::{
        World,
        helm::{Action, Deploy},
    },
};

impl Deploy {
    /// What the uninstall of the release of `--take-from` still deletes after the handover.
    pub fn left_with_former(&self, world: &World) -> BTreeSet<ObjectKey> {
        let id = self.take_from.as_ref().and_then(|from| ownership::history_of(&world.view, from));
        let mut left = id.map(|id| world.deleted_by_uninstall(&id)).unwrap_or_default();
        left.retain(|key| !self.takes_over(world, key));
        left
    }
}

impl Assessor<'_> {
    pub(super) fn data_left_with_former(&self) -> Vec<Finding> {
        let Self { world, deploy, forecast, .. } = self;
        let Some(from) = &deploy.take_from else { return Vec::new() };
        let left = deploy.left_with_former(world);
        let followers = world.followers(&left, true);
        let handover = Handover { deploy: Some(deploy), ..Handover::default() };
        // In a split, the old release lives on with its data. In a rename, the chart creates the same objects again.
        let is_rename = !deploy.templates().any(|object| deploy.takes_over(world, object.key()))
            || left.iter().all(|key| handover.has_successor(key, from));
        let creates_same_kind = |key: &ObjectKey| {
            forecast.steps.iter().any(|(new, action)| *action == Action::Create && new.is(&key.kind()))
        };

        let mut found = Vec::new();
        for key in left.iter().filter(|key| is_rename || creates_same_kind(key)) {
            // The handover itself reports a Namespace, CRD or owner that would take the handed-over objects along.
            let owned = followers.iter().filter(|(follower, leaders)| {
                leaders.contains(key) && !left.contains(follower) && world.holds_data(follower)
            });
            let owned: Vec<_> = owned.map(|(follower, _)| follower).collect();
            let takes_others = followers
                .iter()
                .any(|(follower, leaders)| leaders.contains(key) && deploy.takes_over(world, follower));
            if takes_others || (!world.holds_data(key) && owned.is_empty()) {
                continue;
            }
            let contents = if owned.is_empty() { "its data".into() } else { text::first_few(owned) };
            let why = format!(
                "stays in release {from}, whose uninstall deletes it with {contents}; to hand it to release {}, give it \
                 the same name in the chart, as with fullnameOverride; to keep it outside Helm, first run: {}",
                deploy.release,
                world.setup.commands.hand_over(key, None)
            );
            found.push(Finding::on(Code::DeletesData, key, why).of_release(from));
        }
        found
    }
}
