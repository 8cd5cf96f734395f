//! The one place where a decision becomes an AdmissionReview response.

use std::collections::BTreeMap;

use base64::{Engine, engine::general_purpose::STANDARD};
use serde::Serialize;

use super::review::API_VERSION;
use crate::{
    model::text::{self, clipped, printable},
    rules::{Decision, Effect, Verdict},
};

/// Past 4096 characters in all, the API server cuts each warning to 256 and drops the last ones.
const MAX_WARNINGS: usize = 10;
const MAX_WARNING_CHARS: usize = 380;

#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
struct Envelope<'a> {
    api_version: &'static str,
    kind: &'static str,
    response: Response<'a>,
}

#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
struct Response<'a> {
    uid: &'a str,
    allowed: bool,
    #[serde(skip_serializing_if = "Option::is_none")]
    status: Option<DenialStatus>,
    #[serde(skip_serializing_if = "Option::is_none")]
    patch_type: Option<&'static str>,
    #[serde(skip_serializing_if = "Option::is_none")]
    patch: Option<String>,
    #[serde(skip_serializing_if = "Vec::is_empty")]
    warnings: Vec<String>,
    #[serde(skip_serializing_if = "BTreeMap::is_empty")]
    audit_annotations: BTreeMap<&'static str, String>,
}

#[derive(Serialize)]
struct DenialStatus {
    code: u16,
    reason: &'static str,
    message: String,
}

pub fn encode(uid: &str, decision: &Decision, patch: &[impl Serialize]) -> serde_json::Result<Vec<u8>> {
    let status = refusal(decision);
    let patch = if patch.is_empty() { None } else { Some(STANDARD.encode(serde_json::to_vec(patch)?)) };
    let mut warnings: Vec<_> = decision.verdicts.iter().filter_map(warning).collect();
    if let Some(more @ 1..) = warnings.len().checked_sub(MAX_WARNINGS) {
        warnings.truncate(MAX_WARNINGS);
        warnings.push(format!("titledeed: {more} more warnings are in its log"));
    }
    let mut audit_annotations = BTreeMap::new();
    // Each rule has one annotation. Denials are added again at the end, so that they replace a rule's other verdicts.
    let verdicts = decision.verdicts.iter().filter(|verdict| verdict.effect != Effect::Note);
    for verdict in verdicts.chain(decision.denials()) {
        let fields = text::listed(verdict.edits());
        let value = if fields.is_empty() {
            verdict.outcome().into()
        } else {
            format!("{}: {fields}", verdict.outcome())
        };
        audit_annotations.insert(verdict.rule.name(), clipped(&value, 512).into_owned());
    }
    let patch_type = patch.as_ref().map(|_| "JSONPatch");
    let response =
        Response { uid, allowed: status.is_none(), status, patch_type, patch, warnings, audit_annotations };
    serde_json::to_vec(&Envelope { api_version: API_VERSION, kind: "AdmissionReview", response })
}

fn refusal(decision: &Decision) -> Option<DenialStatus> {
    let denials: Vec<_> = decision.denials().collect();
    let messages: Vec<_> =
        denials.iter().map(|verdict| clipped(&printable(&verdict.message), 1000).into_owned()).collect();
    let message = match messages.as_slice() {
        [] => return None,
        [only] => only.clone(),
        all => format!("{} conflicts:\n- {}", all.len(), all.join("\n- ")),
    };
    // With `force`, Flux deletes and recreates an object whose error is a 409 or 422, or has one of these phrases. A
    // reservation's reason is free text, and so could have one.
    let message =
        message.replace("is immutable", "is-immutable").replace("immutable field", "immutable-field");
    let is_delete = denials.iter().all(|verdict| verdict.poses_as_not_found());
    let (code, reason) = if is_delete { (404, "NotFound") } else { (403, "Forbidden") };
    Some(DenialStatus { code, reason, message })
}

fn warning(verdict: &Verdict) -> Option<String> {
    let prefix = match (&verdict.effect, verdict.audited) {
        (Effect::Repair { .. }, true) => "titledeed (audit) would repair ",
        (Effect::Deny, true) => "titledeed (audit) would deny: ",
        (Effect::Repair { warn: true, .. }, false) => "titledeed repaired ",
        (Effect::Warn | Effect::Unchecked, _) => "titledeed: ",
        // `kubectl delete --ignore-not-found` hides the 404 and its message, and prints only warnings.
        (Effect::Deny, false) if verdict.poses_as_not_found() => "titledeed: ",
        _ => return None,
    };
    Some(clipped(&format!("{prefix}{}", printable(&verdict.message)), MAX_WARNING_CHARS).into_owned())
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::model::settings::Rule;
    use json_patch::Patch;
    use serde_json::Value;

    fn response(decision: &Decision) -> Value {
        serde_json::from_slice::<Value>(&encode("1", decision, &Patch::default()).unwrap()).unwrap()["response"].take()
    }

    #[test]
    fn a_denial_never_has_the_phrases_that_make_flux_delete() {
        let mut decision = Decision::default();
        decision.add(
            Rule::ReservedIssuer,
            Effect::Deny,
            "the CA is immutable, an immutable field\r\n".into(),
        );
        let status = &response(&decision)["status"];
        assert_eq!(status["message"], r"the CA is-immutable, an immutable-field\r\n");
        assert_eq!((&status["code"], &status["reason"]), (&403.into(), &"Forbidden".into()));
    }

    #[test]
    fn warnings_fit_the_api_servers_budget() {
        let mut decision = Decision::default();
        for _ in 0..50 {
            decision.add(Rule::Takeover, Effect::Warn, "\u{1b}".repeat(500));
        }
        let response = response(&decision);
        let all: String = response["warnings"]
            .as_array()
            .unwrap()
            .iter()
            .map(|warning| warning.as_str().unwrap())
            .collect();
        assert!(
            all.len() < 4096 && !all.contains('\u{1b}') && all.ends_with("40 more warnings are in its log")
        );
    }
}
