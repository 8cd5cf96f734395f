//! Notes on an object which releases have lost it, for as long as they have records that could delete it.

use super::{Decision, Effect, Write};
use crate::model::{
    cache::{Need, View},
    edit::Edit,
    helm::HistoryId,
    names,
    object::{FormerOwner, ManagedBy},
    ownership::Ownership,
    settings::Rule,
    text,
};

pub fn note(view: &View, write: &Write, decision: &mut Decision) {
    let Write { key, new, old: Some(old), .. } = *write else { return };
    let next = new.release_after(old);
    let is_new_release = next != old.annotated_release();
    let goes_to_tool = write.arriving_tool().is_some() && old.owner().is_some() && !is_new_release;
    if !is_new_release && !goes_to_tool && old.former_owners.is_empty() {
        return;
    }
    // A write that takes the object out of Helm, as `disown` does, may drop the annotation too.
    let is_preserved = decision.verdicts.iter().any(|verdict| verdict.rule == Rule::Preserve);
    if new.managed_by != ManagedBy::Helm && new.former_owners.is_empty() && !is_preserved && !goes_to_tool {
        return;
    }

    let ownership = Ownership::of(view, key, Some(old));
    // A chart can ship a tool's labels too, and Helm writes only while its record is pending.
    let is_helms_write = goes_to_tool && {
        let _ = ownership.confirm([], &next);
        let claim = next.as_ref().and_then(|release| ownership.recorded_by(release));
        claim.is_some_and(|claim| claim.is_deploying())
    };
    let mut wanted = ownership.former_owners_with(is_new_release || (goes_to_tool && !is_helms_write));
    if is_new_release {
        wanted.retain(|former| Some(&former.release) != next.as_ref());
    }
    wanted.retain(|former| {
        if ownership.has_records(former) {
            return true;
        }
        // The cache may not yet have a release that was installed a moment ago, so only a live read shows it gone.
        let is_gone = view.confirm(HistoryId::of_former(former).map(Need::History)).is_ok();
        !is_gone && !write.is_precheck()
    });
    // An entry that the writer adds is kept.
    for added in new.former_owners.iter().filter(|former| !old.former_owners.contains(former)) {
        if !wanted.contains(added) {
            wanted.push(added.clone());
        }
    }

    let annotation = FormerOwner::format_all(&wanted);
    let wanted = FormerOwner::parse_all(&annotation);
    if wanted.len() == new.former_owners.len()
        && wanted.iter().all(|former| new.former_owners.contains(former))
    {
        return;
    }
    let (value, message) = if wanted.is_empty() {
        (None, format!("{key}: remove the note of its former owners, which are gone"))
    } else {
        let releases = text::listed(wanted.iter().map(|former| &former.release));
        (Some(annotation), format!("{key}: note its former owner {releases}, which must not delete it"))
    };
    let edits = vec![Edit::Annotation(names::FORMER_OWNERS, value)];
    decision.add(Rule::DeleteGuard, Effect::Repair { edits, warn: false }, message);
}
