//! The one cache that all rules share. It is synchronous and does no I/O.

use std::collections::{BTreeMap, BTreeSet, HashSet};

use super::{
    Active, Contents, Definition, History, NamespaceFacts, Objects, Placement, Releases, Topic, Update,
    remembered::{Remembered, RememberedClaims, Uninstall},
};
use crate::{
    clock::{self, Millis},
    helm::{HistoryId, Listing, RecordError, RecordHead, Status},
    object::{CONFIG_MAP, DEFINITION, HELM_RELEASE, NAMESPACE, ObjectKey, POLICY},
    policy::{OwnershipPolicy, Policies},
    settings::{Mode, Rule, Settings},
};

/// Room for over 200,000 objects with ordinary names.
const MAX_NAMESPACE_WEIGHT: usize = 32 << 20;
const REMEMBERED_PREFIX: &str = "titledeed-remembered-";

#[derive(Debug)]
pub struct Index {
    pub settings: Settings,
    pub releases: Releases,
    pub objects: Objects,
    pub remembered: RememberedClaims,
    /// Read through [`super::View::policies`], which prefers a live read.
    pub(super) merged: Policies,
    pub policies: BTreeMap<String, OwnershipPolicy>,
    pub definitions: BTreeMap<String, Definition>,
    /// Where a command was not allowed to list records. A release there may well exist.
    pub unread_namespaces: BTreeSet<String>,
    /// Only those of which something is true.
    namespaces: BTreeMap<String, NamespaceFacts>,
}

impl Index {
    pub fn new(settings: Settings) -> Self {
        Self {
            settings,
            releases: Releases::default(),
            objects: Objects::default(),
            remembered: RememberedClaims::default(),
            merged: Policies::default(),
            policies: BTreeMap::new(),
            definitions: BTreeMap::new(),
            unread_namespaces: BTreeSet::new(),
            namespaces: BTreeMap::new(),
        }
    }

    pub fn namespace(&self, name: &str) -> NamespaceFacts {
        self.namespaces.get(name).copied().unwrap_or_default()
    }

    pub fn is_paused(&self) -> bool {
        self.namespace(&self.settings.own_namespace).paused
    }

    /// Whether `rule` only reports what it would do.
    pub fn audits(&self, rule: Rule) -> bool {
        self.settings.mode == Mode::Audit || self.settings.audit_rules.contains(&rule) || self.is_paused()
    }

    pub fn excludes(&self, key: &ObjectKey) -> bool {
        let home = key.home();
        !home.is_empty()
            && (home == self.settings.own_namespace
                || self.settings.exclude_namespaces.iter().any(|excluded| excluded == home)
                || self.namespace(home).excluded)
    }

    /// The ConfigMap that holds the remembered claims on objects in `namespace`.
    pub fn remembered_key(&self, namespace: &str) -> ObjectKey {
        CONFIG_MAP.key(&self.settings.own_namespace, &format!("{REMEMBERED_PREFIX}{namespace}"))
    }

    /// Refuses a listing once its namespace has had its share of memory. Without that, anyone who can write
    /// Secrets could fill ours, and new ClusterIssuers are refused while we are down.
    pub fn admit(&self, head: &RecordHead, listing: Listing) -> Result<Listing, RecordError> {
        let namespace = head.history.namespace();
        let replaced =
            self.releases.get(&head.history).and_then(|history| history.get(head.number)?.listing());
        let weight = (self.releases.weight(namespace) + listing.weight())
            .saturating_sub(replaced.map_or(0, |old| old.weight()));
        if weight > MAX_NAMESPACE_WEIGHT && !self.settings.trusts(namespace) {
            Err(RecordError::NamespaceFull)
        } else {
            Ok(listing)
        }
    }

    /// Returns false if the rules would see no difference.
    pub fn put(&mut self, key: ObjectKey, item: Update, now: Millis) -> bool {
        let name = key.name().to_owned();
        match item {
            Update::Object { facts, selected, version } => {
                return self.objects.put(self.releases.shared(key), facts, selected, version);
            }
            Update::Record(head, contents) => self.put_record(head, contents, now),
            Update::Policy(policy) => {
                self.policies.insert(name, *policy);
                self.merge_policies();
            }
            Update::Definition(definition) => drop(self.definitions.insert(name, definition)),
            Update::Namespace(facts) if facts == NamespaceFacts::default() => {
                return self.namespaces.remove(&name).is_some();
            }
            Update::Namespace(facts) => drop(self.namespaces.insert(name, facts)),
            Update::Remembered(uninstalls) => self.set_remembered(&key, Some(uninstalls)),
        }
        true
    }

    pub fn remove(&mut self, topic: &Topic, key: &ObjectKey, now: Millis) {
        match topic {
            Topic::Records(_) => {
                let Some((id, number)) = HistoryId::of_record(key) else { return };
                // The purge that ends an uninstall. Otherwise it is history pruning, or a deletion by hand.
                if self.releases.get(&id).is_some_and(History::is_uninstalling) {
                    self.remember(&id, now);
                }
                self.edit_history(&id, |history| history.retain(|other| other != number));
            }
            Topic::Policies => {
                self.policies.remove(key.name());
                self.merge_policies();
            }
            Topic::Definitions => drop(self.definitions.remove(key.name())),
            Topic::Namespaces => drop(self.namespaces.remove(key.name())),
            Topic::Remembered => self.set_remembered(key, None),
            Topic::Objects(_) => self.objects.remove(key, self.releases.listing(key).next().is_some()),
        }
    }

    /// Ends a relist, which reports no deletions: whatever it did not include is gone. Returns whether anything was.
    pub fn retain(&mut self, topic: &Topic, listed: &HashSet<ObjectKey>, now: Millis) -> bool {
        let gone = |key: &ObjectKey| !listed.contains(key);
        let gone: Vec<ObjectKey> = match topic {
            Topic::Records(driver) => (self.releases.iter().filter(|(id, _)| id.driver() == *driver))
                .flat_map(|(id, history)| {
                    history.revisions().iter().map(|revision| id.record(revision.number))
                })
                .filter(gone)
                .collect(),
            Topic::Policies => self.policies.keys().map(|name| POLICY.key("", name)).filter(gone).collect(),
            Topic::Definitions => {
                self.definitions.keys().map(|name| DEFINITION.key("", name)).filter(gone).collect()
            }
            Topic::Namespaces => {
                self.namespaces.keys().map(|name| NAMESPACE.key("", name)).filter(gone).collect()
            }
            Topic::Remembered => {
                self.remembered.namespaces().iter().map(|ns| self.remembered_key(ns)).filter(gone).collect()
            }
            Topic::Objects(kind) => {
                self.objects.of_kind(kind).map(|(key, _)| key.clone()).filter(gone).collect()
            }
        };
        gone.iter().for_each(|key| self.remove(topic, key, now));
        !gone.is_empty()
    }

    pub fn expired(&self, uninstall: &Uninstall, now: Millis) -> bool {
        now.saturating_sub(uninstall.at) >= clock::millis(self.settings.remember)
    }

    fn merge_policies(&mut self) {
        self.merged =
            Policies::merge(self.policies.iter().map(|(name, policy)| (name.as_str(), &policy.spec)));
    }

    fn set_remembered(&mut self, key: &ObjectKey, uninstalls: Option<Vec<Uninstall>>) {
        if let Some(namespace) = key.name().strip_prefix(REMEMBERED_PREFIX) {
            self.remembered.set_stored(namespace, uninstalls);
        }
    }

    fn put_record(&mut self, head: RecordHead, contents: Contents, now: Millis) {
        let id = head.history.clone();
        let before = self.releases.get(&id).and_then(|history| history.get(head.number));
        // Only a change that we witness: a release first seen uninstalled may have gone long ago.
        if matches!(head.status, Status::Uninstalling | Status::Uninstalled)
            && before.is_some_and(|before| before.status != head.status)
        {
            self.remember(&id, now);
        }
        self.edit_history(&id, |history| history.put(head, contents));
    }

    fn edit_history(&mut self, id: &HistoryId, change: impl FnOnce(&mut History)) {
        for listing in self.releases.edit(id, change) {
            for key in
                listing.objects.iter().flat_map(|listed| [listed.key.clone(), listed.key.cluster_scoped()])
            {
                let is_evidence = self.objects.get(&key).is_some_and(|seen| !seen.exists);
                if is_evidence && self.releases.listing(&key).next().is_none() {
                    self.objects.remove(&key, false);
                }
            }
        }
    }

    /// Notes the claims that a release holds now, as of now.
    fn remember(&mut self, id: &HistoryId, now: Millis) {
        let deployed = self.releases.get(id).and_then(History::deployed);
        let Some(Active { listing, .. }) = deployed.filter(|_| !self.settings.remember.is_zero()) else {
            return;
        };
        let mut by_namespace = BTreeMap::<&str, Vec<Remembered>>::new();
        for listed in &listing.objects {
            let key = &listed.key;
            if listed.hook || !(key.is(&CONFIG_MAP) || key.is(&HELM_RELEASE)) || self.excludes(key) {
                continue;
            }
            let placement = self.placement(id, &listing.release, key);
            let was_its_own = match self.objects.get(key).and_then(|seen| seen.facts.annotated_release()) {
                Some(owner) => owner == listing.release && placement > Placement::Shadowed,
                None => placement == Placement::Authoritative,
            };
            if was_its_own {
                let [group, kind, name] = [key.group(), key.kind_name(), key.name()].map(Into::into);
                by_namespace.entry(key.namespace()).or_default().push(Remembered {
                    group,
                    kind,
                    name,
                    keep: listed.keep,
                });
            }
        }
        for (namespace, objects) in by_namespace {
            self.remembered.add(namespace, Uninstall { release: listing.release.clone(), at: now, objects });
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::{
        helm::{Driver, Listed},
        object::Identity,
    };

    #[test]
    fn one_namespace_cannot_fill_the_cache() {
        let mut index = Index::new(crate::testing::settings(&[]));
        let head = |namespace, number| {
            let history = HistoryId::new(Driver::Secret, namespace, "web");
            RecordHead { history, number, status: Status::Failed, resource_version: "".into(), created_at: 0 }
        };
        let listed = Listed::plain(CONFIG_MAP.key("ui", &"a".repeat(1 << 20)));
        let add = |index: &mut Index, head: RecordHead| {
            let listing = Listing::new(Identity::new("ui", "web"), vec![listed.clone(); 20]);
            let admitted = index.admit(&head, listing);
            let error = admitted.as_ref().err().copied();
            index.put(head.history.record(head.number), Update::Record(head, admitted.into()), 0);
            error
        };
        let heads = [
            ("tenant", 1),
            ("tenant", 1),
            ("tenant", 2),
            ("other", 1),
            ("flux-system", 1),
            ("flux-system", 2),
        ];
        let errors = heads.map(|(namespace, number)| add(&mut index, head(namespace, number)));
        assert_eq!(errors, [None, None, Some(RecordError::NamespaceFull), None, None, None]);

        index.remove(&Topic::Records(Driver::Secret), &head("tenant", 1).history.record(1), 0);
        assert_eq!(add(&mut index, head("tenant", 3)), None);
    }
}
