//! Restore data: give a ConfigMap that was stamped the keys that its manifest has and it lacks.
//!
//! Whoever sends a review, or a dry run, sees the answer, and may have no right to read the data. So admission
//! only marks the object, and backfill writes the data.

use base64::{Engine, engine::general_purpose::STANDARD};

use super::{Decision, Effect, Write};
use crate::model::{
    cache::View,
    edit::Edit,
    helm::manifest::ConfigMapData,
    names,
    object::{Object, ObjectKey, ReleaseId},
    ownership::Ownership,
    settings::Rule,
};

/// The API server's limit on a ConfigMap.
const MAX_BYTES: usize = 1 << 20;
const IMMUTABLE: &str = "its data can no longer be changed";

/// Marks an object that is being stamped for `release`, so that backfill restores its data.
pub fn postpone(view: &View, write: &Write, release: &ReleaseId, decision: &mut Decision) {
    if source(view, write, release).is_none() || write.new.awaits_data {
        return;
    }
    if view.settings.audit_rules.contains(&Rule::Backfill) {
        give_up(write, Effect::Warn, "backfill, which would write it, is in audit mode", decision);
    } else if write.object.is_some_and(|object| object.is_frozen) {
        give_up(write, Effect::Warn, IMMUTABLE, decision);
    } else {
        let mark = Edit::Annotation(names::RESTORE_DATA, Some("pending".into()));
        let message = format!("{}: its missing keys will be restored from release {release}", write.key);
        repair(vec![mark], message, decision);
    }
}

/// Adds the missing keys. Only backfill calls this. While the record cannot be read, the object keeps or gets the mark.
pub fn restore(view: &View, write: &Write, release: &ReleaseId, decision: &mut Decision) {
    let mut edits = Vec::new();
    if let Some(object) = write.object
        && let Some(record) = source(view, write, release)
    {
        match view.shipped_data(record, write.key.clone()) {
            Ok(None) => {}
            Ok(Some(shipped)) => match missing(object, shipped) {
                Ok(keys) => edits = keys,
                Err(cause) => give_up(write, Effect::Warn, cause, decision),
            },
            Err(failure) => {
                give_up(write, Effect::Unchecked, &failure.cause, decision);
                return postpone(view, write, release, decision);
            }
        }
    }
    let message = format!("{}: add {} missing key(s) from release {release}", write.key, edits.len());
    if write.new.awaits_data {
        edits.push(Edit::Annotation(names::RESTORE_DATA, None));
    }
    if !edits.is_empty() {
        repair(edits, message, decision);
    }
}

/// The record to restore from, if a policy asks for that.
fn source(view: &View, write: &Write, release: &ReleaseId) -> Option<ObjectKey> {
    let ownership = Ownership::of(view, write.key, write.old);
    if !ownership.declared.iter().any(|claim| claim.restore_data && claim.release == *release) {
        return None;
    }
    // Data may be secret, so the record must be stored beside the ConfigMap or in a trusted namespace.
    let mut placed = ownership.recorded.iter().filter(|claim| claim.is_authoritative());
    Some(placed.find(|claim| claim.is_deployed() && claim.release == release)?.record())
}

/// The edits that add what `object` lacks, or why the API server would refuse them.
fn missing(object: &Object, shipped: &ConfigMapData) -> Result<Vec<Edit>, &'static str> {
    let text = object.data_entries();
    let binary = object.binary_entries();
    // JSON is never shorter than the value that it spells, so this errs on the safe side.
    let mut size: usize = text.values().chain(binary.values()).map(|value| value.get().len()).sum();
    let mut edits = Vec::new();
    let mut add = |name: &String, value: &String, is_binary| {
        if is_key(name) && !text.contains_key(name.as_str()) && !binary.contains_key(name.as_str()) {
            size += value.len();
            edits.push(Edit::Data { binary: is_binary, key: name.clone(), value: value.clone() });
        }
    };
    for (name, value) in &shipped.text {
        add(name, value, false);
    }
    for (name, value) in &shipped.binary {
        if !shipped.text.contains_key(name) && STANDARD.decode(value).is_ok() {
            add(name, value, true);
        }
    }
    if edits.is_empty() {
        Ok(edits)
    } else if size > MAX_BYTES {
        Err("the ConfigMap would pass 1 MiB")
    } else if object.is_frozen {
        Err(IMMUTABLE)
    } else {
        Ok(edits)
    }
}

fn repair(edits: Vec<Edit>, message: String, decision: &mut Decision) {
    decision.add(Rule::RestoreData, Effect::Repair { edits, warn: false }, message).within(Rule::Stamp);
}

fn give_up(write: &Write, effect: Effect, cause: &str, decision: &mut Decision) {
    decision.add(Rule::RestoreData, effect, format!("{}: data not restored: {cause}", write.key));
}

fn is_key(key: &str) -> bool {
    (1..=253).contains(&key.len())
        && key.bytes().all(|b| b.is_ascii_alphanumeric() || b"-_.".contains(&b))
        && key != "."
        && !key.starts_with("..")
}
