//! `check --cluster`: finds everything on which the next install or upgrade would fail.

use std::collections::BTreeSet;

use clap::Args;

use super::{Bundle, manifests};
use crate::{
    assess::findings::Report,
    cli::{
        flags::HelmVersion,
        installed::Rules,
        preview::{self, Deploy},
        reader::Reader,
        snapshot::Snapshot,
    },
    cluster::connection::Connection,
    model::{
        cache::Topic,
        entry::Entry,
        object::{CLUSTER_ISSUER, CRD, HELM_RELEASE, NAMESPACE},
    },
    sources::rendered,
};

#[derive(Args, Debug)]
#[group(id = "CheckClusterFlags")]
pub struct Flags {
    /// Also find every object on which the install or upgrade would fail
    #[arg(long)]
    cluster: bool,

    /// With --cluster: the major version of Helm that will deploy
    #[arg(long, value_enum, default_value = "4", value_name = "VERSION")]
    helm_version: HelmVersion,

    #[command(flatten, next_help_heading = None)]
    rules: Rules,
}

impl Flags {
    pub fn is_on(&self) -> bool {
        self.cluster
    }
}

pub async fn check(
    flags: &Flags,
    connection: &Connection,
    bundles: &[Bundle],
    policies: &[Entry],
    report: &mut Report,
) -> anyhow::Result<()> {
    let reader = Reader::open(connection).await?;
    let installed = flags.rules.installed(&reader.api, report).await?;
    let mut snapshot = Snapshot::new(installed.settings.clone());
    let objects = rendered::place(bundles, Some(&reader.api), Some(&reader.namespace));
    let releases: BTreeSet<_> = objects.iter().filter_map(|object| object.release.as_ref()).collect();

    let loaded = reader.load_surroundings(&mut snapshot, report).await;
    report.attempt(loaded);
    // Here a policy or a duplicate decides the verdict, so a missing permission is more than a note.
    for (kind, topic) in [(CLUSTER_ISSUER, Topic::Policies), (HELM_RELEASE, Topic::Objects(HELM_RELEASE))] {
        if objects.iter().any(|object| object.key.is(&kind)) {
            report.attempt(reader.load(&mut snapshot, topic).await);
        }
    }
    // They tell of exclusions and a pause. Without them the gate is taken to be on.
    let _ = reader.load(&mut snapshot, Topic::Namespaces).await;
    policies.iter().for_each(|entry| _ = rendered::put_policy(&mut snapshot.index, entry));
    let homes: Vec<_> = releases.iter().map(|release| &*release.namespace).collect();
    let loaded = reader.load_records(&mut snapshot, &homes, report).await;
    let has_records = report.attempt(loaded).is_some();

    for release in releases.into_iter().filter(|_| has_records) {
        if snapshot.index.unread_namespaces.contains(&*release.namespace) {
            report.skip(format!("release {release}: its records could not be read"));
            continue;
        }
        let (own, others): (Vec<_>, Vec<_>) =
            objects.iter().partition(|object| object.release.as_ref() == Some(release));
        let next =
            own.iter().map(|object| rendered::shipped(&object.key, object.entry, object.role)).collect();
        let mut deploy = match Deploy::of_manifests(
            &reader,
            &mut snapshot,
            release,
            next,
            flags.helm_version.into(),
            report,
        )
        .await
        {
            Ok(deploy) => deploy,
            Err(cause) => {
                report.skip(format!("release {release}: {cause:#}"));
                continue;
            }
        };
        // Helmfile may deploy the other releases first.
        deploy
            .coming_namespaces
            .extend(others.iter().filter(|it| it.key.is(&NAMESPACE)).map(|it| it.key.name().into()));
        deploy
            .coming_kinds
            .extend(others.iter().filter(|it| it.key.is(&CRD)).map(|it| rendered::defined_by(it.entry)));
        let home = NAMESPACE.key("", &release.namespace);
        if !others.iter().any(|object| object.key == home)
            && matches!(reader.api.get_as(&home, true).await, Ok(None))
        {
            report.note(format!(
                "namespace {} does not exist, so Helm needs --create-namespace",
                release.namespace
            ));
        }
        let mut found = deploy.preview(&reader, &snapshot, &installed).await.advice.report;
        preview::accept_annotated(&mut found, &snapshot, &deploy.next);
        report.absorb(found);
    }

    // The manifests' own faults count in every namespace.
    (snapshot.index.settings.exclude_namespaces, snapshot.index.settings.own_namespace) = Default::default();
    manifests::check(&mut snapshot.index, &objects, policies, report);
    report.drop_repeats();
    Ok(())
}
