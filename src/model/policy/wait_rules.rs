//! The wait rules of all policies, indexed so that a HelmRelease is tested only against those that may match.

use std::{
    collections::{BTreeMap, BTreeSet, HashMap},
    sync::Arc,
};

use kube::core::{Selector, SelectorExt};

use super::{Wait, WaitRule};

#[derive(Debug)]
pub struct MergedWaitRule {
    pub policy: String,
    pub position: usize,
    pub wait: Wait,
    selector: Selector,
    namespaces: BTreeSet<String>,
    /// The keys under which the rule is indexed. A HelmRelease that the rule matches has exactly one of them.
    index_keys: BTreeSet<IndexKey>,
}

/// Something that is true of a HelmRelease, and quick to look up.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
enum IndexKey {
    Label { key: String, value: String },
    Namespace(String),
    HasLabel(String),
    Any,
}

#[derive(Clone, Debug, Default)]
pub struct WaitRules {
    by_index_key: HashMap<IndexKey, Vec<Arc<MergedWaitRule>>>,
    by_policy: HashMap<String, Vec<Arc<MergedWaitRule>>>,
}

impl WaitRules {
    /// `selector` is the parsed selector of `rule`.
    pub fn add(&mut self, policy: &str, position: usize, rule: &WaitRule, selector: Selector) {
        // Many rules can share one label, such as an environment. So the rule is indexed by the requirement that the
        // fewest other rules share.
        let rules_sharing = |index_keys: &BTreeSet<IndexKey>| -> usize {
            index_keys.iter().filter_map(|index_key| self.by_index_key.get(index_key)).map(Vec::len).sum()
        };
        let index_keys = requirements(rule)
            .into_iter()
            .min_by_key(rules_sharing)
            .unwrap_or_else(|| [IndexKey::Any].into());
        let namespaces = rule.namespaces.iter().cloned().collect();
        let rule = Arc::new(MergedWaitRule {
            policy: policy.into(),
            position,
            wait: rule.wait,
            selector,
            namespaces,
            index_keys,
        });
        for index_key in &rule.index_keys {
            self.by_index_key.entry(index_key.clone()).or_default().push(rule.clone());
        }
        self.by_policy.entry(policy.into()).or_default().push(rule);
    }

    pub fn remove(&mut self, policy: &str) {
        let rules = self.by_policy.remove(policy).unwrap_or_default();
        for index_key in rules.iter().flat_map(|rule| &rule.index_keys).collect::<BTreeSet<_>>() {
            if let Some(indexed) = self.by_index_key.get_mut(index_key) {
                indexed.retain(|rule| rule.policy != policy);
                if indexed.is_empty() {
                    self.by_index_key.remove(index_key);
                }
            }
        }
    }

    pub fn is_empty(&self) -> bool {
        self.by_policy.is_empty()
    }

    /// The rules that match a HelmRelease. They are ordered by policy and position, so that every replica gives the
    /// same message.
    pub fn matching(&self, namespace: &str, labels: &BTreeMap<String, String>) -> Vec<&MergedWaitRule> {
        let mut rules = self.candidates(namespace, labels);
        rules.retain(|rule| {
            (rule.namespaces.is_empty() || rule.namespaces.contains(namespace))
                && rule.selector.matches(labels)
        });
        rules.sort_by_key(|rule| (&rule.policy, rule.position));
        rules
    }

    pub(super) fn candidates(
        &self,
        namespace: &str,
        labels: &BTreeMap<String, String>,
    ) -> Vec<&MergedWaitRule> {
        if self.is_empty() {
            return Vec::new();
        }
        let of_labels = labels.iter().flat_map(|(key, value)| {
            [IndexKey::Label { key: key.clone(), value: value.clone() }, IndexKey::HasLabel(key.clone())]
        });
        let index_keys = of_labels.chain([IndexKey::Namespace(namespace.into()), IndexKey::Any]);
        index_keys
            .filter_map(|index_key| self.by_index_key.get(&index_key))
            .flatten()
            .map(|rule| &**rule)
            .collect()
    }
}

/// Each requirement of `rule`, as a set of keys. A HelmRelease meets the requirement if it has one of those keys.
fn requirements(rule: &WaitRule) -> Vec<BTreeSet<IndexKey>> {
    let label = |key: &String, value: &String| IndexKey::Label { key: key.clone(), value: value.clone() };
    let mut all: Vec<BTreeSet<IndexKey>> =
        rule.selector.match_labels.iter().flatten().map(|(key, value)| [label(key, value)].into()).collect();
    for term in rule.selector.match_expressions.iter().flatten() {
        match &*term.operator {
            "In" => all.push(term.values.iter().flatten().map(|value| label(&term.key, value)).collect()),
            "Exists" => all.push([IndexKey::HasLabel(term.key.clone())].into()),
            _ => {}
        }
    }
    if !rule.namespaces.is_empty() {
        all.push(rule.namespaces.iter().cloned().map(IndexKey::Namespace).collect());
    }
    all
}
