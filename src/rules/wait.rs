//! Wait: hold a HelmRelease's `disableWait` fields where their source wants them.

use super::{Decision, Effect, Write};
use crate::model::{
    cache::View,
    edit::Edit,
    names,
    object::{FluxAction, FluxActions, HelmRelease, ObjectKey},
    ownership::Ownership,
    policy::Wait,
    settings::Rule,
    text,
};

const KIND_LABEL: &str = "apps.cozystack.io/application.kind";
const GROUP_LABEL: &str = "apps.cozystack.io/application.group";

#[derive(Debug, PartialEq, Eq)]
pub enum WaitSource {
    Nothing,
    /// The setting, and the name of the policy or definition that asks for it.
    Says(Wait, String),
    /// The sources disagree or cannot be read, for this reason. That counts as `Preserved`.
    Unclear(String),
}

/// Reads the annotation as Cozystack does: `1`, `yes` and `on` are errors. An empty value says nothing.
pub fn parse_annotation(value: &str) -> Result<Option<Wait>, String> {
    match value.trim().to_ascii_lowercase().as_str() {
        "" => Ok(None),
        "true" => Ok(Some(Wait::Disabled)),
        "false" => Ok(Some(Wait::Enabled)),
        _ => Err("its disable-wait annotation is not true or false".into()),
    }
}

pub fn source(view: &View, key: &ObjectKey, release: &HelmRelease) -> WaitSource {
    let rules = view.policies().wait_rules(key.namespace(), &release.labels);
    let mut sources: Vec<_> =
        rules.iter().map(|rule| (rule.wait, format!("OwnershipPolicy/{}", rule.policy))).collect();
    let label = |name| release.labels.get(name).map(String::as_str);
    if sources.is_empty() && label(GROUP_LABEL) == Some("apps.cozystack.io") {
        for (name, definition) in &view.index.definitions {
            if label(KIND_LABEL) != Some(&definition.application_kind) {
                continue;
            }
            match parse_annotation(&definition.disable_wait) {
                Ok(wait) => sources.extend(wait.map(|wait| (wait, format!("ApplicationDefinition/{name}")))),
                Err(cause) => return WaitSource::Unclear(format!("ApplicationDefinition/{name}: {cause}")),
            }
        }
    }
    let Some((first, name)) = sources.first() else { return WaitSource::Nothing };
    match sources.iter().find(|(wait, _)| wait != first) {
        Some((other, other_name)) => {
            WaitSource::Unclear(format!("{name} says {first:?} but {other_name} says {other:?}"))
        }
        None => WaitSource::Says(*first, name.clone()),
    }
}

pub fn wait(view: &View, write: &Write, decision: &mut Decision) {
    let key = write.key;
    if write.new.deleting {
        return;
    }
    let Some(new) = write.new.helm_release.as_deref() else { return };
    let old = write.old.and_then(|old| old.helm_release.as_deref());
    let mut warn = false;
    let (edits, message) = match source(view, key, new) {
        WaitSource::Says(Wait::Disabled, source) => {
            let edits = disable(new, &source);
            let overridden = overridden(new, &edits);
            warn = !overridden.is_empty();
            let aside =
                if warn { format!(", overriding {}", text::listed(overridden)) } else { String::new() };
            (edits, format!("turn waiting off, as {source} says{aside}"))
        }
        WaitSource::Says(Wait::Enabled, source) => {
            let is_set_by_writer =
                |action| new.disable_wait(action) == Some(true) && !new.disabled_by_us.has(action);
            warn = FluxAction::BOTH.into_iter().any(is_set_by_writer);
            let aside = if warn { ", overriding disableWait: true" } else { "" };
            (clear(new, |_| true), format!("turn waiting on, as {source} says{aside}"))
        }
        WaitSource::Says(Wait::Preserved, source) => {
            (keep_stored(new, old), format!("keep disableWait, as {source} says"))
        }
        WaitSource::Unclear(cause) => {
            decision.add(Rule::Wait, Effect::Warn, format!("{key}: disableWait stays as it is: {cause}"));
            (keep_stored(new, old), "keep disableWait while its source is unclear".into())
        }
        WaitSource::Nothing if new.wait_disabled_by.is_some() => {
            let ownership = Ownership::of(view, key, write.old);
            let edits =
                clear(new, |action| new.disabled_by_us.has(action) && !chart_disables(&ownership, action));
            (edits, "undo its own disableWait, as the source that asked for it is gone".into())
        }
        WaitSource::Nothing => return,
    };
    if !edits.is_empty() {
        decision.add(Rule::Wait, Effect::Repair { edits, warn }, format!("{key}: {message}"));
    }
}

/// Whether the chart that deploys this HelmRelease sets `disableWait` itself. Only its record can tell: Helm 3 and older
/// versions of Flux send a patch, which leaves no trace of a value that the object already had.
fn chart_disables(ownership: &Ownership, action: FluxAction) -> bool {
    let own = ownership.recorded.iter().filter(|claim| Some(claim.release) == ownership.named.as_ref());
    let revisions = own.flat_map(|claim| claim.history.active());
    let mut listed = revisions.filter_map(|active| active.listing.find(ownership.key));
    listed.any(|object| object.disables_wait.has(action))
}

/// Sets or removes the annotation that says which source made us disable waiting.
fn note(source: Option<&str>) -> Edit {
    Edit::Annotation(names::WAIT_DISABLED_BY, source.map(Into::into))
}

fn disable(new: &HelmRelease, source: &str) -> Vec<Edit> {
    let waiting = FluxAction::BOTH.into_iter().filter(|action| new.disable_wait(*action) != Some(true));
    let mut edits: Vec<_> = waiting.map(|action| Edit::DisableWait(action, Some(true))).collect();
    // A true that the writer set is left out of the note, so that it outlives the source.
    let ours = FluxActions::which(|action| new.disable_wait(action) != Some(true) || new.noted().has(action));
    let wanted = HelmRelease::wait_note(source, ours);
    if wanted.is_some() && wanted != new.wait_disabled_by {
        edits.push(note(wanted.as_deref()));
    }
    edits
}

/// The writer's settings that lose their effect when `edits` turn waiting off.
fn overridden(new: &HelmRelease, edits: &[Edit]) -> Vec<&'static str> {
    let mut settings = Vec::new();
    if !edits.iter().any(|edit| matches!(edit, Edit::DisableWait(..))) {
        return settings;
    }
    if FluxAction::BOTH.iter().any(|action| new.disable_wait(*action) == Some(false)) {
        settings.push("disableWait: false");
    }
    if new.has_health_checks {
        settings.push("healthCheckExprs");
    }
    if new.has_wait_strategy {
        settings.push("waitStrategy");
    }
    settings
}

fn clear(new: &HelmRelease, may_clear: impl Fn(FluxAction) -> bool) -> Vec<Edit> {
    let mut edits = Vec::new();
    for action in FluxAction::BOTH {
        if new.disable_wait(action) == Some(true) && may_clear(action) {
            edits.push(Edit::DisableWait(action, None));
        }
    }
    if new.wait_disabled_by.is_some() {
        edits.push(note(None));
    }
    edits
}

fn keep_stored(new: &HelmRelease, old: Option<&HelmRelease>) -> Vec<Edit> {
    let Some(old) = old else { return Vec::new() };
    let omitted = FluxAction::BOTH.into_iter().filter(|action| new.disable_wait(*action).is_none());
    let mut edits: Vec<_> = omitted
        .filter_map(|action| Some(Edit::DisableWait(action, Some(old.disable_wait(action)?))))
        .collect();
    if !edits.is_empty() && new.wait_disabled_by.is_none() {
        edits.extend(old.wait_disabled_by.as_deref().map(|source| note(Some(source))));
    }
    edits
}
