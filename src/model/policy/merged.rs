//! All policies as one lookup table, without their invalid entries.

use std::collections::{BTreeMap, HashMap, hash_map::Entry};

use kube::core::Selector;
use serde_ignored::Path;
use serde_json::Value;

use super::{
    Claim, DataKind, PolicySpec, ReservedIssuer, WaitRule,
    wait_rules::{MergedWaitRule, WaitRules},
};
use crate::model::data::Data;
use crate::model::object::{CLUSTER_ISSUER, CONFIG_MAP, HELM_RELEASE, Kind, ObjectKey, ReleaseId};

/// A policy's claim that an object belongs to a release.
#[derive(Clone, Debug, PartialEq)]
pub struct Declared {
    pub release: ReleaseId,
    pub restore_data: bool,
    pub policy: String,
}

/// A policy's reservation of a ClusterIssuer name.
#[derive(Clone, Debug, PartialEq)]
pub struct Reservation {
    pub policy: String,
    pub reason: String,
    /// From every policy that reserves the name. Empty means anyone outside Helm.
    pub users: Vec<String>,
}

/// One reserved name.
#[derive(Clone, Debug)]
struct ReservedName {
    merged: Reservation,
    /// One for each policy entry that reserves the name.
    parts: Vec<Reservation>,
}

/// All policies, merged. Every list is ordered by policy name, so that every replica gives the same message.
#[derive(Clone, Debug, Default)]
pub struct Policies {
    claims: HashMap<ObjectKey, Vec<Declared>>,
    reserved: HashMap<ObjectKey, ReservedName>,
    wait_rules: WaitRules,
    /// By the name of the policy.
    data_kinds: BTreeMap<String, Vec<DataKind>>,
}

impl Policies {
    pub fn merge<'a>(policies: impl IntoIterator<Item = (&'a str, &'a PolicySpec)>) -> Self {
        let mut merged = Self::default();
        for (name, spec) in policies {
            merged.add(name, spec);
        }
        merged
    }

    /// Adds one policy, in time proportional to its size. An earlier policy of the same name must be removed first.
    pub fn add(&mut self, name: &str, spec: &PolicySpec) {
        for claim in spec.claims.iter().filter(|claim| claim.check().is_ok()) {
            let declared = Declared {
                release: claim.release.identity(),
                restore_data: claim.restore_data,
                policy: name.into(),
            };
            let claims = self.claims.entry(claim.object.key()).or_insert_with(|| Vec::with_capacity(1));
            claims.insert(claims.partition_point(|other| *other.policy <= *name), declared);
        }
        for issuer in spec.reserved_issuers.iter().filter(|issuer| issuer.check().is_ok()) {
            let part = Reservation {
                policy: name.into(),
                reason: issuer.reason.clone(),
                users: issuer.users.clone(),
            };
            self.edit_reservation(issuer.key(), |parts| {
                parts.insert(parts.partition_point(|other| *other.policy <= *name), part);
            });
        }
        if !spec.data_kinds.is_empty() {
            self.data_kinds.insert(name.into(), spec.data_kinds.clone());
        }
        for (position, rule) in spec.wait_rules.iter().enumerate() {
            if let Ok(selector) = rule.check() {
                self.wait_rules.add(name, position, rule, selector);
            }
        }
    }

    /// Removes one policy. `spec` must be the spec that was added under this name.
    pub fn remove(&mut self, name: &str, spec: &PolicySpec) {
        for claim in &spec.claims {
            if let Entry::Occupied(mut claims) = self.claims.entry(claim.object.key()) {
                claims.get_mut().retain(|claim| claim.policy != name);
                if claims.get().is_empty() {
                    claims.remove();
                }
            }
        }
        for issuer in &spec.reserved_issuers {
            self.edit_reservation(issuer.key(), |parts| parts.retain(|part| part.policy != name));
        }
        self.wait_rules.remove(name);
        self.data_kinds.remove(name);
    }

    fn edit_reservation(&mut self, key: ObjectKey, change: impl FnOnce(&mut Vec<Reservation>)) {
        let mut parts = self.reserved.remove(&key).map(|reserved| reserved.parts).unwrap_or_default();
        change(&mut parts);
        if let Some(first) = parts.first() {
            let users = parts.iter().flat_map(|part| part.users.clone()).collect();
            self.reserved.insert(key, ReservedName { merged: Reservation { users, ..first.clone() }, parts });
        }
    }

    /// Whether the policies say that the object's kind holds data. None if they do not mention the kind.
    pub fn declared_data(&self, key: &ObjectKey) -> Option<Data> {
        let entries = self.data_kinds.values().flatten();
        let of_kind = entries.filter(|entry| entry.kind == key.kind_name() && entry.group == key.group());
        of_kind.map(|entry| if entry.holds_data { Data::Yes } else { Data::No }).max()
    }

    /// Whether deleting the object destroys data. `own` is what the object itself shows.
    pub fn data(&self, key: &ObjectKey, own: Data) -> Data {
        self.declared_data(key).unwrap_or(own)
    }

    pub fn declared(&self, key: &ObjectKey) -> &[Declared] {
        self.claims.get(key).map_or(&[], Vec::as_slice)
    }

    pub fn reservation(&self, key: &ObjectKey) -> Option<&Reservation> {
        self.reserved.get(key).map(|reserved| &reserved.merged)
    }

    pub fn has_wait_rules(&self) -> bool {
        !self.wait_rules.is_empty()
    }

    /// The rules that match a HelmRelease.
    pub fn wait_rules(&self, namespace: &str, labels: &BTreeMap<String, String>) -> Vec<&MergedWaitRule> {
        self.wait_rules.matching(namespace, labels)
    }
}

impl PolicySpec {
    /// The objects that the policy claims or reserves.
    pub fn keys(&self) -> impl Iterator<Item = ObjectKey> {
        let claimed = self.claims.iter().map(|claim| claim.object.key());
        claimed.chain(self.reserved_issuers.iter().map(ReservedIssuer::key))
    }
}

/// The path of each invalid entry, with the reason. No API server has checked a policy that was read from a file.
pub fn faults(spec: &PolicySpec) -> Vec<(String, String)> {
    fn faults_in(
        list: &str,
        results: impl Iterator<Item = Option<String>>,
    ) -> impl Iterator<Item = (String, String)> {
        results.enumerate().filter_map(move |(position, fault)| Some((format!("{list}[{position}]"), fault?)))
    }
    faults_in("claims", spec.claims.iter().map(|claim| claim.check().err()))
        .chain(faults_in("reservedIssuers", spec.reserved_issuers.iter().map(|issuer| issuer.check().err())))
        .chain(faults_in("waitRules", spec.wait_rules.iter().map(|rule| rule.check().err())))
        .chain(faults_in("dataKinds", spec.data_kinds.iter().map(|kind| kind.check().err())))
        .collect()
}

/// Finds a misspelt field in the spec of a policy read from a file.
pub fn refuse_unknown_fields(written: &Value) -> anyhow::Result<()> {
    let mut unknown = None;
    if let Some(spec) = written.get("spec") {
        serde_ignored::deserialize::<_, _, PolicySpec>(spec, |path| {
            unknown.get_or_insert(dotted(&path));
        })?;
    }
    if let Some(path) = unknown {
        anyhow::bail!("unknown field spec{path}");
    }
    Ok(())
}

/// As Kubernetes writes a path, such as `.claims[0].object`.
fn dotted(path: &Path) -> String {
    match path {
        Path::Root => String::new(),
        Path::Seq { parent, index } => format!("{}[{index}]", dotted(parent)),
        Path::Map { parent, key } => format!("{}.{key}", dotted(parent)),
        Path::Some { parent } | Path::NewtypeStruct { parent } | Path::NewtypeVariant { parent } => {
            dotted(parent)
        }
    }
}

impl Claim {
    pub fn check(&self) -> Result<(), String> {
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
    pub fn check(&self) -> Result<(), String> {
        let valid = self.name.chars().all(|c| matches!(c, 'a'..='z' | '0'..='9' | '.' | '-'));
        if valid && !self.name.is_empty() {
            Ok(())
        } else {
            Err("name is not a valid ClusterIssuer name".into())
        }
    }
}

impl DataKind {
    /// An invalid entry matches no object, so [`Policies::add`] does not have to leave it out.
    pub fn check(&self) -> Result<(), String> {
        if !self.group.chars().all(|c| matches!(c, 'a'..='z' | '0'..='9' | '.' | '-')) {
            return Err("group must be an API group with no version, such as db.example.com".into());
        }
        if self.kind.is_empty() || !self.kind.chars().all(|c| c.is_ascii_alphanumeric() || c == '-') {
            return Err("kind must be one exact kind, such as Database".into());
        }
        Ok(())
    }
}

impl WaitRule {
    pub fn check(&self) -> Result<Selector, String> {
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
    use serde_json::json;

    use super::*;

    #[test]
    fn a_misspelt_field_is_named_at_any_depth() {
        let rule = |selector| json!({"spec": {"waitRules": [{"wait": "Disabled", "selector": selector}]}});
        assert!(refuse_unknown_fields(&rule(json!({"matchLabels": {"a": "b"}}))).is_ok());
        let fault = refuse_unknown_fields(&rule(json!({"matchLabel": {"a": "b"}}))).unwrap_err();
        assert_eq!(fault.to_string(), "unknown field spec.waitRules[0].selector.matchLabel");
    }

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
        assert_eq!((merged.claims.len(), merged.has_wait_rules()), (1, false));
    }
}
