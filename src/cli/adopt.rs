//! `titledeed adopt`: gives existing objects that no live release owns to a release.

use std::{collections::BTreeSet, path::Path, process::ExitCode};

use anyhow::{Context, ensure};
use clap::Args;

use super::{
    cluster_flags::ClusterFlags,
    flags::{self, Accept, HelmVersion},
    installed::Installed,
    preview::Deploy,
    reader::Reader,
    snapshot::Snapshot,
    write::{Consent, Journaled, Plan, adoption},
};
use crate::{
    assess::{findings::Report, forecast::Role},
    model::text,
    sources::rendered::{self, Scopes},
};

#[derive(Args, Debug)]
pub struct Adopt {
    /// Output of `helm template` (- is standard input), or objects as KIND/NAME
    #[arg(required = true, value_name = "FILE|KIND/NAME")]
    inputs: Vec<String>,

    /// The release that gets the objects. It need not be installed
    #[arg(long, value_name = "[NAMESPACE/]NAME")]
    release: String,

    /// With manifests: the major version of Helm that will deploy them
    #[arg(long, value_enum, default_value = "4", value_name = "VERSION")]
    helm_version: HelmVersion,

    #[command(flatten)]
    accept: Accept,

    #[command(flatten)]
    consent: Consent,

    #[command(flatten)]
    cluster_flags: ClusterFlags,
}

impl Adopt {
    pub async fn run(self) -> anyhow::Result<ExitCode> {
        let is_file = |input: &String| input.matches('/').count() != 1 || Path::new(input).exists();
        let (files, names): (Vec<_>, Vec<_>) = self.inputs.into_iter().partition(is_file);
        let mut objects = Vec::new();
        for file in files {
            let own = rendered::objects(rendered::read(Path::new(&file))?)?;
            ensure!(!own.is_empty(), "{file} holds no objects");
            objects.extend(own);
        }

        let (reader, mut report) =
            (Reader::open(&self.cluster_flags.connection()?).await?, Report::default());
        let release = flags::release(&self.release, &reader.namespace)?;
        for name in &names {
            reader.resolve(name).with_context(|| format!("{name} is neither a file nor an object"))?;
        }
        let mut snapshot = Snapshot::new(flags::default_settings()?);
        let mut keys: BTreeSet<_> = reader.read_named(&mut snapshot, &names).await?;
        let scopes = Scopes::new(Some(&reader.api), &objects);
        let shipped = |it: &rendered::Rendered| {
            rendered::shipped(&scopes.key(&it.entry, &release.namespace), &it.entry, it.role)
        };
        let next: Vec<_> = objects.iter().map(shipped).collect();
        keys.extend(
            next.iter().filter(|object| object.role == Role::Template).map(|object| object.key().clone()),
        );
        reader.read_objects(&mut snapshot, keys.clone(), &mut report).await;
        reader.load_records(&mut snapshot, &[&release.namespace], &mut report).await?;
        reader.load_surroundings(&mut snapshot, &mut report).await?;

        let mut plan =
            Plan::new(Journaled::Reversible(format!("adopt {} for {release}", text::listed(&keys))), report);
        for live in keys.iter().filter_map(|key| snapshot.live.get(key)?.as_ref()) {
            adoption::adopt(&reader, &snapshot, live, &release, &mut plan);
        }
        adoption::note_what_stays(&mut plan, &next);
        if !next.is_empty() && plan.changes.iter().any(|change| !change.fields().is_empty()) {
            // The uninstall of a failed install deletes what it adopted, so the deploy must be sure to succeed.
            let mut gaps = Report::default();
            let deploy = Deploy::of_manifests(
                &reader,
                &mut snapshot,
                &release,
                next,
                self.helm_version.into(),
                &mut gaps,
            )
            .await?;
            let advice = Deploy { adopts_all: true, ..deploy }
                .preview(&reader, &snapshot, &Installed::assumed(snapshot.index.settings.clone()))
                .await
                .advice;
            let refused: BTreeSet<_> =
                plan.report.findings.iter().filter_map(|finding| finding.key()).collect();
            plan.report.findings.extend(
                advice.blockers.into_iter().filter(|it| it.key().is_none_or(|key| !refused.contains(&key))),
            );
            let gaps = gaps.unchecked.into_iter().chain(advice.report.unchecked);
            plan.report.notes.extend(gaps.map(|gap| format!("the deploy was not checked in full: {gap}")));
        }
        self.accept.apply(&mut plan.report);
        plan.carry_out(&reader, &self.consent).await
    }
}
