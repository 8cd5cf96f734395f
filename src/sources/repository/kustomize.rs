//! Runs kustomize, or the copy of it that is in kubectl.

use std::{
    fs::{self, File},
    io::{ErrorKind, Read},
    path::Path,
    process::{Command, Stdio},
    sync::atomic::{AtomicUsize, Ordering},
};

use anyhow::{Context, bail};
use serde_json::Value;

use super::stage::{SOURCE, Stage};
use crate::{
    assess::findings::{Code, Finding, Report},
    model::entry::Entry,
    sources::{input, progress::progress},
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

enum Outcome {
    Built(Vec<Entry>),
    /// With kustomize's message.
    Refused(String),
}

/// The objects of each build, in order, with what there is to say about it.
pub fn build_all(builds: &[&Build]) -> Vec<(Vec<Entry>, Report)> {
    let (next, bar) = (AtomicUsize::new(0), progress("Building kustomizations", builds.len()));
    let work = || {
        let positions = std::iter::repeat_with(|| next.fetch_add(1, Ordering::Relaxed));
        let done = positions.map_while(|position| Some((position, builds.get(position)?.run())));
        done.inspect(|_| bar.inc(1)).collect::<Vec<_>>()
    };
    let threads = std::thread::available_parallelism().map_or(1, usize::from).min(MAX_PARALLEL);
    let mut results: Vec<_> = std::thread::scope(|scope| {
        let workers: Vec<_> = (0..threads.min(builds.len())).map(|_| scope.spawn(work)).collect();
        let joined = workers.into_iter().map(|worker| worker.join());
        joined.flat_map(|done| done.unwrap_or_else(|cause| std::panic::resume_unwind(cause))).collect()
    });
    results.sort_by_key(|(position, _)| *position);
    results.into_iter().map(|(_, result)| result).collect()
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
            Ok(Outcome::Built(objects)) => return (objects, report),
            Ok(Outcome::Refused(message)) => match self.listed_twice(&message) {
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

    fn kustomize(&self) -> anyhow::Result<Outcome> {
        let scratch = crate::sources::scratch::private_folder()?;
        let folder =
            self.stage.write(scratch.path()).with_context(|| format!("cannot copy {}", self.name))?;
        let (printed, messages) = (scratch.path().join("stdout"), scratch.path().join("stderr"));
        if !run(&folder, &printed, &messages)? {
            let mut message = Vec::new();
            File::open(messages)?.take(input::MAX_BYTES).read_to_end(&mut message)?;
            return Ok(Outcome::Refused(String::from_utf8_lossy(&message).into()));
        }
        let label = format!("the build of {}", self.name);
        let mut objects = input::from_reader(&label, File::open(printed)?)?.objects()?;
        for object in &mut objects {
            let annotations =
                object.value.pointer_mut("/metadata/annotations").and_then(Value::as_object_mut);
            let source = annotations.and_then(|annotations| annotations.remove(SOURCE)).unwrap_or_default();
            if let Some(place) = self.stage.place(source.as_str().unwrap_or_default()) {
                object.place = place.clone();
            }
        }
        Ok(Outcome::Built(objects))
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

/// Whether it succeeded.
fn run(folder: &Path, printed: &Path, messages: &Path) -> anyhow::Result<bool> {
    for [program, verb] in PROGRAMS {
        let mut command = Command::new(program);
        command.args([verb, ANY_FOLDER]).arg(folder).stdin(Stdio::null());
        match command.stdout(fs::File::create(printed)?).stderr(fs::File::create(messages)?).status() {
            Err(cause) if cause.kind() == ErrorKind::NotFound => {}
            status => return Ok(status.with_context(|| format!("cannot run {program}"))?.success()),
        }
    }
    bail!("no kustomization was built: neither kustomize nor kubectl is on PATH")
}
