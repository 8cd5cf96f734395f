//! The annotation `titledeed.dev/prune-mark`, which says which of an object's marks against pruning are ours.
//!
//! When a release takes an object from Flux or Argo CD, we add that tool's own annotations against pruning. A user
//! can set the same annotations, so this note is the only way to remove ours later and leave theirs.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};

use super::{FieldPath, Metadata, Tracking};
use crate::model::{edit::Edit, names};

const FORMAT: u32 = 1;
/// The only annotations that a note can have removed. Anyone who can edit the object can edit the note.
const MARKS: [&str; 3] = [names::FLUX_PRUNE, names::ARGO_SYNC_OPTIONS, names::ARGO_COMPARE_OPTIONS];

#[derive(Clone, Debug, Default, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct PruneMark {
    format: u32,
    /// The object was given to a release that does not list it yet, as `adopt` does before an install.
    #[serde(default)]
    pub awaits_release: bool,
    /// The annotations that we wrote. [`Self::read`] drops those that someone else has set or changed since.
    annotations: BTreeMap<String, WrittenAnnotation>,
}

#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
struct WrittenAnnotation {
    value: String,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    previous: Option<String>,
}

impl PruneMark {
    /// None if the object has no note, or one that this version cannot read.
    pub(super) fn read(meta: &Metadata, tracking: &Tracking) -> Option<Self> {
        let json = meta.annotations.as_ref()?.prune_mark.as_deref()?;
        let mut mark: Self = serde_json::from_str(json).ok()?;
        if mark.format > FORMAT {
            return None;
        }
        mark.annotations.retain(|key, written| {
            tracking.prune_annotation(key) == Some(&written.value) && !is_set_by_another(meta, key, written)
        });
        Some(mark)
    }

    /// The edit that records `marks`, which are about to be made on an object with this `tracking`.
    pub fn note(earlier: Option<&Self>, tracking: &Tracking, marks: &[Edit], awaits_release: bool) -> Edit {
        let mut note = Self { format: FORMAT, awaits_release, ..earlier.cloned().unwrap_or_default() };
        for mark in marks {
            if let Edit::Annotation(key, Some(value)) = mark {
                let previous = match note.annotations.remove(*key) {
                    Some(ours) => ours.previous,
                    None => tracking.prune_annotation(key).map(String::from),
                };
                note.annotations.insert((*key).into(), WrittenAnnotation { value: value.clone(), previous });
            }
        }
        Edit::Annotation(names::PRUNE_MARK, serde_json::to_string(&note).ok())
    }

    /// The edits that remove the note, and put back what our marks replaced.
    pub fn removal(&self) -> Vec<Edit> {
        let mut edits = Vec::new();
        for key in MARKS {
            if let Some(written) = self.annotations.get(key) {
                edits.push(Edit::Annotation(key, written.previous.clone()));
            }
        }
        edits.push(Edit::Annotation(names::PRUNE_MARK, None));
        edits
    }
}

/// Whether a manifest has come to set the annotation to the same value as ours.
fn is_set_by_another(meta: &Metadata, key: &str, written: &WrittenAnnotation) -> bool {
    let path = FieldPath::of(&["metadata", "annotations", key]);
    if path.value_in(&meta.last_applied()).is_some_and(|value| *value == *written.value) {
        return true;
    }
    // If we replaced a value, its writer is still recorded as the field's manager, so another manager proves nothing.
    let mut others = meta.managers().iter().filter(|manager| !manager.is_ours());
    written.previous.is_none() && others.any(|manager| manager.fields().contains(&path))
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::testing::{Marking, config_map, facts};

    #[test]
    fn format_1_opens_whole_and_a_note_can_remove_no_other_annotation() {
        let stored = include_str!("../../../tests/fixtures/prune-mark-format-1.json").trim();
        let object = config_map("ui", "a")
            .annotate(names::ARGO_SYNC_OPTIONS, "Replace=true,Prune=false,Delete=false")
            .annotate(names::ARGO_COMPARE_OPTIONS, "IgnoreExtraneous");
        let read = |note: &str| facts(&object.annotate(names::PRUNE_MARK, note)).prune_mark;
        let expected = [
            Edit::Annotation(names::ARGO_SYNC_OPTIONS, Some("Replace=true".into())),
            Edit::Annotation(names::ARGO_COMPARE_OPTIONS, None),
            Edit::Annotation(names::PRUNE_MARK, None),
        ];
        assert_eq!(read(stored).unwrap().removal(), expected);
        assert_eq!(serde_json::to_string(&read(stored)).unwrap(), stored);

        let foreign = stored.replace(names::ARGO_SYNC_OPTIONS, names::RELEASE_NAME);
        assert_eq!(read(&foreign).unwrap().removal(), expected[1..]);
        assert_eq!(read(&stored.replace(r#""format":1"#, r#""format":2"#)), None);
        assert_eq!(read("junk"), None);
    }
}
