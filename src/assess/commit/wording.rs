//! Writes the messages of `check --base`. They are only printed, and never compared or parsed.

use std::{
    collections::{BTreeSet, HashMap, HashSet},
    sync::Arc,
};

use super::{
    concerns::{Concern, ConcernDetail, Group},
    remedy::Remedy,
};
use crate::{
    assess::losses::{policy_advice, tell_harm},
    findings::{Accepted, Advice, Code, Finding, LostObject},
    model::{
        data::Data,
        deployer::Deployer,
        gitops::Tool,
        manifest::ManifestObject,
        names,
        object::ObjectKey,
        policy::ObjectRef,
        text::{first_few, listed, listed_up_to},
    },
    simulate::{DeployerEdit, DeployerRef, Doubt, Loss, Origin, Outcome, Refusal, Unknown, losses::Harm},
};

/// Starts a line of a commit message that accepts findings, as `--accept` does.
pub const TRAILER: &str = "Titledeed-Accept:";

/// How many objects a message names before it only counts them. The finding's `lost` has them all.
const MAX_NAMED: usize = 4;

/// What a finding says before it says how to accept it.
struct Sentences {
    cause: String,
    effect: String,
    /// With the words that introduce it, such as "To keep it".
    remedy: Option<(String, Remedy)>,
}

pub fn finding(group: &Group) -> Finding {
    let code = group.code();
    let (Sentences { mut cause, effect, remedy }, subject) = match group.first.detail {
        ConcernDetail::Loss(first) => (of_losses(first, group), subject_of(first)),
        ConcernDetail::Refusal(refusal) => (of_refusal(refusal), Some(&refusal.object)),
        ConcernDetail::Unknown(unknown) => (of_unknown(unknown), unknown.deployer.definition.as_ref()),
    };
    let clusters: BTreeSet<_> = group.concerns().filter_map(|concern| concern.cluster.as_deref()).collect();
    // An overlay that no deployer applies is its own cluster, and the cause names it already.
    if !clusters.iter().all(|cluster| cause.starts_with(&format!("{cluster} "))) {
        cause = format!("In {}: {cause}", first_few(clusters));
    }
    let remedy_sentence =
        remedy.as_ref().map(|(purpose, remedy)| format!(" {purpose}, {remedy}.")).unwrap_or_default();
    let purpose_of_accepting = match code {
        Code::NotChecked => "To merge it unchecked",
        Code::ImmutableField => "If you will recreate it yourself",
        _ => "To accept the loss",
    };
    // The webhook refuses such an edit too, and sees no commit message.
    let is_annotation = code == Code::DeletesData
        && group.losses().any(|loss| matches!(loss.origin.edit, DeployerEdit::Retarget(_)));
    let accept = if is_annotation { format!("{}: {code}", names::ACCEPT) } else { trailer(group) };
    let how = if is_annotation {
        format!("annotate the HelmRelease `{accept}` in the same commit")
    } else {
        format!("put `{accept}` in a commit message")
    };
    let message = format!("{cause} {effect}{remedy_sentence} {purpose_of_accepting}, {how}.");
    let steps = remedy.map(|(_, remedy)| remedy.steps()).unwrap_or_default();
    let lost = group.concerns().filter_map(lost_object).collect();
    let advice = Advice { cause, effect, steps, accept, is_annotation, lost };
    let mut finding = Finding { advice: Some(Box::new(advice)), ..Finding::new(group.code(), message) };
    if let Some(subject) = subject {
        finding = finding.about(&subject.key);
        finding = subject.place().into_iter().fold(finding, Finding::at);
    }
    finding
}

/// Adds the trailer that accepts a `not-checked` finding which did not come from the engine.
pub fn with_acceptance(mut finding: Finding) -> Finding {
    if finding.code == Code::NotChecked {
        let accepted = Accepted::of(&finding);
        let message = finding.message.trim_end_matches('.');
        finding.message =
            format!("{message}. To merge it unchecked, put `{TRAILER} {accepted}` in a commit message.");
    }
    finding
}

/// The deployer that the change edits or removes, and otherwise the lost object.
fn subject_of(loss: &Loss) -> Option<&ManifestObject> {
    let origin = &loss.origin;
    origin.after.as_ref().unwrap_or(&origin.before).definition.as_ref().or(Some(&loss.object))
}

fn trailer(group: &Group) -> String {
    let code = group.code();
    let named =
        |concern: &Concern| Accepted::exactly(code, concern.key(), concern.cluster.as_deref()).to_string();
    format!("{TRAILER} {}", listed(group.concerns().map(named).collect::<BTreeSet<_>>()))
}

fn lost_object(concern: &Concern) -> Option<LostObject> {
    let ConcernDetail::Loss(loss) = concern.detail else { return None };
    let deployers = loss.chain.iter().filter_map(|(deployer, _)| deployer.definition.as_ref());
    Some(LostObject {
        object: ObjectRef::of(&loss.object.key),
        cluster: concern.cluster.clone(),
        certain: loss.harm != Harm::Deleted(Data::Maybe),
        deployers: deployers.map(|definition| ObjectRef::of(&definition.key)).collect(),
        place: loss.next.as_ref().unwrap_or(&loss.object).place().cloned(),
    })
}

fn of_losses(first: &Loss, group: &Group) -> Sentences {
    // An object that several clusters lose is named once, and what is sure to hold data comes first.
    let mut seen = HashSet::new();
    let mut losses: Vec<_> = group.losses().filter(|loss| seen.insert(&loss.object.key)).collect();
    losses.sort_by_key(|loss| loss.harm == Harm::Deleted(Data::Maybe));
    let them = if losses.len() == 1 { "it" } else { "them" };
    let origin = &*first.origin;
    let key = &first.object.key;
    let (cause, effect, purpose) = match &first.harm {
        Harm::Deleted(_) | Harm::NotRestored => {
            (cause(origin), deletions(&losses, them), format!("To keep {them}"))
        }
        Harm::Reinstalled => {
            let reinstalled = listed_up_to(MAX_NAMED, losses.iter().map(|loss| &loss.object.key));
            (
                cause(origin),
                format!("That deletes what {reinstalled} has installed, and Flux installs it anew."),
                "To avoid that".into(),
            )
        }
        Harm::InUse(reader) => (
            cause(origin),
            format!("That deletes {key}, although {reader} still reads it."),
            "To avoid that".into(),
        ),
        harm => {
            let cause = match origin.edit {
                DeployerEdit::Update => format!("{} applies the change", origin.before.name),
                _ => cause(origin),
            };
            (cause, format!("{key} {}.", tell_harm(harm)), "To avoid that".into())
        }
    };
    let remedy = Remedy::of(first, &losses, them);
    let unknown = losses.iter().filter(|loss| loss.harm == Harm::Deleted(Data::Maybe));
    let policy = policy_advice(unknown.map(|loss| &loss.object.key));
    let settle = policy.as_ref().map(|policy| format!(" To settle that, {policy}.")).unwrap_or_default();
    Sentences { cause: format!("{cause}."), effect: effect + &settle, remedy: Some((purpose, remedy)) }
}

fn deletions(losses: &[&Loss], them: &str) -> String {
    let name = |loss: &&Loss| match &loss.owner {
        Some(owner) => format!("{} (which {} owns)", loss.object.key, owner.key),
        None => loss.object.key.to_string(),
    };
    let (unknown, known): (Vec<&Loss>, Vec<&Loss>) =
        losses.iter().partition(|loss| loss.harm == Harm::Deleted(Data::Maybe));
    let mut parts = Vec::new();
    if !known.is_empty() {
        parts.push(listed_up_to(MAX_NAMED, known.iter().map(name)));
    }
    if !unknown.is_empty() {
        parts.push(format!("{}, which may hold data", listed_up_to(MAX_NAMED, unknown.iter().map(name))));
    }
    let lost = parts.join(", and ");
    // If the cause already names the deployer that takes the object, the effect need not name it again.
    let has_unnamed_taker = |loss: &&&Loss| {
        !matches!(loss.origin.edit, DeployerEdit::Move { .. }) && successor_release(&loss.origin).is_none()
    };
    match losses.iter().filter(has_unnamed_taker).find_map(|loss| Some((loss, loss.taker.as_ref()?))) {
        Some((loss, taker)) => {
            let taken = if losses.len() == 1 { them.into() } else { loss.object.key.to_string() };
            format!("That can delete {lost}, although {} now deploys {taken}.", taker.name)
        }
        None => format!("That deletes {lost}."),
    }
}

fn of_refusal(refusal: &Refusal) -> Sentences {
    let Refusal { object, fields, deployer } = refusal;
    Sentences {
        cause: format!("{} changes {}, which cannot change.", object.key, listed(fields)),
        effect: format!("The API server refuses that, so the deploy of {} fails.", deployer.name),
        remedy: Some((
            "To avoid that".into(),
            Remedy::instead("leave that as it is, or give the object another name if it holds no data"),
        )),
    }
}

fn of_unknown(unknown: &Unknown) -> Sentences {
    let reason = match &unknown.doubt {
        Doubt::Unbuilt(cause) => cause.clone(),
        Doubt::VariableEdit => "a variable of unknown value decides it".into(),
        Doubt::VariableName(key) => format!("a variable of unknown value decides the name of {key}"),
        Doubt::NotFollowed(key) => format!("{key} was not followed"),
        Doubt::ForcedCustomResource(key) => format!("{key} is recreated if its operator refuses the change"),
        Doubt::PruningStarts => {
            "it starts to prune, and so deletes every object that Git has dropped in the past".into()
        }
    };
    let is_nested = !Arc::ptr_eq(&unknown.deployer, &unknown.origin.before);
    let through = if is_nested { format!(" through {}", unknown.deployer.name) } else { String::new() };
    Sentences {
        cause: format!("{}.", cause(&unknown.origin)),
        effect: format!("What that deletes{through} is not known, since {reason}."),
        remedy: None,
    }
}

fn successor_release(origin: &Origin) -> Option<&DeployerRef> {
    match &origin.edit {
        DeployerEdit::Remove { successor, .. } if origin.before.settings.tool() == Tool::HelmRelease => {
            successor.as_deref()
        }
        _ => None,
    }
}

/// What the change does to the deployer, as a sentence without its full stop.
fn cause(origin: &Origin) -> String {
    let old = &origin.before;
    let new = origin.after.as_ref().unwrap_or(old);
    let name = &old.name;
    let release = old.settings.as_release().map(|release| &release.target.release);
    let uninstall =
        release.map(|release| format!(", so Flux uninstalls release {release}")).unwrap_or_default();
    match &origin.edit {
        DeployerEdit::Update => {
            let verb = if release.is_some() { "is upgraded" } else { "prunes" };
            let condition = match &new.settings {
                Deployer::Outside(_) => ", if it is applied with pruning",
                settings if settings.is_suspended() => ", once it is resumed",
                _ => "",
            };
            format!("{} {verb}{condition}", new.name)
        }
        DeployerEdit::Redirect(change) => format!("{name} {change}, and prunes"),
        DeployerEdit::Retarget(change) => {
            let when = if new.settings.is_suspended() { ", which counts once it is resumed" } else { "" };
            format!("{name} {change}{when}{uninstall}")
        }
        DeployerEdit::Force => {
            format!("{name} forces a change, by deleting the object and creating it again")
        }
        DeployerEdit::Hooks => format!("{name} runs its hooks, each of which deletes the object of its name"),
        DeployerEdit::Remediation => format!(
            "{name} has `upgrade.remediation.strategy: uninstall`, so Flux uninstalls it if an upgrade fails"
        ),
        DeployerEdit::Leave => format!("{name} goes to another cluster"),
        DeployerEdit::Delete => format!("{name} is deleted"),
        DeployerEdit::Move { from, to } => {
            format!(
                "{name} passes from {0} to {1}, and {0} can delete it first{uninstall}",
                from.name, to.name
            )
        }
        DeployerEdit::Remove { .. } => match successor_release(origin) {
            Some(next) => format!("{name} is replaced by {}{uninstall}", next.name),
            None if release.is_some() => format!("{name} is removed{uninstall}"),
            None => format!("{name} is removed with all that it deploys"),
        },
    }
}

/// The harmless deletions, and what stays behind.
pub fn notes(outcome: &Outcome) -> Vec<String> {
    let harmful: HashSet<_> = outcome.losses.iter().map(|loss| Arc::as_ptr(&loss.origin)).collect();
    let mut harmless = HashMap::<_, (&Origin, Vec<&ObjectKey>)>::new();
    for deletion in
        outcome.deletions.iter().filter(|deletion| !harmful.contains(&Arc::as_ptr(&deletion.origin)))
    {
        harmless
            .entry(Arc::as_ptr(&deletion.origin))
            .or_insert((&deletion.origin, Vec::new()))
            .1
            .push(&deletion.key);
    }
    let deleted =
        |(origin, keys)| format!("{}. That deletes {}.", cause(origin), listed_up_to(MAX_NAMED, keys));
    let orphaned = |(origin, keys): &(Arc<Origin>, Vec<ObjectKey>)| {
        let name = &origin.before.name;
        match origin.edit {
            DeployerEdit::Leave => format!("{}, and what it deployed stays behind", cause(origin)),
            DeployerEdit::Remove { .. } => format!("{name} is removed, and what it deployed stays"),
            _ => format!("{name} no longer lists {}, and does not prune by itself", first_few(keys)),
        }
    };
    harmless.into_values().map(deleted).chain(outcome.orphans.iter().map(orphaned)).collect()
}
