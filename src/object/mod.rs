//! Kubernetes objects, reduced on entry to the little that the rules read.

mod bounded;
mod facts;
mod flux;
mod identity;
mod key;
mod skim;
mod wire;

pub use facts::{Facts, ManagedBy};
pub use flux::{Action, HelmRelease, Target};
pub use identity::Identity;
pub use key::{CLUSTER_ISSUER, CONFIG_MAP, DEFINITION, HELM_RELEASE, NAMESPACE, POLICY, SECRET};
pub use key::{Kind, ObjectKey};
pub use skim::Skimmer;
pub use wire::{Manager, Metadata, Object, Text};
