//! Runs the user's Helm to render the chart as the deploy will. Nothing here deploys.

use std::{
    ffi::OsString,
    io::{Read, Write},
    process::{Command, Output, Stdio},
};

use anyhow::{Context, bail};
use serde_json::Value;
use tempfile::NamedTempFile;

use super::arguments::{Arguments, Flag};
use crate::{
    assess::{
        findings::Report,
        forecast::{Program, Role, Shipped},
    },
    cluster::Api,
    model::{helm::Release, object::ObjectKey, text},
    sources::{
        input,
        probe::{self, Bodies, OwnWrites},
        rendered::{self, Scopes},
    },
};

/// What Helm says when a dry run cannot start for a reason that the forecast reports by itself.
const BLOCKED: [&str; 3] = ["another operation", "has no deployed releases", "invalid ownership metadata"];
const UNKNOWN_KIND: [&str; 3] =
    ["no matches for kind", "resource mapping not found", "removed kubernetes api"];

const NO_LOOKUP: &str = "the chart was rendered without the cluster, so each `lookup` in it found nothing";

/// Flags of `helm upgrade` and `helm install` that `helm template` lacks or reads otherwise.
const NOT_FOR_TEMPLATE: [&str; 8] = [
    "install",
    "reuse-values",
    "reset-values",
    "reset-then-reuse-values",
    "history-max",
    "cleanup-on-fail",
    "server-side",
    "force-conflicts",
];

pub struct Helm {
    binary: OsString,
    arguments: Arguments,
    /// Major and minor.
    version: (u32, u32),
    /// Copies of values that came through a pipe, which can be read only once.
    _copies: Vec<NamedTempFile>,
}

pub struct DryRun {
    pub release: Release,
    /// For [`OwnWrites::record_bytes`].
    pub record_bytes: Option<usize>,
}

/// What a render needs to know of the release.
pub struct Circumstances<'a> {
    pub api: &'a Api,
    pub namespace: &'a str,
    /// The record of the revision that an upgrade starts from. None for an install.
    pub current: Option<ObjectKey>,
}

impl Helm {
    pub fn new(mut arguments: Arguments) -> anyhow::Result<Self> {
        // These would change what a dry run prints, or put values among its messages.
        arguments.remove(&["debug", "hide-secret"]);
        let mut copies = Vec::new();
        for path in arguments
            .flags
            .iter_mut()
            .filter(|flag| flag.name == "values")
            .filter_map(|flag| flag.value.as_mut())
        {
            let mut pipe: Box<dyn Read> = match std::fs::metadata(&*path) {
                _ if path == "-" => Box::new(std::io::stdin()),
                Ok(file) if !file.is_file() && !file.is_dir() => Box::new(std::fs::File::open(&*path)?),
                _ => continue,
            };
            let mut copy = NamedTempFile::new().context("cannot make a temporary file")?;
            std::io::copy(&mut pipe, &mut copy)
                .with_context(|| format!("cannot read the values in {path}"))?;
            *path = copy.path().display().to_string();
            copies.push(copy);
        }
        let binary = std::env::var_os("HELM_BIN").filter(|name| !name.is_empty()).unwrap_or("helm".into());
        let helm = Self { binary, arguments, version: (0, 0), _copies: copies };
        Ok(Self { version: helm.ask_version()?, ..helm })
    }

    fn run(&self, words: &[String]) -> anyhow::Result<Output> {
        let mut command = Command::new(&self.binary);
        command.args(words).env("HELM_DEBUG", "false").stdin(Stdio::null());
        // Helm's own limit of five requests a second would make most of the wait.
        if std::env::var("HELM_QPS").ok().and_then(|qps| qps.parse::<f32>().ok()).is_none_or(|qps| qps == 0.0)
        {
            command.env("HELM_QPS", "200");
        }
        command.output().with_context(|| {
            format!("cannot run {}; put Helm on PATH, or name it in HELM_BIN", self.binary.display())
        })
    }

    /// The operation `verb`, with the user's words and all of their flags but `except`.
    fn operate(
        &self,
        verb: &str,
        except: &[&str],
        before: &[String],
        after: &[&str],
    ) -> anyhow::Result<Output> {
        let flags = self.arguments.flags.iter().filter(|flag| !except.contains(&&*flag.name)).map(Flag::word);
        let words = [verb.into()]
            .into_iter()
            .chain(before.iter().cloned())
            .chain(flags)
            .chain(after.iter().map(|it| (*it).into()));
        self.run(
            &words
                .chain(["--".into()])
                .chain(self.arguments.words.iter().skip(1).cloned())
                .collect::<Vec<_>>(),
        )
    }

    fn verb(&self) -> &str {
        self.arguments.words.first().map_or("", String::as_str)
    }

    fn ask_version(&self) -> anyhow::Result<(u32, u32)> {
        let output = self.run(&["version".into(), "--short".into()])?;
        let version = String::from_utf8_lossy(&output.stdout);
        let mut numbers =
            version.trim().trim_start_matches('v').split(['.', '+', '-']).map(str::parse::<u32>);
        match (numbers.next(), numbers.next()) {
            (Some(Ok(major @ (3 | 4))), Some(Ok(minor))) => Ok((major, minor)),
            _ => bail!(
                "{} is not Helm 3 or 4: `version --short` says {:?}",
                self.binary.display(),
                text::clipped(version.trim(), 60)
            ),
        }
    }

    pub fn program(&self) -> Program {
        match self.version {
            (3, _) => Program::Helm3,
            (_, ..=2) => Program::Helm4,
            _ => Program::Helm4CheckingUninstall,
        }
    }

    /// The flags with which `lookup` sees the cluster and no owner stops the render. None if Helm is too old.
    fn online_flags(&self) -> Option<&'static [&'static str]> {
        match self.version {
            (3, ..=12) => None,
            (3, ..=16) => Some(&["--dry-run=server"]),
            _ => Some(&["--dry-run=server", "--take-ownership"]),
        }
    }

    /// For an operation that renders nothing: Helm reads all flags before it prints its help.
    pub fn check_flags(&self) -> anyhow::Result<()> {
        succeeded(self.operate(self.verb(), &[], &[], &["--help"])?, "Helm does not take these flags")
            .map(drop)
    }

    /// The manifest and hooks from a dry run on the server. None where that cannot start.
    pub fn dry_run(&self) -> anyhow::Result<Option<DryRun>> {
        let flags = [self.online_flags().unwrap_or(&["--dry-run"]), &["--output=json"]].concat();
        let output = self.operate(self.verb(), &[], &[], &flags)?;
        if says(&output, &BLOCKED) || says(&output, &UNKNOWN_KIND) {
            return Ok(None);
        }
        let printed = succeeded(output, "the chart does not render")?;
        // Pulling a chart prints lines of its own first.
        let json =
            printed.split(|byte| *byte == b'\n').rfind(|line| line.starts_with(b"{")).unwrap_or_default();
        let release = Release::read(json.into()).ok().context("Helm's dry run printed no release")?;
        Ok(Some(DryRun { release, record_bytes: OwnWrites::size_of(json) }))
    }

    /// The chart's objects. `dry_run` is the result of [`Self::dry_run`].
    pub async fn objects(
        &self,
        dry_run: Option<Release>,
        at: &Circumstances<'_>,
        report: &mut Report,
    ) -> anyhow::Result<Vec<Shipped>> {
        if self.online_flags().is_none() {
            report.note(NO_LOOKUP);
        }
        match dry_run {
            Some(release) => Ok(probe::objects_in(&release, &at.api.discovery(), &Bodies::All)?),
            None => Ok(self
                .template(at, &[], report)
                .await?
                .into_iter()
                .filter(|object| object.role != Role::Crd)
                .collect()),
        }
    }

    /// What is in `crds/`, which no dry run prints.
    pub async fn crds(&self, at: &Circumstances<'_>, report: &mut Report) -> anyhow::Result<Vec<Shipped>> {
        let objects = self.template(at, &["post-renderer", "post-renderer-args"], report).await?;
        Ok(objects.into_iter().filter(|object| object.role == Role::Crd).collect())
    }

    /// `helm template`, told all that a dry run would have asked the cluster.
    async fn template(
        &self,
        at: &Circumstances<'_>,
        except: &[&str],
        report: &mut Report,
    ) -> anyhow::Result<Vec<Shipped>> {
        let mut before = vec![format!("--kube-version={}", at.api.version().await?), "--include-crds".into()];
        for resource in at.api.discovery().resources() {
            let versions = resource.versions.iter().map(|version| {
                format!("{}/{version}", resource.kind.group).trim_start_matches('/').to_owned()
            });
            before.extend(
                versions.map(|version| format!("--api-versions={version},{version}/{}", resource.kind.kind)),
            );
        }
        let mut copy = NamedTempFile::new().context("cannot make a temporary file")?;
        if let Some(record) = &at.current {
            before.push("--is-upgrade".into());
            // An upgrade that is given no values reuses the last ones too.
            let gives_values =
                self.arguments.flags.iter().any(|flag| flag.name == "values" || flag.name.starts_with("set"));
            let reuses =
                ["reuse-values", "reset-then-reuse-values"].iter().any(|flag| self.arguments.has(flag))
                    || !gives_values;
            if reuses && !self.arguments.has("reset-values") {
                let release: Option<Value> =
                    serde_json::from_slice(&probe::payload(at.api, record).await?.json()?).ok();
                serde_json::to_writer(
                    &mut copy,
                    release.as_ref().and_then(|it| it.get("config")).unwrap_or(&Value::Null),
                )?;
                before.push(format!("--values={}", copy.path().display()));
            }
        }
        let is_for_crds = !except.is_empty();
        let except = [&NOT_FOR_TEMPLATE[..], except].concat();
        // Only the second way lets `lookup` see the cluster, and only the first copes with kinds that it lacks.
        let offline = || self.operate("template", &except, &before, &[]);
        let online = || self.operate("template", &except, &before, self.online_flags().unwrap_or_default());
        let mut output = if is_for_crds { offline()? } else { online()? };
        if is_for_crds && !output.status.success() {
            output = online()?;
        } else if says(&output, &UNKNOWN_KIND) || says(&output, &BLOCKED) {
            report.note(NO_LOOKUP);
            output = offline()?;
        }
        let printed = succeeded(output, "the chart does not render")?;
        // The parser's own message could quote a value.
        let objects = input::from_reader("", &*printed)
            .and_then(rendered::objects)
            .ok()
            .context("what Helm rendered cannot be read")?;
        let scopes = Scopes::new(Some(at.api), &objects);
        let shipped = |it: &rendered::Rendered| Shipped {
            place: None,
            ..rendered::shipped(&scopes.key(&it.entry, at.namespace), &it.entry, it.role)
        };
        Ok(objects.iter().map(shipped).collect())
    }
}

fn says(output: &Output, phrases: &[&str]) -> bool {
    let message = String::from_utf8_lossy(&output.stderr);
    !output.status.success() && phrases.iter().any(|phrase| message.contains(phrase))
}

/// What Helm printed. If it failed, its own message goes to standard error.
fn succeeded(output: Output, otherwise: &str) -> anyhow::Result<Vec<u8>> {
    if !output.status.success() {
        for line in String::from_utf8_lossy(&output.stderr).lines() {
            let _ = writeln!(std::io::stderr(), "{}", text::printable(&line.replace('\t', "    ")));
        }
        bail!("{otherwise} ({})", output.status);
    }
    Ok(output.stdout)
}
