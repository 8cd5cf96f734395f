//! Builds a kustomization, with kustomize or the copy of it that is in kubectl.

use std::{path::Path, sync::Arc};

use anyhow::Context;
use serde_json::Value;

use super::{
    build_output::{BuildOutput, ChartAccess},
    memo::Memo,
    programs::{self, ANY_FOLDER},
    stage::{Edits, Patches, SOURCE, Stage},
    tree::Tree,
};
use crate::{
    findings::{Code, Finding, shell},
    model::document::Document,
    simulate::Incomplete,
    system::{input, scratch},
};

pub struct Build {
    pub stage: Arc<Stage>,
    /// The folder, as it is shown.
    pub name: String,
    /// The command with which a person sees kustomize's own message, which we hide if it may quote a Secret.
    pub by_hand: String,
}

impl Build {
    pub fn new(tree: &Tree, folder: &Path, edits: &Edits) -> Self {
        let stage = Stage::new(tree, folder, edits);
        let name = tree.name(folder);
        let helm = stage.charts().next().map(|_| "--enable-helm");
        Self {
            by_hand: shell(["kubectl", "kustomize", ANY_FOLDER].into_iter().chain(helm).chain([&*name])),
            stage,
            name,
        }
    }

    pub fn run(&self, charts: ChartAccess) -> BuildOutput {
        static BUILT: Memo<BuildOutput> = Memo::new();
        let pulls = charts == ChartAccess::Pulled && self.stage.charts().next().is_some();
        BUILT.get((self.stage.digest, &self.name, pulls), || self.make(charts))
    }

    fn make(&self, charts: ChartAccess) -> BuildOutput {
        let mut output = BuildOutput::default();
        let Self { stage, name, by_hand } = self;
        stage.left_out.iter().for_each(|what| output.mark_left_out(Incomplete::Partial, what));
        if !stage.faults.is_empty() {
            stage.faults.iter().for_each(|fault| output.mark_failed(format!("cannot build {name}: {fault}")));
            return output;
        }
        let mut rendered = Vec::new();
        for chart in stage.charts() {
            let mut own = chart.render(charts);
            rendered.push(std::mem::take(&mut own.objects));
            output.absorb(own);
        }
        let built = match self.kustomize(&rendered, Patches::AsWritten) {
            // A patch for an object that was left out finds nothing to patch.
            Ok(Err(_)) if output.incomplete.is_some() => self.kustomize(&rendered, Patches::Optional),
            built => built,
        };
        match built {
            Ok(Ok(objects)) => output.objects = objects,
            Ok(Err(message)) => match self.listed_twice(&message) {
                Some(finding) => {
                    output.report.add(finding);
                    output.mark_left_out(
                        Incomplete::Unbuilt,
                        &format!("{name}, until it lists each object once"),
                    );
                }
                None if output.incomplete.is_some() => {
                    // The weaker reason lets a chart that could not be rendered remain the reported cause.
                    let is_remote =
                        output.incomplete.as_ref().is_some_and(|(extent, _)| *extent == Incomplete::Partial);
                    output.mark_left_out(
                        if is_remote { Incomplete::Unbuilt } else { Incomplete::Partial },
                        &format!("{name}, which does not build without what was left out"),
                    );
                }
                None if stage.has_secret() => {
                    output.mark_failed(format!("kustomize cannot build {name}; to see why, run: {by_hand}"));
                }
                None => {
                    let message = programs::last_words(&message);
                    output.mark_failed(format!(
                        "kustomize cannot build {name}: {message}; to see more, run: {by_hand}"
                    ));
                }
            },
            Err(cause) => output.mark_failed(format!("{cause:#}")),
        }
        output
    }

    /// The inner error is kustomize's own message.
    fn kustomize(
        &self,
        charts: &[Vec<Document>],
        patches: Patches,
    ) -> anyhow::Result<Result<Vec<Document>, String>> {
        let copy = scratch::private_folder()?;
        let output = programs::kustomize(
            &self
                .stage
                .write(copy.path(), charts, patches)
                .with_context(|| format!("cannot copy {}", self.name))?,
        )?;
        if !output.status.success() {
            return Ok(Err(self
                .stage
                .with_real_names(&String::from_utf8_lossy(&output.stderr), copy.path())));
        }
        let mut objects =
            input::from_reader(&format!("the build of {}", self.name), &*output.stdout)?.objects()?;
        for object in &mut objects {
            let annotations =
                object.value.pointer_mut("/metadata/annotations").and_then(Value::as_object_mut);
            let source = annotations.and_then(|annotations| annotations.remove(SOURCE)).unwrap_or_default();
            if let Some(place) = self.stage.place(source.as_str().unwrap_or_default(), object) {
                object.place = place.clone();
            }
        }
        Ok(Ok(objects))
    }

    /// Turns kustomize's error about an object that is listed twice into a finding.
    fn listed_twice(&self, message: &str) -> Option<Finding> {
        let alike: Vec<&Document> = if let Some((_, rest)) = message.rsplit_once("already registered id: ") {
            // KIND.VERSION.GROUP/NAME.NAMESPACE
            let (kind, rest) = rest.split(['\'', '"', ' ', '\n']).next()?.split_once('/')?;
            let kind = kind.split('.').next()?;
            let (name, namespace) = rest.trim_end_matches(':').rsplit_once('.')?;
            let is_match = |object: &&Document| {
                (object.text("/kind"), object.text("/metadata/name")) == (kind, name)
                    && [namespace, ""].contains(&object.text("/metadata/namespace"))
            };
            self.stage.objects().filter(is_match).collect()
        } else {
            // This message prints the objects, our annotation included.
            let (_, objects) = message.split_once("produces ID conflict")?;
            let marked = objects.split(SOURCE).skip(1);
            marked.filter_map(|rest| self.stage.object(rest.split('"').nth(2)?)).collect()
        };
        let first = alike.first()?;
        let last = alike.last()?;
        let predicate = if std::ptr::eq(*first, *last) {
            format!("is included twice in {}", self.name)
        } else {
            format!("is also in {}", first.place)
        };
        Some(Finding::on(Code::TwiceInFiles, &last.key("", |_| None), predicate).at(&last.place))
    }
}
