//! From Helm's own command line to the assessment of what it will do.
//!
//! An [`Invocation`] starts Helm's dry run, and reads the cluster meanwhile. `manifest` completes what the dry run
//! prints to the next manifest.

mod manifest;

use std::sync::Arc;

use anyhow::{Context, ensure};
use serde_json::Value;
use tokio::task::JoinHandle;

use crate::{
    assess::Assessment,
    findings::{Code, Finding},
    helm::{
        arguments::Arguments,
        render::{DryRunResult, Helm},
        request::{self, Verb},
    },
    inspect::{
        probe::{self, Bodies, OwnWrites},
        reader::Reader,
    },
    model::{
        helm::{Driver, HistoryId},
        manifest::ManifestObject,
        object::{Live, ObjectKey, ReleaseId},
    },
    simulate::{
        helm::{Deploy, Operation, Program},
        redrawn,
    },
    system::progress::progress,
};

/// A command line whose dry run is under way. That takes the longest, so the cluster is read meanwhile.
pub struct Invocation<'a> {
    arguments: &'a Arguments,
    driver: Driver,
    helm: Arc<Helm>,
    rendering: JoinHandle<anyhow::Result<FirstRun>>,
}

struct FirstRun {
    /// None for an operation that renders nothing.
    dry_run: Option<DryRunResult>,
    /// None if all that is known is that it is Helm 4.
    program: Option<Program>,
}

impl<'a> Invocation<'a> {
    pub fn start(arguments: &'a Arguments) -> anyhow::Result<Self> {
        let renders = matches!(request::operation(arguments)?.0, Verb::Install | Verb::Upgrade);
        let driver = request::driver()?;
        let helm = Arc::new(Helm::new(arguments.clone())?);
        let renderer = helm.clone();
        let render = move || {
            let dry_run = if renders { Some(renderer.dry_run()?) } else { None };
            // Each start of Helm costs as much as a small dry run, so it is asked for its version only if need be.
            let program = match &dry_run {
                Some(Ok(printed)) => (!printed.is_helm_4).then_some(Program::HELM_3),
                _ => Some(renderer.ask_version()?),
            };
            if !renders {
                renderer.check_flags()?;
            }
            Ok(FirstRun { dry_run, program })
        };
        Ok(Self { arguments, driver, helm, rendering: tokio::task::spawn_blocking(render) })
    }

    pub async fn assess(
        self,
        reader: &mut Reader,
        take_from: Option<ReleaseId>,
    ) -> anyhow::Result<(Deploy, Assessment)> {
        let Self { arguments, driver, helm, rendering } = self;
        let (verb, name) = request::operation(arguments)?;
        let release = ReleaseId::named(name, &reader.namespace)?;
        ensure!(
            take_from.is_none() || matches!(verb, Verb::Install | Verb::Upgrade),
            "--take-from goes with install or upgrade"
        );
        ensure!(take_from.as_ref() != Some(&release), "--take-from names the release itself");
        let id = HistoryId::new(driver, &release.namespace, &release.name);
        reader.read_records_in(&release.namespace).await?;
        reader.load_policies_and_deployers(&[]).await;

        let operation = match verb {
            Verb::Install => Operation::Install { replace: arguments.has("replace") },
            Verb::Upgrade => Operation::Upgrade { or_install: arguments.has("install") },
            Verb::Rollback(_) => Operation::Rollback { server_side: false },
            Verb::Uninstall => Operation::Uninstall { ignore_missing: arguments.has("ignore-not-found") },
        };
        let options = request::options(arguments, Program::HELM_4);
        let stored = reader.stored(Some(&id), &Bodies::All).await?;
        let mut deploy = Deploy { take_from, ..Deploy::new(&release, operation, options, stored) };
        if options.creates_namespace {
            deploy.coming_namespaces.insert(release.namespace.to_string());
        }
        reader.read_objects(deploy.keys()).await;

        let bar = progress("Rendering", 1);
        let mut record_bytes = None;
        let mut refusal = None;
        let FirstRun { dry_run, program } = rendering.await??;
        deploy.options.program = program.unwrap_or(Program::HELM_4);
        match (dry_run, verb) {
            (Some(dry_run), _) => {
                record_bytes = dry_run.as_ref().ok().and_then(|printed| OwnWrites::size_of(&printed.json));
                refusal = manifest::render(&helm, dry_run, reader, &id, &mut deploy).await?;
            }
            (None, Verb::Rollback(revision)) => aim_rollback(reader, &id, revision, &mut deploy).await?,
            (None, _) => {}
        }
        if program.is_none() && deploy.depends_on_minor_version() {
            deploy.options.program = helm.ask_version()?;
        }
        drop(bar);
        let records = reader.index.releases.get(&id).map_or(0, |history| history.revisions().len());
        let own_writes = OwnWrites {
            history: id.clone(),
            record_bytes,
            prunes: request::prunes(arguments, records),
            labels: request::labels(arguments),
        };
        let mut assessment = reader.assess(&deploy, Some(&own_writes)).await?;
        if let Some(refusal) = refusal {
            // A mistyped flag is bad input, and no finding on the release.
            helm.check_flags()?;
            refusal.pass_on();
            let why =
                format!("release {release} fails Helm's own dry run, whose message is on standard error");
            assessment.failures.push(Finding::new(Code::Rejected, why).of_release(&release));
        }
        if matches!(verb, Verb::Install | Verb::Upgrade) {
            find_redrawn_secrets(&helm, reader, &id, &deploy, &mut assessment).await;
        }
        if let Some(flux) = reader.world().flux(&release).filter(|flux| flux.is_active()) {
            assessment.report.note(format!(
                "Flux deploys release {release} and will undo this; change {} instead",
                flux.key
            ));
        }
        Ok((deploy, assessment))
    }
}

/// The chart is rendered a second time only if it replaces a value that matters.
async fn find_redrawn_secrets(
    helm: &Helm,
    reader: &Reader,
    id: &HistoryId,
    deploy: &Deploy,
    assessment: &mut Assessment,
) {
    fn bodies(objects: &[ManifestObject]) -> Vec<(&ObjectKey, &Value)> {
        objects.iter().filter_map(|object| Some((object.key(), object.body()?))).collect()
    }
    let world = reader.world();
    let stored = |key: &ObjectKey| world.get(key).map(Live::value);
    let mut first = bodies(&deploy.next);
    // A hook that does not run has no step.
    first.retain(|(key, _)| assessment.forecast.steps.contains_key(key));
    let Some(replaced) = redrawn::replaced_secrets(&first, stored).pop() else { return };
    match manifest::render_again(helm, reader, id, deploy).await {
        Ok(second) => {
            let found = redrawn::redrawn_secrets(&first, &bodies(&second), stored);
            assessment
                .report
                .findings
                .extend(found.iter().map(|secret| secret.finding().of_release(&deploy.release)));
        }
        Err(cause) => {
            assessment.report.skip(format!("whether {} gets a random value: {cause:#}", replaced.secret))
        }
    }
}

/// Gives the deploy the manifest of the revision that it returns to.
async fn aim_rollback(
    reader: &Reader,
    id: &HistoryId,
    revision: Option<u32>,
    deploy: &mut Deploy,
) -> anyhow::Result<()> {
    let Some(stored) = &deploy.stored else { return Ok(()) };
    let number = revision.unwrap_or(stored.newest.number.saturating_sub(1));
    let target = reader.index.releases.get(id).and_then(|history| history.get(number));
    let target = target.with_context(|| format!("release {} has no revision {number}", deploy.release))?;
    let target = probe::revision(&reader.api, id, target, &Bodies::All).await?;
    deploy.operation = Operation::Rollback { server_side: target.server_side };
    deploy.next = target.objects;
    Ok(())
}
