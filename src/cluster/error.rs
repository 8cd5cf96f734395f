//! Why a request failed, in words that quote no value.

use std::fmt;

use serde::Deserialize;
use serde_json::Value;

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
        }
    }

    pub(super) fn transport(action: &str, error: impl Into<anyhow::Error>) -> Self {
        Self::new(action, 0, error.into().root_cause())
    }

    /// From a Status object.
    pub(super) fn refusal(action: &str, code: u16, body: &[u8]) -> Self {
        #[derive(Default, Deserialize)]
        #[serde(default)]
        struct Status {
            code: Option<u16>,
            message: String,
        }
        let status: Status = serde_json::from_slice(body).unwrap_or_default();
        let denier = denier_in(&status.message);
        let error = match status.code.unwrap_or(code) {
            // The message would quote the invalid value.
            422 => {
                let judge = denier.as_deref().unwrap_or("the API server");
                Self::new(action, 422, format!("{judge} found the result invalid"))
            }
            code if status.message.is_empty() => Self::new(action, code, format!("HTTP status {code}")),
            code => Self::new(action, code, status.message),
        };
        Self { fields: FieldFault::all_in(body), denier, ..error }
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
        let says = |verb: &&str| self.cause.contains(&format!("cannot {verb} resource"));
        self.code == 403 && ["patch", "create", "update"].iter().any(says)
    }

    pub fn lacks_namespace(&self) -> bool {
        self.is_not_found() && self.cause.starts_with("namespaces ")
    }

    pub fn meets_ending_namespace(&self) -> bool {
        self.code == 403 && self.cause.ends_with("because it is being terminated")
    }

    pub fn exceeds_quota(&self) -> bool {
        self.code == 403 && self.cause.contains(Self::OVER_QUOTA)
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
    pub(super) fn all_in(status: &[u8]) -> Vec<Self> {
        #[derive(Default, Deserialize)]
        #[serde(default)]
        struct Cause {
            reason: String,
            message: String,
            field: String,
        }
        let status: Value = serde_json::from_slice(status).unwrap_or_default();
        let causes = status.pointer("/details/causes").and_then(|list| Vec::<Cause>::deserialize(list).ok());
        let fault = |cause: Cause| Self {
            field: cause.field.trim_start_matches('.').into(),
            manager: (cause.reason == "FieldManagerConflict")
                .then(|| cause.message.split('"').nth(1).unwrap_or_default().into()),
            immutable: ["immutable", "may not change", "cannot change", "updates to statefulset spec"]
                .iter()
                .any(|words| cause.message.contains(words)),
        };
        causes.into_iter().flatten().map(fault).collect()
    }
}
