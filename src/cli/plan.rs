//! `titledeed plan`: previews a Helm command, and with `--fix` removes what would make it fail.

use std::{collections::BTreeMap, process::ExitCode};

use clap::Args;
use serde::Serialize;
use serde_json::json;

use super::{
    consent::Consent,
    flags::Accept,
    output::{self, OutputFormat, Page},
    rules::Rules,
};
use crate::{
    assess::PreviewStep,
    change,
    findings::{Finding, Report, counted},
    helm::{
        arguments::{Arguments, Flag},
        request,
    },
    model::{object::ReleaseId, text},
    preview::Invocation,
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
pub struct PlanArgs {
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
pub fn separate_helm_arguments(line: &[String]) -> Result<Vec<String>, String> {
    let command = PlanArgs::augment_args(clap::Command::new("plan"));
    let mut our_flags = vec!["help"];
    let mut flags_with_value = vec!["context"];
    for flag in command.get_arguments() {
        let Some(name) = flag.get_long() else { continue };
        our_flags.push(name);
        if flag.get_action().takes_values() {
            flags_with_value.push(name);
        }
    }

    let mut arguments = Arguments::parse(line, &flags_with_value)?;
    // Any form of Helm's `--dry-run`, such as `--dry-run=server`, becomes ours, unless it turns the dry run off.
    let turns_dry_run_off =
        |flag: &Flag| flag.name == "dry-run" && matches!(flag.value.as_deref(), Some("none" | "false"));
    arguments.flags.retain(|flag| !turns_dry_run_off(flag));
    for flag in &mut arguments.flags {
        if flag.name == "dry-run" {
            flag.value = None;
        } else if flag.name == "context" {
            flag.name = "kube-context".into();
        }
    }

    let wants_short_help = line.iter().any(|word| word == "-h");
    let mut words = Vec::new();
    for flag in arguments.remove(&our_flags) {
        words.push(if flag.name == "help" && wants_short_help { "-h".into() } else { flag.word() });
    }
    if !arguments.words.is_empty() {
        words.push("--".into());
        words.extend(arguments.line());
    }
    Ok(words)
}

#[derive(Serialize)]
struct Preview<'a> {
    /// None if no failure was found, but something could not be checked.
    succeeds: Option<bool>,
    steps: &'a [PreviewStep],
    #[serde(flatten)]
    report: &'a Report,
}

impl PlanArgs {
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

        // A loss that the user accepts needs no fix.
        deploy.accept_annotated(&reader.world(), &mut assessment.report);
        self.accept.apply(&mut assessment.report);
        let succeeds = assessment.succeeds();
        let steps = assessment.steps(&reader.world(), &deploy);
        let fixes = assessment.fixes();
        let mut report = assessment.report;
        // The plan of `--fix`, and the findings that it ends. There is a plan only if it ends every failure.
        let mut plan = None;
        let mut fixable = Vec::new();
        if let Some(fixes) = fixes {
            let plan = plan.insert(change::Plan::fixing(&mut reader, &deploy, fixes).await);
            fixable = assessment.failures;
            fixable.extend(report.findings.extract_if(.., |loss| loss.chart_fix.is_some()));
            report.absorb(std::mem::take(&mut plan.report));
            // `--fix` ends them all, so none prints a command of its own.
            for finding in &mut fixable {
                finding.fix = None;
            }
        } else {
            report.findings.splice(..0, assessment.failures);
        }
        report.absorb(reader.take_report());
        deploy.accept_annotated(&reader.world(), &mut report);
        self.accept.apply(&mut report);
        report.findings.extend(plan.iter().flat_map(|plan| plan.refusals.clone()));
        let has_work = plan.as_ref().is_some_and(change::Plan::has_work);

        if let Some(mut plan) = plan
            && self.fix
            && report.is_clean()
        {
            let page = page(&fixable, &steps);
            if self.consent.output.output == OutputFormat::Table && !page.text().is_empty() {
                output::print(&format!("{}\n", page.text()))?;
            }
            plan.drop_our_field_manager(&reader.world(), &deploy);
            plan.report = report;
            let more = json!({"succeeds": true, "steps": steps, "fixed": fixable});
            return self.consent.carry_out(plan, &mut reader, more).await;
        }

        let fix_is_enough = has_work && report.is_clean();
        let fixes_a_loss = !fixable.is_empty();
        report.findings.splice(..0, fixable);
        let found = counted(report.findings.len(), "finding");
        let verdict = match (succeeds, fix_is_enough) {
            (false, true) => "It would fail. To make it succeed, run this again with --fix.".into(),
            (false, false) if report.findings.is_empty() => {
                "It would fail. Accepting a finding does not stop Helm from failing on it.".into()
            }
            (false, false) => format!("It would fail, with {found}."),
            (true, true) if fixes_a_loss => {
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

/// The findings come first, then each object that is deleted, created or changed, and then the totals.
fn page(findings: &[Finding], steps: &[PreviewStep]) -> Page {
    let mut page = Page::default();
    page.findings(findings);
    let row =
        |step: &PreviewStep, detail: String| [step.action.to_string(), step.object.key().to_string(), detail];
    let (deleted, others): (Vec<_>, Vec<_>) = steps.iter().partition(|step| step.action.destroys());
    let deleted = deleted.into_iter().map(|step| row(step, step.contents.clone().unwrap_or_default()));
    page.table(["DELETES", "OBJECT", "WITH"], deleted);

    let is_unchanged = |step: &&PreviewStep| {
        step.action == Action::Update && step.fields.as_ref().is_some_and(Vec::is_empty)
    };
    let (unchanged, changed): (Vec<_>, Vec<_>) = others.into_iter().partition(is_unchanged);
    let written = changed.iter().filter(|step| step.action != Action::Keep);
    page.table(
        ["WRITES", "OBJECT", "FIELDS"],
        written.map(|step| row(step, text::first_few(step.fields.iter().flatten()))),
    );

    let mut counts = BTreeMap::<_, usize>::new();
    for step in &changed {
        *counts.entry(step.action).or_default() += 1;
    }
    let mut totals: Vec<_> =
        counts.iter().map(|(action, count)| format!("{action} {}", counted(*count, "object"))).collect();
    if !unchanged.is_empty() {
        totals.push(format!("leave {} unchanged", counted(unchanged.len(), "object")));
    }
    if !totals.is_empty() {
        page.line(&format!("Helm will {}.", text::listed(totals)));
    }
    page
}
