//! What an operation will do, what is wrong, and the fix. No I/O.

pub mod files;
pub mod findings;
pub mod forecast;
pub mod merge;
