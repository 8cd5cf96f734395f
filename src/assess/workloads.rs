//! What an upgrade costs the release's own workloads, although Helm succeeds.

use std::collections::BTreeSet;

use serde_json::Value;

use super::assessment::Assessor;
use crate::{
    findings::{Code, Finding},
    model::{
        manifest::ManifestObject,
        object::{CONFIG_MAP, Live, ObjectKey, SECRET, claim_stem, claim_stems},
        text,
    },
    simulate::helm::Deploy,
};

/// The fields of a pod that name a Secret or ConfigMap, each with the key that holds the name.
const REFERENCES: [(&str, &str, bool); 8] = [
    ("secret", "secretName", true),
    ("secret", "name", true),
    ("secretRef", "name", true),
    ("secretKeyRef", "name", true),
    ("imagePullSecrets", "name", true),
    ("configMap", "name", false),
    ("configMapRef", "name", false),
    ("configMapKeyRef", "name", false),
];

/// Whether `value`, which stands under `field`, cannot do without the object.
fn needs(field: &str, value: &Value, key: &ObjectKey) -> bool {
    match value {
        Value::Array(items) => items.iter().any(|item| needs(field, item, key)),
        Value::Object(fields) => {
            let names_it = |(under, name, is_secret): &(&str, &str, bool)| {
                *under == field
                    && *is_secret == key.is(&SECRET)
                    && fields.get(*name).is_some_and(|it| it == key.name())
            };
            (REFERENCES.iter().any(names_it) && fields.get("optional") != Some(&Value::Bool(true)))
                || fields.iter().any(|(field, value)| needs(field, value, key))
        }
        _ => false,
    }
}

fn stems(set: &ManifestObject) -> Vec<ObjectKey> {
    set.body().map(|body| claim_stems(set.key(), body)).unwrap_or_default()
}

impl Deploy {
    /// The StatefulSets whose volume claims no StatefulSet of the next manifest would find, while one starts on
    /// new claims. Each comes with the names of those claims, less the pod's number.
    pub fn abandoned_claims(&self) -> Vec<(&ObjectKey, ObjectKey)> {
        let old: Vec<_> = self
            .current_templates()
            .flat_map(|set| stems(set).into_iter().map(|stem| (set.key(), stem)))
            .collect();
        let new: BTreeSet<_> = self.templates().flat_map(stems).collect();
        let starts_anew = new.iter().any(|stem| old.iter().all(|(_, known)| known != stem));
        old.into_iter().filter(|(_, stem)| starts_anew && !new.contains(stem)).collect()
    }
}

impl Assessor<'_> {
    pub(super) fn stranded_claims(&self) -> Vec<Finding> {
        let stranded = |(set, stem): (&ObjectKey, ObjectKey)| {
            let claims = self
                .world
                .existing()
                .map(|live| &live.key)
                .filter(|key| claim_stem(key).as_ref() == Some(&stem));
            let claims: Vec<_> = claims.filter(|key| !self.forecast.followers.contains_key(key)).collect();
            let why = format!(
                "gets another name or claim template, so it starts empty and leaves {} behind; give the chart the former names",
                text::first_few(&claims)
            );
            (!claims.is_empty()).then(|| self.finding(Code::StrandsData, set, why))
        };
        self.deploy.abandoned_claims().into_iter().filter_map(stranded).collect()
    }

    /// Continues a sentence that starts with a Secret or ConfigMap that the next manifest lacks.
    pub(super) fn use_of(&self, live: &Live) -> Option<String> {
        let key = Some(&live.key).filter(|key| key.is(&SECRET) || key.is(&CONFIG_MAP))?;
        let is_workload = |it: &&ManifestObject| {
            ["", "apps", "batch"].contains(&it.key().group()) && it.key().namespace() == key.namespace()
        };
        let reads_it = |it: &&ManifestObject| {
            it.body().and_then(|body| body.get("spec")).is_some_and(|spec| needs("", spec, key))
        };
        let reader = self.deploy.templates().filter(is_workload).find(reads_it);
        reader
            .map(|it| format!("{} still reads it", it.key()))
            .or_else(|| Some(format!("{} now controls it", live.controller()?)))
    }
}
