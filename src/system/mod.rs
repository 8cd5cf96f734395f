//! The local machine: files as people save them, temporary folders, the cache, child programs and the progress bar.

pub mod cache;
pub mod input;
mod processes;
pub mod progress;
pub mod scratch;
