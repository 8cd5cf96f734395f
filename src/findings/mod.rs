//! What the commands and the scan report, and the commands that they suggest.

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
