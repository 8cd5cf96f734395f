//! Why a request failed, in words that quote no value.

use std::fmt;

use kube::client::AuthError;
use serde::Deserialize;

use crate::model::text;

#[derive(Clone, Debug, thiserror::Error)]
#[error("cannot {action}: {cause}")]
pub struct ApiError {
    /// The RBAC verb and resource.
    pub action: String,
    /// The HTTP status; 0 if there was no answer.
    pub code: u16,
    pub cause: String,
    /// The fields that a conflict or an invalid write is about.
    pub fields: Vec<FieldFault>,
    /// The admission webhook or policy that denied a write.
    pub denier: Option<String>,
    ground: Option<Ground>,
}

/// Why the API server refused, where its code does not tell.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
enum Ground {
    NoRightToWrite,
    NoNamespace,
    EndingNamespace,
    OverQuota,
}

/// What the API server sends with a refusal. This is the one place that reads its words: for some grounds it
/// gives nothing else.
#[derive(Default, Deserialize)]
#[serde(default)]
struct Status {
    code: Option<u16>,
    message: String,
    details: Details,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct Details {
    kind: String,
    causes: Vec<Cause>,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct Cause {
    reason: String,
    message: String,
    field: String,
}

impl Status {
    fn ground(&self, code: u16) -> Option<Ground> {
        let may_not = |verb: &&str| self.message.contains(&format!("cannot {verb} resource"));
        Some(match code {
            404 if self.details.kind == "namespaces" => Ground::NoNamespace,
            403 if self.details.causes.iter().any(|it| it.reason == "NamespaceTerminating") => {
                Ground::EndingNamespace
            }
            403 if ["patch", "create", "update"].iter().any(may_not) => Ground::NoRightToWrite,
            403 if self.message.contains(ApiError::OVER_QUOTA) => Ground::OverQuota,
            _ => return None,
        })
    }
}

/// Its own message is left out, as it can quote values.
fn denier_in(message: &str) -> Option<String> {
    let named = |what: &str, quote: char| {
        let (name, _) = message.split_once(&format!("{what} {quote}"))?.1.split_once(quote)?;
        Some(format!("{what} {}", text::clipped(&text::printable(name), 253)))
    };
    named("admission webhook", '"').or_else(|| named("ValidatingAdmissionPolicy", '\''))
}

impl ApiError {
    /// How the API server words a 403 from a ResourceQuota.
    pub const OVER_QUOTA: &str = "is forbidden: exceeded quota: ";

    pub fn new(action: &str, code: u16, cause: impl fmt::Display) -> Self {
        Self {
            action: action.into(),
            code,
            cause: text::clipped(&text::printable(&cause.to_string()), 1000).into(),
            fields: Vec::new(),
            denier: None,
            ground: None,
        }
    }

    pub(super) fn transport(action: &str, error: impl Into<anyhow::Error>) -> Self {
        let error = error.into();
        // These two would quote what the plugin printed, which can be a credential.
        let cause = match error.chain().find_map(|cause| cause.downcast_ref()) {
            Some(AuthError::AuthExecRun { cmd, out }) => {
                format!("the credential plugin {cmd} failed ({})", out.status)
            }
            Some(AuthError::AuthExecParse(_)) => "the credential plugin printed no ExecCredential".into(),
            Some(other) => other.to_string(),
            None => error.root_cause().to_string(),
        };
        Self::new(action, 0, cause)
    }

    /// From a Status object.
    pub(super) fn refusal(action: &str, code: u16, body: &[u8]) -> Self {
        let status: Status = serde_json::from_slice(body).unwrap_or_default();
        let (code, denier) = (status.code.unwrap_or(code), denier_in(&status.message));
        let error = match code {
            // The message would quote the invalid value.
            422 => {
                let judge = denier.as_deref().unwrap_or("the API server");
                Self::new(action, 422, format!("{judge} found the result invalid"))
            }
            code if status.message.is_empty() => Self::new(action, code, format!("HTTP status {code}")),
            code => Self::new(action, code, &status.message),
        };
        let fields = status.details.causes.iter().map(FieldFault::of).collect();
        Self { fields, denier, ground: status.ground(code), ..error }
    }

    pub fn is_not_found(&self) -> bool {
        self.code == 404
    }

    pub fn is_conflict(&self) -> bool {
        self.code == 409
    }

    /// Whether a patch may have failed only because the object changed first. The API server applies
    /// a patch before it compares versions, so one that no longer fits gives 422, not 409.
    pub fn is_stale(&self) -> bool {
        self.is_conflict() || self.code == 422
    }

    /// Whether the user lacks the right to the write, as opposed to its being forbidden to anyone.
    pub fn lacks_permission(&self) -> bool {
        self.ground == Some(Ground::NoRightToWrite)
    }

    pub fn lacks_namespace(&self) -> bool {
        self.ground == Some(Ground::NoNamespace)
    }

    pub fn meets_ending_namespace(&self) -> bool {
        self.ground == Some(Ground::EndingNamespace)
    }

    pub fn exceeds_quota(&self) -> bool {
        self.ground == Some(Ground::OverQuota)
    }
}

/// One cause of a refused write, less its message, which can quote the value.
#[derive(Clone, Debug)]
pub struct FieldFault {
    pub field: String,
    /// The field manager that holds it, in a conflict.
    pub manager: Option<String>,
    pub immutable: bool,
}

impl FieldFault {
    fn of(cause: &Cause) -> Self {
        Self {
            field: cause.field.trim_start_matches('.').into(),
            manager: (cause.reason == "FieldManagerConflict")
                .then(|| cause.message.split('"').nth(1).unwrap_or_default().into()),
            immutable: ["immutable", "may not change", "cannot change", "updates to statefulset spec"]
                .iter()
                .any(|words| cause.message.contains(words)),
        }
    }
}
