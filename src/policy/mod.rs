//! The OwnershipPolicy resource, and the merged form in which the rules read it.

mod merged;
mod resource;

pub use merged::{Policies, faults, refuse_unknown_fields};
pub use resource::*;
