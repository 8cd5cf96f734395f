//! Whether deleting an object destroys data. Every rule and command asks here.
//!
//! - [`Data::of`] answers from the object alone, by the table in `kinds.yaml`.
//! - [`Policies::data`](crate::model::policy::Policies::data) lets an OwnershipPolicy overrule that for a kind.
//! - `simulate` adds what other objects show: the volume behind a claim, and the claims that an object owns.

#[cfg(test)]
mod reference_tests;
pub mod table;
#[cfg(test)]
mod tests;

use serde_json::Value;

use crate::model::object::ObjectKey;

/// Ordered from harmless to harmful.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash, serde::Serialize)]
#[serde(rename_all = "lowercase")]
pub enum Data {
    #[default]
    No,
    /// A custom resource that the table does not list. Its operator may delete anything along with it.
    Maybe,
    Yes,
}

impl Data {
    /// `object` may be null unless [`Self::depends_on_body`].
    pub fn of(key: &ObjectKey, object: &Value) -> Self {
        match table::row(key) {
            Some(row) if row.deletes(object) => Self::Yes,
            Some(_) => Self::No,
            None if key.is_built_in() => Self::No,
            None => Self::Maybe,
        }
    }

    /// Whether a field, an annotation or a finalizer decides the answer for this kind.
    pub fn depends_on_body(key: &ObjectKey) -> bool {
        table::row(key).is_some_and(table::Row::has_conditions)
    }

    pub fn is_certain(self) -> bool {
        self == Self::Yes
    }

    pub fn is_possible(self) -> bool {
        self != Self::No
    }
}

/// The setting with which the operator keeps the data when the object is deleted, if the kind has one.
pub fn retaining_setting(key: &ObjectKey) -> Option<&'static str> {
    table::row(key)?.retain.as_deref()
}

/// The field whose change from `old` to `new` makes the operator destroy data, although the object stays.
pub fn destroying_edit(key: &ObjectKey, old: &Value, new: &Value) -> Option<&'static str> {
    table::row(key)?.destroying_edit(old, new)
}
