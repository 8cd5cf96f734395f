//! The state of every wait rule, from one pass over the HelmReleases that serves all policies.

use std::{collections::BTreeMap, ops::ControlFlow};

use super::outcome::EntryOutcome;
use crate::{
    model::{
        cache::{Cache, View},
        object::{HELM_RELEASE, HelmRelease, ObjectKey},
        policy::EntryState,
    },
    rules::wait::{self, WaitSource},
    server::tasks::passes::in_slices,
};

/// The rules of one policy that match a HelmRelease, by their position in `waitRules`.
pub type MatchedRules = BTreeMap<usize, EntryOutcome>;

#[derive(Default)]
pub struct WaitRuleStates {
    by_policy: BTreeMap<String, MatchedRules>,
}

impl WaitRuleStates {
    pub async fn of(cache: &Cache) -> Self {
        let mut states = Self::default();
        let mut cursor = HELM_RELEASE.first_key();
        in_slices(cache, |view| {
            let Some((key, seen)) = view.index.objects.after(Some(&cursor)).next() else {
                return ControlFlow::Break(());
            };
            if !key.is(&HELM_RELEASE) || !view.policies().has_wait_rules() {
                return ControlFlow::Break(());
            }
            cursor = key.clone();
            if let Some(release) = &seen.facts.helm_release
                && !view.index.excludes(key)
            {
                states.add(view, key, release);
            }
            ControlFlow::Continue(())
        })
        .await;
        states
    }

    fn add(&mut self, view: &View, key: &ObjectKey, release: &HelmRelease) {
        let rules = view.policies().wait_rules(key.namespace(), &release.labels);
        if rules.is_empty() {
            return;
        }
        let outcome = match wait::source(view, key, release) {
            WaitSource::Unclear(cause) => EntryOutcome::conflict(format!("for {key}, {cause}")),
            _ => EntryOutcome::in_force("matches at least one HelmRelease"),
        };
        for rule in rules {
            let matched = self.by_policy.entry(rule.policy.clone()).or_default();
            // The status names the first conflict.
            let has_conflict =
                matched.get(&rule.position).is_some_and(|known| known.state == EntryState::Conflict);
            if !has_conflict {
                matched.insert(rule.position, outcome.clone());
            }
        }
    }

    pub fn of_policy(&self, name: &str) -> Option<&MatchedRules> {
        self.by_policy.get(name)
    }
}
