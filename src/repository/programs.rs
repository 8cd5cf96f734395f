//! Runs Helm and kustomize on files that a pull request has written, and words their errors.

use std::{
    env,
    ffi::{OsStr, OsString},
    fs,
    io::ErrorKind,
    path::Path,
    process::{Command, Output},
};

use anyhow::{Context, anyhow, bail, ensure};
use serde_json::{Value, json};

use crate::{
    helm::runner,
    model::document::Document,
    system::{
        input,
        scratch::{self, Limit},
    },
};

/// Most runs are so short that collecting garbage is much of their work.
const GO_SETTINGS: [(&str, &str); 2] = [("GOGC", "400"), ("GOMEMLIMIT", "1GiB")];

/// How much of a program's error is shown. The cause comes last.
const MAX_ERROR: usize = 400;

const PROGRAMS: [[&str; 2]; 2] = [["kustomize", "build"], ["kubectl", "kustomize"]];
/// Flux builds with this flag too. It is safe, because no reference leads out of our copy.
pub const ANY_FOLDER: &str = "--load-restrictor=LoadRestrictionsNone";

pub fn helm(
    words: impl IntoIterator<Item = impl AsRef<OsStr>>,
    input: &[u8],
    limit: Limit,
) -> anyhow::Result<Output> {
    scratch::run_within(runner::command().args(words).envs(GO_SETTINGS), input, limit).map_err(|cause| {
        match cause.kind() {
            ErrorKind::TimedOut => anyhow!("Helm does not finish: {cause}"),
            _ => anyhow!(
                "{} does not run ({cause}); put Helm on PATH, or name it in HELM_BIN",
                runner::program().display()
            ),
        }
    })
}

/// A program's error, with nothing of the private folder that it ran in.
pub fn error_of(output: &Output, folder: &Path) -> String {
    last_words(&String::from_utf8_lossy(&output.stderr).replace(&*folder.to_string_lossy(), "."))
}

/// The end of a program's error, on one line.
pub fn last_words(text: &str) -> String {
    let is_aside =
        |line: &&str| ["# Warning", "Use --debug", "level="].iter().any(|start| line.starts_with(start));
    let words: Vec<_> = text.lines().filter(|line| !is_aside(line)).flat_map(str::split_whitespace).collect();
    let message = words.join(" ");
    let message = message.trim_start_matches("Error: ").trim_start_matches("error: ").trim_end_matches('.');
    match message.char_indices().rev().nth(MAX_ERROR).and_then(|(start, _)| message.get(start..)) {
        Some(end) => format!("...{end}"),
        None => message.into(),
    }
}

/// Does what a HelmRelease's post-renderer does. Only `patch` and `target` are passed on, as neither names a file.
pub fn patch(objects: Vec<Document>, patches: &Value, has_secret: bool) -> anyhow::Result<Vec<Document>> {
    let inline = |item: &Value| json!({"patch": item.get("patch"), "target": item.get("target")});
    let patches: Vec<_> = patches.as_array().into_iter().flatten().map(inline).collect();
    let copy = scratch::private_folder()?;
    fs::write(
        copy.path().join("kustomization.yaml"),
        json!({"resources": ["objects"], "patches": patches}).to_string(),
    )?;
    fs::write(
        copy.path().join("objects"),
        objects.iter().map(|object| format!("---\n{}\n", object.value)).collect::<String>(),
    )?;
    let output = kustomize(copy.path())?;
    if !output.status.success() {
        const FAILURE: &str = "kustomize cannot apply its post-renderer's patches";
        ensure!(!has_secret, FAILURE);
        bail!("{FAILURE}: {}", error_of(&output, copy.path()));
    }
    input::from_reader("its post-renderer's output", &*output.stdout)?.objects()
}

/// Before version 5, kustomize gives a generator any variable that it names. So it gets only what programs, and
/// the managers of their versions, need to start.
fn is_passed_on((name, _): &(OsString, OsString)) -> bool {
    let name = name.to_string_lossy().to_ascii_uppercase();
    let is_version_manager_setting =
        ["AQUA_", "ASDF_", "MISE_", "XDG_"].iter().any(|start| name.starts_with(start));
    ["PATH", "HOME", "LANG", "LANGUAGE", "SYSTEMROOT", "USERPROFILE"].contains(&&*name)
        || (is_version_manager_setting && !name.contains("TOKEN") && !name.contains("KEY"))
}

pub fn kustomize(folder: &Path) -> anyhow::Result<Output> {
    for [program, verb] in PROGRAMS {
        let mut command = Command::new(program);
        command.args([verb, ANY_FOLDER]).arg(folder).env_clear().envs(env::vars_os().filter(is_passed_on));
        match scratch::run_within(command.envs(GO_SETTINGS), &[], Limit::BUILD) {
            Err(cause) if cause.kind() == ErrorKind::NotFound => {}
            Err(cause) if cause.kind() == ErrorKind::TimedOut => bail!("kustomize does not finish: {cause}"),
            output => return output.with_context(|| format!("cannot run {program}")),
        }
    }
    bail!("no kustomization was built: neither kustomize nor kubectl is on PATH")
}
