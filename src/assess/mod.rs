//! What an operation will do, what is wrong, and the fix. No I/O.
//!
//! Every command, and the scan, loads a `World` and asks here, so that they cannot disagree.
//!
//! `assessment` turns the simulation of one deploy into findings: `failures`, `immutable`, `crds` and `gate` say why it
//! fails, and `losses`, `rename` and `redrawn` say what it loses. [`audit`] checks a whole cluster, [`files`] checks
//! manifests, [`explain`] and [`next`] answer for one object, [`owners`] is for `list`, and [`handover`] is for `move`.

mod assessment;
pub mod audit;
pub mod commit;
mod crds;
pub mod explain;
mod failures;
pub mod files;
mod gate;
pub mod handover;
mod immutable;
mod losses;
pub mod next;
pub mod owners;
mod redrawn;
mod rename;
mod tools;

pub use assessment::{Assessment, Step};
