//! Faults that show in rendered manifests with no cluster at hand.

use std::collections::{BTreeMap, btree_map};

use serde_json::Value;

use super::{
    Bundle, Member, facts, put, put_policy,
    wrong_type::{self, WrongField},
};
use crate::{
    findings::{Code, Finding, Report},
    model::{
        cache::{Index, Topic, View},
        document::{Document, Place, is_unknown},
        manifest::{Keep, Marks, Role},
        names,
        object::{
            CLUSTER_ISSUER, DEFINITION, Facts, HELM_RELEASE, ManagedBy, ObjectKey, POLICY, ReleaseTarget,
        },
        settings::Rule,
        text,
    },
    rules::{self, Write, wait},
};

/// The fields of a HelmRelease that decide whether it manages a release, and which.
const RELEASE_FIELDS: [&str; 5] =
    ["suspend", "releaseName", "targetNamespace", "storageNamespace", "kubeConfig"];

/// Checks the policies of `--policy`.
pub fn validate_policies(index: &mut Index, policies: &[Document], report: &mut Report) {
    for policy in policies {
        let key = POLICY.key("", policy.text("/metadata/name"));
        add_policy(index, &key, &policy.value, Some(&policy.place), report);
    }
    report.accept_annotated(|key| {
        let policy = policies.iter().find(|policy| policy.text("/metadata/name") == key.name())?;
        policy.value.annotation(names::ACCEPT)
    });
}

fn add_policy(
    index: &mut Index,
    key: &ObjectKey,
    policy: &Value,
    place: Option<&Place>,
    report: &mut Report,
) {
    let faults = put_policy(index, policy);
    if !faults.is_empty() && is_unknown(&policy.get("spec").unwrap_or(&Value::Null).to_string()) {
        return note_unknown(key, report);
    }
    for fault in faults {
        let finding = Finding::on(Code::InvalidPolicy, key, format!("is invalid: {fault}"));
        report.add(match place {
            Some(place) => finding.at(place),
            None => finding,
        });
    }
}

fn note_unknown(key: &ObjectKey, report: &mut Report) {
    report.note(format!("not fully checked: {key}, which has a variable of unknown value"));
}

/// The object's body, changed so that no variable of unknown value can cause a finding.
fn without_unknowns(member: &Member, report: &mut Report) -> Value {
    let mut body = member.body().clone();
    for field in wrong_fields(member) {
        if field.value.as_str().is_some_and(is_unknown)
            && let Some(slot) = body.pointer_mut(&field.pointer)
        {
            *slot = Value::Null;
        }
    }
    let mut release_fields = RELEASE_FIELDS.iter().filter_map(|field| member.body().get("spec")?.get(field));
    if member.key().is(&HELM_RELEASE) && release_fields.any(|field| is_unknown(&field.to_string())) {
        note_unknown(member.key(), report);
        // A suspended HelmRelease is nobody's duplicate.
        if let Some(spec) = body.get_mut("spec").and_then(Value::as_object_mut) {
            spec.insert("suspend".into(), true.into());
        }
    }
    body
}

fn wrong_fields<'a>(member: &'a Member) -> Vec<WrongField<'a>> {
    wrong_type::fields(member.body(), |part| facts(member.key(), part.to_string().as_bytes()).is_ok())
}

fn invalid(member: &Member, cause: &anyhow::Error) -> Finding {
    let mut fields = wrong_fields(member);
    fields.retain(|field| !field.value.as_str().is_some_and(is_unknown));
    let describe = |field: &WrongField| {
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
    member.locate(Finding::on(Code::InvalidObject, member.key(), format!("is invalid: {cause}")))
}

/// Turns the findings that their objects accept into notes. An object that names no namespace may go to any.
pub fn accept_annotated(bundles: &[Bundle], report: &mut Report) {
    let mut accepted = BTreeMap::<_, String>::new();
    for bundle in bundles {
        for object in &bundle.objects {
            let Some(codes) = object.body().and_then(|body| body.annotation(names::ACCEPT)) else { continue };
            let key = match &bundle.namespace {
                Some(namespace) if object.key.namespace().is_empty() => {
                    object.key.kind().key(namespace, object.key.name())
                }
                _ => object.key.clone(),
            };
            accepted.entry(key).or_default().extend([codes, ","]);
        }
    }
    report.accept_annotated(|key| {
        let anywhere = key.cluster_scoped();
        let same_name = accepted.range(&anywhere..).take_while(|(written, _)| anywhere.covers(written));
        let fitting = same_name.filter(|(written, _)| key.covers(written) || **written == anywhere);
        Some(fitting.map(|(_, codes)| codes.as_str()).collect::<String>())
    });
}

pub fn check(index: &mut Index, members: &[Member], policies: &[Document], report: &mut Report) {
    let has_unknown_name =
        |member: &&Member| is_unknown(member.key().name()) || is_unknown(member.key().namespace());
    let (unknown, members): (Vec<_>, Vec<_>) = members.iter().partition(has_unknown_name);
    for member in unknown {
        note_unknown(member.key(), report);
    }
    for policy in policies {
        // `validate_policies` has reported the faults of these.
        put_policy(index, &policy.value);
    }
    for member in members.iter().filter(|member| member.key().is(&POLICY)) {
        add_policy(index, member.key(), member.body(), member.object.place(), report);
    }
    listed_twice(&members, report);

    // All go in before any is judged, so that suspending the old HelmRelease in the same change counts.
    let mut readable = Vec::new();
    for member in members {
        let key = member.key();
        let json = without_unknowns(member, report).to_string().into_bytes();
        let topic = [Topic::Objects(HELM_RELEASE), Topic::Definitions]
            .into_iter()
            .find(|topic| key.is(&topic.kind()));
        let indexed = topic.map_or(Ok(()), |topic| put(index, &topic, key, &json));
        match indexed.and_then(|()| facts(key, &json)) {
            Ok(facts) => readable.push((member, facts)),
            Err(cause) => report.add(invalid(member, &cause)),
        }
    }
    let view = View::of_snapshot(index);
    let mut duplicates = BTreeMap::<_, Vec<_>>::new();
    for (member, facts) in readable {
        let key = member.key();
        let found = if key.is(&CLUSTER_ISSUER) {
            issuer(&view, member, facts, report)
        } else if key.is(&DEFINITION) {
            Vec::from_iter(invalid_wait_annotation(index, key))
        } else {
            let verdicts = rules::validate(&view, &Write::unchanged(key, &facts)).verdicts;
            if let Some(release) = &facts.helm_release
                && verdicts.iter().any(|verdict| verdict.rule == Rule::DuplicateHelmRelease)
            {
                duplicates.entry(release.target.clone()).or_default().push(member);
            }
            Vec::new()
        };
        report.findings.extend(found.into_iter().map(|finding| member.locate(finding)));
    }
    report
        .findings
        .extend(duplicates.iter().filter_map(|(target, members)| duplicate(index, target, members)));
}

/// `key` is one of Cozystack's ApplicationDefinitions.
fn invalid_wait_annotation(index: &Index, key: &ObjectKey) -> Option<Finding> {
    let annotation = &index.definitions.get(key.name())?.disable_wait;
    if is_unknown(annotation) {
        return None;
    }
    let fault = wait::parse_annotation(annotation).err()?;
    Some(Finding::on(Code::InvalidWaitAnnotation, key, format!("is invalid: {fault}")))
}

/// One finding for all the HelmReleases of one release. `in_files` are those among the manifests.
fn duplicate(index: &Index, target: &ReleaseTarget, in_files: &[&Member]) -> Option<Finding> {
    const CODE: Code = Code::DuplicateHelmRelease;
    // The annotation on any of them accepts the finding.
    let subject = in_files.iter().find(|member| member.body().accepts(CODE.name())).or(in_files.last())?;
    let members: BTreeMap<_, _> = in_files.iter().map(|member| (member.key(), member)).collect();
    let describe = |key: &&ObjectKey| match members.get(key) {
        Some(member) => format!("{key} ({})", member.location()),
        None => key.to_string(),
    };
    let is_active = |key| {
        let release = index.objects.existing(key).and_then(|facts| facts.helm_release.as_ref());
        release.is_some_and(|release| !release.suspended)
    };
    let managers = index.objects.with_target(target).iter();
    let others: Vec<_> = managers.filter(|key| *key != subject.key() && is_active(key)).collect();
    let message = format!(
        "{} and {} {} manage {target}; suspend one, then delete it; deleting an active one uninstalls the release",
        subject.key(),
        text::first_few(others.iter().map(describe)),
        if others.len() == 1 { "both" } else { "all" },
    );
    Some(subject.locate(Finding::new(CODE, message).about(subject.key())))
}

/// Whether a mark tells Flux that the object has another source too, or that Flux is not to apply it.
fn is_shared(body: &Value) -> bool {
    ["merge", "ifnotpresent"].iter().any(|policy| body.has_flux_mark(names::FLUX_SSA, policy))
        || Keep::read(body).is_ignored_by_flux
        || body.is_local_config()
}

fn listed_twice(members: &[&Member], report: &mut Report) {
    let mut seen = BTreeMap::new();
    for member in members {
        let key = member.key();
        if member.object.role != Role::Template || key.name().is_empty() || is_shared(member.body()) {
            continue;
        }
        let place = member.object.place();
        let file = if member.namespace_unknown { place.map(|place| &place.file) } else { None };
        let first = match seen.entry((key, file)) {
            btree_map::Entry::Vacant(slot) => {
                slot.insert(*member);
                continue;
            }
            btree_map::Entry::Occupied(first) => *first.get(),
        };
        let is_same_place = first.object.place() == place;
        let location = first.location();
        let predicate = match first.deployer.zip(member.deployer).filter(|(one, other)| one != other) {
            Some((one, other)) if is_same_place => format!("is deployed by both {one} and {other}"),
            Some((one, other)) => format!("is deployed by {other}, and by {one} from {location}"),
            None if is_same_place && first.body() != member.body() => {
                "comes from here twice, with different content".into()
            }
            None => format!("is also in {location}"),
        };
        report.add(member.locate(Finding::on(Code::TwiceInFiles, key, predicate)));
    }
}

/// Judges the issuer as the webhook would when Helm creates it.
fn issuer(view: &View, member: &Member, written: Facts, report: &mut Report) -> Vec<Finding> {
    let key = member.key();
    let mut arriving = Facts { has_chart_label: true, ..written };
    match (&member.release, member.object.role) {
        (Some(release), Role::Template) => {
            arriving.managed_by = ManagedBy::Helm;
            arriving.release_name = Some(release.name.clone());
            arriving.release_namespace = Some(release.namespace.clone());
        }
        (None, Role::Template) if arriving.owner().is_none() => {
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
    decision.denials().map(|verdict| Finding::of_rule(key, verdict)).collect()
}
