//! What each of a release's next operations would do to one object.

use std::sync::Arc;

use serde::Serialize;

use crate::{
    assess::forecast::{self, Action, Cause, Deployer, Operation, Program, Request, Role, Shipped, Stored},
    cli::{reader::Reader, snapshot::Snapshot},
    model::{
        helm::Listed,
        object::{Identity, ObjectKey},
        ownership, text,
    },
    sources::probe::{self, Bodies},
};

#[derive(Serialize)]
pub struct Next {
    /// None stands for any other release.
    pub release: Option<Identity>,
    pub action: &'static str,
    pub outcome: &'static str,
    pub message: String,
}

struct Subject<'a> {
    snapshot: &'a Snapshot,
    key: &'a ObjectKey,
    release: &'a Identity,
    stored: Option<&'a Stored>,
}

const INSTALL: Operation = Operation::Install { replace: false };
const UPGRADE: Operation = Operation::Upgrade { or_install: false };

/// The object as a chart that we have not seen would ship it.
fn unseen(key: &ObjectKey) -> [Shipped; 1] {
    [Shipped {
        listed: Listed::plain(key.clone()),
        api_version: String::new(),
        role: Role::Template,
        body: None,
        place: None,
    }]
}

pub fn of_any_other(snapshot: &Snapshot, key: &ObjectKey) -> Next {
    let subject = Subject { snapshot, key, release: &Identity::new("", ""), stored: None };
    Next { release: None, ..subject.row("install", INSTALL, &unseen(key)) }
}

pub async fn of_release(
    reader: &Reader,
    snapshot: &Snapshot,
    key: &ObjectKey,
    release: &Identity,
) -> anyhow::Result<Vec<Next>> {
    let bodies = Bodies::Of { keys: Arc::new([key.clone()].into()), max_bytes: None };
    let Some(id) = ownership::history_of(&snapshot.view(), release) else {
        return Ok(vec![Subject { snapshot, key, release, stored: None }.row(
            "install",
            INSTALL,
            &unseen(key),
        )]);
    };
    let Some(stored) = reader.stored(snapshot, &id, &bodies).await? else { return Ok(Vec::new()) };
    let subject = Subject { snapshot, key, release, stored: Some(&stored) };
    let own =
        |objects: &[Shipped]| -> Vec<_> { objects.iter().filter(|it| it.key() == key).cloned().collect() };
    let mut rows = match own(&stored.current().objects) {
        listed if listed.is_empty() => vec![subject.row("upgrade", UPGRADE, &unseen(key))],
        listed if snapshot.existing().next().is_none() => vec![subject.row("upgrade", UPGRADE, &listed)],
        listed => {
            vec![subject.row("upgrade", UPGRADE, &listed), subject.row("upgrade-without", UPGRADE, &[])]
        }
    };
    let previous = snapshot
        .index
        .releases
        .get(&id)
        .and_then(|history| history.get(stored.newest.number.checked_sub(1)?));
    if let Some(previous) = previous {
        let target = probe::revision(&reader.api, &id, previous, &bodies).await?;
        rows.push(subject.row(
            "rollback",
            Operation::Rollback { server_side: target.server_side },
            &own(&target.objects),
        ));
    }
    rows.push(subject.row("uninstall", Operation::Uninstall { ignore_missing: false }, &[]));
    Ok(rows)
}

impl Subject<'_> {
    fn row(&self, action: &'static str, operation: Operation, next: &[Shipped]) -> Next {
        let Self { snapshot, key, release, stored } = *self;
        // A record that was applied on the client may be Helm 3's, which is the stricter about a rollback.
        let program = match stored {
            _ if snapshot.flux(release).is_some() => Program::Flux,
            Some(stored) if !stored.newest.server_side => Program::Helm3,
            _ => Program::Helm4,
        };
        let request = Request {
            operation,
            release,
            deployer: Deployer::new(program),
            stored,
            next,
            live: &snapshot.live,
            is_served: &|_| true,
        };
        let forecast = forecast::forecast(request);
        let (outcome, message) = match forecast.failures.first() {
            Some(failure) => ("fails", failing(&failure.cause)),
            None => self.succeeding(operation, forecast.steps.get(key).copied()),
        };
        Next { release: Some(release.clone()), action, outcome, message }
    }

    fn succeeding(&self, operation: Operation, action: Option<Action>) -> (&'static str, String) {
        let facts = self.snapshot.existing().next().map(|live| &live.facts);
        let is_uninstall = matches!(operation, Operation::Uninstall { .. });
        let (outcome, message) = match (action, facts) {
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
            (Some(Action::Keep), _) if is_uninstall => {
                ("keeps", "as its stored manifest gives the object a resource policy")
            }
            (Some(Action::Keep), _) => ("keeps", "as the live object has resource-policy keep"),
            (Some(Action::Delete), Some(facts)) if is_uninstall && facts.is_kept() => (
                "deletes",
                "as uninstall reads resource-policy from the stored manifest, not the live object",
            ),
            (Some(Action::Delete), _) => ("deletes", "whoever owns it"),
        };
        (outcome, message.into())
    }
}

fn failing(cause: &Cause) -> String {
    match cause {
        Cause::NotOwned => "with \"invalid ownership metadata\", if its chart has the object".into(),
        Cause::Busy => "with \"another operation is in progress\"".into(),
        Cause::Conflicts(conflicts) => {
            let held = conflicts.iter().map(|it| format!("{} on {}", it.manager, text::listed(&it.fields)));
            format!("with a conflict with {}", text::listed(held))
        }
        Cause::Immutable(fields) => format!("as {} cannot change", text::listed(fields)),
        Cause::AlreadyExists => "as Helm would create an object that exists".into(),
        _ => "as Helm cannot begin it".into(),
    }
}
