//! Faults that show in rendered manifests with no cluster at hand.

use std::collections::{BTreeMap, btree_map};

use serde_json::Value;

use super::{Bundle, Placed, Role, facts, put, put_policy, wrong_type};
use crate::{
    findings::{Code, Finding, Report},
    model::{
        cache::{Index, Topic, View},
        entry::{Document, is_unknown},
        manifest::Marks,
        names,
        object::{CLUSTER_ISSUER, DEFINITION, Facts, HELM_RELEASE, ManagedBy, ObjectKey, POLICY, Target},
        settings::Rule,
        text,
    },
    rules::{self, Write, wait},
};

/// Checks the policies of `--policy`.
pub fn validate_policies(index: &mut Index, policies: &[Document], report: &mut Report) {
    policies.iter().for_each(|entry| add_policy(index, entry, report));
    report.accept_annotated(|key| {
        accepted(policies.iter().find(|it| it.text("/metadata/name") == key.name())?)
    });
}

fn add_policy(index: &mut Index, entry: &Document, report: &mut Report) {
    let key = POLICY.key("", entry.text("/metadata/name"));
    let faults = put_policy(index, entry);
    if !faults.is_empty() && is_unknown(&entry.value.get("spec").unwrap_or(&Value::Null).to_string()) {
        return note_unknown(&key, report);
    }
    for fault in faults {
        report.add(Finding::on(Code::InvalidPolicy, &key, format!("is invalid: {fault}")).at(&entry.place));
    }
}

fn note_unknown(key: &ObjectKey, report: &mut Report) {
    report.note(format!("not fully checked: {key}, which has a variable of unknown value"));
}

/// The object as JSON, changed so that no variable of unknown value can cause a finding.
fn without_unknowns(object: &Placed, report: &mut Report) -> Value {
    let key = &object.key;
    let entry = object.entry;
    let mut value = entry.value.clone();
    for field in unreadable_fields(object).iter().filter(|field| field.value.as_str().is_some_and(is_unknown))
    {
        value.pointer_mut(&field.pointer).into_iter().for_each(|slot| *slot = Value::Null);
    }
    let decides_release = ["suspend", "releaseName", "targetNamespace", "storageNamespace", "kubeConfig"]
        .iter()
        .filter_map(|field| entry.value.get("spec")?.get(field));
    if key.is(&HELM_RELEASE) && decides_release.into_iter().any(|field| is_unknown(&field.to_string())) {
        note_unknown(key, report);
        // A suspended HelmRelease is nobody's duplicate.
        if let Some(spec) = value.get_mut("spec").and_then(Value::as_object_mut) {
            spec.insert("suspend".into(), true.into());
        }
    }
    value
}

fn unreadable_fields<'a>(object: &Placed<'a>) -> Vec<wrong_type::WrongField<'a>> {
    wrong_type::fields(&object.entry.value, |part| facts(&object.key, part.to_string().as_bytes()).is_ok())
}

fn invalid(object: &Placed, cause: &anyhow::Error) -> Finding {
    let mut fields = unreadable_fields(object);
    fields.retain(|field| !field.value.as_str().is_some_and(is_unknown));
    let describe = |field: &wrong_type::WrongField| {
        let kind = match field.value {
            Value::Null => "empty",
            Value::Bool(_) => "a boolean",
            Value::Number(_) => "a number",
            Value::String(_) => "a string",
            Value::Array(_) => "a list",
            Value::Object(_) => "a map",
        };
        format!("{} cannot be {kind}", field.name)
    };
    let cause = if fields.is_empty() { cause.to_string() } else { text::listed(fields.iter().map(describe)) };
    Finding::on(Code::InvalidObject, &object.key, format!("is invalid: {cause}")).at(&object.entry.place)
}

/// The codes in the object's `titledeed.dev/accept`.
pub fn accepted(entry: &Document) -> Option<&str> {
    entry.value.pointer("/metadata/annotations")?.get(names::ACCEPT)?.as_str()
}

/// Turns the findings that their objects accept into notes. An object that names no namespace may go to any.
pub fn accept_annotated(bundles: &[Bundle], report: &mut Report) {
    let mut codes = BTreeMap::<_, String>::new();
    for bundle in bundles {
        for (entry, own) in bundle.objects.iter().filter_map(|it| Some((&it.entry, accepted(&it.entry)?))) {
            let key = entry.key(bundle.namespace.as_deref().unwrap_or_default(), |_| Some(true));
            codes.entry(key).or_default().extend([own, ","]);
        }
    }
    report.accept_annotated(|key| {
        let anywhere = key.cluster_scoped();
        let alike = codes.range(&anywhere..).take_while(|(written, _)| anywhere.covers(written));
        let fitting = alike.filter(|(written, _)| key.covers(written) || **written == anywhere);
        Some(fitting.map(|(_, codes)| codes.as_str()).collect::<String>())
    });
}

pub fn check(index: &mut Index, objects: &[Placed], policies: &[Document], report: &mut Report) {
    let (unknown, objects): (Vec<_>, Vec<_>) = objects
        .iter()
        .partition(|object| is_unknown(object.key.name()) || is_unknown(object.key.namespace()));
    unknown.iter().for_each(|object| note_unknown(&object.key, report));
    policies.iter().for_each(|entry| _ = put_policy(index, entry));
    for object in objects.iter().filter(|object| object.key.is(&POLICY)) {
        add_policy(index, object.entry, report);
    }
    listed_twice(&objects, report);

    // All go in before any is judged, so that suspending the old HelmRelease in the same change counts.
    let mut readable = Vec::new();
    for object in objects {
        let key = &object.key;
        let json = without_unknowns(object, report).to_string().into_bytes();
        let topic = [Topic::Objects(HELM_RELEASE), Topic::Definitions]
            .into_iter()
            .find(|topic| key.is(&topic.kind()));
        let indexed = topic.map_or(Ok(()), |topic| put(index, &topic, key, &json));
        match indexed.and_then(|()| facts(key, &json)) {
            Ok(facts) => readable.push((object, facts)),
            Err(cause) => report.add(invalid(object, &cause)),
        }
    }
    let view = View::of_snapshot(index);
    let mut rivals = BTreeMap::<_, Vec<_>>::new();
    for (object, facts) in readable {
        let key = &object.key;
        let found = if key.is(&CLUSTER_ISSUER) {
            issuer(&view, object, facts, report)
        } else if key.is(&DEFINITION) {
            let fault = index
                .definitions
                .get(key.name())
                .filter(|it| !is_unknown(&it.disable_wait))
                .and_then(|it| wait::parse_annotation(&it.disable_wait).err());
            Vec::from_iter(
                fault.map(|fault| {
                    Finding::on(Code::InvalidWaitAnnotation, key, format!("is invalid: {fault}"))
                }),
            )
        } else {
            let decision = rules::validate(&view, &Write::unchanged(key, &facts));
            let is_rival = decision.verdicts.iter().any(|verdict| verdict.rule == Rule::DuplicateHelmRelease);
            if let Some(release) = facts.helm_release.as_ref().filter(|_| is_rival) {
                rivals.entry(release.target.clone()).or_default().push(object);
            }
            Vec::new()
        };
        report.findings.extend(found.into_iter().map(|finding| finding.at(&object.entry.place)));
    }
    report.findings.extend(rivals.iter().filter_map(|(target, rivals)| duplicate(index, target, rivals)));
}

/// One finding for all the HelmReleases of one release. `rivals` are those in the files.
fn duplicate(index: &Index, target: &Target, rivals: &[&Placed]) -> Option<Finding> {
    const CODE: Code = Code::DuplicateHelmRelease;
    // The annotation on any of them accepts the finding.
    let accepts = |object: &&&Placed| object.entry.value.accepts(CODE.name());
    let subject = rivals.iter().find(accepts).or(rivals.last())?;
    let places: BTreeMap<_, _> =
        rivals.iter().map(|it| (&it.key, format!(" ({})", it.entry.place))).collect();
    let is_active = |key| index.objects.existing(key)?.helm_release.as_ref().map(|it| !it.suspended);
    let others = index.objects.with_target(target).iter();
    let others: Vec<_> = others.filter(|key| **key != subject.key && is_active(key) == Some(true)).collect();
    let message = format!(
        "{} and {} {} manage {target}; suspend one, then delete it; deleting an active one uninstalls the release",
        subject.key,
        text::first_few(others.iter().map(|key| format!("{key}{}", places.get(key).map_or("", |it| it)))),
        if others.len() == 1 { "both" } else { "all" },
    );
    Some(Finding::new(CODE, message).about(&subject.key).at(&subject.entry.place))
}

fn listed_twice(objects: &[&Placed], report: &mut Report) {
    // With these marks, Flux is told that the object has another source too, or is none of its business.
    let is_shared = |Placed { entry, .. }: &Placed| {
        ["merge", "ifnotpresent"].iter().any(|policy| entry.has_flux_mark("ssa", policy))
            || entry.is_left_alone_by_flux()
            || entry.is_local_config()
    };
    let mut first = BTreeMap::new();
    for object in
        objects.iter().filter(|it| it.role == Role::Ordinary && !it.key.name().is_empty() && !is_shared(it))
    {
        let key = &object.key;
        let place = &object.entry.place;
        let other = match first.entry((key, object.namespace_unknown.then_some(&place.file))) {
            btree_map::Entry::Vacant(slot) => {
                slot.insert(*object);
                continue;
            }
            btree_map::Entry::Occupied(other) => *other.get(),
        };
        let predicate =
            match (other.by.zip(object.by).filter(|(first, second)| first != second), &other.entry.place) {
                (Some((first, second)), at) if at == place => {
                    format!("is deployed by both {first} and {second}")
                }
                (Some((first, second)), at) => format!("is deployed by {second}, and by {first} from {at}"),
                (None, at) if at == place && other.entry.value != object.entry.value => {
                    "comes from here twice, with different content".into()
                }
                (None, at) => format!("is also in {at}"),
            };
        report.add(Finding::on(Code::TwiceInFiles, key, predicate).at(place));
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
