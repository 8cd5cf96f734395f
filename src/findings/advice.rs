//! The parts of a finding of `check --base`, for JSON and for the formats that lay them out on their own.

use serde::Serialize;

use crate::model::{document::Place, policy::ObjectRef};

#[derive(Clone, Debug, Default, PartialEq, Serialize)]
pub struct Advice {
    /// What the change does, as a sentence.
    pub cause: String,
    /// What follows from that, as sentences.
    #[serde(skip)]
    pub effect: String,
    /// The safe way to do the same, in order.
    pub steps: Vec<String>,
    /// The commit trailer or annotation that accepts the whole finding.
    pub accept: String,
    /// Whether `accept` is an annotation for the HelmRelease, and not a commit trailer.
    #[serde(skip)]
    pub is_annotation: bool,
    /// Every object that is lost. The message may name only the first few.
    pub lost: Vec<LostObject>,
}

#[derive(Clone, Debug, PartialEq, Serialize)]
pub struct LostObject {
    #[serde(flatten)]
    pub object: ObjectRef,
    /// Left out if the repository has only one cluster.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub cluster: Option<String>,
    /// False if it is not known whether the object holds data.
    pub certain: bool,
    /// The chain of deployers, from the one that the change edits down to the one that lists the object.
    pub deployers: Vec<ObjectRef>,
    #[serde(skip)]
    pub place: Option<Place>,
}
