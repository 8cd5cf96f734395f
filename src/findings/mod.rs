//! What the commands and the scan report, and the commands that they suggest.
//!
//! - A [`Finding`] is one fault, and a [`Report`] is all that a command has found, noted or could not check.
//! - [`Code`] is the table of every kind of finding. [`Accepted`] is a finding that the user has accepted.
//! - A [`Fix`] is a change that is safe to make. [`Commands`] writes one, or any other command, for the user's shell.
//! - [`Advice`] has the parts of a finding of `check --base`.

mod accepted;
mod advice;
mod code;
mod fix;
mod report;

pub use accepted::Accepted;
pub use advice::{Advice, LostObject};
pub use code::Code;
pub use fix::{Commands, Fix, FixCommand, kubectl_name, set_program, shell};
pub use report::{Finding, Report, counted, counted_together};
