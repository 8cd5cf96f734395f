//! The one cache that all rules share. It is synchronous and does no I/O.

use std::{
    collections::{BTreeMap, BTreeSet},
    sync::Arc,
};

use super::{
    Active, ApplicationDefinition, Contents, History, IndexChange, NamespaceFacts, Objects, Placement,
    Releases, Topic, Update,
    remembered::{Remembered, RememberedClaims, Uninstall},
};
use crate::model::{
    clock::{self, Millis},
    helm::{HistoryId, Listing, RecordError, RecordHead, Status},
    object::{CONFIG_MAP, DEFINITION, HELM_RELEASE, NAMESPACE, ObjectKey, POLICY, ReleaseId},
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
    pub definitions: BTreeMap<String, ApplicationDefinition>,
    /// Where a command was not allowed to list records. A release there may well exist.
    pub unread_namespaces: BTreeSet<String>,
    /// Only the namespaces that are excluded, paused or terminating.
    namespaces: BTreeMap<String, NamespaceFacts>,
    /// Collected only while a cache with subscribers is changing the index.
    pub(super) changes: Option<Vec<IndexChange>>,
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
            changes: None,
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

    /// Whether the delete guard judges the object. Unlike the other rules, it covers kube-system by default.
    pub fn guards_deletion(&self, key: &ObjectKey) -> bool {
        let home = key.home();
        let is_system = home == "kube-system" && home != self.settings.own_namespace;
        !self.excludes(key) || (is_system && !self.namespace(home).excluded)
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

    pub fn put(&mut self, key: ObjectKey, item: Update, now: Millis) {
        match item {
            Update::Object { mut facts, selected, version } => {
                // As with records, no tenant may fill our memory.
                facts.inventory.take_if(|inventory| {
                    self.objects.weight_beside(&key) + inventory.weight() > MAX_NAMESPACE_WEIGHT
                        && !self.settings.trusts(key.namespace())
                });
                let key = self.releases.shared(key);
                if self.objects.put(key.clone(), *facts, selected, version) {
                    self.note([IndexChange::Object(key)]);
                }
            }
            Update::Record(head, contents) => self.put_record(head, contents, now),
            Update::Policy(policy) => self.set_policy(key.name(), Some(*policy)),
            Update::Definition(definition) => self.set_definition(key.name(), Some(definition)),
            Update::Namespace(facts) => self.set_namespace(key.name(), facts),
            Update::Remembered(uninstalls) => self.set_remembered(&key, Some(uninstalls)),
        }
    }

    pub fn remove(&mut self, topic: &Topic, key: &ObjectKey, now: Millis) {
        match topic {
            Topic::Records(_) => {
                let Some((id, number)) = HistoryId::of_record(key) else { return };
                // An uninstall ends by deleting the records. Any other deletion is history pruning, or done by hand.
                if self.releases.get(&id).is_some_and(History::is_uninstalling) {
                    self.remember(&id, now);
                }
                self.edit_history(&id, |history| history.retain(|other| other != number));
            }
            Topic::Policies => self.set_policy(key.name(), None),
            Topic::Definitions => self.set_definition(key.name(), None),
            Topic::Namespaces => self.set_namespace(key.name(), NamespaceFacts::default()),
            Topic::Remembered => self.set_remembered(key, None),
            Topic::Objects(_) => {
                self.objects.remove(key, self.releases.is_listed(key));
                self.note([IndexChange::Object(key.clone())]);
            }
        }
    }

    /// The key of each object that has come from `topic`.
    pub fn keys<'a>(&'a self, topic: &'a Topic) -> Box<dyn Iterator<Item = ObjectKey> + 'a> {
        match topic {
            Topic::Records(driver) => {
                let histories = self.releases.iter().filter(|(id, _)| id.driver() == *driver);
                Box::new(histories.flat_map(|(id, history)| {
                    history.revisions().iter().map(|revision| id.record(revision.number))
                }))
            }
            Topic::Policies => Box::new(self.policies.keys().map(|name| POLICY.key("", name))),
            Topic::Definitions => Box::new(self.definitions.keys().map(|name| DEFINITION.key("", name))),
            Topic::Namespaces => Box::new(self.namespaces.keys().map(|name| NAMESPACE.key("", name))),
            Topic::Remembered => {
                let namespaces = self.remembered.namespaces().into_iter();
                let stored = namespaces.filter(|namespace| self.remembered.stored(namespace).is_some());
                Box::new(stored.map(|namespace| self.remembered_key(namespace)))
            }
            Topic::Objects(kind) => Box::new(self.objects.of_kind(kind).map(|(key, _)| key.clone())),
        }
    }

    /// Where the history `id` is stored, in relation to its release and to the object `key` that it lists.
    pub fn placement(&self, id: &HistoryId, release: &ReleaseId, key: &ObjectKey) -> Placement {
        let own_placement = |id: &HistoryId| match id.namespace() {
            storage if storage == key.namespace() || self.settings.trusts(storage) => {
                Placement::Authoritative
            }
            storage if storage == &*release.namespace => Placement::ReleaseNamespace,
            _ => Placement::Elsewhere,
        };
        match own_placement(id) {
            Placement::Elsewhere
                if self.releases.named(release).any(|other| own_placement(other) > Placement::Elsewhere) =>
            {
                Placement::Shadowed
            }
            placement => placement,
        }
    }

    pub fn expired(&self, uninstall: &Uninstall, now: Millis) -> bool {
        now.saturating_sub(uninstall.at) >= clock::millis(self.settings.remember)
    }

    fn note(&mut self, changes: impl IntoIterator<Item = IndexChange>) {
        if let Some(noted) = &mut self.changes {
            noted.extend(changes);
        }
    }

    fn set_policy(&mut self, name: &str, policy: Option<OwnershipPolicy>) {
        let before = self.policies.remove(name);
        let old = before.as_ref().map(|policy| &policy.spec);
        let new = policy.as_ref().map(|policy| &policy.spec);
        // Most updates are of the status alone.
        if old != new {
            if let Some(spec) = old {
                self.merged.remove(name, spec);
            }
            if let Some(spec) = new {
                self.merged.add(name, spec);
            }
            for spec in [old, new].into_iter().flatten() {
                self.note(spec.keys().map(IndexChange::Object));
                if !spec.wait_rules.is_empty() {
                    self.note([IndexChange::WaitSources]);
                }
            }
        }
        self.policies.extend(policy.map(|policy| (name.into(), policy)));
        self.note([IndexChange::Policies]);
    }

    fn set_definition(&mut self, name: &str, definition: Option<ApplicationDefinition>) {
        if self.definitions.remove(name) != definition {
            self.note([IndexChange::WaitSources]);
        }
        self.definitions.extend(definition.map(|definition| (name.into(), definition)));
    }

    fn set_namespace(&mut self, name: &str, facts: NamespaceFacts) {
        if self.namespaces.remove(name).unwrap_or_default() != facts {
            self.note([IndexChange::Namespace(name.into())]);
        }
        if facts != NamespaceFacts::default() {
            self.namespaces.insert(name.into(), facts);
        }
    }

    fn set_remembered(&mut self, key: &ObjectKey, uninstalls: Option<Vec<Uninstall>>) {
        if let Some(namespace) = key.name().strip_prefix(REMEMBERED_PREFIX) {
            self.remembered.set_stored(namespace, uninstalls);
            self.note([IndexChange::Remembered(namespace.into())]);
        }
    }

    fn put_record(&mut self, head: RecordHead, mut contents: Contents, now: Millis) {
        let id = head.history.clone();
        let before = self.releases.get(&id).and_then(|history| history.get(head.number));
        // Only an uninstall that we see begin or end counts. A release first seen uninstalled may have gone long ago.
        if matches!(head.status, Status::Uninstalling | Status::Uninstalled)
            && before.is_some_and(|before| before.status != head.status)
        {
            self.remember(&id, now);
        }
        // One allocation serves an object and every listing of it, whichever arrives first.
        if let Contents::Read(listing) = &mut contents
            && let Some(listing) = Arc::get_mut(listing)
        {
            for listed in &mut listing.objects {
                if let Some(shared) = self.objects.shared(&listed.key) {
                    listed.key = shared.clone();
                }
            }
        }
        self.edit_history(&id, |history| history.put(head, contents));
    }

    fn edit_history(&mut self, id: &HistoryId, change: impl FnOnce(&mut History)) {
        let edited = self.releases.edit(id, change);
        let listings = edited.before.iter().chain(&edited.after);
        self.note(listings.map(|listing| IndexChange::Release(listing.release.clone())));
        for listed in edited.ended().flat_map(|listing| &listing.objects) {
            if edited.after.iter().any(|listing| listing.find(&listed.key).is_some()) {
                continue;
            }
            // A deleted object is kept as evidence of its owner only while some release lists it.
            for key in [listed.key.clone(), listed.key.cluster_scoped()] {
                let is_evidence = self.objects.get(&key).is_some_and(|seen| !seen.exists);
                if is_evidence && !self.releases.is_listed(&key) {
                    self.objects.remove(&key, false);
                }
            }
            self.note([IndexChange::Object(listed.key.clone())]);
        }
    }

    /// Remembers what a release that is being uninstalled owns.
    fn remember(&mut self, id: &HistoryId, now: Millis) {
        if self.settings.remember.is_zero() {
            return;
        }
        let Some(Active { listing, .. }) = self.releases.get(id).and_then(History::deployed) else { return };
        let mut by_namespace = BTreeMap::<String, Vec<Remembered>>::new();
        for listed in &listing.objects {
            let key = &listed.key;
            if listed.is_hook() || !(key.is(&CONFIG_MAP) || key.is(&HELM_RELEASE)) || self.excludes(key) {
                continue;
            }
            let placement = self.placement(id, &listing.release, key);
            let was_its_own = match self.objects.get(key).and_then(|seen| seen.facts.annotated_release()) {
                Some(owner) => owner == listing.release && placement > Placement::Shadowed,
                None => placement == Placement::Authoritative,
            };
            if was_its_own {
                by_namespace.entry(key.namespace().into()).or_default().push(Remembered {
                    group: key.group().into(),
                    kind: key.kind_name().into(),
                    name: key.name().into(),
                    keep: listed.keep.is_asked,
                });
            }
        }
        let listing = listing.clone();
        for (namespace, objects) in by_namespace {
            self.note([IndexChange::Remembered(namespace.clone())]);
            self.remembered.add(&namespace, Uninstall { release: listing.release.clone(), at: now, objects });
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::model::{helm::Driver, manifest::ManifestObject};

    #[test]
    fn one_namespace_cannot_fill_the_cache() {
        let mut index = Index::new(crate::testing::settings(&[]));
        let head = |namespace, number| {
            let history = HistoryId::new(Driver::Secret, namespace, "web");
            RecordHead { history, number, status: Status::Failed, resource_version: "".into(), created_at: 0 }
        };
        let listed = ManifestObject::plain(CONFIG_MAP.key("ui", &"a".repeat(1 << 20)));
        let add = |index: &mut Index, head: RecordHead| {
            let listing = Listing::new(ReleaseId::new("ui", "web"), vec![listed.clone(); 20]);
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
