//! Kubernetes objects, reduced on entry to the little that the rules read.
//!
//! - [`ObjectKey`] names an object, and [`ReleaseId`] a release.
//! - [`Object`] is a borrowed view of an object's JSON. `skim`, `bounded` and `text` parse it quickly and in little
//!   memory.
//! - [`Facts`] is what the rules know of one object, and all that the cache keeps of it. Its larger parts have their
//!   own files: `flux`, `inventory`, `tracking`, `prune_mark` and `former_owner`.
//! - [`Live`] is an object that a command has read, with both its JSON and its facts.
//! - [`FieldPath`] is one field of a managedFields entry.

mod bounded;
mod facts;
mod fields;
pub mod flux;
mod former_owner;
mod identity;
mod inventory;
mod key;
mod live;
mod prune_mark;
mod skim;
mod text;
mod tracking;
pub mod wire;

pub use facts::{Facts, ManagedBy, MarkingTool, volume_of};
pub use fields::{FieldPath, is_person};
pub use flux::{FieldEdit, FluxAction, FluxActions, HelmRelease, Installed, ReleaseTarget};
pub use former_owner::FormerOwner;
pub use identity::{ReleaseId, namespace_name};
pub use inventory::Inventory;
pub use key::{
    APPLICATION, CLUSTER_ISSUER, CONFIG_MAP, CRD, DEFINITION, HELM_RELEASE, KUSTOMIZATION, NAMESPACE, POLICY,
    SECRET, TOOLS, VOLUME_CLAIM,
};
pub use key::{Kind, ObjectKey};
pub use live::{Live, STATEFUL_SET, claim_stem, claim_stems};
pub use prune_mark::PruneMark;
pub use skim::Skimmer;
pub use text::Text;
pub use tracking::{Tracking, TrackingTimes};
pub use wire::{Manager, Metadata, Object};
