//! The objects and releases of one story, and what the cluster says of them.

use std::collections::{BTreeMap, BTreeSet};

use reqwest::Method;
use serde_json::{Value, json};

use crate::support::*;

/// An index into `RELEASES`.
pub type Release = usize;

/// The API version and kind of a custom resource that titledeed knows to hold data.
pub const DATABASE: [&str; 2] = ["postgresql.cnpg.io/v1", "Cluster"];
/// The same for a kind that titledeed has never heard of.
pub const UNKNOWN_DATABASE: [&str; 2] = ["databases.test/v1", "Database"];

/// Each release's name, and which of the two namespaces it is in.
pub const RELEASES: [(&str, usize); 3] = [("one", 0), ("two", 0), ("three", 1)];

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Slot {
    /// In the first or second namespace, as are the claims.
    Settings(usize),
    Claim(usize),
    Volume,
    /// A custom resource of a known data kind, which owns a volume claim.
    Database,
    /// A custom resource of an unknown kind, which owns a volume claim too.
    UnknownDatabase,
    /// A StatefulSet that deletes its volume claims.
    StatefulSet,
    Crd,
    Widget,
    /// A third namespace.
    Namespace,
    Inside,
    OwnSettings(Release),
    OwnClaim(Release),
}

impl Slot {
    pub const SHARED: [Self; 12] = [
        Self::Settings(0),
        Self::Settings(1),
        Self::Claim(0),
        Self::Claim(1),
        Self::Volume,
        Self::Database,
        Self::UnknownDatabase,
        Self::StatefulSet,
        Self::Crd,
        Self::Widget,
        Self::Namespace,
        Self::Inside,
    ];

    pub fn own(release: Release) -> [Self; 2] {
        [Self::OwnSettings(release), Self::OwnClaim(release)]
    }

    fn all() -> impl Iterator<Item = Self> {
        Self::SHARED.into_iter().chain((0..RELEASES.len()).flat_map(Self::own))
    }

    pub fn holds_data(self) -> bool {
        let is_data_kind =
            matches!(self, Self::Claim(_) | Self::OwnClaim(_) | Self::Volume | Self::Crd | Self::Namespace);
        is_data_kind || self.owns_claim()
    }

    pub fn always_fails_closed(self) -> bool {
        self.holds_data() && self != Self::UnknownDatabase
    }

    fn owns_claim(self) -> bool {
        matches!(self, Self::Database | Self::UnknownDatabase | Self::StatefulSet)
    }

    /// The object whose deletion takes this one along.
    pub fn holder(self) -> Option<Self> {
        match self {
            Self::Widget => Some(Self::Crd),
            Self::Inside => Some(Self::Namespace),
            _ => None,
        }
    }
}

pub struct Revision {
    pub number: u64,
    pub status: String,
    pub lists: BTreeSet<Slot>,
    pub uninstall_began: bool,
}

pub struct State {
    pub objects: BTreeMap<Slot, Value>,
    /// For each release, the oldest first.
    pub revisions: [Vec<Revision>; 3],
}

impl State {
    pub fn uid(&self, slot: Slot) -> Option<&str> {
        self.objects.get(&slot)?["metadata"]["uid"].as_str()
    }

    /// A failed rollback supersedes a revision and deploys none in its place, so that one is still in force.
    pub fn deployed(&self, release: Release) -> Option<&Revision> {
        let since_uninstall =
            || self.revisions[release].iter().rev().take_while(|revision| !revision.uninstall_began);
        ["deployed", "superseded"]
            .iter()
            .find_map(|status| since_uninstall().find(|revision| revision.status == *status))
    }

    /// Whether the deployed revision lists it, or a later one that failed. Such a release may run all the same.
    pub fn lists(&self, release: Release, slot: Slot) -> bool {
        let first = self.deployed(release).map_or(0, |deployed| deployed.number);
        let since_uninstall =
            self.revisions[release].iter().rev().take_while(|revision| !revision.uninstall_began);
        since_uninstall
            .filter(|revision| revision.number >= first)
            .any(|revision| revision.lists.contains(&slot))
    }

    pub fn deploys(&self, release: Release, slot: Slot) -> bool {
        self.deployed(release).is_some_and(|revision| revision.lists.contains(&slot))
    }
}

pub struct World<'a> {
    pub cluster: &'a Cluster,
    pub homes: [String; 2],
    /// Both namespaces are in `trustedNamespaces`. Other stories run under the default.
    pub is_trusted: bool,
    name: String,
}

impl<'a> World<'a> {
    pub fn new(cluster: &'a Cluster, seed: u64) -> Self {
        let homes = ["a", "b"].map(|letter| format!("story{seed}-{letter}"));
        homes.iter().for_each(|home| cluster.namespace(home));
        Self { cluster, homes, is_trusted: seed.is_multiple_of(2), name: format!("story{seed}") }
    }

    /// The API group of the story's CRD.
    pub fn group(&self) -> String {
        format!("{}.test", self.name)
    }

    pub fn home(&self, release: Release) -> &str {
        &self.homes[RELEASES[release].1]
    }

    pub fn id(&self, release: Release) -> String {
        format!("{}/{}", self.home(release), RELEASES[release].0)
    }

    pub fn object(&self, slot: Slot) -> Value {
        let name = &self.name;
        let api_version = format!("{}/v1", self.group());
        let with_spec = |object, spec| merged(object, json!({"spec": spec}));
        let modes = ["ReadWriteOnce"];
        let size = json!({"storage": "1Gi"});
        match slot {
            Slot::Settings(home) => config_map(&self.homes[home], "settings"),
            Slot::Claim(home) => pvc(&self.homes[home], "data"),
            Slot::Volume => with_spec(
                object("v1", "PersistentVolume", "", name),
                json!({"accessModes": modes, "capacity": size, "hostPath": {"path": "/data"},
                       "persistentVolumeReclaimPolicy": "Delete"}),
            ),
            Slot::Database => object(DATABASE[0], DATABASE[1], &self.homes[0], "db"),
            Slot::UnknownDatabase => object(UNKNOWN_DATABASE[0], UNKNOWN_DATABASE[1], &self.homes[1], "db"),
            Slot::StatefulSet => claim_deleting_set(&self.homes[1], "set"),
            Slot::Crd => crd(&api_version, "Widget", "Namespaced"),
            Slot::Widget => object(&api_version, "Widget", &self.homes[0], "widget"),
            Slot::Namespace => object("v1", "Namespace", "", name),
            Slot::Inside => config_map(name, "inside"),
            Slot::OwnSettings(release) => config_map(self.home(release), RELEASES[release].0),
            Slot::OwnClaim(release) => pvc(self.home(release), RELEASES[release].0),
        }
    }

    /// Waits until what is being deleted has gone, and a new kind is served.
    pub fn state(&self) -> State {
        let mut objects = BTreeMap::new();
        for slot in Slot::all() {
            if slot.holder().is_none_or(|holder| objects.contains_key(&holder)) {
                objects.extend(self.settled(slot).map(|object| (slot, object)));
            }
        }
        for slot in Slot::all().filter(|slot| slot.owns_claim()) {
            self.follow_with_claim(slot, objects.get(&slot));
        }
        State { objects, revisions: [0, 1, 2].map(|release| self.revisions(release)) }
    }

    /// What an operator and the garbage collector do: the object has a claim for as long as it exists.
    fn follow_with_claim(&self, slot: Slot, owner: Option<&Value>) {
        let wanted = claim_of(owner.unwrap_or(&self.object(slot)));
        let stored = self.cluster.get(&wanted);
        let owners = |claim: &Value| claim["metadata"]["ownerReferences"].clone();
        if stored.succeeded() && owners(&stored.body) == owners(&wanted) {
            return;
        }
        if stored.succeeded() {
            self.cluster
                .as_user("system:serviceaccount:kube-system:generic-garbage-collector")
                .delete(&wanted)
                .ok();
        }
        if owner.is_some() {
            self.cluster.create(&wanted).ok();
        }
    }

    fn settled(&self, slot: Slot) -> Option<Value> {
        eventually_some("the object has settled", || {
            let reply = self.cluster.get(&self.object(slot));
            if reply.code == 404 {
                return Some(None);
            }
            let object = reply.ok();
            let is_leaving = object["metadata"]["deletionTimestamp"].is_string();
            if is_leaving && slot == Slot::Namespace {
                self.finish_namespace(&object);
            }
            let widgets = format!("/apis/{}/v1/widgets", self.group());
            let is_served = slot != Slot::Crd || self.cluster.get_path(&widgets).succeeded();
            (!is_leaving && is_served).then_some(Some(object))
        })
    }

    /// What the namespace controller does, without its delay of several seconds.
    fn finish_namespace(&self, namespace: &Value) {
        let controller = self.cluster.as_user("system:serviceaccount:kube-system:namespace-controller");
        let _absent_is_fine = controller.delete(&self.object(Slot::Inside));
        let finalize = controller.request(Method::PUT, &format!("{}/finalize", controller.path(namespace)));
        finalize.json(&merged(namespace.clone(), json!({"spec": {"finalizers": []}}))).send().unwrap();
    }

    fn revisions(&self, release: Release) -> Vec<Revision> {
        let name = |object: &Value| {
            [&object["kind"], &object["metadata"]["namespace"], &object["metadata"]["name"]].map(Value::clone)
        };
        let revision = |record: &Value| {
            let stored = release_in(record);
            let manifest = parse_yaml(stored["manifest"].as_str().unwrap_or_default());
            let is_listed =
                |slot: &Slot| manifest.iter().any(|object| name(object) == name(&self.object(*slot)));
            Revision {
                number: stored["version"].as_u64().unwrap(),
                status: stored["info"]["status"].as_str().unwrap().into(),
                lists: Slot::all().filter(is_listed).collect(),
                uninstall_began: stored["info"]["deleted"].as_str().is_some_and(|time| time.starts_with('2')),
            }
        };
        self.cluster.records_of(&self.id(release)).iter().map(revision).collect()
    }

    /// Removes what would slow the later stories: the records and the CRD.
    pub fn clear(&self) {
        let collector = self.cluster.as_user("system:kube-controller-manager");
        for record in (0..RELEASES.len()).flat_map(|release| self.cluster.records_of(&self.id(release))) {
            collector.delete(&record).ok();
        }
        let _absent_is_fine = collector.delete(&self.object(Slot::Crd));
    }
}
