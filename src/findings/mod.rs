//! What the commands and the scan report, and the commands that they suggest.

mod accepted;
mod report;
mod suggest;

pub use accepted::Accepted;
pub use report::{Finding, Report, counted};
pub use suggest::{Commands, Fix, shell};
