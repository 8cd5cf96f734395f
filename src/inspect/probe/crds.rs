//! What becomes of the stored objects of a kind when its CRD is replaced.

use std::collections::{BTreeMap, BTreeSet};

use super::refusal::{self, inconclusive};
use crate::{
    cluster::{Api, ApiError, DryRun, Query, Resource, watch::Pages},
    findings::Report,
    model::{
        crd::{Definition, written_at},
        manifest::Role,
        object::{Kind, Live, Object, ObjectKey},
        text,
    },
    simulate::{
        World,
        helm::{CrdTrial, Deploy, Forecast, Outdated},
    },
};

/// Tries each CRD that Helm or the cure would write.
pub async fn try_out(
    api: &Api,
    world: &World<'_>,
    (deploy, forecast): (&Deploy, &Forecast),
    outdated: &Outdated,
    report: &mut Report,
) -> BTreeMap<ObjectKey, CrdTrial> {
    let mut trials = BTreeMap::new();
    // Once `--fix` applies one of `crds/`, it applies every other that is safe.
    let needs_fix =
        !outdated.is_empty() || forecast.redefinitions.values().any(|change| !change.needs.is_empty());
    for (crd, change) in forecast.redefinitions(deploy) {
        let (key, Some(kind), Some(body)) = (crd.key(), crd.defines(), crd.written(None)) else { continue };
        let old = world.get(key).map(Live::value);
        let is_needed = change.comes() || outdated.keys().any(|object| object.is(&kind));
        let differs = || old.as_ref().is_none_or(|old| !Definition(old).is_like(Definition(&body)));
        if !(is_needed || (needs_fix && differs())) {
            continue;
        }
        let new = old.as_ref().map_or(body.clone(), |old| Definition(&body).over(old));
        let mut trial = CrdTrial::default();
        if let Some(old) = old.as_ref().filter(|old| !Definition(old).is_like(Definition(&new))) {
            match compare(api, &kind, [old, &new].map(Definition), Some(deploy)).await {
                Ok(compared) => trial = compared,
                Err(error) => {
                    report.note(format!("what {key} would drop from stored objects is not known: {error}"));
                    trial.doubt = Some("its objects cannot be read".into());
                }
            }
        }
        // Helm's own writes have their dry runs already.
        if crd.role == Role::Crd && (!change.is_written || forecast.causes_for(key).next().is_some()) {
            let how = if old.is_some() {
                DryRun::Overwrite { strict: false }
            } else {
                DryRun::Create { strict: false }
            };
            let refused = api.dry_run(key, &new, how).await.err().filter(|error| !error.is_conflict());
            trial.refusal = refused.map(|error| match refusal::obstacle(&error) {
                Some(obstacle) => obstacle,
                None if error.code == 422 => {
                    let lost = old.as_ref().map(|old| Definition(old).stored_versions_lost(Definition(&new)));
                    match lost.filter(|lost| !lost.is_empty()) {
                        Some(lost) => format!("it {}", refusal::lacks_stored(&text::listed(lost))),
                        None => format!("it is invalid at {}", text::first_few(refusal::fields(&error))),
                    }
                }
                None => inconclusive(key, &error),
            });
        }
        trials.insert(key.clone(), trial);
    }
    trials
}

/// Calls `visit` with each object of the kind, read at the version that shows all that is stored.
pub async fn each_object(
    api: &Api,
    kind: &Kind,
    crd: Definition<'_>,
    mut visit: impl FnMut(Live),
) -> Result<(), ApiError> {
    let (preferred, _) = api.resource("list", kind)?;
    let version = crd.best_version().unwrap_or(&preferred.version).into();
    let resource = Resource { version, ..(*preferred).clone() };
    let query = Query { metadata_only: false, ..Query::metadata(kind.clone()) };
    let mut pages = Pages::new(api, &query, &resource);
    while let Some(page) = pages.next().await? {
        for json in page {
            let key = Object::parse(&json).map(|object| object.metadata.key(kind));
            let live = key.ok().and_then(|key| Live::new(key, json).ok());
            visit(
                live.ok_or_else(|| {
                    ApiError::new(&format!("list {resource}"), 0, "an object cannot be read")
                })?,
            );
        }
    }
    Ok(())
}

/// What `new` does to the objects that are stored under `old`. A field that only `deploy`'s own chart had set is no loss.
pub async fn compare(
    api: &Api,
    kind: &Kind,
    [old, new]: [Definition<'_>; 2],
    deploy: Option<&Deploy>,
) -> Result<CrdTrial, ApiError> {
    let mut trial = CrdTrial::default();
    let mut losses = Vec::new();
    let gains_version = new.served().any(|version| !old.serves(version));
    let needs_converter = old.converter() != new.converter() || (gains_version && new.converter().is_some());
    let visit = |live: Live| {
        let key = &live.key;
        let object = live.value();
        let is_own = deploy.is_some_and(|deploy| live.facts.owner().as_ref() == Some(&deploy.release));
        let has_other_owner = !is_own && (live.facts.owner().is_some() || live.facts.tool.is_some());
        if let Some(version) =
            written_at(&object).find(|it| has_other_owner && old.serves(it) && !new.serves(it))
        {
            trial.doubt = Some(format!("it does not serve {version}, at which another deploys {key}"));
        } else if needs_converter {
            trial.doubt =
                Some("its objects would depend on a conversion webhook that may not be ready".into());
        }
        let earlier =
            deploy.and_then(|it| it.current_templates().find(|it| it.key() == key)?.body().cloned());
        let charts = earlier.filter(|_| is_own).map(|body| old.fields_lost(new, body)).unwrap_or_default();
        let lost: BTreeSet<_> = &old.fields_lost(new, object) - &charts;
        losses.extend((!lost.is_empty()).then(|| format!("{} of {key}", text::first_few(lost))));
    };
    each_object(api, kind, old, visit).await?;
    trial.loss = (!losses.is_empty()).then(|| format!("that drops {}", text::listed_up_to(3, losses)));
    Ok(trial)
}
