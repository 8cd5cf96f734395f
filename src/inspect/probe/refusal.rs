//! What the API server's refusal of a dry run means for the real write.
//!
//! The server's own messages can quote values, so they are shown for anything but a Secret.

use std::{
    collections::{BTreeMap, BTreeSet},
    fmt::Display,
};

use crate::{
    cluster::ApiError,
    findings::Report,
    model::{
        manifest::ManifestObject,
        object::{CRD, ObjectKey, SECRET},
        text,
    },
    simulate::helm::{Cause, Conflict, UNCONVERTIBLE},
};

/// A known reason for a 403.
struct Prohibition {
    /// Words in the API server's message.
    words: &'static str,
    /// The kinds of object that could lift the prohibition, if Helm writes one first.
    lifted_by: &'static [&'static str],
    /// Our message, which follows the object's name.
    message: &'static str,
}

const PROHIBITIONS: [Prohibition; 4] = [
    Prohibition {
        words: ApiError::OVER_QUOTA,
        lifted_by: &["ResourceQuota"],
        message: "would exceed a ResourceQuota",
    },
    Prohibition {
        words: "is forbidden: violates PodSecurity",
        lifted_by: &["Namespace"],
        message: "would violate its namespace's Pod Security level",
    },
    Prohibition {
        words: "pvc can be resized",
        lifted_by: &["StorageClass"],
        message: "cannot be resized, as its StorageClass does not allow that",
    },
    Prohibition {
        words: "attempting to grant RBAC permissions",
        lifted_by: &["Role", "ClusterRole"],
        message: "grants rights that you do not have yourself",
    },
];

/// The kinds that the operation writes. The dry run of one object cannot show the effect of the other writes.
pub struct WrittenKinds<'a> {
    kinds: BTreeSet<&'a str>,
}

impl<'a> WrittenKinds<'a> {
    pub fn new(written: impl Iterator<Item = &'a ManifestObject>) -> Self {
        Self { kinds: written.map(|object| object.key().kind_name()).collect() }
    }

    /// Why the real write will fail. None if it may yet succeed, and `report` then says what is in doubt.
    pub fn cause_of(&self, key: &ObjectKey, error: &ApiError, report: &mut Report) -> Option<Cause> {
        let rejected = |why: &str| Some(Cause::Rejected(why.into()));
        if let Some(denier) = &error.denier {
            return Some(Cause::Denied { by: denier.clone(), reason: reason(key, error) });
        }
        match error.code {
            422 if key.is(&CRD)
                && fields(error).iter().any(|field| field.starts_with("status.storedVersions")) =>
            {
                return rejected(&lacks_stored("a version of the cluster's CRD"));
            }
            422 if error.fields.iter().any(|fault| fault.immutable) => {
                return Some(Cause::Immutable(fields(error)));
            }
            422 => {
                return rejected(&format!(
                    "would be invalid at {}{}",
                    text::listed(fields(error)),
                    reason(key, error)
                ));
            }
            400 | 500 if error.cause.contains("illegal base64 data") => {
                return rejected("has data that is not base64");
            }
            500 if error.cause.contains("failed to convert")
                && error.cause.contains("not declared in schema") =>
            {
                return rejected(UNCONVERTIBLE);
            }
            _ if is_mistyped(error) && key.is(&SECRET) => {
                return rejected("has an unknown field or a value of the wrong type");
            }
            _ if is_mistyped(error) => return rejected(&format!("would be refused{}", reason(key, error))),
            _ if error.meets_ending_namespace() => return Some(Cause::NamespaceEnding),
            // Its kind comes with `crds/`, or it refers to something else that Helm makes first.
            404 => {}
            403 if !error.lacks_permission() => match self.lasting_prohibition(key, error) {
                Some(why) => return rejected(why),
                None => report.note(format!(
                    "{key} is forbidden as a dry run, perhaps only for want of another object{}",
                    reason(key, error)
                )),
            },
            0 | 401 | 403 => report.skip(inconclusive(key, error)),
            _ => report.skip(inconclusive(key, error) + &reason(key, error)),
        }
        None
    }

    /// Why the write is forbidden, unless something that Helm writes first may change that.
    fn lasting_prohibition(&self, key: &ObjectKey, error: &ApiError) -> Option<&'static str> {
        let known = PROHIBITIONS.iter().find(|known| error.cause.contains(known.words))?;
        // A role that Helm writes first changes what a binding grants, but it does not help another role.
        let is_own_kind = known.lifted_by.contains(&key.kind_name());
        let may_be_lifted = !is_own_kind && known.lifted_by.iter().any(|kind| self.kinds.contains(kind));
        if may_be_lifted { None } else { Some(known.message) }
    }
}

/// Why the API server refused, if that is certain to stop Helm too.
pub fn obstacle(error: &ApiError) -> Option<String> {
    match &error.denier {
        Some(denier) => Some(format!("{denier} denies that")),
        None if error.lacks_permission() => Some(format!("you have no permission to {}", error.action)),
        None => error.exceeds_quota().then(|| "that exceeds a ResourceQuota".into()),
    }
}

/// Whether the API server refused the object for a field that its kind lacks, or a value of the wrong type.
pub fn is_mistyped(error: &ApiError) -> bool {
    // A server-side apply answers with a 500 to what it cannot parse, such as the quantity `1GB`.
    let signs = ["failed to create typed patch object", "unable to convert unstructured object"];
    error.code == 400 || signs.iter().any(|sign| error.cause.contains(sign))
}

/// Whether an apply has failed because the object's managedFields name a version that its CRD lacks.
pub fn meets_lost_version(error: &ApiError) -> bool {
    error.code == 500 && error.cause.contains("request to convert CR to an invalid group/version")
}

/// The message of the API server, or of the webhook or policy that denied the write, after a colon. It is empty for a
/// Secret.
pub fn reason(key: &ObjectKey, error: &ApiError) -> String {
    if key.is(&SECRET) || error.message.is_empty() {
        return String::new();
    }
    // The start of a message only repeats which object was refused, and by whom.
    let starts = [" denied the request: ", " denied request: ", " is invalid: ", " is forbidden: "];
    let rest = starts.iter().find_map(|start| Some(error.message.split_once(start)?.1));
    format!(": {}", text::clipped(rest.unwrap_or(&*error.message), 600))
}

/// Says that a chart's CRD lacks a stored version. The text follows the CRD's name.
pub fn lacks_stored(version: &str) -> String {
    format!(
        "lacks {version}, at which objects may be stored; first write each object again under a CRD that has both \
         versions, and then take the old one out of status.storedVersions"
    )
}

/// Why the dry run of `what` showed nothing.
pub fn inconclusive(what: impl Display, error: &ApiError) -> String {
    if matches!(error.code, 0 | 401) || error.lacks_permission() {
        return error.to_string();
    }
    format!("{what}: a dry run of the write failed with HTTP status {}", error.code)
}

/// The refused fields, in order. If any of them is immutable, only the immutable ones.
pub fn fields(error: &ApiError) -> Vec<String> {
    let has_immutable = error.fields.iter().any(|fault| fault.immutable);
    let relevant = error.fields.iter().filter(|fault| fault.immutable || !has_immutable);
    relevant.map(|fault| fault.field.clone()).collect::<BTreeSet<_>>().into_iter().collect()
}

/// The conflicts of a server-side apply, one for each field manager.
pub fn conflicts(error: &ApiError) -> Vec<Conflict> {
    let mut held = BTreeMap::<_, Vec<_>>::new();
    for fault in &error.fields {
        if let Some(manager) = &fault.manager {
            held.entry(manager.clone()).or_default().push(fault.field.clone());
        }
    }
    held.into_iter().map(|(manager, fields)| Conflict { manager, fields }).collect()
}
