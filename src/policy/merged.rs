//! All policies as one lookup table, without their invalid entries.

use std::collections::{BTreeMap, HashMap};

use kube::core::{Selector, SelectorExt};
use serde_json::{Value, json};

use super::{Claim, OwnershipPolicy, PolicySpec, ReservedIssuer, Wait, WaitRule};
use crate::object::{CLUSTER_ISSUER, CONFIG_MAP, HELM_RELEASE, Identity, Kind, ObjectKey};

#[derive(Clone, Debug, PartialEq)]
pub struct Declared {
    pub release: Identity,
    pub restore_data: bool,
    pub policy: String,
}

#[derive(Clone, Debug, PartialEq)]
pub struct Reservation {
    pub policy: String,
    pub reason: String,
    /// From every policy that reserves the name. Empty means anyone outside Helm.
    pub users: Vec<String>,
}

#[derive(Clone, Debug, PartialEq)]
pub struct MergedWaitRule {
    pub policy: String,
    pub position: usize,
    pub wait: Wait,
    selector: Selector,
    namespaces: Vec<String>,
}

#[derive(Clone, Debug, Default, PartialEq)]
pub struct Policies {
    claims: HashMap<ObjectKey, Vec<Declared>>,
    reserved: HashMap<ObjectKey, Reservation>,
    wait_rules: Vec<MergedWaitRule>,
}

impl Policies {
    /// Callers pass policies in name order, so that every replica words its answers alike.
    pub fn merge<'a>(policies: impl IntoIterator<Item = (&'a str, &'a PolicySpec)>) -> Self {
        let mut merged = Self::default();
        for (name, spec) in policies {
            for claim in spec.claims.iter().filter(|claim| claim.check().is_ok()) {
                let declared = Declared {
                    release: claim.release.identity(),
                    restore_data: claim.restore_data,
                    policy: name.into(),
                };
                merged.claims.entry(claim.object.key()).or_default().push(declared);
            }
            for issuer in spec.reserved_issuers.iter().filter(|issuer| issuer.check().is_ok()) {
                let first =
                    || Reservation { policy: name.into(), reason: issuer.reason.clone(), users: Vec::new() };
                merged
                    .reserved
                    .entry(issuer.key())
                    .or_insert_with(first)
                    .users
                    .extend_from_slice(&issuer.users);
            }
            for (position, rule) in spec.wait_rules.iter().enumerate() {
                merged.wait_rules.extend(rule.check().map(|selector| MergedWaitRule {
                    policy: name.into(),
                    position,
                    wait: rule.wait,
                    selector,
                    namespaces: rule.namespaces.clone(),
                }));
            }
        }
        merged
    }

    pub fn declared(&self, key: &ObjectKey) -> &[Declared] {
        self.claims.get(key).map_or(&[], Vec::as_slice)
    }

    pub fn declares(&self, key: &ObjectKey, release: &Identity) -> bool {
        self.declared(key).iter().any(|claim| claim.release == *release)
    }

    pub fn reservation(&self, key: &ObjectKey) -> Option<&Reservation> {
        self.reserved.get(key)
    }

    pub fn wait_rules(&self, namespace: &str, labels: &BTreeMap<String, String>) -> Vec<&MergedWaitRule> {
        let in_scope = |rule: &MergedWaitRule| {
            rule.namespaces.is_empty() || rule.namespaces.iter().any(|n| n == namespace)
        };
        self.wait_rules.iter().filter(|rule| in_scope(rule) && rule.selector.matches(labels)).collect()
    }
}

/// Each invalid entry, with the reason. Files have no API server to hold them to the schema.
pub fn faults(spec: &PolicySpec) -> Vec<(String, String)> {
    fn of(
        list: &str,
        results: impl Iterator<Item = Option<String>>,
    ) -> impl Iterator<Item = (String, String)> {
        results.enumerate().filter_map(move |(position, fault)| Some((format!("{list}[{position}]"), fault?)))
    }
    of("claims", spec.claims.iter().map(|claim| claim.check().err()))
        .chain(of("reservedIssuers", spec.reserved_issuers.iter().map(|issuer| issuer.check().err())))
        .chain(of("waitRules", spec.wait_rules.iter().map(|rule| rule.check().err())))
        .collect()
}

/// Finds a misspelt field in a policy read from a file, by what was lost in reading it.
pub fn refuse_unknown_fields(written: &Value, read: &OwnershipPolicy) -> anyhow::Result<()> {
    fn lost(written: &Value, read: &Value) -> Option<String> {
        let is_empty = |value: &Value| value.is_null() || *value == json!([]) || *value == json!("");
        match (written, read) {
            (Value::Object(written), Value::Object(read)) => written.iter().find_map(|(key, value)| {
                let rest =
                    read.get(key).map_or((!is_empty(value)).then(String::new), |read| lost(value, read));
                Some(format!(".{key}{}", rest?))
            }),
            (Value::Array(written), Value::Array(read)) => written
                .iter()
                .zip(read)
                .enumerate()
                .find_map(|(at, (w, r))| Some(format!("[{at}]{}", lost(w, r)?))),
            _ => None,
        }
    }
    match lost(written.get("spec").unwrap_or(&Value::Null), &serde_json::to_value(&read.spec)?) {
        Some(path) => anyhow::bail!("unknown field spec{path}"),
        None => Ok(()),
    }
}

impl Claim {
    fn check(&self) -> Result<(), String> {
        let key = self.object.key();
        key.kind()
            .to_string()
            .parse::<Kind>()
            .map_err(|cause| format!("object.kind and object.group: {cause}"))?;
        for kind in [HELM_RELEASE, CLUSTER_ISSUER] {
            if key.kind_name() == kind.kind && key.group().is_empty() {
                return Err(format!("a {} needs object.group: {}", kind.kind, kind.group));
            }
        }
        let fault = if self.object.name.is_empty() || self.object.name.contains(['/', '%', '*']) {
            "object.name must be one exact name"
        } else if !self.release.identity().is_valid() {
            "release is not a valid Helm release name and namespace"
        } else if self.restore_data && !key.is(&CONFIG_MAP) {
            "restoreData applies only to ConfigMaps"
        } else if key.namespace().is_empty() && (key.is(&CONFIG_MAP) || key.is(&HELM_RELEASE)) {
            "object.namespace is required for this kind"
        } else if !key.namespace().is_empty() && key.is(&CLUSTER_ISSUER) {
            "a ClusterIssuer has no namespace"
        } else {
            return Ok(());
        };
        Err(fault.into())
    }
}

impl ReservedIssuer {
    fn check(&self) -> Result<(), String> {
        let valid = self.name.chars().all(|c| matches!(c, 'a'..='z' | '0'..='9' | '.' | '-'));
        if valid && !self.name.is_empty() {
            Ok(())
        } else {
            Err("name is not a valid ClusterIssuer name".into())
        }
    }
}

impl WaitRule {
    fn check(&self) -> Result<Selector, String> {
        // An empty NotIn would match every HelmRelease; Kubernetes itself refuses one.
        for term in self.selector.match_expressions.iter().flatten() {
            if matches!(&*term.operator, "In" | "NotIn") && term.values.as_ref().is_none_or(Vec::is_empty) {
                return Err(format!("selector: operator {} needs values", term.operator));
            }
        }
        self.selector.clone().try_into().map_err(|cause| format!("selector: {cause}"))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn invalid_entries_are_named_and_left_out() {
        let release = json!({"name": "web", "namespace": "ui"});
        let spec: PolicySpec = serde_json::from_value(json!({
            "claims": [
                {"object": {"kind": "ConfigMap", "namespace": "ui", "name": "good"}, "release": release},
                {"object": {"kind": "ConfigMap", "name": "a"}, "release": release},
                {"object": {"kind": "ClusterIssuer", "name": "a"}, "release": release},
            ],
            "waitRules": [{"selector": {"matchExpressions": [{"key": "a", "operator": "NotIn", "values": []}]}, "wait": "Disabled"}],
        }))
        .unwrap();
        let faults: Vec<_> =
            faults(&spec).into_iter().map(|(entry, fault)| format!("{entry}: {fault}")).collect();
        assert_eq!(
            faults,
            [
                "claims[1]: object.namespace is required for this kind",
                "claims[2]: a ClusterIssuer needs object.group: cert-manager.io",
                "waitRules[0]: selector: operator NotIn needs values",
            ]
        );
        let merged = Policies::merge([("p", &spec)]);
        assert_eq!((merged.claims.len(), merged.wait_rules.len()), (1, 0));
    }
}
