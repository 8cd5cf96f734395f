//! Where a server-side apply meets another writer, worked out from managedFields with no dry run.

use std::collections::BTreeSet;

use serde_json::Value;

use super::{Cause, Conflict, Forecast, HelmOptions};
use crate::model::{
    manifest::{ManifestObject, Role},
    names,
    object::{FieldPath, Manager, Object},
};

/// An apply conflicts on each field that it sets to another value than the one that another manager holds.
pub(super) fn between(written: &Value, stored: &Value, object: &Object) -> Vec<Conflict> {
    let managers = object.metadata.managers();
    let held_paths: Vec<FieldPath> = managers.iter().flat_map(Manager::fields).collect();
    let differs = |path: &FieldPath| match (path.value_in(written), path.value_in(stored)) {
        (None, _) => false,
        // A map is one value only if nobody holds a key inside it, as with a selector.
        (Some(wanted @ Value::Object(_)), Some(held @ Value::Object(keys))) => {
            wanted != held
                && !keys.is_empty()
                && !is_metadata(path)
                && !held_paths.iter().any(|other| path.contains(other))
        }
        (Some(Value::Number(wanted)), Some(Value::Number(held))) => wanted.as_f64() != held.as_f64(),
        (wanted, held) => held.is_some() && wanted != held,
    };
    // With no dry run to say otherwise, the program that applied the release last is taken to deploy it next.
    let is_deployer = |manager: &Manager| {
        manager.is_helm_apply() || (&*manager.operation == "Apply" && manager.embeds_helm())
    };
    let others = managers.iter().filter(|manager| !is_deployer(manager) && &*manager.subresource != "status");
    let conflict = |manager: &Manager| Conflict {
        manager: manager.manager.to_string(),
        fields: manager.fields().iter().filter(|path| differs(path)).map(ToString::to_string).collect(),
    };
    others.map(conflict).filter(|conflict| !conflict.fields.is_empty()).collect()
}

fn is_metadata(path: &FieldPath) -> bool {
    let path = path.to_string();
    path.ends_with("metadata.labels") || path.ends_with("metadata.annotations")
}

/// The fields that `managers` hold and the chart does not set. Helm leaves them as they are.
pub fn unset_fields<'a>(
    object: &ManifestObject,
    managers: impl Iterator<Item = &'a Manager<'a>>,
) -> BTreeSet<String> {
    let Some(body) = &object.as_stored() else { return BTreeSet::new() };
    let unset =
        managers.flat_map(Manager::fields).filter(|path| path.value_in(body).is_none() && !is_metadata(path));
    let is_bookkeeping =
        |field: &String| is_ownership_key(field) || field.ends_with("last-applied-configuration");
    unset.map(|path| path.to_string()).filter(|field| !is_bookkeeping(field)).collect()
}

/// The fields to which the chart gives another value than the object has. It names them, and quotes no value.
pub fn overwritten_fields(object: &ManifestObject, stored: &Value) -> Vec<String> {
    fn compare(path: &str, wanted: &Value, held: &Value, found: &mut Vec<String>) {
        match (wanted, held) {
            (Value::Object(wanted), Value::Object(held)) => {
                for (name, wanted) in wanted {
                    if let Some(held) = held.get(name) {
                        compare(&format!("{path}.{name}"), wanted, held, found);
                    }
                }
            }
            (Value::Array(wanted), Value::Array(held)) if wanted.len() == held.len() => {
                for (index, (wanted, held)) in wanted.iter().zip(held).enumerate() {
                    compare(&format!("{path}[{index}]"), wanted, held, found);
                }
            }
            _ if wanted.is_null()
                || wanted == held
                || wanted.as_f64().is_some_and(|number| held.as_f64() == Some(number)) => {}
            _ => found.push(path.trim_start_matches('.').into()),
        }
    }
    let mut found = Vec::new();
    compare("", &object.as_stored().unwrap_or_default(), stored, &mut found);
    found.retain(|field| field != "apiVersion" && !field.starts_with("status") && !is_ownership_key(field));
    found
}

fn is_ownership_key(field: &str) -> bool {
    let key = field.strip_prefix("metadata.labels.").or_else(|| field.strip_prefix("metadata.annotations."));
    key.is_some_and(|key| [names::MANAGED_BY, names::RELEASE_NAME, names::RELEASE_NAMESPACE].contains(&key))
}

impl Forecast {
    /// Helm's `--force-conflicts` does not reach hooks.
    pub fn meets_conflicts(&self, object: &ManifestObject, options: &HelmOptions) -> bool {
        let is_forced = options.force_conflicts && !matches!(object.role, Role::Hook(_));
        self.server_side && !is_forced && !options.program.forces_conflicts
    }

    /// False for a conflict with fields that Helm takes over first.
    pub fn stops(&self, object: &ManifestObject, conflict: &Conflict) -> bool {
        !(self.takes_own_fields && object.role == Role::Template && conflict.manager == "helm")
    }

    /// Records the conflicts that Helm would really meet.
    pub fn add_conflicts(&mut self, object: &ManifestObject, mut conflicts: Vec<Conflict>) {
        let is_refused = self.is_not_owned(object.key());
        for conflict in &mut conflicts {
            conflict.fields.retain(|field| !(is_refused && is_ownership_key(field)));
        }
        conflicts.retain(|conflict| !conflict.fields.is_empty() && self.stops(object, conflict));
        if !conflicts.is_empty() {
            self.fail(object.key(), Cause::Conflicts(conflicts));
        }
    }
}
