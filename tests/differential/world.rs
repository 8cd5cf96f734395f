//! The few objects that a story is about, under names that no other story uses.

use std::collections::BTreeMap;

use reqwest::Method;
use serde_json::{Value, json};

use crate::{dice::Dice, support::*};

const RBAC: &str = "rbac.authorization.k8s.io";

/// One object, whoever makes it.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Slot {
    ConfigMap,
    /// A ConfigMap in the story's second namespace.
    Elsewhere,
    /// A ConfigMap that is immutable in most shapes.
    Frozen,
    Secret,
    Service,
    Deployment,
    ClusterRole,
    RoleBinding,
    Crd,
    /// An object of the kind that `Crd` defines.
    Widget,
    /// An object of a kind that is always served, at two versions and with a schema.
    Gadget,
    Claim,
    Namespace,
    /// A ConfigMap in `Namespace`.
    Inside,
}

impl Slot {
    /// The object without which this one cannot exist.
    pub fn holder(self) -> Option<Self> {
        match self {
            Self::Widget => Some(Self::Crd),
            Self::Inside => Some(Self::Namespace),
            _ => None,
        }
    }
}

/// The ways in which two versions of one object differ.
#[derive(Clone, Copy, Debug, Default)]
pub struct Shape {
    /// The value of a field that may change.
    pub value: usize,
    /// Gives an immutable field its other value.
    pub odd: bool,
    /// Sets a field that other shapes lack.
    pub extra: bool,
}

impl Shape {
    pub fn random(dice: &mut Dice) -> Self {
        Self { value: dice.below(2), odd: dice.percent(12), extra: dice.percent(25) }
    }
}

/// The uid of each object that exists.
pub type Uids = BTreeMap<Slot, String>;

pub struct World<'a> {
    pub cluster: &'a Cluster,
    pub home: String,
    pub away: String,
    pub slots: Vec<Slot>,
    /// It has the slots from `Gadget` on, subcharts, and Helm's rarer ways.
    pub is_wide: bool,
}

/// A cluster for wide stories. No controller runs, so a deleted volume claim gets no finalizer to wait for.
pub fn wide_cluster() -> Cluster {
    let apiserver_args = vec!["--disable-admission-plugins=StorageObjectInUseProtection".into()];
    let cluster = Cluster::start_with(ClusterOptions { no_crds: true, apiserver_args, ..Default::default() });
    let text = json!({"type": "string"});
    let fixed = json!({"type": "string", "x-kubernetes-validations": [{"rule": "self == oldSelf"}]});
    let spec = json!({"type": "object", "properties": {"key": text, "fixed": fixed}});
    let schema = json!({"openAPIV3Schema": {"type": "object", "properties": {"spec": spec}}});
    let versions = ["v1", "v2"]
        .map(|name| json!({"name": name, "served": true, "storage": name == "v1", "schema": schema}));
    let gadgets = crd("example.com/v1", "Gadget", "Namespaced");
    cluster.install_crds(&[merged(gadgets, json!({"spec": {"versions": versions}}))]);
    cluster
}

impl<'a> World<'a> {
    pub fn new(cluster: &'a Cluster, seed: u64, is_wide: bool, dice: &mut Dice) -> Self {
        use Slot::*;
        let mut slots = vec![ConfigMap];
        let others = [Elsewhere, Frozen, Secret, Service, Deployment, ClusterRole, RoleBinding];
        slots.extend(others.into_iter().filter(|_| dice.percent(40)));
        slots.extend(dice.pick::<&[Slot]>(&[&[], &[], &[], &[], &[Crd], &[Crd, Widget]]));
        if is_wide {
            slots.extend([Gadget, Claim].into_iter().filter(|_| dice.percent(65)));
            slots.extend(dice.pick::<&[Slot]>(&[
                &[],
                &[Namespace],
                &[Namespace, Inside],
                &[Namespace, Inside],
            ]));
        }
        let (home, away) = (format!("story{seed}"), format!("story{seed}-away"));
        cluster.namespace(&home);
        cluster.namespace(&away);
        Self { cluster, home, away, slots, is_wide }
    }

    fn widget_version(&self) -> String {
        format!("{}.example.com/v1", self.home)
    }

    pub fn object(&self, slot: Slot, Shape { value, odd, extra }: Shape) -> Value {
        let (home, rbac) = (&*self.home, &*format!("{RBAC}/v1"));
        let either = |usual, other| if odd { other } else { usual };
        let shipped = &*format!("{home}-shipped");
        let data = json!({"key": format!("v{value}"), "extra": extra.then_some("set")});
        let (base, fields) = match slot {
            Slot::ConfigMap => (config_map(home, "settings"), json!({"data": data})),
            Slot::Elsewhere => (config_map(&self.away, "elsewhere"), json!({"data": data})),
            Slot::Frozen => (
                config_map(home, "frozen"),
                json!({"immutable": (!odd).then_some(true), "data": {"key": "same", "extra": data["extra"]}}),
            ),
            Slot::Secret => (
                object("v1", "Secret", home, "token"),
                json!({"type": odd.then_some("example.com/odd"), "data": {"key": (["YQ==", "Yg==", "Yw=="][value])}}),
            ),
            Slot::Service => (
                service(home, "front"),
                json!({"spec": {"ports": [{"name": "http", "port": if odd { 81 } else { 80 }, "targetPort": 8000 + value}]}}),
            ),
            Slot::Deployment => (
                deployment(home, "server", either("usual", "odd")),
                json!({"spec": {"replicas": 1 + value, "minReadySeconds": extra.then_some(5)}}),
            ),
            Slot::ClusterRole => (
                cluster_role(home),
                json!({"rules": [{"apiGroups": [""], "resources": ["pods"], "verbs": [(["get", "list", "watch"][value])]}]}),
            ),
            Slot::RoleBinding => (
                object(rbac, "RoleBinding", home, "readers"),
                json!({
                    "roleRef": {"apiGroup": RBAC, "kind": "ClusterRole", "name": either("usual", "odd")},
                    "subjects": [{"apiGroup": RBAC, "kind": "User", "name": format!("user{value}")}],
                }),
            ),
            Slot::Crd => (
                crd(&self.widget_version(), "Widget", "Namespaced"),
                json!({"spec": {"names": {"categories": [format!("v{value}")]}}}),
            ),
            Slot::Widget => (object(&self.widget_version(), "Widget", home, "widget"), json!({"spec": data})),
            // Its schema lacks `extra`.
            Slot::Gadget => (
                object(&format!("example.com/v{}", 1 + value % 2), "Gadget", home, "gadget"),
                json!({"spec": merged(data, json!({"fixed": either("usual", "odd")}))}),
            ),
            Slot::Claim => (
                object("v1", "PersistentVolumeClaim", home, "data"),
                json!({
                    "metadata": {"annotations": {"key": data["key"]}},
                    "spec": {"accessModes": ["ReadWriteOnce"], "resources": {"requests": {"storage": either("1Gi", "2Gi")}}},
                }),
            ),
            Slot::Namespace => (
                object("v1", "Namespace", "", shipped),
                json!({"metadata": {"labels": {"key": data["key"]}}}),
            ),
            Slot::Inside => (config_map(shipped, "inside"), json!({"data": data})),
        };
        let labels = if extra { json!({"metadata": {"labels": {"extra": "set"}}}) } else { json!({}) };
        merged(merged(base, fields), labels)
    }

    /// Enough of the object to find it.
    pub fn named(&self, slot: Slot) -> Value {
        self.object(slot, Shape::default())
    }

    /// The slot of an `object` in titledeed's output.
    pub fn slot_of(&self, reference: &Value) -> Slot {
        let is_it = |slot: &&Slot| {
            let object = self.named(**slot);
            object["kind"] == reference["kind"]
                && ["namespace", "name"].iter().all(|field| object["metadata"][field] == reference[field])
        };
        *self.slots.iter().find(is_it).unwrap_or_else(|| panic!("{reference} is not in the story"))
    }

    /// Waits until the API server has finished making or deleting the CRD and the Namespace, and then looks at every object.
    pub fn uids(&self) -> Uids {
        if self.slots.contains(&Slot::Namespace) {
            self.settle_namespace();
        }
        let has_widgets = self.slots.contains(&Slot::Crd) && self.settled_crd_exists();
        let uid = |slot: &Slot| {
            let reply = self.cluster.get(&self.named(*slot));
            (reply.code != 404).then(|| (*slot, reply.ok()["metadata"]["uid"].as_str().unwrap().to_owned()))
        };
        self.slots.iter().filter(|slot| has_widgets || **slot != Slot::Widget).filter_map(uid).collect()
    }

    /// The resourceVersion of every object, and of every record of `releases`.
    pub fn versions(&self, releases: &[String]) -> Vec<Value> {
        let objects = self.uids().into_keys().map(|slot| self.cluster.get(&self.named(slot)).ok());
        let records = releases.iter().flat_map(|release| self.cluster.records_of(release));
        objects.chain(records).map(|mut it| it["metadata"]["resourceVersion"].take()).collect()
    }

    /// Does the namespace controller's work, without the seconds that it waits.
    fn settle_namespace(&self) {
        let (namespace, inside) = (self.named(Slot::Namespace), self.named(Slot::Inside));
        let mut stored = self.cluster.get(&namespace).body;
        if stored["metadata"]["deletionTimestamp"].is_string() {
            let _ = self.cluster.delete(&inside);
            stored["spec"]["finalizers"] = json!([]);
            let finalize =
                self.cluster.request(Method::PUT, &format!("{}/finalize", self.cluster.path(&namespace)));
            finalize.json(&stored).send().unwrap().error_for_status().unwrap();
        }
        eventually("admission agrees with the Namespace", || {
            let codes: &[u16] = if self.cluster.exists(&namespace) { &[201, 409] } else { &[404] };
            codes.contains(&self.cluster.dry_run().create(&inside).code)
        });
    }

    fn settled_crd_exists(&self) -> bool {
        eventually_some("discovery agrees with the CRD", || {
            let crd = self.cluster.get(&self.named(Slot::Crd));
            // Helm reads the aggregated form, which is updated apart from the plain one.
            let aggregated = "application/json;g=apidiscovery.k8s.io;v=v2;as=APIGroupDiscoveryList";
            let groups = self.cluster.request(Method::GET, "/apis").header("accept", aggregated);
            let is_listed =
                groups.send().unwrap().text().unwrap().contains(&format!("\"{}.example.com\"", self.home));
            let is_served =
                self.cluster.get_path(&format!("/apis/{}/widgets", self.widget_version())).succeeded();
            let is_deleting = crd.body["metadata"]["deletionTimestamp"].is_string();
            (!is_deleting && [is_listed, is_served] == [crd.succeeded(); 2]).then_some(is_served)
        })
    }

    /// Removes what would slow later stories down: the CRD and the release records.
    pub fn clear(&self) {
        let reply = self.cluster.delete(&self.named(Slot::Crd));
        assert!(reply.succeeded() || reply.code == 404, "{reply:?}");
        for namespace in [&self.home, &self.away] {
            let secrets = format!("/api/v1/namespaces/{namespace}/secrets");
            self.cluster.request(Method::DELETE, &secrets).send().unwrap().error_for_status().unwrap();
        }
    }
}
