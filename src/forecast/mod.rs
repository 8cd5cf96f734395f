//! What Helm will do.

pub mod removal;
