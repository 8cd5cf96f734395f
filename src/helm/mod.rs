//! Runs the user's Helm, and reads what Helm and Helmfile are given and what they print.
//!
//! - [`arguments`] splits Helm's command line, and [`request`] says what it asks for.
//! - [`environment`] reads Helm's variables for reaching a cluster.
//! - [`runner`] starts Helm, and [`render`] has it render a chart, with [`capabilities`] and `chart_files`.
//! - [`helmfile`] reads what `helmfile build` prints.

pub mod arguments;
pub mod capabilities;
mod chart_files;
pub mod environment;
pub mod helmfile;
pub mod render;
pub mod request;
pub mod runner;
