//! Why a request failed. The text of an error never quotes a field's value, which may be a Secret's.

use std::fmt;

use kube::client::AuthError;
use serde::Deserialize;

use crate::model::text;

const MAX_MESSAGE_CHARACTERS: usize = 1000;
const MAX_NAME_CHARACTERS: usize = 253;

#[derive(Clone, Debug, thiserror::Error)]
#[error("cannot {action}: {cause}")]
pub struct ApiError {
    /// The RBAC verb and resource.
    pub action: String,
    /// The HTTP status, or 0 if there was no answer.
    pub code: u16,
    pub cause: String,
    /// The API server's own message, or empty. It can quote values, so it must not be shown for a Secret.
    pub message: Box<str>,
    /// The fields that a conflict or an invalid write is about.
    pub fields: Vec<FieldFault>,
    /// The admission webhook or policy that denied a write.
    pub denier: Option<String>,
    reason: Option<RefusalReason>,
}

/// Why the API server refused, where the HTTP status does not tell.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
enum RefusalReason {
    NoWritePermission,
    NamespaceMissing,
    NamespaceTerminating,
    OverQuota,
}

/// The Status object that the API server sends with a refusal. Some reasons show only in its message, and no other file
/// depends on that wording.
#[derive(Default, Deserialize)]
#[serde(default)]
struct StatusBody {
    code: Option<u16>,
    message: String,
    details: StatusDetails,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct StatusDetails {
    kind: String,
    causes: Vec<StatusCause>,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct StatusCause {
    reason: String,
    message: String,
    field: String,
}

impl StatusBody {
    fn reason(&self, code: u16) -> Option<RefusalReason> {
        let is_terminating = self.details.causes.iter().any(|cause| cause.reason == "NamespaceTerminating");
        let lacks_permission = ["patch", "create", "update"]
            .iter()
            .any(|verb| self.message.contains(&format!("cannot {verb} resource")));
        match code {
            404 if self.details.kind == "namespaces" => Some(RefusalReason::NamespaceMissing),
            403 if is_terminating => Some(RefusalReason::NamespaceTerminating),
            403 if lacks_permission => Some(RefusalReason::NoWritePermission),
            403 if self.message.contains(ApiError::OVER_QUOTA) => Some(RefusalReason::OverQuota),
            _ => None,
        }
    }

    /// The webhook or policy that the message names. The reason for the denial is left out, as it can quote values.
    fn denier(&self) -> Option<String> {
        let quoted_after = |prefix: &str, quote: char| {
            let (_, rest) = self.message.split_once(&format!("{prefix} {quote}"))?;
            let (name, _) = rest.split_once(quote)?;
            Some(format!("{prefix} {}", safe_text(name, MAX_NAME_CHARACTERS)))
        };
        quoted_after("admission webhook", '"').or_else(|| quoted_after("ValidatingAdmissionPolicy", '\''))
    }
}

fn safe_text(text: &str, max_characters: usize) -> String {
    text::clipped(&text::printable(text), max_characters).into()
}

impl ApiError {
    /// How the API server words a 403 from a ResourceQuota.
    pub const OVER_QUOTA: &str = "is forbidden: exceeded quota: ";

    pub fn new(action: &str, code: u16, cause: impl fmt::Display) -> Self {
        Self {
            action: action.into(),
            code,
            cause: safe_text(&cause.to_string(), MAX_MESSAGE_CHARACTERS),
            message: Box::default(),
            fields: Vec::new(),
            denier: None,
            reason: None,
        }
    }

    /// The request got no response.
    pub(super) fn transport(action: &str, error: impl Into<anyhow::Error>) -> Self {
        let error = error.into();
        // kube's messages for the first two errors would quote the plugin's output, which can be a credential.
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

    /// Reads the Status object that came with an HTTP error.
    pub(super) fn refusal(action: &str, http_code: u16, body: &[u8]) -> Self {
        let status: StatusBody = serde_json::from_slice(body).unwrap_or_default();
        let code = status.code.unwrap_or(http_code);
        let denier = status.denier();
        let cause = if code == 422 {
            // The message would quote the invalid value.
            format!("{} found the result invalid", denier.as_deref().unwrap_or("the API server"))
        } else if status.message.is_empty() {
            format!("HTTP status {code}")
        } else {
            status.message.clone()
        };
        Self {
            message: safe_text(&status.message, MAX_MESSAGE_CHARACTERS).into(),
            fields: status.details.causes.iter().map(FieldFault::of).collect(),
            denier,
            reason: status.reason(code),
            ..Self::new(action, code, cause)
        }
    }

    /// The refusal of a name that no URL can hold, in the form that the API server gives other invalid names.
    pub(super) fn invalid_name(action: &str) -> Self {
        let fault = FieldFault { field: "metadata.name".into(), manager: None, immutable: false };
        Self { fields: vec![fault], ..Self::new(action, 422, "no object can have that name") }
    }

    pub fn is_not_found(&self) -> bool {
        self.code == 404
    }

    pub fn is_conflict(&self) -> bool {
        self.code == 409
    }

    /// Whether a patch may have failed only because the object changed first. The API server applies a patch before it
    /// compares versions, so a patch that no longer fits the object gives 422, not 409.
    pub fn is_stale(&self) -> bool {
        self.is_conflict() || self.code == 422
    }

    /// Whether RBAC denied the write to this user. Other 403s, such as a quota's, would stop any user.
    pub fn lacks_permission(&self) -> bool {
        self.reason == Some(RefusalReason::NoWritePermission)
    }

    pub fn lacks_namespace(&self) -> bool {
        self.reason == Some(RefusalReason::NamespaceMissing)
    }

    pub fn meets_ending_namespace(&self) -> bool {
        self.reason == Some(RefusalReason::NamespaceTerminating)
    }

    pub fn exceeds_quota(&self) -> bool {
        self.reason == Some(RefusalReason::OverQuota)
    }
}

/// One cause of a refused write. Its message is left out, as it can quote the field's value.
#[derive(Clone, Debug)]
pub struct FieldFault {
    pub field: String,
    /// In a conflict, the field manager that holds the field.
    pub manager: Option<String>,
    pub immutable: bool,
}

impl FieldFault {
    fn of(cause: &StatusCause) -> Self {
        const IMMUTABLE_PHRASES: [&str; 4] =
            ["immutable", "may not change", "cannot change", "updates to statefulset spec"];
        // A conflict's message is like: conflict with "kubectl-edit" using v1
        let first_quoted = cause.message.split('"').nth(1).unwrap_or_default();
        Self {
            field: cause.field.trim_start_matches('.').into(),
            manager: (cause.reason == "FieldManagerConflict").then(|| first_quoted.into()),
            immutable: IMMUTABLE_PHRASES.iter().any(|phrase| cause.message.contains(phrase)),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn an_invalid_value_is_only_in_the_servers_own_message() {
        let error = ApiError::refusal("patch secrets", 422, br#"{"message": "Invalid value: hunter2\n"}"#);
        assert_eq!(error.to_string(), "cannot patch secrets: the API server found the result invalid");
        assert_eq!(&*error.message, r"Invalid value: hunter2\n");
    }
}
