//! `titledeed check`: finds faults in what is about to be deployed.

mod cluster;
mod formats;
mod manifests;
mod render;
mod states;
mod wrong_type;

use std::{
    collections::{BTreeMap, BTreeSet},
    path::{Path, PathBuf},
    process::ExitCode,
};

use anyhow::ensure;
use clap::Args;

use super::{cluster_flags::ClusterFlags, flags::Accept};
use crate::{
    assess::findings::{Finding, Report, counted},
    cli::flags,
    cluster::connection::Connection,
    model::{
        cache::Index,
        entry::Entry,
        object::{Identity, ObjectKey},
    },
    sources::{
        helmfile,
        input::Input,
        rendered::{self, Rendered},
        repository,
    },
};

#[derive(Args, Debug)]
pub struct Check {
    /// A repository's folder, or files of manifests, policies or `helmfile build` output; - is standard input
    #[arg(required_unless_present_any = ["helmfile", "policy"], value_name = "PATH")]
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

    /// With --helmfile: pass helmfile's own messages to standard error. They can quote secret values
    #[arg(long, requires = "helmfile", conflicts_with = "files")]
    show_helmfile_errors: bool,

    #[command(flatten)]
    accept: Accept,

    /// How to print the result. sarif is for code scanning, and github for annotations in GitHub Actions
    #[arg(short, long, value_enum, default_value = "table", value_name = "FORMAT")]
    output: formats::Format,

    #[command(flatten)]
    cluster_flags: ClusterFlags,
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
        tally.report.accept_annotated(|key| {
            manifests::accepted(policies.iter().find(|policy| policy.text("/metadata/name") == key.name())?)
        });
        tally.objects += policies.len();
        match &self.helmfile {
            None => self.check_files(&policies, &mut tally).await?,
            Some(path) => {
                let given = self.environment.iter().map(|name| Some(name.as_str()));
                for environment in given.chain(self.environment.is_empty().then_some(None)) {
                    let helmfile = render::Helmfile {
                        path,
                        environment,
                        connection: &self.cluster_flags.connection()?,
                        shows_errors: self.show_helmfile_errors,
                    };
                    self.check_helmfile(&helmfile, &policies, &mut tally).await?;
                }
            }
        }
        let Tally { mut report, objects, declarations } = tally;
        self.accept.apply(&mut report);
        let counts = [(objects, "object"), (declarations, "release declaration")];
        let scope: Vec<_> =
            counts.iter().filter(|(count, _)| *count > 0).map(|(n, noun)| counted(*n, noun)).collect();
        let scope = if scope.is_empty() { counted(0, "object") } else { scope.join(" and ") };
        self.output.print(&report, &report.summary(&scope))?;
        Ok(report.exit_code())
    }

    async fn check_repository(
        &self,
        folder: &Path,
        policies: &[Entry],
        tally: &mut Tally,
    ) -> anyhow::Result<()> {
        let mut own = Tally::default();
        for documents in repository::read(folder, &mut own.report)? {
            let objects = rendered::objects(Input { documents, sources: Default::default() })?;
            let bundle = Bundle { name: None, namespace: None, objects };
            self.check_bundles(&self.cluster_flags.connection()?, &[bundle], policies, &mut own).await?;
        }
        // A fault in a base shows in every cluster that uses the base, and one in --policy has shown already.
        let identity = |finding: &Finding| (finding.location.clone(), finding.message.clone());
        let mut seen: BTreeSet<_> = tally.report.findings.iter().map(identity).collect();
        own.report.findings.retain(|finding| seen.insert(identity(finding)));
        tally.objects += own.objects;
        tally.report.absorb(own.report);
        Ok(())
    }

    async fn check_files(&self, policies: &[Entry], tally: &mut Tally) -> anyhow::Result<()> {
        const NEEDS_RELEASE: &str = "--cluster needs rendered manifests and their --release, or --helmfile";
        ensure!(!self.cluster.is_on() || self.release.is_some(), NEEDS_RELEASE);
        let mut files = Vec::new();
        for path in &self.files {
            if path.is_dir() && self.release.is_some() {
                files.extend(repository::manifest_files(path, &mut tally.report)?);
            } else if path.is_dir() {
                self.check_repository(path, policies, tally).await?;
            } else if repository::is_kustomization(path) && path.is_file() && !holds_objects(path) {
                let advice =
                    format!("{} is a kustomization; give its folder to have it built", path.display());
                ensure!(!self.files.iter().all(|other| repository::is_kustomization(other)), advice);
                tally.report.note(format!("passed over: {advice}"));
            } else {
                files.push(path.clone());
            }
        }
        let (mut states, mut objects) = (Vec::new(), Vec::new());
        for path in &files {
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

        ensure!(!self.cluster.is_on() || !objects.is_empty(), NEEDS_RELEASE);
        let given = self.release.as_deref();
        let release = given.map(|release| flags::release(release, "default")).transpose()?;
        let bundle = Bundle {
            name: release.as_ref().map(|release| release.name.to_string()),
            namespace: given.and_then(|release| Some(release.split_once('/')?.0.into())),
            objects,
        };
        self.check_bundles(&self.cluster_flags.connection()?, &[bundle], policies, tally).await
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
            let context = Some(context).filter(|name| !name.is_empty()).or(self
                .cluster_flags
                .connection()?
                .context
                .clone());
            self.check_bundles(
                &Connection { context, ..self.cluster_flags.connection()?.clone() },
                &bundles,
                policies,
                tally,
            )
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
        let mut report = Report::default();
        if self.cluster.is_on() {
            cluster::check(&self.cluster, connection, bundles, policies, &mut report).await?;
        } else {
            let placed = manifests::place(bundles, None, connection.namespace.as_deref());
            manifests::check(&mut Index::new(flags::default_settings()?), &placed, policies, &mut report);
        }
        report.accept_annotated(|key| Some(accepted_for(bundles, key)));
        tally.report.absorb(report);
        Ok(())
    }
}

/// People also give a Flux Kustomization, which is an object, the name `kustomization.yaml`.
fn holds_objects(path: &Path) -> bool {
    let is_object = |entry: &Entry| !entry.text("/apiVersion").starts_with("kustomize.config.k8s.io/");
    rendered::read(path).and_then(Input::objects).is_ok_and(|objects| objects.iter().any(is_object))
}

/// The codes that the manifests of one object accept. One that names no namespace may go to any.
fn accepted_for(bundles: &[Bundle], key: &ObjectKey) -> String {
    let codes = bundles.iter().flat_map(|bundle| {
        bundle.objects.iter().filter_map(|Rendered { entry, .. }| {
            let codes = manifests::accepted(entry)?;
            let written = entry.key(bundle.namespace.as_deref().unwrap_or_default(), |_| Some(true));
            let fits = key.namespace().is_empty() || ["", key.namespace()].contains(&written.namespace());
            (fits && written.is(&key.kind()) && written.name() == key.name()).then_some(codes)
        })
    });
    codes.collect::<Vec<_>>().join(",")
}
