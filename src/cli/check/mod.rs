//! `titledeed check`: finds faults in what is about to be deployed.

mod formats;

use std::{collections::BTreeSet, io::Write, path::PathBuf, process::ExitCode};

use anyhow::{bail, ensure};
use clap::Args;

use super::{
    cluster_flags::ClusterFlags,
    flags::{self, Accept, HelmVersion},
    rules::Rules,
};
use crate::{
    assess::files::Bundle,
    check::{
        batch::{self, Batch},
        checker::Checker,
        helmfile_command::Helmfile,
    },
    cluster::connection::Connection,
    findings::{Report, counted, counted_together},
    inspect::policy_files,
    model::text::printable,
};

#[derive(Args, Debug)]
pub struct Check {
    /// A repository's folder, or files of manifests, policies or `helmfile build` output; - is standard input
    #[arg(required_unless_present_any = ["helmfile", "policy"], value_name = "PATH")]
    files: Vec<PathBuf>,

    /// Say what merging destroys: compare the folder with this Git revision, as Flux or Argo CD would build each
    #[arg(long, conflicts_with_all = ["helmfile", "release"], value_name = "REF")]
    base: Option<String>,

    /// API versions that a folder's charts find in .Capabilities, beside those that the repository itself shows
    #[arg(long, value_delimiter = ',', conflicts_with_all = ["helmfile", "release"], value_name = "GROUP/VERSION")]
    api_versions: Vec<String>,

    /// OwnershipPolicies to check and apply. Each replaces the cluster's of the same name
    #[arg(long, value_name = "FILE")]
    policy: Vec<PathBuf>,

    /// The release that the manifests were rendered for
    #[arg(long, value_name = "[NAMESPACE/]NAME")]
    release: Option<String>,

    /// Also find every object on which the install or upgrade would fail. With --base: read what is deployed from the release records
    #[arg(long)]
    cluster: bool,

    /// With --cluster: the major version of Helm that will deploy
    #[arg(long, value_enum, default_value = "4", value_name = "VERSION")]
    helm_version: HelmVersion,

    /// Run `helmfile build` and `helmfile template` on this file or folder, and check both
    #[arg(long, conflicts_with_all = ["files", "release"], value_name = "PATH")]
    helmfile: Option<PathBuf>,

    /// With --helmfile: the environments to check, each on its own
    #[arg(short, long, requires = "helmfile", conflicts_with = "files", value_name = "NAME")]
    environment: Vec<String>,

    /// With --helmfile: pass helmfile's own messages to standard error. They can quote secret values
    #[arg(long, requires = "helmfile", conflicts_with = "files")]
    show_helmfile_errors: bool,

    #[command(flatten)]
    accept: Accept,

    /// How to print the result. sarif is for code scanning, github for annotations in GitHub Actions, and markdown for a comment or a job's summary
    #[arg(short, long, value_enum, default_value = "table", value_name = "FORMAT")]
    output: formats::ReportFormat,

    #[command(flatten)]
    cluster_flags: ClusterFlags,

    #[command(flatten)]
    rules: Rules,
}

impl Check {
    pub async fn run(self) -> anyhow::Result<ExitCode> {
        let checker = Checker {
            policies: policy_files::read(&self.policy)?,
            settings: flags::default_settings()?,
            api_versions: self.api_versions.clone(),
            namespace: self.cluster_flags.connection()?.namespace,
        };
        let mut report = Report::default();
        checker.validate_policies(&mut report);
        let mut objects = checker.policies.len();
        let mut declarations = 0;
        let batches = match &self.base {
            Some(revision) => {
                objects += self.compare(&checker, revision, &mut report).await?;
                Vec::new()
            }
            None => self.load(&mut report)?,
        };
        let open = async |context: Option<String>| {
            let given = self.cluster_flags.connection()?;
            self.rules.open(&Connection { context: context.or(given.context.clone()), ..given }).await
        };
        for batch in batches {
            objects += batch.objects();
            declarations += batch.states.iter().map(|state| state.releases.len()).sum::<usize>();
            report.absorb(match self.cluster {
                true => checker.check_in_cluster(&batch, self.helm_version.into(), open).await?,
                false => checker.check(&batch),
            });
        }
        // A fault in a base shows in every cluster that uses the base, and one in --policy has shown already.
        let mut seen = BTreeSet::new();
        report.findings.retain(|finding| seen.insert((finding.location.clone(), finding.message.clone())));
        // The comparison has heeded the flag already, and more strictly.
        if self.base.is_none() {
            self.accept.apply(&mut report);
        }
        let scope = counted_together(&[(objects, "object"), (declarations, "release declaration")]);
        let scope = if scope.is_empty() { counted(0, "object") } else { scope };
        self.output.print(&report, &report.summary(&scope))?;
        Ok(if self.base.is_some() { report.exit_code_with_findings_first() } else { report.exit_code() })
    }

    fn load(&self, report: &mut Report) -> anyhow::Result<Vec<Batch>> {
        const NEEDS_RELEASE: &str = "--cluster needs rendered manifests and their --release, or --helmfile";
        if let Some(path) = &self.helmfile {
            let connection = &self.cluster_flags.connection()?;
            let show_errors = self.show_helmfile_errors.then_some(show_helmfile_errors as _);
            let given = self.environment.iter().map(|name| Some(name.as_str()));
            let environments = given.chain(self.environment.is_empty().then_some(None));
            return environments
                .map(|environment| Helmfile { path, environment, connection, show_errors }.read())
                .collect();
        }
        let given = self.release.as_deref();
        ensure!(!self.cluster || given.is_some(), NEEDS_RELEASE);
        let own = Bundle {
            name: given
                .map(|release| flags::release(release, "default"))
                .transpose()?
                .map(|release| release.name.to_string()),
            namespace: given.and_then(|release| Some(release.split_once('/')?.0.into())),
            ..Bundle::default()
        };
        let batch = batch::read(&self.files, own, &self.api_versions, report)?;
        ensure!(!self.cluster || !batch.clusters.is_empty(), NEEDS_RELEASE);
        Ok(vec![batch])
    }

    async fn compare(&self, checker: &Checker, revision: &str, report: &mut Report) -> anyhow::Result<usize> {
        let folder = match self.files.as_slice() {
            [folder] if folder.is_dir() => folder,
            _ => bail!("--base needs one folder of a Git repository, as in: check . --base {revision}"),
        };
        let api = match self.cluster {
            true => Some(self.cluster_flags.connection()?.open().await?.0),
            false => None,
        };
        checker.compare(folder, revision, api.as_ref(), &self.accept.accept, report).await
    }
}

fn show_helmfile_errors(messages: &str) {
    for line in messages.lines() {
        let _ = writeln!(std::io::stderr(), "helmfile: {}", printable(&line.replace('\t', "    ")));
    }
}
