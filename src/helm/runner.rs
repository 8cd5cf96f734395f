//! Starts the user's Helm. Every command that needs Helm runs it through here.

use std::{
    env,
    ffi::{OsStr, OsString},
    process::{Command, Output},
};

use anyhow::Context;

use crate::system::scratch;

pub fn program() -> OsString {
    env::var_os("HELM_BIN").filter(|name| !name.is_empty()).unwrap_or("helm".into())
}

/// Helm with no arguments yet. Its debug output is off, because that would print values.
pub fn command() -> Command {
    let mut command = Command::new(program());
    command.env("HELM_DEBUG", "false");
    // Helm's own limit of five requests a second would make most of the wait.
    let limit = env::var("HELM_QPS").ok().and_then(|limit| limit.parse::<f32>().ok());
    if limit.is_none_or(|limit| limit == 0.0) {
        command.env("HELM_QPS", "200");
    }
    command
}

/// An error means that Helm could not be run. Its own failure is in the output.
pub fn run(words: impl IntoIterator<Item = impl AsRef<OsStr>>, input: &[u8]) -> anyhow::Result<Output> {
    let output = scratch::run(command().args(words), input);
    output.with_context(|| {
        format!("cannot run {}; put Helm on PATH, or name it in HELM_BIN", program().display())
    })
}
