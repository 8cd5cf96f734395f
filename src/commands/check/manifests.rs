//! Faults that show in rendered manifests with no cluster at hand.

use std::collections::{BTreeMap, btree_map};

use super::Bundle;
use crate::{
    cache::{Fresh, Index, Topic, View},
    clock,
    cluster::Api,
    commands::flags,
    findings::{Finding, Report},
    input::Entry,
    object::{CLUSTER_ISSUER, DEFINITION, Facts, HELM_RELEASE, Identity, ManagedBy, ObjectKey, POLICY},
    rendered::{self, Role, Scopes},
    rules::{self, Write, wait},
    settings::Rule,
};

/// An object with the key under which it would be stored.
pub struct Placed<'a> {
    pub key: ObjectKey,
    pub entry: &'a Entry,
    pub role: Role,
    pub release: Option<Identity>,
    /// Nothing says which namespace it goes to, so it can clash only with its own file's objects.
    is_adrift: bool,
}

pub fn place<'a>(bundles: &'a [Bundle], api: Option<&Api>, namespace: Option<&str>) -> Vec<Placed<'a>> {
    let scopes = Scopes::new(api, bundles.iter().flat_map(|bundle| &bundle.objects));
    let mut placed = Vec::new();
    for bundle in bundles {
        let home = bundle.namespace.as_deref().or(namespace).unwrap_or("default");
        let is_homeless = namespace.is_none() && bundle.name.is_none();
        for rendered::Rendered { entry, role } in &bundle.objects {
            let key = scopes.key(entry, home);
            let is_adrift =
                is_homeless && !key.namespace().is_empty() && entry.text("/metadata/namespace").is_empty();
            placed.push(Placed { key, entry, role: *role, release: bundle.release(home), is_adrift });
        }
    }
    placed
}

pub fn validate_policies(policies: &[Entry], report: &mut Report) -> anyhow::Result<()> {
    let mut scratch = Index::new(flags::default_settings()?);
    policies.iter().for_each(|entry| add_policy(&mut scratch, entry, report));
    Ok(())
}

fn add_policy(index: &mut Index, entry: &Entry, report: &mut Report) {
    let key = POLICY.key("", entry.text("/metadata/name"));
    for fault in rendered::put_policy(index, entry) {
        report.add(Finding::on("invalid-policy", &key, format!("is invalid: {fault}")).at(&entry.place));
    }
}

pub fn check(index: &mut Index, objects: &[Placed], policies: &[Entry], report: &mut Report) {
    policies.iter().for_each(|entry| _ = rendered::put_policy(index, entry));
    for object in objects.iter().filter(|object| object.key.is(&POLICY)) {
        add_policy(index, object.entry, report);
    }
    listed_twice(objects, report);

    // All go in before any is judged, so that suspending the old HelmRelease in the same change counts.
    let mut readable = Vec::new();
    for object in objects {
        let (key, json) = (&object.key, object.entry.json());
        let topic = [Topic::Objects(HELM_RELEASE), Topic::Definitions]
            .into_iter()
            .find(|topic| key.is(&topic.kind()));
        let indexed = topic.map_or(Ok(()), |topic| rendered::put(index, &topic, key, &json));
        match indexed.and_then(|()| rendered::facts(key, &json)) {
            Ok(facts) => readable.push((object, facts)),
            Err(cause) => report.add(
                Finding::on("invalid-object", key, format!("is invalid: {cause}")).at(&object.entry.place),
            ),
        }
    }
    let fresh = Fresh::new();
    let view = View::new(index, &fresh, clock::now());
    for (object, facts) in readable {
        let key = &object.key;
        let found = if key.is(&CLUSTER_ISSUER) {
            issuer(&view, object, facts, report)
        } else if key.is(&DEFINITION) {
            let fault = index
                .definitions
                .get(key.name())
                .and_then(|it| wait::parse_annotation(&it.disable_wait).err());
            Vec::from_iter(
                fault
                    .map(|fault| Finding::on("invalid-wait-annotation", key, format!("is invalid: {fault}"))),
            )
        } else {
            let decision = rules::validate(&view, &Write::unchanged(key, &facts));
            let duplicates =
                decision.verdicts.iter().filter(|finding| finding.rule == Rule::DuplicateHelmRelease);
            duplicates.map(|finding| Finding::of_rule(key, finding)).collect()
        };
        report.findings.extend(found.into_iter().map(|finding| finding.at(&object.entry.place)));
    }
}

fn listed_twice(objects: &[Placed], report: &mut Report) {
    let mut first = BTreeMap::new();
    for object in
        objects.iter().filter(|object| object.role == Role::Ordinary && !object.key.name().is_empty())
    {
        let (key, place) = (&object.key, &object.entry.place);
        match first.entry((key, object.is_adrift.then_some(&place.file))) {
            btree_map::Entry::Vacant(slot) => _ = slot.insert(place),
            btree_map::Entry::Occupied(other) => {
                report.add(Finding::on("listed-twice", key, format!("is also in {}", other.get())).at(place));
            }
        }
    }
}

/// Judges the issuer as the webhook would when Helm creates it.
fn issuer(view: &View, object: &Placed, written: Facts, report: &mut Report) -> Vec<Finding> {
    let key = &object.key;
    let mut arriving = Facts { has_chart_label: true, ..written };
    match (&object.release, object.role) {
        (Some(release), Role::Ordinary) => {
            arriving.managed_by = ManagedBy::Helm;
            arriving.release_name = Some(release.name.clone());
            arriving.release_namespace = Some(release.namespace.clone());
        }
        (None, Role::Ordinary) if arriving.owner().is_none() => {
            if let Some(claim) = view.policies().declared(key).first() {
                report.note(format!(
                    "{key} may come only from release {}; pass --release to check that",
                    claim.release
                ));
                return Vec::new();
            }
        }
        _ => {}
    }
    let decision = rules::validate(view, &Write::create(key, &arriving));
    decision.denials().map(|finding| Finding::of_rule(key, finding)).collect()
}
