//! The OwnershipPolicy resource, and the merged form in which the rules read it.

mod merged;
mod resource;
#[cfg(test)]
mod tests;
mod wait_rules;

pub use merged::{Declared, Policies, Reservation, faults, refuse_unknown_fields};
pub use resource::*;
