//! The next manifest of a deploy. It is that of Helm's dry run, completed where a dry run differs from the real one.

use std::collections::BTreeSet;

use crate::{
    helm::{
        capabilities::{served_versions, versions_defined_by},
        render::{DryRunResult, Helm, HelmRefusal, Printed, RenderContext},
    },
    inspect::{
        probe::{self, Bodies},
        reader::Reader,
    },
    model::{
        helm::{HistoryId, Status},
        manifest::{ManifestObject, Role},
        object::ObjectKey,
    },
    simulate::helm::{Cause, Deploy, Operation},
};

/// Gives the deploy its next manifest. Returns the refusal of the dry run, if the forecast does not know the reason.
pub async fn render(
    helm: &Helm,
    dry_run: DryRunResult,
    reader: &mut Reader,
    id: &HistoryId,
    deploy: &mut Deploy,
) -> anyhow::Result<Option<HelmRefusal>> {
    if let Ok(printed) = &dry_run
        && !helm.may_have_crds()
    {
        deploy.next = probe::objects_in(&printed.release, &reader.setup.discovery, &Bodies::All)?;
        deploy.unnamed = probe::unnamed_in(&printed.release);
        return Ok(None);
    }
    let current = current_record(id, deploy);
    let installs_crds = current.is_none() && deploy.options.installs_crds;
    let api = &reader.api;
    let mut context =
        RenderContext { api, namespace: &deploy.release.namespace, current, coming: BTreeSet::new() };

    let mut whole = helm.with_crds(&context).await?;
    if whole.is_err() && installs_crds {
        // The chart may insist on a kind from its own `crds/`.
        context.coming = helm.shown_versions()?;
        whole = helm.with_crds(&context).await?;
    }
    let objects = match whole {
        Ok(rendering) => rendering.objects,
        Err(_) if dry_run.is_ok() => {
            reader.report.skip("the chart's crds/, as `helm template` fails");
            Vec::new()
        }
        Err(refusal) => return Err(dry_run.err().unwrap_or(refusal).does_not_render()),
    };
    let (crds, first_render): (Vec<_>, Vec<_>) =
        objects.into_iter().partition(|object| object.role == Role::Crd);
    // An install applies `crds/` before it renders, and a dry run does not.
    context.coming.clear();
    if installs_crds {
        let defined: BTreeSet<_> =
            crds.iter().filter_map(ManifestObject::body).flat_map(versions_defined_by).collect();
        context.coming = &defined - &served_versions(api);
    }

    match &dry_run {
        Ok(Printed { release, .. }) => {
            deploy.next = probe::objects_in(release, &reader.setup.discovery, &Bodies::All)?;
            deploy.unnamed = probe::unnamed_in(release);
            if !context.coming.is_empty() {
                let second_render = helm.templates(&context, false).await?.objects;
                carry_over(&first_render, second_render, &mut deploy.next);
            }
        }
        Err(_) => {
            let rendering = helm.templates(&context, true).await?;
            if !rendering.saw_cluster {
                reader
                    .report
                    .note("the chart was rendered without the cluster, so each `lookup` in it found nothing");
            }
            deploy.next = rendering.objects;
        }
    }
    deploy.next.extend(crds);

    let stops_dry_run = |cause: &Cause| {
        matches!(
            cause,
            Cause::Busy | Cause::NotInstalled | Cause::NameInUse | Cause::StoredKindNotServed { .. }
        )
    };
    let world = reader.world();
    let Err(refusal) = dry_run else { return Ok(None) };
    let is_explained = !context.coming.is_empty()
        || deploy.templates().any(|object| !world.serves(object))
        || deploy.forecast(&world).failures.iter().any(|failure| stops_dry_run(&failure.cause));
    Ok((!is_explained).then_some(refusal))
}

/// The record of the revision that an upgrade starts from. None for an install.
fn current_record(id: &HistoryId, deploy: &Deploy) -> Option<ObjectKey> {
    let is_upgrade = matches!(deploy.operation, Operation::Upgrade { .. });
    let stored = deploy.stored.as_ref()?;
    (is_upgrade && stored.newest.status != Status::Uninstalled).then(|| id.record(stored.current().number))
}

/// The templates and hooks of a second render, which shows the values that the chart draws at random.
pub async fn render_again(
    helm: &Helm,
    reader: &Reader,
    id: &HistoryId,
    deploy: &Deploy,
) -> anyhow::Result<Vec<ManifestObject>> {
    if let Ok(printed) = helm.dry_run()? {
        return Ok(probe::objects_in(&printed.release, &reader.setup.discovery, &Bodies::All)?);
    }
    let current = current_record(id, deploy);
    let context = RenderContext {
        api: &reader.api,
        namespace: &deploy.release.namespace,
        current,
        coming: BTreeSet::new(),
    };
    let rendering = helm.templates(&context, true).await?;
    anyhow::ensure!(rendering.saw_cluster, "the chart was rendered without the cluster");
    Ok(rendering.objects)
}

/// The chart was rendered `before` and `after` its `crds/` counted as served. This gives `next` the objects that the
/// chart has gained, and takes away those that it has lost. The rest stays, since only `next` has seen the cluster.
fn carry_over(before: &[ManifestObject], after: Vec<ManifestObject>, next: &mut Vec<ManifestObject>) {
    let has = |all: &[ManifestObject], object: &ManifestObject| {
        all.iter().any(|other| other.key() == object.key() && other.api_version() == object.api_version())
    };
    next.retain(|object| has(&after, object) || !has(before, object));
    let gained: Vec<_> =
        after.into_iter().filter(|object| !has(before, object) && !has(next, object)).collect();
    next.extend(gained);
}
