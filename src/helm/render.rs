//! Runs the user's Helm to render the chart as the deploy will. Nothing here deploys.

use std::{
    collections::BTreeSet,
    fs,
    io::{Read, Write},
    path::{Path, PathBuf},
    process::Output,
};

use anyhow::{Context, anyhow};
use ignore::WalkBuilder;
use serde::{Deserialize, de::IgnoredAny};
use serde_json::Value;

use super::{
    arguments::{Arguments, Flag},
    capabilities::{served_versions, versions_defined_by},
    chart_files, runner,
};
use crate::{
    cluster::{Api, sync::Source},
    model::{
        helm::Release,
        manifest::{ManifestObject, Scopes},
        object::ObjectKey,
        text, yaml,
    },
    simulate::helm::Program,
    system::{
        input, manifests,
        scratch::{self, PrivateFolder},
    },
};

/// With these `lookup` sees the cluster, and no owner stops the render.
const ONLINE: [&str; 2] = ["--dry-run=server", "--take-ownership"];

/// These would make it a real run, change what a dry run prints, or put values among its messages or in a log.
const WITHHELD: [&str; 8] =
    ["dry-run", "help", "debug", "hide-secret", "v", "vmodule", "log-dir", "log-file"];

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

const POST_RENDERING: [&str; 2] = ["post-renderer", "post-renderer-args"];

/// The flags that say where a chart is.
#[rustfmt::skip]
const FOR_FINDING: [&str; 14] = [
    "ca-file", "cert-file", "devel", "insecure-skip-tls-verify", "key-file", "pass-credentials", "password", "plain-http",
    "registry-config", "repo", "repository-cache", "repository-config", "username", "version",
];

pub struct Helm {
    arguments: Arguments,
    /// Our own standard input, if an argument asks for it. Helm runs more than once.
    input: Vec<u8>,
    /// For values that came through another pipe, and those of the last revision.
    folder: PrivateFolder,
}

/// A run of Helm that failed.
#[derive(Debug)]
pub struct HelmRefusal(Output);

impl HelmRefusal {
    /// Passes Helm's own message on to standard error. It can quote values, so it goes nowhere else.
    pub fn pass_on(&self) {
        for line in String::from_utf8_lossy(&self.0.stderr).lines() {
            let _ = writeln!(std::io::stderr(), "{}", text::printable(&line.replace('\t', "    ")));
        }
    }

    pub fn does_not_render(self) -> anyhow::Error {
        self.into_error("the chart does not render")
    }

    fn into_error(self, what: &str) -> anyhow::Error {
        self.pass_on();
        anyhow!("{what} ({})", self.0.status)
    }
}

/// What a dry run on the server has printed.
pub struct Printed {
    pub release: Release,
    /// The release as Helm would store it, before it is compressed.
    pub json: Vec<u8>,
    /// Only Helm 4 says how it applies a release. That spares us a run of `helm version`.
    pub is_helm_4: bool,
}

pub type DryRunResult = Result<Printed, HelmRefusal>;

pub struct Rendering {
    pub objects: Vec<ManifestObject>,
    /// Otherwise each `lookup` found nothing.
    pub saw_cluster: bool,
}

/// What a render needs to know of the release.
pub struct RenderContext<'a> {
    pub api: &'a Api,
    pub namespace: &'a str,
    /// The record of the revision that an upgrade starts from. None for an install.
    pub current: Option<ObjectKey>,
    /// What `.Capabilities.APIVersions` will have beyond what is served now.
    pub coming: BTreeSet<String>,
}

impl Helm {
    pub fn new(mut arguments: Arguments) -> anyhow::Result<Self> {
        arguments.remove(&WITHHELD);
        let folder = scratch::private_folder()?;
        let mut input = Vec::new();
        for (position, flag) in arguments.flags.iter_mut().enumerate() {
            let ("values" | "set-file", Some(value)) = (flag.name.as_str(), &mut flag.value) else {
                continue;
            };
            if value.split(',').any(|path| path == "-" || path.ends_with("=-")) {
                std::io::stdin().read_to_end(&mut input).context("cannot read standard input")?;
            } else if fs::metadata(&*value).is_ok_and(|file| !file.is_file() && !file.is_dir()) {
                let copy = folder.path().join(position.to_string());
                fs::read(&*value)
                    .and_then(|values| fs::write(&copy, values))
                    .with_context(|| format!("cannot read the values in {value}"))?;
                *value = copy.display().to_string();
            }
        }
        Ok(Self { arguments, input, folder })
    }

    fn run(&self, words: impl IntoIterator<Item = String>) -> anyhow::Result<Output> {
        runner::run(words, &self.input)
    }

    /// Runs `command` with the user's flags but `except`, then `ours`, and then the user's words.
    ///
    /// Of two flags the last counts, and nothing after `--` is one. So no argument can undo `ours`.
    fn run_with_flags(
        &self,
        command: &[String],
        except: &[&str],
        ours: &[&str],
    ) -> anyhow::Result<Result<Vec<u8>, HelmRefusal>> {
        let flags = self
            .arguments
            .flags
            .iter()
            .filter(|flag| !except.contains(&&*flag.name))
            .map(Flag::word_with_value);
        let ours = ours.iter().chain(&["--"]).map(|word| (*word).into());
        let words = self.arguments.words.iter().skip(1).cloned();
        let output = self.run(command.iter().cloned().chain(flags).chain(ours).chain(words))?;
        Ok(if output.status.success() { Ok(output.stdout) } else { Err(HelmRefusal(output)) })
    }

    fn verb(&self) -> &[String] {
        self.arguments.words.get(..1).unwrap_or_default()
    }

    pub fn ask_version(&self) -> anyhow::Result<Program> {
        let output = self.run(["version".into(), "--short".into()])?;
        let version = String::from_utf8_lossy(&output.stdout);
        let mut numbers = version
            .trim()
            .trim_start_matches('v')
            .split(['.', '+', '-'])
            .map(|number| number.parse().unwrap_or(0));
        let [major, minor, patch] = [(); 3].map(|()| numbers.next().unwrap_or(0));
        Program::helm((major, minor, patch)).with_context(|| {
            let binary = runner::program().display().to_string();
            let version = text::clipped(version.trim(), 60);
            format!("this needs Helm 3.17 or later, or Helm 4, and `{binary} version --short` says {version:?}; name another in HELM_BIN")
        })
    }

    /// Helm reads all flags before it prints its help.
    pub fn check_flags(&self) -> anyhow::Result<()> {
        let helped = self.run_with_flags(self.verb(), &[], &["--dry-run", "--help"])?;
        helped.map(drop).map_err(|refusal| refusal.into_error("Helm does not take these flags"))
    }

    pub fn dry_run(&self) -> anyhow::Result<DryRunResult> {
        let printed =
            match self.run_with_flags(self.verb(), &[], &[&ONLINE[..], &["--output=json"]].concat())? {
                Ok(printed) => printed,
                Err(refusal) => return Ok(Err(refusal)),
            };
        // Pulling a chart prints lines of its own first.
        let json =
            printed.split(|byte| *byte == b'\n').rfind(|line| line.starts_with(b"{")).unwrap_or_default();
        let release = Release::read(json.into()).ok().context("Helm's dry run printed no release")?;
        #[derive(Deserialize)]
        struct Helm4Fields {
            apply_method: Option<IgnoredAny>,
        }
        let is_helm_4 =
            serde_json::from_slice(json).is_ok_and(|fields: Helm4Fields| fields.apply_method.is_some());
        Ok(Ok(Printed { release, json: json.into(), is_helm_4 }))
    }

    /// True unless the chart is on this machine and has no `crds/`.
    pub fn may_have_crds(&self) -> bool {
        let is_remote = self.arguments.value("repo").is_some();
        is_remote
            || self.arguments.words.last().is_none_or(|chart| chart_files::may_have_crds(Path::new(chart)))
    }

    /// The chart with its `crds/`, which no dry run prints and no post-renderer sees.
    pub async fn with_crds(
        &self,
        context: &RenderContext<'_>,
    ) -> anyhow::Result<Result<Rendering, HelmRefusal>> {
        self.template(context, "--include-crds", &POST_RENDERING, false).await
    }

    /// The chart without them. With `online_first`, `lookup` sees the cluster if Helm can render that way.
    pub async fn templates(
        &self,
        context: &RenderContext<'_>,
        online_first: bool,
    ) -> anyhow::Result<Rendering> {
        let rendering = self.template(context, "--include-crds=false", &[], online_first).await?;
        rendering.map_err(HelmRefusal::does_not_render)
    }

    /// What the `crds/` of the chart and all its subcharts define, which needs no render.
    pub fn shown_versions(&self) -> anyhow::Result<BTreeSet<String>> {
        let flags = self.arguments.flags.iter().filter(|flag| FOR_FINDING.contains(&&*flag.name));
        let words = ["show".into(), "crds".into()].into_iter().chain(flags.map(Flag::word_with_value));
        let shown = self.run(words.chain(["--".into()]).chain(self.arguments.words.last().cloned()))?.stdout;
        // Helm 3 prints the files with nothing between them.
        let shown = String::from_utf8_lossy(&shown).replace("\nspec:", "\n---\nspec:");
        let crds = yaml::documents(&shown).filter_map(|document| document.parse().ok());
        Ok(crds.flat_map(|crd: Value| versions_defined_by(&crd)).collect())
    }

    /// `helm template`, told all that a dry run would have asked the cluster. It tries both online and offline.
    /// Only online does `lookup` see the cluster, and only offline does Helm 4 cope with kinds that the cluster lacks.
    async fn template(
        &self,
        context: &RenderContext<'_>,
        crds_flag: &str,
        except: &[&str],
        online_first: bool,
    ) -> anyhow::Result<Result<Rendering, HelmRefusal>> {
        let mut command = vec![
            "template".into(),
            format!("--kube-version={}", context.api.version().await?),
            crds_flag.into(),
        ];
        let served = served_versions(context.api);
        command.extend(served.union(&context.coming).map(|version| format!("--api-versions={version}")));
        if let Some(record) = &context.current {
            command.push("--is-upgrade".into());
            if self.reuses_values() {
                let copy = self.copy_stored_values(context.api, record).await?;
                command.push(format!("--values={}", copy.display()));
            }
        }
        let except = [&NOT_FOR_TEMPLATE[..], except].concat();
        let attempt = |online| {
            self.run_with_flags(&command, &except, if online { &ONLINE } else { &["--dry-run=client"] })
        };
        let (printed, saw_cluster) = match attempt(online_first)? {
            Ok(printed) => (printed, online_first),
            Err(_) => match attempt(!online_first)? {
                Ok(printed) => (printed, !online_first),
                Err(_) => match self.template_into_files(&command, &except)? {
                    Ok(written) => (written, true),
                    Err(refusal) => return Ok(Err(refusal)),
                },
            },
        };
        // The parser's own message could quote a value.
        let mut objects = input::from_reader("", &*printed)
            .and_then(manifests::manifest)
            .ok()
            .context("what Helm rendered cannot be read")?;
        Scopes::resolve_all(&context.api.discovery(), context.namespace, &mut objects);
        let objects = objects.into_iter().map(|object| object.at(None)).collect();
        Ok(Ok(Rendering { objects, saw_cluster }))
    }

    /// An upgrade that is given no values reuses the last ones too.
    fn reuses_values(&self) -> bool {
        let arguments = &self.arguments;
        let gives_values =
            arguments.flags.iter().any(|flag| flag.name == "values" || flag.name.starts_with("set"));
        let is_asked = arguments.has("reuse-values") || arguments.has("reset-then-reuse-values");
        (is_asked || !gives_values) && !arguments.has("reset-values")
    }

    /// Writes the values of a stored revision to a file that only the user can read.
    async fn copy_stored_values(&self, api: &Api, record: &ObjectKey) -> anyhow::Result<PathBuf> {
        let payload = Source::cluster(api.clone()).payload(record).await?;
        let release: Value = serde_json::from_slice(&payload.json()?).unwrap_or_default();
        let copy = self.folder.path().join("last");
        fs::write(&copy, release.get("config").unwrap_or(&Value::Null).to_string())?;
        Ok(copy)
    }

    /// For a chart that needs both: Helm does not check the kinds of what it writes to files. It is the last resort,
    /// as it puts the chart's Secrets on disk for a moment.
    fn template_into_files(
        &self,
        command: &[String],
        except: &[&str],
    ) -> anyhow::Result<Result<Vec<u8>, HelmRefusal>> {
        let folder = scratch::private_folder()?;
        let into = format!("--output-dir={}", folder.path().display());
        if let Err(refusal) = self.run_with_flags(command, except, &[&ONLINE[..], &[&into]].concat())? {
            return Ok(Err(refusal));
        }
        let mut written = Vec::new();
        for entry in
            WalkBuilder::new(folder.path()).standard_filters(false).sort_by_file_name(Ord::cmp).build()
        {
            let path = entry?.into_path();
            if path.is_file() {
                written.extend(fs::read(path)?);
            }
        }
        Ok(Ok(written))
    }
}
