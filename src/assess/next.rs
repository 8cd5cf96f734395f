//! What each of a release's next operations would do to one object.

use serde::Serialize;

use super::Assessment;
use crate::{
    model::{
        manifest::ManifestObject,
        object::{ObjectKey, ReleaseId},
        text,
    },
    simulate::{
        World,
        helm::{Action, Cause, Deploy, Forecast, Operation, StoredRelease, StoredRevision},
    },
};

/// One row of `explain`. These fields are public.
#[derive(Serialize)]
pub struct NextOperation {
    /// None stands for any other release.
    pub release: Option<ReleaseId>,
    pub action: &'static str,
    pub outcome: &'static str,
    pub message: String,
}

/// What Helm would consult of one release.
pub struct Revisions {
    pub release: ReleaseId,
    pub stored: Option<StoredRelease>,
    /// The revision before the newest, to which a rollback returns.
    pub previous: Option<StoredRevision>,
}

pub fn of(world: &World, key: &ObjectKey, releases: &[Revisions]) -> Vec<NextOperation> {
    // The object as a chart that we have not seen would ship it.
    let api_version =
        world.setup.discovery.get(&key.kind()).map(|resource| resource.version.clone()).unwrap_or_default();
    let unseen = ManifestObject::plain(key.clone()).with_api_version(api_version);
    let install = Operation::Install { replace: false };
    let upgrade = Operation::Upgrade { or_install: false };
    let any_other = Revisions { release: ReleaseId::new("any", "other"), stored: None, previous: None };

    let mut rows = Vec::new();
    for Revisions { release, stored, previous } in releases.iter().chain([&any_other]) {
        let mut add = |action, operation, next| {
            let options = world.helm_options(release, stored.as_ref(), None);
            let deploy = Deploy { next, ..Deploy::new(release, operation, options, stored.clone()) };
            let (outcome, message) = outcome(world, &deploy, key);
            rows.push(NextOperation { release: Some(release.clone()), action, outcome, message });
        };
        let Some(stored) = stored else {
            add("install", install, vec![unseen.clone()]);
            continue;
        };
        let current = &stored.current().objects;
        let without: Vec<_> = current.iter().filter(|object| object.key() != key).cloned().collect();
        let is_listed = without.len() < current.len();
        let mut with = current.clone();
        if !is_listed {
            with.push(unseen.clone());
        }
        add("upgrade", upgrade, with);
        if is_listed && world.get(key).is_some() {
            add("upgrade-without", upgrade, without);
        }
        if let Some(target) = previous {
            add("rollback", Operation::Rollback { server_side: target.server_side }, target.objects.clone());
        }
        add("uninstall", Operation::Uninstall { ignore_missing: false }, Vec::new());
    }
    if let Some(row_of_any_other) = rows.last_mut() {
        row_of_any_other.release = None;
    }
    rows
}

fn outcome(world: &World, deploy: &Deploy, key: &ObjectKey) -> (&'static str, String) {
    let Assessment { forecast, failures, .. } = Assessment::of(world, deploy);
    if let Some(why) = forecast.causes_for(key).find_map(short_failure) {
        return ("fails", why);
    }
    match failures.first() {
        Some(failure) => ("fails", format!("as {}", failure.message)),
        None => succeeding(world, deploy, &forecast, key),
    }
}

/// Words for the common failures that are shorter than those of the finding.
fn short_failure(cause: &Cause) -> Option<String> {
    Some(match cause {
        Cause::NotOwned => "with \"invalid ownership metadata\", if its chart has the object".into(),
        Cause::Conflicts(conflicts) => {
            let held = conflicts
                .iter()
                .map(|conflict| format!("{} on {}", conflict.manager, text::listed(&conflict.fields)));
            format!("with a conflict with {}", text::listed(held))
        }
        Cause::Immutable(fields) => format!("as {} cannot change", text::listed(fields)),
        _ => return None,
    })
}

fn succeeding(
    world: &World,
    deploy: &Deploy,
    forecast: &Forecast,
    key: &ObjectKey,
) -> (&'static str, String) {
    let facts = world.get(key).map(|live| &live.facts);
    let is_uninstall = deploy.is_uninstall();
    if let Some(leaders) = forecast.followers.get(key)
        && !forecast.own_deletions.contains_key(key)
    {
        return ("deletes", format!("along with {}", text::listed(leaders)));
    }
    let (outcome, message) = match (forecast.steps.get(key), facts) {
        (Some(Action::Create), _) => ("creates", "if its chart has the object"),
        (_, None) => ("nothing", "as the object does not exist"),
        (None, _) => ("keeps", "as its manifest does not list the object"),
        (Some(Action::Adopt), Some(facts)) if facts.fields_held => {
            ("adopts", "but Helm 4 fails where the chart differs from a value that another writer set")
        }
        (Some(Action::Adopt), _) => ("adopts", "as the object has its three keys"),
        (Some(Action::Update), _) => ("updates", "as the object is its own"),
        (Some(Action::Take), Some(facts)) if facts.owner().is_some() => {
            ("takes", "as the owner is not checked here")
        }
        (Some(Action::Take), _) => ("takes", "and puts its three keys back"),
        (Some(Action::Replace), _) => ("deletes", "and creates it again, as it is a hook"),
        (Some(Action::Keep), _) if forecast.guarded.contains(key) => {
            ("keeps", "only as the delete guard refuses its deletion")
        }
        (Some(Action::Keep), _) if is_uninstall => {
            ("keeps", "as its stored manifest gives the object a resource policy")
        }
        (Some(Action::Keep), _) => ("keeps", "as the live object has resource-policy keep"),
        (Some(Action::Delete), Some(facts)) if is_uninstall && facts.keep.on_upgrade => {
            ("deletes", "as uninstall reads resource-policy from the stored manifest, not the live object")
        }
        (Some(Action::Delete), Some(facts))
            if is_uninstall && facts.owner().as_ref() != Some(&deploy.release) =>
        {
            ("deletes", "although it is not its own, unless Helm is 4.3 or later")
        }
        (Some(Action::Delete), _) => ("deletes", "whoever owns it"),
    };
    (outcome, message.into())
}
