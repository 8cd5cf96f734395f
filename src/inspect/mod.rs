//! Reads a cluster for a command or for the scan, and takes what it has read through `simulate` and `assess`.
//!
//! [`reader`] loads the index. [`probe`] reads single objects and sends dry runs. The other files each load what one
//! kind of question needs.

pub mod auditor;
mod bundles;
mod casualties;
mod followers;
mod foresight;
pub mod installed;
mod inventory;
pub mod patches;
pub mod probe;
pub mod reader;
pub mod rendered;
