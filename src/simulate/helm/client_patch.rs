//! The patch that Helm sends when it applies on the client: the chart's object, and the removal of what the
//! object's earlier form had besides.

use std::collections::BTreeSet;

use serde_json::{Map, Value, json};

use super::{Deploy, Operation};
use crate::model::{
    manifest::ManifestObject,
    object::{CRD, Live},
};

/// The lists of a pod that a patch merges item by item, each with the field that tells its items apart.
const POD_LISTS: [(&str, &str); 12] = [
    ("containers", "name"),
    ("initContainers", "name"),
    ("env", "name"),
    ("ports", "containerPort"),
    ("volumeMounts", "mountPath"),
    ("volumeDevices", "devicePath"),
    ("volumes", "name"),
    ("imagePullSecrets", "name"),
    ("hostAliases", "ip"),
    ("resourceClaims", "name"),
    ("schedulingGates", "name"),
    ("topologySpreadConstraints", "topologyKey"),
];

/// Each of these is a choice of one among several, so Helm has the server drop what the chart does not set.
const UNIONS: [&str; 3] = ["strategy", "volumes", "resourceClaims"];

/// With the groups that have no dot in their name, these are the ones whose types Helm knows.
#[rustfmt::skip]
const KNOWN_GROUPS: [&str; 14] = [
    "admissionregistration", "apiextensions", "certificates", "coordination", "discovery", "events", "flowcontrol.apiserver",
    "internal.apiserver", "networking", "node", "rbac.authorization", "resource", "scheduling", "storage",
];

pub struct ClientPatch {
    pub body: Value,
    /// Helm finds nothing to change, and sends nothing.
    pub is_empty: bool,
    /// False if Helm's own patch may also remove list items, or the other members of a union.
    pub is_exact: bool,
    /// Helm's own patch would merge a list in which an id repeats. This patch replaces the list.
    pub garbles: bool,
}

/// Adds to a chart's object the removals that make it a strategic merge patch.
struct RemovalMarker {
    /// The lists that are merged item by item.
    lists: &'static [(&'static str, &'static str)],
    garbles: bool,
}

impl ClientPatch {
    pub fn new(deploy: &Deploy, object: &ManifestObject, live: &Live, mut body: Value) -> Self {
        let key = object.key();
        let stored = live.value();
        let earlier = match deploy.current_templates().find(|listed| listed.key() == key) {
            Some(listed) => listed.written(None),
            // Helm 4 compares with the live object here, so it removes all that the target revision lacks.
            None if matches!(deploy.operation, Operation::Rollback { .. }) => Some(stored.clone()),
            None => None,
        };
        let group = key.group();
        if group.contains('.')
            && !group.strip_suffix(".k8s.io").is_some_and(|name| KNOWN_GROUPS.contains(&name))
        {
            // Helm does not look at a live custom resource, unless an install takes it. One that is new to the
            // release stands for its own earlier form.
            let is_taken = deploy.current().is_none() && deploy.options.take_ownership;
            if !is_taken {
                body = earlier.map_or(json!({}), |earlier| difference(&earlier, &body));
            }
            let is_empty = body == json!({});
            json_patch::merge(&mut body, &json!({"apiVersion": object.api_version()}));
            return Self { body, is_empty, is_exact: true, garbles: false };
        }
        let lists: &[_] = match (key.group(), key.kind_name()) {
            ("", "Service") => &[("ports", "port")],
            ("", "Pod")
            | ("batch", _)
            | ("apps", "Deployment" | "StatefulSet" | "DaemonSet" | "ReplicaSet") => &POD_LISTS,
            _ => &[],
        };
        let mut builder = RemovalMarker { lists, garbles: false };
        builder.patch_map(&earlier.unwrap_or_default(), &stored, &mut body);
        // A CRD has no list that a patch merges.
        let is_exact = (!lists.is_empty() || key.is(&CRD)) && !builder.garbles;
        Self {
            is_empty: builder.changes_nothing("", &body, &stored),
            body,
            is_exact,
            garbles: builder.garbles,
        }
    }
}

/// The merge patch that turns `old` into `new`.
fn difference(old: &Value, new: &Value) -> Value {
    let (Some(before), Some(after)) = (old.as_object(), new.as_object()) else { return new.clone() };
    let changed = after.iter().filter(|(name, value)| before.get(*name) != Some(value));
    let gone =
        before.keys().filter(|name| !after.contains_key(*name)).map(|name| (name.clone(), Value::Null));
    changed.map(|(name, value)| (name.clone(), difference(field(old, name), value))).chain(gone).collect()
}

fn field<'a>(value: &'a Value, name: &str) -> &'a Value {
    value.get(name).unwrap_or(&Value::Null)
}

fn item_like<'a>(list: &'a Value, like: &Value, id: &str) -> &'a Value {
    list.as_array().into_iter().flatten().find(|item| item.get(id) == like.get(id)).unwrap_or(&Value::Null)
}

fn remove_the_rest(old: &Value, new: &mut Map<String, Value>) {
    for name in old.as_object().into_iter().flat_map(Map::keys) {
        new.entry(name).or_insert(Value::Null);
    }
}

impl RemovalMarker {
    /// Helm compares the text, so a removal or a value that the server stores in another form counts as a change.
    fn changes_nothing(&self, name: &str, patch: &Value, stored: &Value) -> bool {
        match (patch, stored) {
            (Value::Object(patch), Value::Object(stored)) => patch.iter().all(|(name, value)| {
                stored.get(name).is_some_and(|held| self.changes_nothing(name, value, held))
            }),
            (Value::Array(patch), Value::Array(stored))
                if self.lists.iter().any(|(list, _)| *list == name) =>
            {
                patch.len() == stored.len()
                    && patch.iter().zip(stored).all(|(item, held)| self.changes_nothing("", item, held))
            }
            _ => patch == stored,
        }
    }

    fn patch_map(&mut self, earlier: &Value, stored: &Value, new: &mut Value) {
        let Some(new) = new.as_object_mut() else { return };
        for (name, value) in new.iter_mut() {
            let earlier = field(earlier, name);
            let stored = field(stored, name);
            let is_union = !self.lists.is_empty() && UNIONS.contains(&name.as_str());
            match self.lists.iter().find(|(list, _)| list == name) {
                Some((_, id)) if value.is_array() => self.patch_list(id, is_union, earlier, stored, value),
                _ if is_union => self.patch_union(earlier, stored, value),
                _ => self.patch_map(earlier, stored, value),
            }
        }
        remove_the_rest(earlier, new);
    }

    fn patch_union(&mut self, earlier: &Value, stored: &Value, new: &mut Value) {
        self.patch_map(earlier, stored, new);
        // An empty map, as charts often render it, makes no choice.
        if let Some(new) = new.as_object_mut().filter(|new| new.values().any(|value| !value.is_null())) {
            remove_the_rest(stored, new);
        }
    }

    fn patch_list(&mut self, id: &str, is_union: bool, earlier: &Value, stored: &Value, new: &mut Value) {
        let has_unique_ids = |list: &Value| {
            let items = list.as_array().map_or(&[][..], Vec::as_slice);
            let ids: BTreeSet<_> = items.iter().filter_map(|item| Some(item.get(id)?.to_string())).collect();
            ids.len() == items.len()
        };
        // A merge garbles a list in which an id repeats, as a port does for TCP and UDP.
        if ![earlier, stored, new].into_iter().all(has_unique_ids) {
            // Helm sends nothing for a list that has not changed.
            self.garbles |= earlier != new;
            if let Some(new) = new.as_array_mut() {
                new.push(json!({"$patch": "replace"}));
            }
            return;
        }
        let Some(new) = new.as_array_mut() else { return };
        for item in new.iter_mut() {
            let earlier = item_like(earlier, item, id);
            let stored = item_like(stored, item, id);
            if is_union {
                self.patch_union(earlier, stored, item)
            } else {
                self.patch_map(earlier, stored, item)
            }
        }
        let is_gone = |old: &&Value| !new.iter().any(|item| item.get(id) == old.get(id));
        let gone: Vec<_> = earlier.as_array().into_iter().flatten().filter(is_gone).collect();
        new.extend(gone.into_iter().map(|old| json!({id: old.get(id), "$patch": "delete"})));
    }
}
