//! What the commands and the scan report, and the commands that they suggest.

mod accepted;
mod advice;
mod code;
mod deletions;
mod report;
mod suggest;

pub use accepted::Accepted;
pub use advice::{Advice, Advisor, Purpose, hands_over};
pub use code::Code;
pub use report::{Finding, Report, counted};
pub use suggest::{Commands, Fix, set_program, shell};
