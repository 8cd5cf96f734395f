//! What becomes of the stored objects of a kind when its CRD is replaced.

use std::collections::{BTreeMap, BTreeSet};

use serde_json::Value;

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

/// Tries each CRD that Helm or `--fix` would write.
pub async fn try_out(
    api: &Api,
    world: &World<'_>,
    deploy: &Deploy,
    forecast: &Forecast,
    outdated: &Outdated,
    report: &mut Report,
) -> BTreeMap<ObjectKey, CrdTrial> {
    let mut trials = BTreeMap::new();
    // Once `--fix` applies one of `crds/`, it applies every other that is safe.
    let needs_fix =
        !outdated.is_empty() || forecast.redefinitions.values().any(|change| !change.needs.is_empty());
    for (crd, change) in forecast.redefinitions(deploy) {
        let key = crd.key();
        let Some(kind) = crd.defines() else { continue };
        let Some(body) = crd.written(None) else { continue };
        let old = world.get(key).map(Live::value);
        let is_needed = change.comes() || outdated.keys().any(|object| object.is(&kind));
        let differs = || old.as_ref().is_none_or(|old| !Definition(old).is_like(Definition(&body)));
        if !(is_needed || (needs_fix && differs())) {
            continue;
        }
        let new = old.as_ref().map_or(body.clone(), |old| Definition(&body).over(old));
        let mut trial = CrdTrial::default();
        if let Some(old) = old.as_ref().filter(|old| !Definition(old).is_like(Definition(&new))) {
            match compare(api, &kind, Definition(old), Definition(&new), Some(deploy)).await {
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
            trial.refusal = refused.map(|error| describe_refusal(key, old.as_ref(), &new, &error));
        }
        trials.insert(key.clone(), trial);
    }
    trials
}

/// Why the API server would not let `new` replace the CRD `old`.
fn describe_refusal(key: &ObjectKey, old: Option<&Value>, new: &Value, error: &ApiError) -> String {
    if let Some(obstacle) = refusal::obstacle(error) {
        return obstacle;
    }
    if error.code != 422 {
        return inconclusive(key, error);
    }
    let lost = old.map(|old| Definition(old).stored_versions_lost(Definition(new))).unwrap_or_default();
    if lost.is_empty() {
        format!("it is invalid at {}", text::first_few(refusal::fields(error)))
    } else {
        format!("it {}", refusal::lacks_stored(&text::listed(lost)))
    }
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
            let Some(live) = live else {
                return Err(ApiError::new(&format!("list {resource}"), 0, "an object cannot be read"));
            };
            visit(live);
        }
    }
    Ok(())
}

/// What `new` does to the objects that are stored under `old`. A field that only `deploy`'s own chart had set is no loss.
pub async fn compare(
    api: &Api,
    kind: &Kind,
    old: Definition<'_>,
    new: Definition<'_>,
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
            written_at(&object).find(|version| has_other_owner && old.serves(version) && !new.serves(version))
        {
            trial.doubt = Some(format!("it does not serve {version}, at which another deploys {key}"));
        } else if needs_converter {
            trial.doubt =
                Some("its objects would depend on a conversion webhook that may not be ready".into());
        }
        let mut set_by_chart = BTreeSet::new();
        if is_own
            && let Some(deploy) = deploy
            && let Some(earlier) = deploy.current_templates().find(|earlier| earlier.key() == key)
            && let Some(body) = earlier.body()
        {
            set_by_chart = old.fields_lost(new, body.clone());
        }
        let lost = &old.fields_lost(new, object) - &set_by_chart;
        if !lost.is_empty() {
            losses.push(format!("{} of {key}", text::first_few(lost)));
        }
    };
    each_object(api, kind, old, visit).await?;
    trial.loss = (!losses.is_empty()).then(|| format!("that drops {}", text::listed_up_to(3, losses)));
    Ok(trial)
}
