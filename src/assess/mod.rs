//! Turns what `simulate` and the webhook's rules say into findings, each with its fix. No I/O.
//!
//! Every command, and the scan, loads a `World` and asks this module, so that they cannot disagree.
//!
//! - `assessment` has the findings of one deploy. It collects them from two groups of files:
//!   - why the deploy fails: `failures`, `busy`, `conflicts`, `immutable`, `crds` and `gate`;
//!   - what it loses: `losses`, `wrongful_deletions`, `rename` and `redrawn`. `harm` has the words for a loss.
//! - `tools` covers objects that a release shares with Flux or Argo CD.
//! - [`audit`] checks a whole cluster, [`files`] checks manifests, and [`commit`] checks a change in Git.
//! - [`explain`] and [`next`] are for `explain`, [`owners`] is for `list`, and [`handover`] is for `move` and `disown`.

mod assessment;
pub mod audit;
mod busy;
pub mod commit;
mod conflicts;
mod crds;
pub mod explain;
mod failures;
pub mod files;
mod gate;
pub mod handover;
mod harm;
mod immutable;
mod losses;
pub mod next;
pub mod owners;
mod redrawn;
mod rename;
mod tools;
mod wrongful_deletions;

pub use assessment::{Assessment, PreviewStep};
