//! Restore data: when stamping a ConfigMap, add the keys that its manifest has and it lacks.

use base64::{Engine, engine::general_purpose::STANDARD};

use super::{Decision, Effect, Write};
use crate::model::{
    cache::View,
    edit::Edit,
    object::{Identity, Object},
    ownership::Ownership,
    settings::Rule,
};

/// The API server's limit on a ConfigMap. A repair that passed it would fail the user's write.
const MAX_BYTES: usize = 1 << 20;

pub fn restore(
    view: &View,
    write: &Write,
    ownership: &Ownership,
    release: &Identity,
    decision: &mut Decision,
) {
    let key = write.key;
    let wanted = ownership.declared.iter().any(|claim| claim.restore_data);
    let has_maps = |object: &&Object| {
        [object.data, object.binary_data].iter().flatten().all(|map| map.starts_with(b"{"))
    };
    let Some(object) = write.object.filter(|_| wanted).filter(has_maps) else { return };
    // Data may be secret, so it never comes from a record that only the object vouches for.
    let mut placed = ownership.recorded.iter().filter(|claim| claim.is_authoritative());
    let Some(claim) = placed.find(|claim| claim.is_deployed() && claim.release == release) else {
        return;
    };
    let mut give_up = |effect, cause: &str| {
        decision.add(Rule::RestoreData, effect, format!("{key}: data not restored: {cause}"));
    };
    let shipped = match view.shipped_data(claim.record(), key.clone()) {
        Ok(Some(data)) => data,
        Ok(None) => return,
        Err(failure) => return give_up(Effect::Unchecked, &failure.cause),
    };

    let (text, binary) = (object.data_entries(), object.binary_entries());
    // JSON is never shorter than the value that it spells, so this errs on the safe side.
    let mut size: usize = text.values().chain(binary.values()).map(|value| value.get().len()).sum();
    let mut edits = Vec::new();
    let shipped_binary =
        shipped.binary.iter().filter(|(k, v)| !shipped.text.contains_key(*k) && STANDARD.decode(v).is_ok());
    for ((name, value), is_binary) in
        shipped.text.iter().map(|e| (e, false)).chain(shipped_binary.map(|e| (e, true)))
    {
        if is_key(name) && !text.contains_key(name.as_str()) && !binary.contains_key(name.as_str()) {
            size += value.len();
            edits.push(Edit::Data { binary: is_binary, key: name.clone(), value: value.clone() });
        }
    }
    if edits.is_empty() {
    } else if size > MAX_BYTES {
        give_up(Effect::Warn, "the ConfigMap would pass 1 MiB");
    } else if object.is_frozen && write.old.is_some() {
        give_up(Effect::Warn, "its data can no longer be changed");
    } else {
        let message = format!("{key}: add {} missing key(s) from release {release}", edits.len());
        decision.add(Rule::RestoreData, Effect::Repair { edits, warn: false }, message).within(Rule::Stamp);
    }
}

fn is_key(key: &str) -> bool {
    (1..=253).contains(&key.len())
        && key.bytes().all(|b| b.is_ascii_alphanumeric() || b"-_.".contains(&b))
        && key != "."
        && !key.starts_with("..")
}
