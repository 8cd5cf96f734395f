//! Notes on an object which release it is leaving, so that the delete guard knows even after a restart.

use super::{Decision, Effect, Write};
use crate::model::{
    cache::View, edit::Edit, names, object::FormerOwner, ownership::Ownership, settings::Rule, text,
};

pub fn note(view: &View, write: &Write, decision: &mut Decision) {
    let Write { key, new, old: Some(old), .. } = *write else { return };
    let next = new.release_after(old);
    if next == old.annotated_release() && old.former_owners == new.former_owners {
        return;
    }
    let wanted = Ownership::of(view, key, Some(old)).former_owners_after(next.as_ref());
    let annotation = FormerOwner::format_all(&wanted);
    if FormerOwner::parse_all(&annotation).iter().any(|former| !new.former_owners.contains(former)) {
        let releases = text::listed(wanted.iter().map(|former| &former.release));
        let edits = vec![Edit::Annotation(names::FORMER_OWNERS, Some(annotation))];
        let message = format!("{key}: note its former owner {releases}, which must not delete it");
        decision.add(Rule::DeleteGuard, Effect::Repair { edits, warn: false }, message);
    }
}
