//! `titledeed check`: finds faults in what is about to be deployed.

mod cluster;
mod manifests;
mod rehearsal;
mod render;
mod states;

use std::{collections::BTreeMap, path::PathBuf, process::ExitCode};

use anyhow::{bail, ensure};
use clap::Args;

use super::flags::Accept;
use crate::{
    cache::Index,
    commands::{
        connection::Connection,
        flags,
        output::{Output, Page},
    },
    findings::{Report, counted},
    helmfile,
    input::Entry,
    object::Identity,
    rendered::{self, Rendered},
};

#[derive(Args, Debug)]
pub struct Check {
    /// Rendered manifests, policies or `helmfile build` output, in YAML or JSON; - is standard input
    #[arg(required_unless_present_any = ["helmfile", "policy"], value_name = "FILE")]
    files: Vec<PathBuf>,

    /// OwnershipPolicies to check and apply. Each replaces the cluster's of the same name
    #[arg(long, value_name = "FILE")]
    policy: Vec<PathBuf>,

    /// The release that the manifests were rendered for
    #[arg(long, value_name = "[NAMESPACE/]NAME")]
    release: Option<String>,

    #[command(flatten)]
    cluster: cluster::Flags,

    /// Run `helmfile build` and `helmfile template` on this file or folder, and check both
    #[arg(long, conflicts_with_all = ["files", "release"], value_name = "PATH")]
    helmfile: Option<PathBuf>,

    /// With --helmfile: the environments to check, each on its own
    #[arg(short, long, requires = "helmfile", conflicts_with = "files", value_name = "NAME")]
    environment: Vec<String>,

    #[command(flatten)]
    accept: Accept,

    #[command(flatten)]
    output: Output,

    #[command(flatten)]
    connection: Connection,
}

/// The objects of one release, or of files whose release was not given.
struct Bundle {
    name: Option<String>,
    /// None leaves it to `-n`, and then to the kube context.
    namespace: Option<String>,
    objects: Vec<Rendered>,
}

impl Bundle {
    fn release(&self, default_namespace: &str) -> Option<Identity> {
        Some(Identity::new(self.namespace.as_deref().unwrap_or(default_namespace), self.name.as_ref()?))
    }
}

#[derive(Default)]
struct Tally {
    report: Report,
    objects: usize,
    declarations: usize,
}

impl Check {
    pub async fn run(self) -> anyhow::Result<ExitCode> {
        let (policies, mut tally) = (rendered::policies(&self.policy)?, Tally::default());
        manifests::validate_policies(&policies, &mut tally.report)?;
        tally.objects += policies.len();
        match &self.helmfile {
            None => self.check_files(&policies, &mut tally).await?,
            Some(path) => {
                let given = self.environment.iter().map(|name| Some(name.as_str()));
                for environment in given.chain(self.environment.is_empty().then_some(None)) {
                    let helmfile = render::Helmfile { path, environment, connection: &self.connection };
                    self.check_helmfile(&helmfile, &policies, &mut tally).await?;
                }
            }
        }
        let Tally { mut report, objects, declarations } = tally;
        self.accept.apply(&mut report);
        self.output.show(&report, || {
            let counts = [(objects, "object"), (declarations, "release declaration")];
            let scope: Vec<_> =
                counts.iter().filter(|(count, _)| *count > 0).map(|(n, noun)| counted(*n, noun)).collect();
            let mut page = Page::default();
            page.report(&report);
            page.line(&report.summary(&scope.join(" and ")));
            page
        })?;
        Ok(report.exit_code())
    }

    async fn check_files(&self, policies: &[Entry], tally: &mut Tally) -> anyhow::Result<()> {
        let (mut states, mut objects) = (Vec::new(), Vec::new());
        for path in &self.files {
            let mut input = rendered::read(path)?;
            let own_states = helmfile::states(&input, "default")?;
            input.documents.retain(|document| !helmfile::is_state(document));
            let own_objects = rendered::objects(input)?;
            let is_empty = own_objects.is_empty() && own_states.iter().all(|state| state.releases.is_empty());
            ensure!(!is_empty, "{} holds no objects and declares no releases", path.display());
            states.extend(own_states);
            objects.extend(own_objects);
        }
        tally.declarations += states::check(&states, None, &mut tally.report).declarations;

        if self.cluster.is_on() && (self.release.is_none() || objects.is_empty()) {
            bail!("--cluster needs rendered manifests and their --release, or --helmfile");
        }
        let given = self.release.as_deref();
        let release = given.map(|release| flags::release(release, "default")).transpose()?;
        let bundle = Bundle {
            name: release.as_ref().map(|release| release.name.to_string()),
            namespace: given.and_then(|release| Some(release.split_once('/')?.0.into())),
            objects,
        };
        self.check_bundles(&self.connection, &[bundle], policies, tally).await
    }

    async fn check_helmfile(
        &self,
        helmfile: &render::Helmfile<'_>,
        policies: &[Entry],
        tally: &mut Tally,
    ) -> anyhow::Result<()> {
        let states = helmfile.build()?;
        let checked = states::check(&states, helmfile.environment, &mut tally.report);
        tally.declarations += checked.declarations;
        let by_context: BTreeMap<String, Vec<Bundle>> = match helmfile.template(&states) {
            Ok(bundles) => bundles,
            // Helmfile refuses to render such a state, and the findings say why.
            Err(cause) if checked.has_unmet_needs => {
                tally.report.note(format!("no manifest was checked: {cause:#}"));
                return Ok(());
            }
            Err(cause) => {
                tally.report.skip(format!("{cause:#}"));
                return Ok(());
            }
        };
        for (context, bundles) in by_context {
            let context = Some(context).filter(|name| !name.is_empty()).or(self.connection.context.clone());
            self.check_bundles(&Connection { context, ..self.connection.clone() }, &bundles, policies, tally)
                .await?;
        }
        Ok(())
    }

    /// All of `bundles` go to one cluster.
    async fn check_bundles(
        &self,
        connection: &Connection,
        bundles: &[Bundle],
        policies: &[Entry],
        tally: &mut Tally,
    ) -> anyhow::Result<()> {
        tally.objects += bundles.iter().map(|bundle| bundle.objects.len()).sum::<usize>();
        let (settings, report) = (flags::default_settings()?, &mut tally.report);
        if self.cluster.is_on() {
            return cluster::check(&self.cluster, connection, bundles, policies, report).await;
        }
        let placed = manifests::place(bundles, None, connection.namespace.as_deref());
        manifests::check(&mut Index::new(settings), &placed, policies, report);
        Ok(())
    }
}
