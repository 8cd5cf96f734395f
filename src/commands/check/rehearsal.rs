//! Tries Helm's write of one object as a dry run, and reads the answer.

use std::collections::{BTreeMap, BTreeSet};

use serde_json::json;

use super::{cluster::Next, manifests::Placed};
use crate::{
    cluster::ApiError,
    findings::{Finding, Report},
    names,
    object::{CRD, Identity, Kind, NAMESPACE, ObjectKey},
    rendered::{self, Role},
    text,
};

/// What the manifests bring themselves, and a dry run of one object would miss.
pub struct Shipped {
    namespaces: BTreeSet<String>,
    schemas: BTreeSet<Kind>,
}

impl Shipped {
    pub fn in_manifests(objects: &[Placed]) -> Self {
        let of = |kind| objects.iter().filter(move |object| object.key.is(&kind));
        Self {
            namespaces: of(NAMESPACE).map(|object| object.key.name().into()).collect(),
            schemas: of(CRD)
                .filter(|crd| crd.role != Role::Crd)
                .map(|crd| rendered::defined_by(crd.entry))
                .collect(),
        }
    }
}

impl Next<'_> {
    /// The server's own message is never shown, as it can quote values.
    pub async fn rehearse(
        &self,
        object: &Placed<'_>,
        shipped: &Shipped,
        report: &mut Report,
    ) -> Option<Finding> {
        let (key, error) = (&object.key, self.apply(object).await.err()?);
        if error.is_conflict() && !conflicts(&error).is_empty() {
            return Some(self.conflict(key, &error));
        }
        if let Some(denier) = error.denier() {
            return Some(Finding::on("rejected", key, format!("would be denied by {denier}")));
        }
        let is_mistyped = error.cause.contains("failed to create typed patch object");
        let is_forbidden =
            ["patch", "create"].iter().any(|verb| error.cause.contains(&format!("cannot {verb} resource")));
        match error.code {
            code if (code == 422 || is_mistyped) && shipped.schemas.contains(&key.kind()) => {
                report
                    .note(format!("{key} does not fit the cluster's CRD, which the manifests replace first"));
            }
            422 => return self.invalid(key, &error, report),
            _ if is_mistyped => {
                let why = "has an unknown field, a repeated list key or a value of the wrong type";
                if self.server_side {
                    return Some(Finding::on("rejected", key, why));
                }
                report.note(format!("{key} {why}, which a server-side apply would refuse"));
            }
            404 if error.cause.starts_with("namespaces ") => match key.namespace() {
                namespace if shipped.namespaces.contains(namespace) => {}
                namespace if namespace == &*self.release.namespace => {
                    report.note(format!(
                        "namespace {namespace} does not exist, so Helm needs --create-namespace"
                    ));
                }
                _ => {
                    return Some(Finding::on(
                        "namespace-missing",
                        key,
                        "goes to a namespace that does not exist",
                    ));
                }
            },
            // An unserved kind is reported already. Otherwise it refers to something that Helm makes first.
            404 => {}
            403 if !is_forbidden => report
                .note(format!("{key} is forbidden as a dry run, perhaps only for want of another object")),
            0 | 401 | 403 => report.skip(error),
            code => report.skip(format!("{key}: a dry run of the write failed with HTTP status {code}")),
        }
        None
    }

    async fn apply(&self, object: &Placed<'_>) -> Result<(), ApiError> {
        let (mut stamped, Identity { name, namespace }) = (object.entry.value.clone(), self.release);
        let metadata = json!({
            "namespace": Some(object.key.namespace()).filter(|name| !name.is_empty()),
            "labels": {names::MANAGED_BY: "Helm"},
            "annotations": {names::RELEASE_NAME: name, names::RELEASE_NAMESPACE: namespace},
        });
        json_patch::merge(&mut stamped, &json!({"metadata": metadata}));
        // A client-side patch knows no conflicts, so there a forced apply comes closest.
        let api = &self.survey.api;
        match api.rehearse_apply(&object.key, &stamped, !self.server_side).await {
            // An install first takes over the fields that Helm 3 left.
            Err(error) if self.is_install && conflicts(&error).keys().eq([&"helm"]) => {
                api.rehearse_apply(&object.key, &stamped, true).await
            }
            rehearsed => rehearsed,
        }
    }

    fn conflict(&self, key: &ObjectKey, error: &ApiError) -> Finding {
        let (release, connection) = (self.release, &self.survey.connection);
        let held = conflicts(error)
            .into_iter()
            .map(|(manager, fields)| format!("{manager} holds {}", text::listed(fields)));
        let why = format!("makes Helm 4 fail with a conflict: {}", held.collect::<Vec<_>>().join("; "));
        // `adopt` leaves a deployed object alone.
        let fix = if self.survey.listers(key, None).iter().any(|it| it.deployed && it.release == *release) {
            connection.commands().adopt(key, release)
        } else {
            connection.commands().adopt(key, release)
        };
        Finding::on("field-conflict", key, why).fix(fix)
    }

    fn invalid(&self, key: &ObjectKey, error: &ApiError, report: &mut Report) -> Option<Finding> {
        let fields = text::listed(error.fields.iter().map(|fault| &fault.field).collect::<BTreeSet<_>>());
        if error.fields.iter().any(|fault| fault.immutable) {
            let why = format!(
                "cannot be changed in place ({fields}); restore the value, or rename or delete the object"
            );
            return Some(Finding::on("immutable-field", key, why));
        }
        if self.server_side || !self.lists(key) {
            return Some(Finding::on("rejected", key, format!("would be invalid at {fields}")));
        }
        // Helm's patch also removes what the last revision had, which our apply leaves in place.
        report.note(format!("{key} may be refused as invalid at {fields}"));
        None
    }
}

/// The conflicting fields, by the manager that holds them.
fn conflicts(error: &ApiError) -> BTreeMap<&str, BTreeSet<&str>> {
    let mut held = BTreeMap::<_, BTreeSet<_>>::new();
    for (manager, field) in
        error.fields.iter().filter_map(|it| Some((it.manager.as_deref()?, it.field.as_str())))
    {
        held.entry(manager).or_default().insert(field);
    }
    held
}
