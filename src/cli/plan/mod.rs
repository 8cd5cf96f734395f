//! `titledeed plan`: what Helm's own command line will do, why it fails, and with `--fix` the cure.

pub mod arguments;
mod contents;
mod helm;
mod request;
mod table;

use std::{collections::BTreeSet, process::ExitCode, sync::Arc};

use anyhow::{Context, ensure};
use clap::Args;
pub use request::VERBS;

use self::{
    arguments::Arguments,
    helm::{Circumstances, Helm},
    request::Verb,
    table::Step,
};
use super::{
    flags::{self, Accept},
    installed::Rules,
    output::{self, Format, Page},
    preview::{self, Deploy, Preview},
    reader::Reader,
    snapshot::Snapshot,
    write::{self, Consent, Journaled, adoption, change::Change, handover::Handover},
};
use crate::{
    assess::{
        findings::{Code, Purpose, Report, counted},
        forecast::{Free, Operation, Role, Shipped, Stored},
    },
    model::{
        cache::Topic,
        helm::{HistoryId, Release, Status},
        object::{CLUSTER_ISSUER, CRD, Identity},
        ownership,
        policy::ObjectRef,
    },
    sources::{
        probe::{self, Bodies, OwnWrites},
        progress::progress,
    },
};

#[derive(Args, Debug)]
pub struct Plan {
    /// install, upgrade, rollback or uninstall, with Helm's own arguments. The flags below may stand among them
    #[arg(required = true, value_name = "HELM_ARGUMENT")]
    helm: Vec<String>,

    /// Make every safe fix, if the operation will then succeed. It does not deploy
    #[arg(long)]
    fix: bool,

    /// A handover from this release is meant, for the objects that the new manifest lists
    #[arg(long, value_name = "[NAMESPACE/]NAME")]
    take_from: Option<String>,

    /// With --take-from: leave that release's record as it is. Its uninstall then still deletes the objects
    #[arg(long, requires = "take_from")]
    keep_record: bool,

    #[command(flatten)]
    accept: Accept,

    #[command(flatten)]
    consent: Consent,

    #[command(flatten)]
    rules: Rules,
}

/// Puts our flags first and Helm's whole command line after `--`, where clap leaves it alone.
pub fn separate(line: &[String]) -> Result<Vec<String>, String> {
    let command = Plan::augment_args(clap::Command::new("plan"));
    let longs = |all: bool| {
        command
            .get_arguments()
            .filter(move |it| all || it.get_action().takes_values())
            .filter_map(|it| it.get_long())
    };
    let mut arguments = Arguments::parse(line, &longs(false).chain(["context"]).collect::<Vec<_>>())?;
    arguments
        .flags
        .iter_mut()
        .filter(|flag| flag.name == "context")
        .for_each(|flag| flag.name = "kube-context".into());
    // Helm's `--dry-run=server` asks for no more than ours does.
    arguments
        .flags
        .retain(|flag| flag.name != "dry-run" || !matches!(flag.value.as_deref(), Some("none" | "false")));
    arguments.flags.iter_mut().filter(|flag| flag.name == "dry-run").for_each(|flag| flag.value = None);
    let ours = arguments.remove(&longs(true).chain(["help"]).collect::<Vec<_>>());
    let helms = (!arguments.words.is_empty()).then(|| ["--".into()].into_iter().chain(arguments.line()));
    Ok(ours.iter().map(arguments::Flag::word).chain(helms.into_iter().flatten()).collect())
}

impl Plan {
    pub async fn run(self) -> anyhow::Result<ExitCode> {
        let arguments = Arguments::parse(&self.helm, &[]).map_err(anyhow::Error::msg)?;
        let (verb, name) = request::operation(&arguments)?;
        let renders = matches!(verb, Verb::Install | Verb::Upgrade);
        ensure!(renders || self.take_from.is_none(), "--take-from goes with install or upgrade");
        let (connection, driver) = (request::connection(&arguments)?, request::driver()?);
        let helm = Helm::new(Arguments { words: arguments.words.clone(), flags: arguments.flags.clone() })?;
        let deployer = request::deployer(&arguments, helm.program());

        // Helm's dry run takes the longest, so the cluster is read meanwhile.
        let helm = Arc::new(helm);
        let rendering = tokio::task::spawn_blocking({
            let helm = helm.clone();
            move || if renders { helm.dry_run() } else { helm.check_flags().map(|()| None) }
        });
        let (reader, mut report) = (Reader::open(&connection).await?, Report::default());
        let release = flags::release(name, &reader.namespace)?;
        let take_from =
            self.take_from.as_ref().map(|from| flags::release(from, &reader.namespace)).transpose()?;
        ensure!(take_from.as_ref() != Some(&release), "--take-from names the release itself");
        let installed = self.rules.installed(&reader.api, &mut report).await?;
        let mut snapshot = Snapshot::new(installed.settings.clone());
        reader.load_records_in(&mut snapshot, &release.namespace).await?;
        reader.load_surroundings(&mut snapshot, &mut report).await?;
        // They tell of exclusions and a pause. Without them the gate is taken to be on.
        let _ = reader.load(&mut snapshot, Topic::Namespaces).await;
        let id = HistoryId::new(driver, &release.namespace, &release.name);
        let stored = reader.stored(&snapshot, &id, &Bodies::All).await?;

        let mut deploy = Deploy {
            operation: match verb {
                Verb::Install => Operation::Install { replace: arguments.has("replace") },
                Verb::Upgrade => Operation::Upgrade { or_install: arguments.has("install") },
                Verb::Rollback(_) => Operation::Rollback { server_side: false },
                Verb::Uninstall => Operation::Uninstall { ignore_missing: arguments.has("ignore-not-found") },
            },
            coming_namespaces: deployer
                .creates_namespace
                .then(|| release.namespace.to_string())
                .into_iter()
                .collect(),
            coming_kinds: BTreeSet::new(),
            unnamed: Vec::new(),
            own_writes: None,
            next: Vec::new(),
            purpose: Purpose::Plan,
            release,
            deployer,
            stored,
            take_from,
            adopts_all: false,
        };
        reader.read_objects(&mut snapshot, deploy.keys(), &mut report).await;
        let bar = progress("Rendering", 1);
        let (dry_run, record_bytes) = rendering.await??.map(|it| (it.release, it.record_bytes)).unzip();
        let records = snapshot.index.releases.get(&id).map_or(0, |history| history.revisions().len());
        let prunes = request::prunes(&arguments, records);
        deploy.own_writes =
            Some(OwnWrites { history: id.clone(), record_bytes: record_bytes.flatten(), prunes });
        deploy.unnamed = dry_run.iter().flat_map(probe::unnamed_in).collect();
        match verb {
            Verb::Rollback(revision) => aim_rollback(&reader, &snapshot, &id, revision, &mut deploy).await?,
            Verb::Uninstall => {}
            _ => deploy.next = render(&helm, dry_run, &reader, &id, &deploy, &mut report).await?,
        }
        drop(bar);
        reader.read_objects(&mut snapshot, deploy.keys(), &mut report).await;
        read_other_releases(&reader, &mut snapshot, &deploy, &mut report).await?;
        if let Some(flux) = snapshot.flux(&deploy.release).filter(|flux| flux.is_active()) {
            report.note(format!(
                "Flux deploys release {} and will undo this; change {} instead",
                deploy.release, flux.key
            ));
        }
        if connection.overrides.api_server.is_some() {
            report
                .note("the commands that are suggested here need the same --kube-apiserver and credentials");
        }

        let mut preview = deploy.preview(&reader, &snapshot, &installed).await;
        preview.advice.report.absorb(report);
        self.conclude(&reader, &snapshot, &deploy, preview).await
    }

    async fn conclude(
        &self,
        reader: &Reader,
        snapshot: &Snapshot,
        deploy: &Deploy,
        preview: Preview,
    ) -> anyhow::Result<ExitCode> {
        let Preview { forecast, advice } = preview;
        let (mut report, mut steps) = (advice.report, Vec::new());
        for (key, action) in &forecast.steps {
            let doomed = snapshot.live.get(key).and_then(Option::as_ref).filter(|live| {
                action.destroys()
                    && if deploy.deployer.orphans { key.holds_data() } else { live.holds_data() }
            });
            let contents = if let Some(live) = doomed { contents::of(&reader.api, live).await } else { None };
            let about_it = report.findings.iter_mut().filter(|it| {
                matches!(it.code, Code::DeletesData | Code::DeletesShipped) && it.key().as_ref() == Some(key)
            });
            about_it.for_each(|it| {
                contents
                    .iter()
                    .for_each(|contents| it.message = it.message.replacen(";", &format!(" ({contents});"), 1))
            });
            steps.push(Step { object: ObjectRef::of(key), action: *action, contents });
        }
        // `--fix` is the one fix for all that it cures.
        report.findings.retain(|finding| !advice.cured.contains(finding));
        let cured: Vec<_> = advice
            .cured
            .into_iter()
            .map(|finding| crate::assess::findings::Finding { fix: None, ..finding })
            .collect();
        let succeeds = forecast.failures.is_empty() && advice.blockers.is_empty();
        let is_curable = advice.blockers.is_empty() && (succeeds || !cured.is_empty());

        let command = format!(
            "plan --fix for {}{}",
            deploy.release,
            deploy.take_from.as_ref().map(|it| format!(" from {it}")).unwrap_or_default()
        );
        let mut plan = write::Plan::new(Journaled::Reversible(command), report);
        if is_curable {
            self.cure(reader, snapshot, deploy, &advice.cures, &mut plan).await;
        }
        preview::accept_annotated(&mut plan.report, snapshot, &deploy.next);
        self.accept.apply(&mut plan.report);
        let has_work =
            !plan.records.is_empty() || plan.changes.iter().any(|change| !change.fields().is_empty());
        let fixes = is_curable && plan.report.is_clean();

        let mut page = Page::default();
        if self.fix && fixes {
            table::forecast(&mut page, &Report { findings: cured.clone(), ..Report::default() }, &steps);
            if self.consent.output.output == Format::Table && !page.text().is_empty() {
                output::print(&format!("{}\n", page.text()))?;
            }
            plan.more = [
                ("succeeds", true.into()),
                ("steps", serde_json::to_value(&steps)?),
                ("fixed", serde_json::to_value(&cured)?),
            ]
            .into_iter()
            .map(|(field, value)| (field.to_owned(), value))
            .collect();
            plan.remaining.insert(0, "Run the Helm command again, without `titledeed` and its flags.".into());
            return plan.carry_out(reader, &self.consent).await;
        }

        let mut report = plan.report;
        report.findings.splice(..0, cured);
        let verdict = match (succeeds, fixes && has_work) {
            (false, true) => "It would fail. To make it succeed, run this again with --fix.".into(),
            (false, false) => format!("It would fail, with {}.", counted(report.findings.len(), "finding")),
            (true, true) => "It would succeed, but the handover needs --fix first.".into(),
            (true, false) if !report.unchecked.is_empty() => {
                "No failure was found, but not everything could be checked.".into()
            }
            (true, false) if report.findings.is_empty() => "It would succeed.".into(),
            (true, false) => {
                format!("It would succeed, but with {}.", counted(report.findings.len(), "finding"))
            }
        };
        self.consent.output.show(&table::Outcome { succeeds, steps: &steps, report: &report }, || {
            table::forecast(&mut page, &report, &steps);
            page.line(&format!("{verdict}{}", if self.fix { " Nothing was changed." } else { "" }));
            page
        })?;
        // Accepting a finding does not stop Helm from failing on it.
        let is_unfinished = report.is_clean() && ((self.fix && !succeeds) || has_work);
        Ok(if is_unfinished { ExitCode::FAILURE } else { report.exit_code() })
    }

    async fn cure(
        &self,
        reader: &Reader,
        snapshot: &Snapshot,
        deploy: &Deploy,
        cures: &BTreeSet<crate::model::object::ObjectKey>,
        plan: &mut write::Plan,
    ) {
        let (release, handed_over) = (&deploy.release, deploy.handed_over(snapshot));
        if let Some(from) = &deploy.take_from {
            let handover = Handover {
                reader,
                snapshot,
                to: Some(release),
                retiring: Some(from),
                keep_record: self.keep_record,
            };
            handover.plan(&handed_over, plan).await;
            plan.remaining.retain(|step| !step.starts_with("Put the objects"));
            if handed_over.is_empty() {
                plan.report.note(format!("release {from} has none of the objects that the new manifest lists, so its uninstall deletes all that it has"));
            }
        }
        for live in snapshot.existing().filter(|live| !handed_over.contains(&live.key)) {
            if cures.contains(&live.key) {
                adoption::adopt(reader, snapshot, live, release, plan);
            } else if live.facts.has_our_manager && self.fix {
                // An earlier run was interrupted between its two writes.
                plan.changes.push(Change::new(live, Vec::new(), Free::Nobody));
            }
        }
        if deploy.deployer.overwrites {
            adoption::note_lost_keep(plan, &deploy.next);
        } else if self.fix {
            adoption::note_what_stays(plan, &deploy.next);
        }
    }
}

async fn aim_rollback(
    reader: &Reader,
    snapshot: &Snapshot,
    id: &HistoryId,
    revision: Option<u32>,
    deploy: &mut Deploy,
) -> anyhow::Result<()> {
    let Some(stored) = &deploy.stored else { return Ok(()) };
    let number = revision.unwrap_or(stored.newest.number.saturating_sub(1));
    let target = snapshot.index.releases.get(id).and_then(|history| history.get(number));
    let target = target.with_context(|| format!("release {} has no revision {number}", deploy.release))?;
    let target = probe::revision(&reader.api, id, target, &Bodies::All).await?;
    (deploy.operation, deploy.next) =
        (Operation::Rollback { server_side: target.server_side }, target.objects);
    Ok(())
}

async fn render(
    helm: &Helm,
    dry_run: Option<Release>,
    reader: &Reader,
    id: &HistoryId,
    deploy: &Deploy,
    report: &mut Report,
) -> anyhow::Result<Vec<Shipped>> {
    let is_upgrade = matches!(deploy.operation, Operation::Upgrade { .. });
    let current = deploy
        .stored
        .as_ref()
        .filter(|it| is_upgrade && it.newest.status != Status::Uninstalled)
        .map(Stored::current);
    let at = Circumstances {
        api: &reader.api,
        namespace: &deploy.release.namespace,
        current: current.map(|it| id.record(it.number)),
    };
    let mut next = helm.objects(dry_run, &at, report).await?;
    // An upgrade ignores `crds/`, so it matters there only as the place to which a CRD has moved.
    let is_dropped = |old: &Shipped| {
        old.key().is(&CRD) && old.role == Role::Template && !next.iter().any(|new| new.key() == old.key())
    };
    if current.is_none_or(|current| current.objects.iter().any(is_dropped)) {
        next.extend(helm.crds(&at, report).await?);
    }
    Ok(next)
}

/// Reading every record in the cluster is slow, and needless while each object is new or the release's own.
async fn read_other_releases(
    reader: &Reader,
    snapshot: &mut Snapshot,
    deploy: &Deploy,
    report: &mut Report,
) -> anyhow::Result<()> {
    let is_own = |owner: Option<Identity>| owner.as_ref() == Some(&deploy.release);
    let is_contested = snapshot.existing().any(|live| !is_own(live.facts.owner()) && !live.facts.is_hook)
        || snapshot.existing().any(|live| live.facts.flux_origin.is_some())
        || snapshot.live.keys().any(|key| key.is(&CLUSTER_ISSUER));
    if is_contested || deploy.take_from.is_some() {
        let homes: Vec<_> =
            deploy.take_from.iter().chain([&deploy.release]).map(|release| &*release.namespace).collect();
        reader.load_records(snapshot, &homes, report).await?;
    }
    if let Some(from) = &deploy.take_from {
        let names_it = snapshot.existing().any(|live| live.facts.annotated_release().as_ref() == Some(from));
        ensure!(
            names_it || !ownership::is_gone(&snapshot.view(), from),
            "--take-from: release {from} is not installed"
        );
    }
    Ok(())
}
