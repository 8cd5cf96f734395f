//! Stamp: give an object with no identity that of the one release that claims it.

use std::collections::BTreeSet;

use super::{Decision, Edit, Effect, Write, opt_out, restore_data};
use crate::{
    cache::{Trust, View},
    names,
    object::{CLUSTER_ISSUER, Identity, ObjectKey},
    settings::Rule,
    text,
};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Basis {
    Declared,
    Recorded,
    Remembered,
}

impl Basis {
    pub fn name(self) -> &'static str {
        match self {
            Self::Declared => "declared",
            Self::Recorded => "recorded",
            Self::Remembered => "remembered",
        }
    }
}

/// Who has title to an object.
#[derive(Debug, PartialEq, Eq)]
pub enum Title<'a> {
    Unclaimed,
    /// Claimed only by a record that may not speak for it.
    Untrusted(&'a Identity),
    Tie(BTreeSet<&'a Identity>),
    Held {
        release: &'a Identity,
        basis: Basis,
        keep: bool,
    },
}

/// `carried` is the release that the object names, or named when last seen.
pub fn title<'a>(view: &View<'a>, key: &ObjectKey, carried: Option<Identity>) -> Title<'a> {
    let declared = view.policies().declared(key);
    let (trusted, set_aside): (Vec<_>, Vec<_>) =
        view.recorded(key, &[carried]).into_iter().partition(|claim| claim.trust > Trust::SetAside);
    let deployed = || trusted.iter().filter(|claim| claim.deployed);
    let claimants: BTreeSet<_> =
        declared.iter().map(|c| &c.release).chain(deployed().map(|c| c.release)).collect();
    if claimants.len() > 1 {
        return Title::Tie(claimants);
    }
    if let Some(release) = claimants.first() {
        let basis = if declared.is_empty() { Basis::Recorded } else { Basis::Declared };
        return Title::Held { release, basis, keep: deployed().any(|claim| claim.listed.keep) };
    }
    match view.remembered(key) {
        // It yields even to an install that is still under way.
        Some((release, keep)) if trusted.iter().all(|claim| claim.release == release) => {
            Title::Held { release, basis: Basis::Remembered, keep }
        }
        _ => set_aside
            .iter()
            .find(|claim| claim.deployed)
            .map_or(Title::Unclaimed, |c| Title::Untrusted(c.release)),
    }
}

pub fn stamp(view: &View, write: &Write, decision: &mut Decision) {
    let Write { key, new, old, .. } = *write;
    if new.owner().is_some() || new.deleting || new.left_for_gitops() || key.name().is_empty() {
        return;
    }
    let carried = old.map_or_else(|| view.last_seen(key), |old| old.annotated_release());
    let (release, basis, keep) = match title(view, key, carried.clone()) {
        Title::Unclaimed => return,
        Title::Untrusted(release) => {
            let message = format!(
                "{key}: not stamped for release {release}, whose record is not in a trusted namespace"
            );
            decision.add(Rule::Stamp, Effect::Note, message);
            return;
        }
        Title::Tie(releases) => {
            let message =
                format!("{key}: left without an owner, as releases {} all claim it", text::listed(releases));
            decision.add(Rule::Stamp, Effect::Warn, message);
            return;
        }
        Title::Held { release, basis, keep } => (release, basis, keep),
    };
    if !new.agrees_with(release)
        || (key.is(&CLUSTER_ISSUER) && basis != Basis::Declared)
        || (basis == Basis::Remembered && new.is_another_tools())
    {
        return;
    }
    let mut edits = Edit::identity(new, release);
    if keep && new.resource_policy.is_none() {
        edits.push(Edit::Annotation(names::RESOURCE_POLICY, Some("keep".into())));
    }
    let warn = basis == Basis::Remembered;
    let message = if warn {
        format!(
            "{key}: stamp for uninstalled release {release}, which may overwrite or delete it if reinstalled; to prevent that, {}",
            opt_out()
        )
    } else {
        format!("{key}: stamp for release {release} ({} claim)", basis.name())
    };
    decision.add(Rule::Stamp, Effect::Repair { edits, warn }, message);
    decision.free_fields(write, Rule::Stamp);
    restore_data::restore(view, write, release, decision);
}
