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
    /// Where it is filed. A HelmRelease that it matches has exactly one of these.
    marks: BTreeSet<Mark>,
}

/// Something that is true of a HelmRelease, and quick to look up.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
enum Mark {
    Label { key: String, value: String },
    Namespace(String),
    HasLabel(String),
    Any,
}

#[derive(Clone, Debug, Default)]
pub struct WaitRules {
    by_mark: HashMap<Mark, Vec<Arc<MergedWaitRule>>>,
    by_policy: HashMap<String, Vec<Arc<MergedWaitRule>>>,
}

impl WaitRules {
    /// `selector` is that of `rule`, parsed.
    pub fn add(&mut self, policy: &str, position: usize, rule: &WaitRule, selector: Selector) {
        // Many rules can share one label, such as an environment, so take the least crowded place.
        let crowd = |marks: &BTreeSet<Mark>| -> usize {
            marks.iter().filter_map(|mark| self.by_mark.get(mark)).map(Vec::len).sum()
        };
        let marks = requirements(rule).into_iter().min_by_key(crowd).unwrap_or_else(|| [Mark::Any].into());
        let namespaces = rule.namespaces.iter().cloned().collect();
        let rule = Arc::new(MergedWaitRule {
            policy: policy.into(),
            position,
            wait: rule.wait,
            selector,
            namespaces,
            marks,
        });
        for mark in &rule.marks {
            self.by_mark.entry(mark.clone()).or_default().push(rule.clone());
        }
        self.by_policy.entry(policy.into()).or_default().push(rule);
    }

    pub fn remove(&mut self, policy: &str) {
        let rules = self.by_policy.remove(policy).unwrap_or_default();
        for mark in rules.iter().flat_map(|rule| &rule.marks).collect::<BTreeSet<_>>() {
            if let Some(filed) = self.by_mark.get_mut(mark) {
                filed.retain(|rule| rule.policy != policy);
                if filed.is_empty() {
                    self.by_mark.remove(mark);
                }
            }
        }
    }

    pub fn is_empty(&self) -> bool {
        self.by_policy.is_empty()
    }

    /// Ordered by policy and position, so that every replica words its answers alike.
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
            [Mark::Label { key: key.clone(), value: value.clone() }, Mark::HasLabel(key.clone())]
        });
        let marks = of_labels.chain([Mark::Namespace(namespace.into()), Mark::Any]);
        marks.filter_map(|mark| self.by_mark.get(&mark)).flatten().map(|rule| &**rule).collect()
    }
}

/// Each thing that `rule` requires, as the marks of which a HelmRelease must have one.
fn requirements(rule: &WaitRule) -> Vec<BTreeSet<Mark>> {
    let label = |key: &String, value: &String| Mark::Label { key: key.clone(), value: value.clone() };
    let mut all: Vec<BTreeSet<Mark>> =
        rule.selector.match_labels.iter().flatten().map(|(key, value)| [label(key, value)].into()).collect();
    for term in rule.selector.match_expressions.iter().flatten() {
        match &*term.operator {
            "In" => all.push(term.values.iter().flatten().map(|value| label(&term.key, value)).collect()),
            "Exists" => all.push([Mark::HasLabel(term.key.clone())].into()),
            _ => {}
        }
    }
    if !rule.namespaces.is_empty() {
        all.push(rule.namespaces.iter().cloned().map(Mark::Namespace).collect());
    }
    all
}
