//! The local machine: files as people save them, temporary folders, child programs and the progress bar.

pub mod input;
mod processes;
pub mod progress;
pub mod scratch;
