//! The OwnershipPolicy resource, and the merged form in which the rules read it.
//!
//! - `resource` has the types from which the CRD is generated.
//! - `merged` joins all policies into one lookup table, and checks each entry.
//! - `wait_rules` indexes the wait rules by label and namespace.

mod merged;
mod resource;
#[cfg(test)]
mod tests;
mod wait_rules;

pub use merged::{Declared, Policies, Reservation, faults, refuse_unknown_fields};
pub use resource::*;
