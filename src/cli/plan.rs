//! `titledeed plan`: previews a Helm command, and with `--fix` removes what would make it fail.

use std::{collections::BTreeMap, process::ExitCode};

use clap::Args;
use serde::Serialize;
use serde_json::json;

use super::{
    consent::Consent,
    flags::Accept,
    output::{self, Format, Page},
    rules::Rules,
};
use crate::{
    assess::Step,
    change,
    findings::{Finding, Report, counted},
    helm::{
        Invocation,
        arguments::{Arguments, Flag},
        request,
    },
    model::{object::ReleaseId, text},
    simulate::helm::Action,
};

const EXAMPLES: &str = "\
Examples:
  titledeed plan upgrade web ./chart -n ui -f values.yaml          preview the upgrade
  titledeed plan upgrade web ./chart -n ui -f values.yaml --fix    remove what would make it fail

The webhook's settings are read from the cluster. To override them, give the flags that `audit --help` lists as Rules.";

fn hide_webhook_setting(flag: clap::Arg) -> clap::Arg {
    if flag.get_help_heading() == Some("Rules") { flag.hide(true) } else { flag }
}

#[derive(Args, Debug)]
#[command(after_help = EXAMPLES, mut_args = hide_webhook_setting)]
pub struct Plan {
    /// install, upgrade, rollback or uninstall, with Helm's own arguments. The flags below may stand among them
    #[arg(required = true, value_name = "HELM_ARGUMENT")]
    helm: Vec<String>,

    /// Make the safe fixes, if the Helm command will then succeed. This does not deploy
    #[arg(long)]
    fix: bool,

    /// Take over the objects of this release that the chart also has, as when you rename or split a release
    #[arg(long, value_name = "[NAMESPACE/]NAME")]
    take_from: Option<String>,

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
    let word = |flag: &Flag| {
        if flag.name == "help" && line.iter().any(|it| it == "-h") { "-h".into() } else { flag.word() }
    };
    Ok(ours.iter().map(word).chain(helms.into_iter().flatten()).collect())
}

#[derive(Serialize)]
struct Preview<'a> {
    /// None if no failure was found, but something could not be checked.
    succeeds: Option<bool>,
    steps: &'a [Step],
    #[serde(flatten)]
    report: &'a Report,
}

impl Plan {
    pub async fn run(self) -> anyhow::Result<ExitCode> {
        let arguments = Arguments::parse(&self.helm, &[]).map_err(anyhow::Error::msg)?;
        let connection = request::connection(&arguments)?;
        let invocation = Invocation::start(&arguments)?;
        let mut reader = self.rules.open(&connection).await?;
        let take_from =
            self.take_from.as_ref().map(|from| ReleaseId::named(from, &reader.namespace)).transpose()?;
        let (deploy, mut assessment) = invocation.assess(&mut reader, take_from).await?;
        if connection.overrides.api_server.is_some() {
            reader
                .report
                .note("the commands that are suggested here need the same --kube-apiserver and credentials");
        }

        // A loss that the user accepts needs no cure.
        deploy.accept_annotated(&reader.world(), &mut assessment.report);
        self.accept.apply(&mut assessment.report);
        let succeeds = assessment.succeeds();
        let steps = assessment.steps(&reader.world(), &deploy);
        let cures = assessment.cures();
        let mut plan = None;
        let mut cured = assessment.failures;
        let mut report = assessment.report;
        if let Some(cures) = cures {
            let plan = plan.insert(change::Plan::fixing(&mut reader, &deploy, cures).await);
            cured.extend(report.findings.extract_if(.., |loss| loss.cure.is_some()));
            report.absorb(std::mem::take(&mut plan.report));
            // `--fix` is the one fix for all that it cures.
            cured.iter_mut().for_each(|finding| finding.fix = None);
        } else {
            report.findings.splice(..0, cured.drain(..));
        }
        report.absorb(reader.take_report());
        deploy.accept_annotated(&reader.world(), &mut report);
        self.accept.apply(&mut report);
        report.findings.extend(plan.iter().flat_map(|plan| plan.refusals.clone()));
        let has_work = plan.as_ref().is_some_and(change::Plan::has_work);

        if let Some(mut plan) = plan.filter(|_| self.fix && report.is_clean()) {
            let page = page(&cured, &steps);
            if self.consent.output.output == Format::Table && !page.text().is_empty() {
                output::print(&format!("{}\n", page.text()))?;
            }
            plan.tidy(&reader.world(), &deploy);
            plan.report = report;
            return self
                .consent
                .carry_out(plan, &mut reader, json!({"succeeds": true, "steps": steps, "fixed": cured}))
                .await;
        }

        let fix_would_do = has_work && report.is_clean();
        let cures_a_loss = !cured.is_empty();
        report.findings.splice(..0, cured);
        let found = counted(report.findings.len(), "finding");
        let verdict = match (succeeds, fix_would_do) {
            (false, true) => "It would fail. To make it succeed, run this again with --fix.".into(),
            (false, false) if report.findings.is_empty() => {
                "It would fail. Accepting a finding does not stop Helm from failing on it.".into()
            }
            (false, false) => format!("It would fail, with {found}."),
            (true, true) if cures_a_loss => {
                "It would succeed, but lose fields. To keep them, run this again with --fix.".into()
            }
            (true, true) => {
                "It would succeed, but the objects are not ready for it. First run this again with --fix."
                    .into()
            }
            (true, false) if !report.unchecked.is_empty() => {
                "No failure was found, but not everything could be checked.".into()
            }
            (true, false) if report.findings.is_empty() => "It would succeed.".into(),
            (true, false) => format!("It would succeed, but with {found}."),
        };
        let outcome = (!succeeds || report.unchecked.is_empty()).then_some(succeeds);
        self.consent.output.show(&Preview { succeeds: outcome, steps: &steps, report: &report }, || {
            let mut page = page(&report.findings, &steps);
            page.remarks(&report.clone().into());
            page.line(&format!("{verdict}{}", if self.fix { " Nothing was changed." } else { "" }));
            page
        })?;
        // Accepting a finding does not stop Helm from failing on it.
        let is_unfinished = report.is_clean() && (!succeeds || has_work);
        Ok(if is_unfinished { ExitCode::FAILURE } else { report.exit_code() })
    }
}

/// The findings come first, then each object that is deleted, created or changed, and then a sum.
fn page(findings: &[Finding], steps: &[Step]) -> Page {
    let mut page = Page::default();
    page.findings(findings);
    let row = |step: &Step, detail: String| [step.action.to_string(), step.object.key().to_string(), detail];
    let (deleted, others): (Vec<_>, Vec<_>) = steps.iter().partition(|step| step.action.destroys());
    let deleted = deleted.into_iter().map(|step| row(step, step.contents.clone().unwrap_or_default()));
    page.table(["DELETES", "OBJECT", "WITH"], deleted);

    let is_unchanged =
        |step: &&Step| step.action == Action::Update && step.fields.as_ref().is_some_and(Vec::is_empty);
    let (unchanged, changed): (Vec<_>, Vec<_>) = others.into_iter().partition(is_unchanged);
    let written = changed.iter().filter(|step| step.action != Action::Keep);
    page.table(
        ["WRITES", "OBJECT", "FIELDS"],
        written.map(|step| row(step, text::first_few(step.fields.iter().flatten()))),
    );

    let mut counts = BTreeMap::<_, usize>::new();
    changed.iter().for_each(|step| *counts.entry(step.action).or_default() += 1);
    let mut sums: Vec<_> =
        counts.iter().map(|(action, count)| format!("{action} {}", counted(*count, "object"))).collect();
    if !unchanged.is_empty() {
        sums.push(format!("leave {} unchanged", counted(unchanged.len(), "object")));
    }
    if !sums.is_empty() {
        page.line(&format!("Helm will {}.", text::listed(sums)));
    }
    page
}
