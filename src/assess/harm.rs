//! The code and the words for each kind of loss. `plan` and `check --base` share them.

use std::collections::BTreeSet;

use crate::{
    findings::Code,
    model::{object::ObjectKey, text},
    simulate::losses::Harm,
};

impl Code {
    pub(super) fn of_harm(harm: &Harm) -> Self {
        match harm {
            Harm::Deleted(_) | Harm::ScaledDown(_) | Harm::Edited(_) => Self::DeletesData,
            Harm::InUse(_) => Self::DeletesInUse,
            Harm::Stranded(_) => Self::StrandsData,
            Harm::NotRestored => Self::FormerOwnerDeletes,
            Harm::Reinstalled => Self::ReleaseTarget,
            Harm::MarkSkipped(_) => Self::MarkNotApplied,
        }
    }
}

/// What happens to the object. The text follows the object's name.
pub(super) fn tell_harm(harm: &Harm) -> String {
    match harm {
        Harm::ScaledDown(claims) => {
            format!(
                "gets fewer replicas, and under `whenScaled: Delete` that deletes {}",
                text::first_few(claims)
            )
        }
        Harm::Edited(pointer) => {
            format!(
                "changes {}, for which its operator destroys its data",
                pointer.trim_start_matches('/').replace('/', ".")
            )
        }
        Harm::Stranded(claims) => {
            format!(
                "gets another name or claim template, so it starts empty and leaves {} behind",
                text::first_few(claims)
            )
        }
        Harm::MarkSkipped(mark) => {
            format!("is marked to keep its data, but has `{mark}`, so the live object does not get the mark")
        }
        Harm::InUse(reader) => format!("is deleted, although {reader} still reads it"),
        Harm::Deleted(_) | Harm::NotRestored | Harm::Reinstalled => "is deleted".into(),
    }
}

/// Suggests the OwnershipPolicy entries that declare whether these objects' kinds hold data. None if `keys` is empty.
pub(super) fn policy_advice<'a>(keys: impl IntoIterator<Item = &'a ObjectKey>) -> Option<String> {
    let entry =
        |key: &ObjectKey| format!("{{group: {}, kind: {}, holdsData: false}}", key.group(), key.kind_name());
    let entries: BTreeSet<_> = keys.into_iter().map(entry).collect();
    if entries.is_empty() {
        return None;
    }
    Some(format!(
        "give an OwnershipPolicy `dataKinds: [{}]`, or `true` if it holds data",
        text::listed(entries)
    ))
}
