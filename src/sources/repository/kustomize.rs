//! Runs kustomize, or the copy of it that is in kubectl.

use std::{
    io::ErrorKind,
    path::Path,
    process::{Command, Output},
};

use anyhow::{Context, bail};
use rayon::prelude::*;
use serde_json::Value;

use super::stage::{SOURCE, Stage};
use crate::{
    assess::findings::{Code, Finding, Report},
    model::entry::Entry,
    sources::{input, progress::progress, scratch},
};

const PROGRAMS: [[&str; 2]; 2] = [["kustomize", "build"], ["kubectl", "kustomize"]];
/// Flux builds with this too. The copy has no reference that leads out of it.
pub const ANY_FOLDER: &str = "--load-restrictor=LoadRestrictionsNone";
/// Each run takes about 100 MB.
const MAX_PARALLEL: usize = 8;

pub struct Build {
    pub stage: Stage,
    /// The folder, as it is shown.
    pub name: String,
    /// The command with which a person sees kustomize's own message. That can quote values, so we do not.
    pub by_hand: String,
}

/// The objects of each build, in order, with what there is to say about it.
pub fn build_all(builds: &[&Build]) -> Vec<(Vec<Entry>, Report)> {
    let bar = progress("Building kustomizations", builds.len());
    size_pool();
    builds.par_iter().map(|build| build.run()).inspect(|_| bar.inc(1)).collect()
}

/// Bounds how many programs run at once.
pub fn size_pool() {
    let threads = std::thread::available_parallelism().map_or(1, usize::from).min(MAX_PARALLEL);
    // This fails once the pool exists.
    let _ = rayon::ThreadPoolBuilder::new().num_threads(threads).build_global();
}

impl Build {
    fn run(&self) -> (Vec<Entry>, Report) {
        let (mut report, Self { stage, name, by_hand }) = (Report::default(), self);
        stage.left_out.iter().for_each(|what| report.note(format!("not rendered: {what}")));
        if !stage.faults.is_empty() {
            stage.faults.iter().for_each(|fault| report.skip(format!("cannot build {name}: {fault}")));
            return (Vec::new(), report);
        }
        match self.kustomize() {
            Ok(Ok(objects)) => return (objects, report),
            Ok(Err(message)) => match self.listed_twice(&message) {
                Some(finding) => {
                    report.add(finding);
                    report.note(format!("not rendered: {name}, until it lists each object once"));
                }
                // A patch for an object of the remote base finds nothing to patch.
                None if !stage.left_out.is_empty() => {
                    report.note(format!(
                        "not rendered: {name}, which does not build without what was left out"
                    ));
                }
                None => report.skip(format!("kustomize cannot build {name}; to see why, run: {by_hand}")),
            },
            Err(cause) => report.skip(format!("{cause:#}")),
        }
        (Vec::new(), report)
    }

    /// The inner error is kustomize's own message.
    fn kustomize(&self) -> anyhow::Result<Result<Vec<Entry>, String>> {
        let copy = scratch::private_folder()?;
        let output =
            run(&self.stage.write(copy.path()).with_context(|| format!("cannot copy {}", self.name))?)?;
        if !output.status.success() {
            return Ok(Err(String::from_utf8_lossy(&output.stderr).into()));
        }
        let mut objects =
            input::from_reader(&format!("the build of {}", self.name), &*output.stdout)?.objects()?;
        for object in &mut objects {
            let annotations =
                object.value.pointer_mut("/metadata/annotations").and_then(Value::as_object_mut);
            let source = annotations.and_then(|annotations| annotations.remove(SOURCE)).unwrap_or_default();
            if let Some(place) = self.stage.place(source.as_str().unwrap_or_default()) {
                object.place = place.clone();
            }
        }
        Ok(Ok(objects))
    }

    /// kustomize stops at an object that is listed twice, which to us is a finding.
    fn listed_twice(&self, message: &str) -> Option<Finding> {
        let alike: Vec<&Entry> = if let Some((_, rest)) = message.rsplit_once("already registered id: ") {
            // KIND.VERSION.GROUP/NAME.NAMESPACE
            let (kind, rest) = rest.split(['\'', '"', ' ', '\n']).next()?.split_once('/')?;
            let (kind, (name, namespace)) =
                (kind.split('.').next()?, rest.trim_end_matches(':').rsplit_once('.')?);
            let is_it = |object: &&Entry| {
                (object.text("/kind"), object.text("/metadata/name")) == (kind, name)
                    && [namespace, ""].contains(&object.text("/metadata/namespace"))
            };
            self.stage.objects().filter(is_it).collect()
        } else {
            // This message prints the objects, our annotation included.
            let (_, objects) = message.split_once("produces ID conflict")?;
            let marked = objects.split(SOURCE).skip(1);
            marked.filter_map(|rest| self.stage.object(rest.split('"').nth(2)?)).collect()
        };
        let (first, last) = (alike.first()?, alike.last()?);
        let predicate = if std::ptr::eq(*first, *last) {
            format!("is included twice in {}", self.name)
        } else {
            format!("is also in {}", first.place)
        };
        Some(Finding::on(Code::TwiceInFiles, &last.key("", |_| None), predicate).at(&last.place))
    }
}

fn run(folder: &Path) -> anyhow::Result<Output> {
    for [program, verb] in PROGRAMS {
        match scratch::run(Command::new(program).args([verb, ANY_FOLDER]).arg(folder), &[]) {
            Err(cause) if cause.kind() == ErrorKind::NotFound => {}
            output => return output.with_context(|| format!("cannot run {program}")),
        }
    }
    bail!("no kustomization was built: neither kustomize nor kubectl is on PATH")
}
