//! What the wait rules amount to, from one pass over the HelmReleases that serves every policy.

use std::collections::BTreeMap;

use super::entries::Standing;
use crate::{
    model::{cache::Cache, object::HELM_RELEASE, policy::EntryState},
    rules::wait::{self, WaitSource},
    server::tasks::turns::in_slices,
};

/// The rules of one policy that match a HelmRelease, by position.
pub type Matched = BTreeMap<usize, Standing>;

#[derive(Default)]
pub struct WaitStates(BTreeMap<String, Matched>);

impl WaitStates {
    pub async fn of(cache: &Cache) -> Self {
        let (mut states, mut cursor) = (BTreeMap::<String, Matched>::new(), HELM_RELEASE.first_key());
        in_slices(cache, |view| {
            let (key, seen) = view.index.objects.after(Some(&cursor)).next()?;
            if !key.is(&HELM_RELEASE) || !view.policies().has_wait_rules() {
                return None;
            }
            cursor = key.clone();
            let Some(release) = seen.facts.helm_release.as_ref().filter(|_| !view.index.excludes(key)) else {
                return Some(());
            };
            let rules = view.policies().wait_rules(key.namespace(), &release.labels);
            let state = match rules.first().map(|_| wait::source(view, key, release)) {
                Some(WaitSource::Unclear(cause)) => {
                    Standing::new(EntryState::Conflict, format!("for {key}, {cause}"))
                }
                _ => Standing::new(EntryState::InForce, "matches at least one HelmRelease"),
            };
            for rule in rules {
                let known = states.entry(rule.policy.clone()).or_default().entry(rule.position);
                // The first conflict is the one that is named.
                let known = known.or_insert_with(|| state.clone());
                if known.state != EntryState::Conflict {
                    known.clone_from(&state);
                }
            }
            Some(())
        })
        .await;
        Self(states)
    }

    pub fn of_policy(&self, name: &str) -> Option<&Matched> {
        self.0.get(name)
    }

    /// The policies on which the two disagree.
    pub fn differences<'a>(&'a self, other: &'a Self) -> impl Iterator<Item = &'a str> {
        let names = self.0.keys().chain(other.0.keys()).map(String::as_str);
        names.filter(|name| self.of_policy(name) != other.of_policy(name))
    }
}
